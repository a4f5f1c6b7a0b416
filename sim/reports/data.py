"""What a data file holds, in words and as constellations."""

from typing import Any

import numpy as np

from flower_amc.data import render
from flower_amc.data.formats.catalog import UNLABELLED, Catalog
from flower_amc.data.selection import choose
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings
from sim.reports.canvas import Picture, panels, show_constellation, styled
from sim.reports.console import print_table
from sim.reports.table import Table

_MOST_PANELS = 48
_SAMPLES_A_PICTURE = 2000


def describe(catalog: Catalog, data: DataSettings) -> dict[str, Any]:
    chosen = choose(catalog, data, seed=0)
    unlabelled = np.flatnonzero(catalog.labels == UNLABELLED)
    rows = np.concatenate([*chosen.values(), unlabelled])
    snrs = np.unique(catalog.snr_db[rows])
    return {
        "classes": {name: len(members) for name, members in chosen.items()},
        "frames": len(rows),
        "unlabelled": len(unlabelled),
        "frame_length": catalog.frame_length,
        "snrs_db": snrs[np.isfinite(snrs)].tolist(),
        "recordings": None if catalog.recordings is None else len(np.unique(catalog.recordings)),
    }


def print_description(about: dict[str, Any]) -> None:
    counts = [
        *about["classes"].items(),
        *[("(no label)", about["unlabelled"])] * bool(about["unlabelled"]),
    ]
    title = f"{about['frames']:,} frames of {about['frame_length']:,} samples"
    title += f", cut from {about['recordings']:,} recordings" if about["recordings"] else ""
    snrs = about["snrs_db"]
    note = f"SNRs: {len(snrs)} from {snrs[0]:g} to {snrs[-1]:g} dB" if snrs else "SNRs: not given"
    print_table(Table("data", title, ["class", "frames"], [[k, f"{n:,}"] for k, n in counts], note))


@styled()
def data_picture(catalog: Catalog, data: DataSettings) -> Picture:
    chosen = choose(catalog, data, seed=0) or {"(no label)": np.arange(len(catalog))}
    shown = [(name, rows) for name, rows in chosen.items() if len(rows)][:_MOST_PANELS]
    if not shown:
        raise InputError(f"{catalog.path} has no frame of those classes at those SNRs.")
    figure, axes = panels(len(shown), 6, (1.7, 1.85))
    for panel, (name, rows) in zip(axes, shown, strict=True):
        best = np.argsort(-np.nan_to_num(catalog.snr_db[rows]), kind="stable")
        frames = catalog.frames(
            np.sort(rows[best[: max(1, _SAMPLES_A_PICTURE // catalog.frame_length)]])
        )
        show_constellation(panel, render(frames.reshape(1, -1), "image"), name)
    return Picture("constellations", "A few frames of each class, at its best SNR.", figure)
