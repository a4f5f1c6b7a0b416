"""The paper's latency comparison (Table I and Fig. 5) for one model and data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flower_amc.data import load_dataset
from flower_amc.errors import InputError
from flower_amc.metrics.latency import Load, measure
from flower_amc.models import Blueprint
from flower_amc.settings import Settings
from sim.reports.canvas import COLOURS, Picture, log_scale, panels, styled
from sim.reports.table import Table, number

_HATCHES = "", "//", "..", "xx"  # so that bars differ in grey too
FIGURE_5 = {"uplink.snr-db": 10, "rounds": 50}
RATIOS = (0.1, 1.0, 10.0)


@dataclass(frozen=True)
class Latency:
    rows: list[dict[str, Any]]
    cuts: list[dict[str, Any]]
    ratios: Sequence[float]
    rounds: int
    gflops: list[float]  # the speed of a device at each ratio

    def tables(self) -> list[Table]:
        rows = [
            [
                row["phase"],
                row["scheme"],
                number(row["uplink_values"], ","),
                number(row["downlink_values"], ","),
            ]
            + [number(seconds, ".3g") for seconds in (*row["latency_s"], row["analog_airtime_s"])]
            for row in self.rows
        ]
        columns = ["phase", "scheme", "values up", "values down"]
        columns += [*(f"s at {ratio:g}:1" for ratio in self.ratios), "analog airtime s"]
        note = (
            "A round is one batch, and each value is sent once. "
            "Ratios are τ_comp : τ_comm, where τ_comm is the uplink's time for one megabit, and "
            "R_DL = 10·R_UL. As in Table I, labels and the "
            "relay are not counted. On the clock these ratios are devices.gflops = "
            f"{', '.join(f'{speed:.4g}' for speed in self.gflops)}."
        )
        cuts = [
            [
                c["cut"],
                number(c["lambda"], ".3f"),
                number(c["smashed_values"], ","),
                number(c["times_input"], ".3g"),
                number(c["passes_central_at"], ","),
            ]
            for c in self.cuts
        ]
        heads = [
            "cut",
            "λ",
            "values a frame",
            "× the input",
            "round in which its uplink passes central's",
        ]
        return [
            Table("latency", f"Latency of {self.rounds} rounds", columns, rows, note),
            Table("cuts", "Split learning at each cut", heads, cuts),
        ]

    @styled()
    def picture(self) -> Picture:
        rows = [row for row in self.rows if row["phase"] == "training"]
        figure, (axes,) = panels(1, 1, (6.0, 3.2))
        for index, row in enumerate(rows):
            places = np.arange(len(self.ratios)) + 0.8 * ((index + 0.5) / len(rows) - 0.5)
            style = {"color": COLOURS[index], "hatch": _HATCHES[index], "edgecolor": "white"}
            bars = axes.bar(places, row["latency_s"], 0.8 / len(rows), label=row["scheme"], **style)
            axes.bar_label(bars, [number(s, ".3g") for s in row["latency_s"]], size=7)
        axes.set_xticks(range(len(self.ratios)), [f"{ratio:g} : 1" for ratio in self.ratios])
        axes.set(xlabel="τ_comp : τ_comm", ylabel="latency (s)")
        log_scale(axes.yaxis)
        axes.set_ylim(bottom=10 ** np.floor(np.log10(min(min(r["latency_s"]) for r in rows) / 2)))
        figure.legend(loc="outside lower center", ncols=len(rows))
        return Picture("fig5-latency", f"Fig. 5: latency of {self.rounds} training rounds.", figure)


def parse_ratio(text: str) -> float:
    """`10:1` or `10`."""
    try:
        computing, _, sending = text.partition(":")
        ratio = float(computing) / float(sending or 1)
    except (ValueError, ZeroDivisionError):
        ratio = -1
    if not 0 <= ratio < 1e12:
        raise InputError(f"--ratio takes two positive numbers such as 10:1, not '{text}'.")
    return ratio


def latency_of(settings: Settings, ratios: Sequence[float] = RATIOS) -> Latency:
    dataset = load_dataset(settings)
    blueprint = Blueprint(settings, dataset.classes, dataset.frame_length)
    blueprint.check()
    sizes, rounds = measure(blueprint), settings.rounds or FIGURE_5["rounds"]
    frames, upload = rounds * settings.batch_size, len(dataset.train) * sizes.input_values
    cuts = {
        f"split, cut {n}": sizes.cuts[n]
        for n in sorted({1, 2, settings.model.cut})
        if n in sizes.cuts
    }
    model = sizes.model_values
    loads = {
        "training": {
            **{
                k: Load(
                    frames * c.smashed_values, frames * c.smashed_values, rounds * c.client_share
                )
                for k, c in cuts.items()
            },
            "central": Load(upload, 0, 0),
            "fedavg": Load(rounds * settings.participants * model, rounds * model, rounds),
        },
        "inference at the client": {
            **{name: Load(0, cut.upper_values, rounds) for name, cut in cuts.items()},
            "central": Load(0, model, rounds),
            "fedavg": Load(0, model, rounds),
        },
        "inference over the link": {
            **{
                k: Load(frames * c.smashed_values, frames, rounds * c.client_share)
                for k, c in cuts.items()
            },
            "central": Load(frames * sizes.input_values, frames, 0),
        },
    }
    rows = [
        {
            "phase": phase,
            "scheme": scheme,
            "uplink_values": load.uplink_values,
            "downlink_values": load.downlink_values,
            "latency_s": [load.latency_s(settings.uplink, ratio) for ratio in ratios],
            "analog_airtime_s": load.analog_airtime_s(settings.uplink),
        }
        for phase, schemes in loads.items()
        for scheme, load in schemes.items()
    ]
    about_cuts = [
        {
            "cut": stages,
            "lambda": cut.client_share,
            "smashed_values": cut.smashed_values,
            "times_input": cut.smashed_values / sizes.input_values,
            "passes_central_at": upload // (settings.batch_size * cut.smashed_values) + 1,
        }
        for stages, cut in sizes.cuts.items()
    ]
    batch_s = [Load(0, 0, 1).latency_s(settings.uplink, ratio) for ratio in ratios]
    giga = settings.batch_size * sizes.operations / 1e9
    speeds = [giga / seconds if seconds else math.inf for seconds in batch_s]
    return Latency(rows, about_cuts, ratios, rounds, speeds)
