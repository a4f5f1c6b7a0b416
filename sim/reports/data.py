"""What a data file holds, in words and as constellations."""

import math
from typing import Any

import numpy as np

from flower_amc.captures.gaussian import is_gaussian
from flower_amc.captures.spectra import PROBE_SAMPLES
from flower_amc.data import render
from flower_amc.data.formats.catalog import UNLABELLED, Catalog
from flower_amc.data.overlaps import overlaps_among
from flower_amc.data.selection import choose, read_rows
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings
from sim.reports.canvas import Picture, panels, show_constellation, styled
from sim.reports.console import print_table
from sim.reports.table import Table

_MOST_PANELS = 48
_MOST_SAMPLES_CHECKED = 1 << 25
_SAMPLES_A_PICTURE = 2000


def _best(catalog: Catalog, rows: np.ndarray, samples: int) -> np.ndarray:
    """Frames with about so many samples in all, from the upper quarter of the SNRs."""
    snrs = np.nan_to_num(catalog.snr_db[rows])
    best = np.argsort(-snrs, kind="stable")[: np.sum(snrs >= np.quantile(snrs, 0.75))]
    return catalog.frames(np.sort(rows[best[: max(1, samples // catalog.frame_length)]]))


def _shared_samples(catalog: Catalog, classes: list[np.ndarray]) -> dict[str, int]:
    """Among the first frames of each class, where all would take long to read."""
    most = _MOST_SAMPLES_CHECKED // catalog.frame_length
    share = min(1.0, most / max(1, sum(map(len, classes))))
    rows = np.sort(np.concatenate([own[: math.ceil(share * len(own))] for own in classes]))
    found = overlaps_among(read_rows(catalog, rows)) if len(rows) else None
    counts = {"overlapping": found.overlapping, "repeats": found.repeats} if found else {}
    return {"checked": len(rows), "overlapping": 0, "repeats": 0} | counts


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
        "sample_rate_hz": catalog.rate_hz,
        **_shared_samples(catalog, [*chosen.values(), unlabelled]),
        "like_noise": [
            name
            for name, members in chosen.items()
            if len(members)
            and not catalog.raw_shape
            and is_gaussian(_best(catalog, members, PROBE_SAMPLES))
        ],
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
    note += (
        f"\nSample rate: {about['sample_rate_hz'] / 1e6:g} MS/s" if about["sample_rate_hz"] else ""
    )
    print_table(Table("data", title, ["class", "frames"], [[k, f"{n:,}"] for k, n in counts], note))
    for key, what in (("overlapping", "overlap another"), ("repeats", "repeat another")):
        if about[key]:
            share = f"{about[key]:,} of the {about['checked']:,} frames checked"
            print(f"{share} {what}. A run keeps them in one part.")
    for name in about["like_noise"]:
        print(f"{name} looks like noise, even at its best SNRs.")


@styled()
def data_picture(catalog: Catalog, data: DataSettings) -> Picture:
    chosen = choose(catalog, data, seed=0) or {"(no label)": np.arange(len(catalog))}
    shown = [(name, rows) for name, rows in chosen.items() if len(rows)][:_MOST_PANELS]
    if not shown:
        raise InputError(f"{catalog.path} has no frame of those classes at those SNRs.")
    figure, axes = panels(len(shown), 6, (1.7, 1.85))
    for panel, (name, rows) in zip(axes, shown, strict=True):
        frames = _best(catalog, rows, _SAMPLES_A_PICTURE)
        show_constellation(panel, render(frames.reshape(1, -1), "image"), name)
    return Picture("constellations", "A few frames of each class, at its best SNR.", figure)
