"""A run's figures for each client."""

import csv
import statistics
from typing import Any

import numpy as np

from flower_amc.data.clients import class_counts, label_skew
from flower_amc.errors import InputError
from flower_amc.link import Usage
from flower_amc.metrics.scoring import Tally
from flower_amc.strategy.federation import Federation
from sim.runs import formats
from sim.runs.folder import Run
from sim.runs.job import Job

CLASS_COLUMN = "frames of "


def client_rows(job: Job, test: Tally, federation: Federation) -> list[dict[str, Any]]:
    """Costs are those of what a client itself sent and computed."""
    ledger, clock, accuracies = (
        federation.grid.ledger,
        federation.grid.clock,
        test.client_accuracies,
    )
    counts = class_counts(job.dataset).tolist() if job.dataset else []
    sizes = [holding.frames for holding in job.holdings] or list(map(sum, counts))
    columns = [CLASS_COLUMN + name for name in job.blueprint.classes]
    rows = []
    for client, frames in enumerate(sizes):
        sent, (trained_on, joules) = (
            ledger.by_client.get(client, Usage()),
            clock.by_client.get(client, (0, 0)),
        )
        costs = {"batches": trained_on / job.settings.batch_size, "values": round(sent.values)}
        costs |= {
            "bits": round(sent.bits),
            "airtime_s": sent.seconds,
            "energy_j": sent.joules + joules,
        }
        rows.append(
            {
                "client": client,
                "frames": frames,
                "test_frames": test.by_client.get(client, (0, 0))[1],
                "accuracy": accuracies.get(client),
                **(costs if clock.is_whole else dict.fromkeys(costs)),
                **(
                    dict(zip(columns, counts[client], strict=True))
                    if counts and not job.private
                    else {}
                ),
            }
        )
    return rows


def client_figures(job: Job, test: Tally) -> dict[str, Any]:
    accuracies = list(test.client_accuracies.values())
    skew = label_skew(class_counts(job.dataset)) if job.dataset and not job.private else None
    return {
        "accuracy_mean_client": statistics.fmean(accuracies) if accuracies else None,
        "accuracy_worst_client": min(accuracies, default=None),
        "accuracy_spread": statistics.pstdev(accuracies) if accuracies else None,
        "clients_unscored": job.settings.clients - len(accuracies),
        "label_skew": skew,
    }


def client_columns(run: Run) -> dict[str, np.ndarray]:
    """Of its clients.csv. An empty cell is NaN."""
    path = run.path / formats.CLIENTS
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            heads, *rows = csv.reader(file)
        values = np.array([[float(cell or "nan") for cell in row] for row in rows]).T
        return dict(zip(heads, values, strict=True))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
