"""Find out which node is which client, on a grid whose node ids are random."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from flower_amc.errors import InputError, RunError
from flower_amc.settings import Settings
from flower_amc.settings.sources import build, merge
from flower_amc.strategy.federation import CALL
from sim.client_app import NODE_DATA, NodeFrames

PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Roll:
    nodes: list[int]  # by partition id
    holdings: list[NodeFrames]  # empty unless the nodes have files of their own


def call_roll(grid: Grid, settings: Settings) -> Roll:
    """It also makes the nodes forget any run before."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    question = {CALL: ConfigRecord({"settings": settings.model_dump_json()})}
    answers: dict[int, dict] = {}
    while not answers or len(answers) < max(a["num-partitions"] for a in answers.values()):
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(answers)} nodes answered within {PATIENCE_SECONDS} s.")
        new = [node for node in grid.get_node_ids() if node not in answers]
        if not new:
            time.sleep(0.1)
            continue
        messages = [Message(RecordDict({**question}), node, "query") for node in new]
        for reply in grid.send_and_receive(messages, timeout=PATIENCE_SECONDS):
            if reply.has_error():
                raise RunError(f"Node {reply.metadata.src_node_id} failed: {reply.error.reason}")
            about = json.loads(str(reply.content[CALL]["about"]))
            if not all(isinstance(about[key], int) for key in ("partition-id", "num-partitions")):
                raise InputError("Each node's config needs partition-id and num-partitions.")
            answers[reply.metadata.src_node_id] = about
    nodes = sorted(answers, key=lambda node: answers[node]["partition-id"])
    ids = [answers[node]["partition-id"] for node in nodes]
    if ids != list(range(len(nodes))):
        raise InputError(f"The nodes' partition ids are {ids}, not 0 to {len(nodes) - 1}.")
    holdings = [NodeFrames(**answers[n]["holding"]) for n in nodes if "holding" in answers[n]]
    if 0 < len(holdings) < len(nodes):
        raise InputError(f"Either every node's config names its `{NODE_DATA}`, or none does.")
    return Roll(nodes, holdings)


def settings_on(grid: Grid, layers: Sequence[Mapping[str, Any]]) -> tuple[Settings, Roll]:
    """For the nodes that are present: their number, and their files if they have any."""
    keys = merge(*layers)
    most = len(files) if isinstance(files := keys.get("data.source"), list) else 1_000_000
    roll = call_roll(grid, build(*layers, {"clients": most}))
    if keys.get("clients", len(roll.nodes)) != len(roll.nodes):
        raise InputError(f"The setting clients differs from the {len(roll.nodes)} nodes present.")
    found = {"clients": len(roll.nodes)} | ({"data.source": "nodes"} if roll.holdings else {})
    return build(*layers, found), roll
