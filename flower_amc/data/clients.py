"""A data set as clients have it: whose each frame is, and what their receivers made of it."""

from dataclasses import replace

import numpy as np

from flower_amc.data.frames import SHARES, Dataset, Frames
from flower_amc.data.partition import partition
from flower_amc.randomness import generator
from flower_amc.settings import Settings
from flower_amc.signals.receivers import through_receivers


def shared_out(dataset: Dataset, settings: Settings, node: int | None = None) -> Dataset:
    """`node` is the client that has all of it."""
    if dataset.shares is not None:
        return dataset
    parts: dict[str, Frames] = {name: getattr(dataset, name) for name in SHARES}
    if node is None:
        shares = partition(dataset.train, settings.data, settings.clients, settings.seed)
        owners = np.full(len(dataset.train), -1)
        owners[np.concatenate(shares)] = np.repeat(range(len(shares)), list(map(len, shares)))
        train = parts["train"] = replace(dataset.train, owners=owners)
        for name, part in parts.items():
            if part.owners is None:
                rng = generator(settings.seed, "owners", name)
                parts[name] = replace(part, owners=_like_their_own(part, train, rng))
    else:
        shares = [np.arange(len(dataset.train))] * settings.clients
        parts = {k: replace(part, owners=np.full(len(part), node)) for k, part in parts.items()}
    if settings.receivers.differ:
        dataset = replace(dataset, ceiling=None)
        for name, part in parts.items():
            rng = generator(settings.seed, "receivers", name, node)
            parts[name] = Frames(*through_receivers(part, settings, rng), part.owners)
    return replace(dataset, shares=shares, **parts)  # type: ignore[arg-type]


def _like_their_own(held_out: Frames, train: Frames, rng: np.random.Generator) -> np.ndarray:
    """Each client gets the part of each class and SNR that it has of the training frames."""
    assert train.owners is not None
    owners, places = np.full(len(held_out), -1), rng.permutation(train.owners.max() + 1)
    for label in np.unique(held_out.labels):
        models = np.flatnonzero((train.labels == label) & (train.owners >= 0))
        if len(models):
            models = models[np.lexsort((places[train.owners[models]], train.snr_db[models]))]
            rows = np.flatnonzero(held_out.labels == label)
            rows = rows[np.argsort(held_out.snr_db[rows], kind="stable")]
            evenly = (np.arange(len(rows)) + rng.random()) * len(models) / len(rows)
            owners[rows] = train.owners[models[evenly.astype(int)]]
    return owners


def class_counts(dataset: Dataset) -> np.ndarray:
    """Training frames, by client and class."""
    classes, labels = len(dataset.classes), dataset.train.labels
    return np.array([np.bincount(labels[rows], minlength=classes) for rows in dataset.shares or ()])


def label_skew(counts: np.ndarray) -> float:
    """The share of the frames that would have to change class for all clients to have one mix."""
    even = counts.sum(1, keepdims=True) * counts.sum(0) / counts.sum()
    return float(abs(counts - even).sum() / 2 / counts.sum())
