"""The files of a run folder, format 2."""

import csv
import io
import json
import math
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
import tomli_w

from flower_amc.settings import HOPS

if TYPE_CHECKING:
    from flower_amc.channel.booking import Books
    from flower_amc.clock import Clock
    from flower_amc.data import Dataset
    from flower_amc.link import Ledger, Usage
    from flower_amc.metrics.scoring import Tally
    from flower_amc.settings import Settings
    from flower_amc.strategy import Weights
    from flower_amc.strategy.federation import Federation
    from sim.runs.job import Job
    from sim.runs.position import Position

FORMAT = 2
SETTINGS = "settings.toml"
HISTORY = "history.csv"
CLIENTS = "clients.csv"
MODEL = "model.safetensors"
SAMPLES = "samples.safetensors"
STATISTICS = "link-statistics.safetensors"
METHOD = "method.safetensors"
PERSONAL = "personal.safetensors"
FAMILIAR = "familiar.safetensors"
SEEN = "seen.safetensors"
ORIGIN = "origin.json"
STUDY = "study.json"
CHECKPOINT = "checkpoint.safetensors"
RESULT = "result.json"

HISTORY_COLUMNS = (
    *("round", "steps", "loss", "accuracy", "accuracy_over_link"),
    *(f"{hop}_{cost}" for cost in ("values", "bits") for hop in HOPS),
    *("airtime_s", "energy_j", "clock_s"),
)
DERIVED_COLUMNS = "values", "bits", "validation_accuracy"  # from those, by `plot` and the report

_LIBRARIES = ("flower-amc", "flwr", "torch", "numpy", "ray")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def csv_bytes(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        is_text = isinstance(cell, str) and not re.fullmatch(r"[-+]?[\d.]+", cell)
        return f"'{cell}" if is_text and _FORMULA.match(cell) else cell

    columns, text = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows([inert(cell) for cell in line] for line in lines)
    return text.getvalue().encode()


def json_bytes(value: Any) -> bytes:
    """Strict JSON: a number that is not finite becomes null."""
    plain = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(plain, indent=1).encode()


def settings_bytes(settings: "Settings") -> bytes:
    return tomli_w.dumps(settings.as_dict()).encode()


def model_bytes(weights: "Weights") -> bytes:
    return safetensors.numpy.save({k: t.cpu().contiguous().numpy() for k, t in weights.items()})


def sample_bytes(dataset: "Dataset | None") -> bytes:
    """One training frame a class, at its best SNR, so that a report needs no data."""
    frames = {}
    for label in range(len(dataset.classes)) if dataset else ():
        assert dataset
        rows = np.flatnonzero(dataset.train.labels == label)
        if len(rows):
            best = rows[np.nan_to_num(dataset.train.snr_db[rows]).argmax()]
            frames[str(label)] = dataset.train.iq[best].view(np.float32)
    return safetensors.numpy.save(frames)


def count(amount: float) -> int | None:
    """None if part of the run did not count them."""
    return round(amount) if math.isfinite(amount) else None


def _costs(usage: "Usage") -> dict[str, Any]:
    counts = {"values": count(usage.values), "bits": count(usage.bits)}
    return counts | {"seconds": usage.seconds, "joules": usage.joules}


def history_row(at: "Position", score: "Tally", books: "Books") -> dict[str, Any]:
    steps = at.steps - (at.history[-1]["steps"] if at.history else 0)
    loss = at.loss_sum / steps if steps and at.tells_losses else None
    figures = (
        *(at.round, at.steps, loss, score.accuracy, score.accuracy_over_link),
        *(_costs(books.ledger[hop])[cost] for cost in ("values", "bits") for hop in HOPS),
        books.ledger.total.seconds,
        books.energy_j,
        books.clock.now if books.clock.is_whole else None,
    )
    return dict(zip(HISTORY_COLUMNS, figures, strict=True))


def link_figures(ledger: "Ledger") -> dict[str, Any]:
    return {
        hop: {
            **_costs(usage),
            "median_snr_db": usage.median_snr_db,
            "snr_db": usage.snr_db,
            "retransmissions": int(usage.retransmissions),
        }
        for hop, usage in ledger.items()
    }


def versions() -> dict[str, str]:
    """Ray may be missing."""
    found = {name: each.version for name in _LIBRARIES for each in [*distributions(name=name)][:1]}
    return {"python": platform.python_version()} | found


def _in_time(job: "Job", at: "Position", clock: "Clock") -> dict[str, Any]:
    last, reached = at.history[-1], at.first_at_target(job.settings)
    bits = [reached.get(f"{hop}_bits") for hop in HOPS]
    timeline = {"spans": clock.timeline.spans, "round_ends_s": clock.timeline.round_ends_s}
    return {
        "validation_accuracy": last["accuracy"],
        **{key: last[key] for key in ("clock_s", "energy_j")},
        **{f"{key}_to_target": reached.get(key) for key in ("clock_s", "energy_j", "steps")},
        "bits_to_target": None if None in bits else sum(bits),
        "late_replies": clock.late_replies,
        "computing": clock.computing if clock.is_whole else None,
        "timeline": timeline if clock.is_whole else None,
    }


def result_bytes(
    job: "Job", at: "Position", test: "Tally", federation: "Federation", more: Mapping[str, Any]
) -> bytes:
    # The first round waits for the workers to start, so it counts only if it is alone.
    later_seconds = at.seconds - at.first_round_seconds
    delivery = job.delivery()
    result = {
        "format": FORMAT,
        "method": job.settings.method,
        "rounds": at.round,
        "steps": at.steps,
        "rounds_unchanged": count(at.rounds_unchanged),
        "classes": job.blueprint.classes,
        "accuracy": test.accuracy,
        "accuracy_over_link": test.accuracy_over_link,
        **more,
        "not_scored_over_link": test.not_scored_over_link,
        "ceiling": job.dataset.ceiling if job.dataset else None,
        "diverged": at.diverged,
        "clients_trained": len(federation.trained),
        "seconds_per_round": later_seconds / (at.round - 1) if at.round > 1 else at.seconds,
        "link": link_figures(federation.grid.ledger),
        **_in_time(job, at, federation.grid.clock),
        "delivery": delivery and _costs(delivery),
        "versions": versions(),
        "frame_length": job.blueprint.frame_length,
        "sample_rate_hz": job.dataset.rate_hz if job.dataset else None,
        "classes_left_out": job.dataset.left_out if job.dataset else [],
        "crossings": job.method.crossings(),
        "personal": job.method.personal,
        "confusion": test.confusion,
        "accuracy_by_snr": [
            {"snr_db": level, "accuracy": 100 * right / frames, "frames": frames}
            for level, (right, frames) in sorted(test.by_snr.items())
        ],
        "logged": {k: v for row in at.history for k, v in row.items() if k not in HISTORY_COLUMNS},
        "distributions": at.distributions,
        "settings": job.settings.as_dict(),
        "fingerprints": job.fingerprints,
    }
    return json_bytes(result)
