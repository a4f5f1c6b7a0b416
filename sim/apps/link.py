"""`--link`: the channel, codecs, ledger and clock around an app, and what it then used."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from flwr.app import Message

from flower_amc import plugins
from flower_amc.channel.unaware import UnawareGrid, over_the_link, seed_globals
from flower_amc.errors import InputError
from flower_amc.link import open_link
from flower_amc.link.standard import needs_sionna, require_sionna
from flower_amc.settings import HOPS, Settings
from flower_amc.settings.sources import build, flatten
from sim.catalog.options import with_own_options
from sim.engines.host import Answer
from sim.reports.console import print_table
from sim.reports.summary import COSTS
from sim.reports.table import Table, number
from sim.reports.wording import describe_hop
from sim.runs import formats
from sim.system.files import write_atomically

_OF_THE_LINK = ("link.", "uplink.", "downlink.", "cell.", "devices.", "deadline-s", "seed")


def link_settings(keys: Mapping[str, Any], nodes: int) -> Settings:
    settings = with_own_options(build(keys, {"clients": nodes}))
    for key in flatten(keys):
        if not key.startswith(_OF_THE_LINK):
            raise InputError(
                f"--link takes {', '.join(_OF_THE_LINK)}; '{key}' is for the app to decide."
            )
    for hop in settings.hops.values():
        open_link(hop)
        if needs_sionna(hop):
            require_sionna()
    return settings


def client_on_link(load: Callable[[], Answer], link: Settings, sources: dict[str, Any]) -> Answer:
    plugins.hand_over(sources)
    seed_globals(link.seed, "import")
    return functools.partial(over_the_link, load())


class _Outbox:
    """Stands in for a proxy's grid: first to take its message, then to give it the reply."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.by_node: dict[int, list[Message]] = {}

    def send_and_receive(self, messages: Iterable[Message]) -> list[Message]:
        self.messages += messages
        node = self.messages[-1].metadata.dst_node_id
        return [self.by_node[node].pop(0)] if self.by_node.get(node) else []


def in_one_call(call_clients: Callable) -> Callable:
    """Flower's old Server has a thread and a call for each client, in no fixed order."""

    def together(client_instructions: list, max_workers: Any, timeout: Any, group_id: int) -> tuple:
        orders = sorted(client_instructions, key=lambda order: order[0].node_id)
        grids, outbox = [proxy.grid for proxy, _ in orders], _Outbox()
        try:
            for proxy, _ in orders:
                proxy.grid = outbox
            call_clients(orders, 1, timeout, group_id)
            for reply in grids[0].send_and_receive(outbox.messages[:]) if grids else ():
                outbox.by_node.setdefault(reply.metadata.src_node_id, []).append(reply)
            results, failures = call_clients(orders, 1, timeout, group_id)
        finally:
            for (proxy, _), grid in zip(orders, grids, strict=True):
                proxy.grid = grid
        return sorted(results, key=lambda result: result[0].node_id), failures

    return together


def report_link(grid: UnawareGrid, config: Mapping[str, Any], out: Path | None) -> None:
    grid.clock.end_round()
    settings, link, clock = grid.settings, formats.link_figures(grid.ledger), grid.clock
    energy_j = grid.books.energy_j
    rows = [
        [
            hop,
            describe_hop(settings.hops[hop]),
            number(link[hop]["median_snr_db"]),
            *(number(link[hop][cost], form) for cost, form in COSTS.items()),
        ]
        for hop in HOPS
        if hop != "relay" or link[hop]["values"]
    ]
    columns = ["hop", "setting", "median SNR dB", "values", "bits", "airtime s", "energy J"]
    note = f"{grid.calls:,} calls took {clock.now:.3g} s on the clock, and {energy_j:.3g} J in all."
    note += f" {clock.late_replies:,} replies were late." * bool(settings.deadline_s)
    if not grid.has_one_order:
        note = "No time: the app calls from threads of its own. Nor is a broadcast recognised then."
    print_table(Table("ledger", "What crossed the link", columns, rows, note))
    if out:
        clock_s = clock.now if grid.has_one_order else None
        own = {k: v for k, v in flatten(settings.as_dict()).items() if k.startswith(_OF_THE_LINK)}
        result: dict[str, Any] = {"link": link, "clock_s": clock_s, "energy_j": energy_j}
        result |= {"calls": grid.calls, "late_replies": clock.late_replies}
        result |= {"computing": clock.computing}
        result |= {"clients": settings.clients, "settings": own, "run_config": config}
        write_atomically(
            out / formats.RESULT, formats.json_bytes(result | {"versions": formats.versions()})
        )
        print(f"Folder: {out}")
