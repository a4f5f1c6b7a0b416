"""A data set from a file: choose classes, SNRs and frames, split them, and read only those."""

from pathlib import Path

import numpy as np

from flower_amc.data.formats import open_catalog
from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.frames import SHARES, Dataset, Frames, unit_rms
from flower_amc.data.identity import fingerprints
from flower_amc.data.names import known_as, match_classes
from flower_amc.data.overlaps import overlaps_among
from flower_amc.data.splitting import assign_parts, evenly_mixed, strata
from flower_amc.errors import InputError
from flower_amc.machine import require_memory
from flower_amc.randomness import generator
from flower_amc.settings import DataSettings

_BLOCK_SAMPLES = 1 << 19


def choose(catalog: Catalog, data: DataSettings, seed: int) -> dict[str, np.ndarray]:
    """The rows of each chosen class."""
    wanted = np.ones(len(catalog), bool)
    low, high = (
        (data.snr_db, data.snr_db)
        if data.snr_db is not None
        else (data.snr_min_db, data.snr_max_db)
    )
    if low is not None or high is not None:
        known = catalog.snr_db[np.isfinite(catalog.snr_db)]
        wanted = (catalog.snr_db >= (-np.inf if low is None else low)) & (
            catalog.snr_db <= (np.inf if high is None else high)
        )
        if not wanted.any():
            has = f"SNRs from {known.min():g} to {known.max():g} dB" if len(known) else "no SNRs"
            raise InputError(f"{catalog.path} has {has}, and no frame at the data.snr-* asked for.")
    asked = data.classes
    if data.partition == "files":  # a client may lack some
        asked = tuple(name for name in asked if known_as(name, catalog.classes)) or asked
    names = match_classes(asked, catalog.classes, str(catalog.path)) or catalog.classes
    chosen = {}
    for name in names:
        rows = np.flatnonzero(wanted & (catalog.labels == catalog.classes.index(name)))
        if data.frames_per_class and len(rows) > data.frames_per_class:
            rng = generator(seed, "choice", name)
            mixed = evenly_mixed(strata(catalog, rows), rng.permutation(len(rows)), rng)
            rows = np.sort(rows[mixed[: data.frames_per_class]])
        chosen[name] = rows
    return chosen


def read_rows(catalog: Catalog, rows: np.ndarray) -> np.ndarray:
    """Ascending `rows`, a block at a time."""
    shape, kind = (
        catalog.raw_shape or (catalog.frame_length,),
        np.float32 if catalog.raw_shape else np.complex64,
    )
    iq, block = np.empty((len(rows), *shape), kind), max(1, _BLOCK_SAMPLES // catalog.frame_length)
    for start in range(0, len(rows), block):
        iq[start : start + block] = catalog.frames(rows[start : start + block])
    return iq


def _places(catalog: Catalog, rows: dict[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """A recording is known by its first frame."""
    if catalog.recordings is None or catalog.starts is None:
        return None
    _, firsts, index = np.unique(catalog.recordings, return_index=True, return_inverse=True)
    used, names = np.unique(index[np.concatenate(list(rows.values()))]), np.zeros(len(firsts), int)
    used = used[np.argsort(firsts[used])]
    with np.errstate(all="ignore"):  # it need not be one that was chosen, nor sound
        names[used] = fingerprints(unit_rms(catalog.read(firsts[used])))
    return {part: np.stack([names[index[r]], catalog.starts[r]], 1) for part, r in rows.items()}


def read_dataset(
    file: Path, data: DataSettings, seed: int, uses: tuple[int, ...] | None = None
) -> Dataset:
    """`uses` says what becomes of the training, validation and test parts, by those numbers."""
    catalog, needed = open_catalog(file, data), set(uses or range(len(SHARES)))
    if not catalog.classes:
        raise InputError(
            f"{catalog.path} has no labels. Training needs an array `y`, another array or a "
            "table named by data.labels, SigMF's core:label, or a sub-folder a class."
        )
    chosen = choose(catalog, data, seed)
    for name, members in chosen.items():
        if len(members) < len(SHARES) and len(needed) > 1:
            raise InputError(
                f"Class '{name}' has {len(members)} frames in {catalog.path}, and needs 3 to "
                "train, validate and test. Leave it out with data.classes."
            )
    rows = np.sort(np.concatenate(list(chosen.values())))
    require_memory(
        2 * 8 * len(rows) * catalog.frame_length,
        f"{len(rows):,} frames of {catalog.path}",
        "Choose fewer with data.frames-per-class, data.classes or data.snr-min-db.",
    )
    rng = generator(seed, "split")
    iq, parts = read_rows(catalog, rows), np.zeros(len(rows), int)
    if len(needed) > 1:
        parts = assign_parts(catalog, rows, rng, overlaps_among(iq) if data.keep_apart else None)
    parts, classes = np.take([*(uses or range(len(SHARES))), -1], parts), tuple(chosen)
    for part, purpose in enumerate(SHARES):
        present = {
            catalog.classes[label] for label in np.unique(catalog.labels[rows[parts == part]])
        }
        if (missing := [name for name in classes if name not in present]) and part in needed:
            raise InputError(
                f"Class '{missing[0]}' has no {purpose} frames in {catalog.path} that share no "
                "samples with the other parts. Add recordings, or leave it out with data.classes."
            )
    index = np.array([classes.index(name) if name in chosen else -1 for name in catalog.classes])
    # Shuffled: a batch that is scored must not be of one class.
    in_order = (np.flatnonzero(parts == part) for part in range(len(SHARES)))
    shuffled = [at[np.argsort(rng.permutation(len(at)))] for at in in_order]
    labels, snr_db = index[catalog.labels[rows]], catalog.snr_db[rows]
    train, validation, test = (Frames(iq[at], labels[at], snr_db[at]) for at in shuffled)
    places = _places(catalog, {part: rows[at] for part, at in zip(SHARES, shuffled, strict=True)})
    span = catalog.frame_length + 2 * catalog.reach
    left_out = tuple(name for name in catalog.classes if name not in chosen)
    return Dataset(classes, train, validation, test, None, left_out, places, span, catalog.rate_hz)
