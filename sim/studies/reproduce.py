"""The paper's study, and the questions that it leaves out, as the cells of one sweep."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from flower_amc.errors import InputError
from flower_amc.machine import core_count
from flower_amc.models import Blueprint
from flower_amc.run_state import own_run_state
from flower_amc.settings import Settings
from flower_amc.settings.sources import Flat, merge, read_source
from flower_amc.strategy import Learner
from flower_amc.threads import computing
from sim.studies.cells import Cell, each_seed, make_cells, require_few_cells
from sim.studies.folder import Study
from sim.studies.study import cores_per_cell, start
from sim.system.progress import Progress, duration

BUDGETS: dict[str, Flat] = {
    "quick": {
        "steps": 400,
        "fedavg-local-steps": 25,
        "model.width": 8,
        "data.frames-per-class": 2000,
    },
    "full": {},
}
SCHEMES: dict[str, Flat] = {
    "SplitAMC(1,3)": {"method": "split", "model.cut": 1},
    "SplitAMC(2,2)": {"method": "split", "model.cut": 2},
    "CentAMC": {"method": "central"},
    "FedeAMC": {"method": "fedavg"},
}
DATA_SNRS_DB = (5, 10, 15)
LINKS: dict[str, Flat] = {
    "fading −10 dB": {"uplink.fading": "rayleigh", "uplink.snr-db": -10},
    "fading +10 dB": {"uplink.fading": "rayleigh", "uplink.snr-db": 10},
    "fixed −10 dB": {"uplink.snr-db": -10},
    "fixed +10 dB": {"uplink.snr-db": 10},
}
# The paper does not give the unit of P. Each reading, by what ends the names of its links.
READINGS: dict[str, Flat] = {"": {}, ", mW": {"uplink.power": "paper"}}
# Table II of the paper: for each data SNR, the links in the order above.
PAPER_ACCURACY = {
    "SplitAMC(1,3)": ((81.2, 82.3, 81.7, 82.0), (97.8, 98.6, 98.6, 99.0), (99.6, 99.9, 99.7, 99.9)),
    "SplitAMC(2,2)": ((81.1, 81.1, 80.8, 82.5), (97.7, 98.9, 98.6, 99.0), (99.6, 99.9, 99.8, 99.9)),
    "CentAMC": ((66.6, 67.5, 68.4, 68.7), (77.3, 78.4, 77.9, 78.7), (97.4, 97.5, 97.7, 97.8)),
    "FedeAMC": ((64.7, 64.4, 64.4, 65.1), (79.4, 79.2, 79.1, 78.6), (93.0, 93.5, 92.9, 93.4)),
}
ASSUMPTIONS = (
    "A frame is 1000 symbols with noise alone: no fading, offset or phase noise on the data.",
    "An image is a 64×64 histogram over ±2 of the frame at unit RMS, mapped to [−1, 1].",
    "Frames split 70/10/20; curves use validation, and the test frames score the final model.",
    "Fading multiplies the values by one h ~ Exp(1) a transmission, and is not equalised.",
    "The downlink and the relay are ideal, as the paper gives noise for the uplink alone.",
    "Methods train for the same number of batches, summed over clients, with plain SGD.",
    "The paper's 50,000 steps and 50 rounds are FedAvg's 50 rounds × 2 clients × 500 steps.",
    "The loss is the mean cross-entropy, without eq. 8's factor 1/d_y.",
)


@dataclass(frozen=True)
class Question:
    """A further table, at a data SNR of 10 dB: some schemes under each of some variants."""

    title: str
    schemes: tuple[str, ...]
    variants: dict[str, Flat]


_VARIED = (
    *("method", "model.cut", "model.name", "data.snr-", "data.source", "strategy."),
    *("uplink.", "downlink.", "relay.", "recalibrate", "local-steps", "rounds"),
)
_FAIR = ("SplitAMC(1,3)", "CentAMC", "FedeAMC")
_AT_10_DB: Flat = {"uplink.snr-db": 10}
QUESTIONS = (
    Question(
        "Equal transmit power",
        _FAIR,
        {f"equal {snr:+} dB": {"uplink.power": "equal", "uplink.snr-db": snr} for snr in (-10, 10)},
    ),
    Question(
        "Downlink and relay as noisy as the uplink",
        _FAIR,
        {
            f"all hops {snr:+} dB{name}": {
                "link.kind": "analog",
                "link.power": power,
                "link.snr-db": snr,
            }
            for snr, name, power in (
                (-10, "", "paper-watts"),
                (10, "", "paper-watts"),
                (-10, ", mW", "paper"),
            )
        },
    ),
    Question("An ideal link", tuple(SCHEMES), {"ideal": {"link.kind": "ideal"}}),
    Question(
        "What helps FedAvg",
        ("FedeAMC",),
        {
            **{f"+10 dB, {n} local steps": _AT_10_DB | {"local-steps": n} for n in (1, 5, 100)},
            "+10 dB, updates": _AT_10_DB | {"strategy.send": "updates"},
            "equal +10 dB, updates": _AT_10_DB
            | {"strategy.send": "updates", "uplink.power": "equal"},
            "equal -10 dB, updates": {"strategy.send": "updates", "uplink.power": "equal"},
            "+10 dB, BatchNorm as received": _AT_10_DB | {"recalibrate": False},
            "fading +10 dB, equalised": LINKS["fading +10 dB"] | {"uplink.equalise": True},
        },
    ),
    Question(
        "BatchNorm statistics as trained",
        tuple(SCHEMES),
        {"fixed -10 dB, as trained": {"recalibrate": False}},
    ),
)


def _planned(base: Flat, seeds: int) -> list[tuple[Flat, Flat]]:
    table_2 = itertools.product(READINGS, DATA_SNRS_DB, SCHEMES, LINKS)
    conditions = [
        (scheme, snr_db, link + ending, LINKS[link] | READINGS[ending])
        for ending, snr_db, scheme, link in table_2
    ]
    for question in QUESTIONS:
        for variant, scheme in itertools.product(question.variants, question.schemes):
            conditions.append((scheme, 10, variant, question.variants[variant]))
    require_few_cells(len(conditions) * seeds)
    return [
        ({"scheme": scheme, "data.snr-db": snr_db, "case": case}, seeded)
        for scheme, snr_db, case, keys in conditions
        for seeded in each_seed(merge(base, SCHEMES[scheme], {"data.snr-db": snr_db}, keys), seeds)
    ]


def estimate_seconds(cells: list[Cell], workers: int) -> float:
    """From a few training steps timed here. Scoring a frame costs about a third of training it."""
    settings = cells[0].settings
    blueprint = Blueprint(
        settings, settings.data.classes or ("a", "b"), settings.data.frame_length or 1000
    )
    blueprint.check()
    learner, size = Learner(blueprint), settings.batch_size
    batch = torch.rand(size, *blueprint.input_shape), torch.zeros(size, dtype=torch.int64)
    times = []
    with computing(settings.threads.server or 1):
        for _ in range(4):
            began = time.perf_counter()
            learner.fit(*batch, 0)
            times.append(time.perf_counter() - began)
    frames = (settings.data.frames_per_class or 5000) * len(blueprint.classes)
    scored_batches = 2 * (10 * 0.1 + 0.2) * frames / size  # both ways; ten validations, one test
    batches = (settings.rounds or settings.steps) + scored_batches / 3
    return 1.25 * min(times) * batches * len(cells) / workers  # the link adds about a quarter


@own_run_state()
def reproduce(
    budget: str = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    seeds: int = 1,
    engine: str = "ray",
    out: str | Path | None = None,
    ray_address: str | None = None,
    progress: bool = True,
) -> Study:
    fixed = [key for key in merge(changes or {}) if key.startswith(_VARIED)]
    if fixed:
        raise InputError(f"reproduce varies {fixed[0]} itself: use sweep for a part.")
    planned = _planned(merge(read_source("paper")[0], BUDGETS[budget], changes or {}), seeds)
    cores = cores_per_cell(len(planned), engine)
    cells = make_cells(planned, cores)
    seconds = estimate_seconds(cells, core_count() // cores)
    Progress(progress).say(f"{len(cells)} runs: about {duration(seconds)} on this machine.")
    return start("reproduce", cells, out, engine, ray_address, progress)


def assumptions_of(study: Study) -> tuple[str, ...]:
    settings, seeds = study.cells[0].settings, len({cell.settings.seed for cell in study.cells})
    size = (
        f"This study has ResNet-18 of width {settings.model.width}, {settings.steps:,} steps, "
        f"{settings.fedavg_local_steps} local steps for FedAvg, {settings.data.frames_per_class:,} "
        f"frames a class and {seeds} seed{'s' * (seeds > 1)}. The paper has width 64, 50,000 steps "
        "and 5,000 frames."
    )
    noise = (
        "Uplink noise has variance P·d^−α/γ on each value: at −10 dB, 0.0001 with P in watts and "
        f"0.1 with P in mW. P is in {unit_of_p(settings)} unless said."
    )
    # Format 1 re-estimated FedAvg's alone.
    whose = "Each method's" if settings.recalibrate else "FedAvg's"
    statistics = f"{whose} BatchNorm statistics are re-estimated on training frames unless said."
    return (size, noise, statistics, *ASSUMPTIONS)


def unit_of_p(settings: Settings) -> str:
    return "mW" if settings.uplink.power == "paper" else "watts"
