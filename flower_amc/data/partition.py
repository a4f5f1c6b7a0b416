"""Share the training frames out among clients."""

import inspect
from typing import Any

import numpy as np

from flower_amc import plugins
from flower_amc.data.frames import Frames
from flower_amc.errors import InputError
from flower_amc.randomness import generator, seeded_globals
from flower_amc.settings import DataSettings


def partition(train: Frames, data: DataSettings, clients: int, seed: int) -> list[np.ndarray]:
    """Each client's rows. No frame has two owners, and every client at least one frame."""
    if clients > len(train):
        raise InputError(
            f"There are more clients ({clients:,}) than training frames ({len(train):,}). "
            "Lower clients, or use more frames."
        )
    rng = generator(seed, "partition")
    if data.partition == "files":
        return _by_owner(np.asarray(train.owners), clients)
    if plugins.is_reference(data.partition):
        return _by_plugin(train, data, clients, rng)
    rows = rng.permutation(len(train))
    if data.partition == "iid":
        return np.array_split(rows, clients)
    if data.partition == "snr":
        if len(np.unique(train.snr_db)) < 2:
            raise InputError(
                "data.partition=snr needs frames at several known SNRs: "
                "set data.snr-min-db and data.snr-max-db, or use a file that has them."
            )
        return np.array_split(rows[np.argsort(train.snr_db[rows], kind="stable")], clients)
    groups = train.labels[rows] if data.partition == "dirichlet" else np.zeros(len(rows), int)
    owner = np.arange(len(rows))  # the first frames go one to each client
    for group in np.unique(groups):
        members = clients + np.flatnonzero(groups[clients:] == group)
        shares = rng.dirichlet(np.full(clients, data.alpha))
        owner[members] = rng.choice(clients, len(members), p=shares)
    return [rows[places] for places in _by_owner(owner, clients)]


def _by_owner(owners: np.ndarray, clients: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(owners, minlength=clients))
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


def _by_plugin(
    train: Frames, data: DataSettings, clients: int, rng: np.random.Generator
) -> list[np.ndarray]:
    function, place = plugins.load(data.partition), plugins.place_of(data.partition)
    offered: dict[str, Any] = {"labels": train.labels.copy(), "snr_db": train.snr_db.copy()}
    offered |= {"clients": clients, "alpha": data.alpha, "rng": rng}
    try:
        wanted = inspect.signature(function).parameters
        with seeded_globals(rng.integers(2**63)):
            given = function(**{k: v for k, v in offered.items() if k in wanted})
        shares = [np.asarray(share) for share in given]
    except Exception as error:
        raise InputError(f"The partition {place} failed: {plugins.explain(error)}") from error
    if len(shares) != clients or any(share.ndim != 1 for share in shares):
        raise InputError(f"{place} must return {clients} arrays: each client's rows.")
    if empty := [client for client, share in enumerate(shares) if not len(share)]:
        raise InputError(f"{place} gives client {empty[0]} no frame.")
    rows = np.concatenate(shares)
    if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(train):
        raise InputError(f"{place} must return whole numbers from 0 to {len(train) - 1}.")
    if len(np.unique(rows)) < len(rows):
        raise InputError(f"{place} gives a frame to two clients, or twice to one.")
    return [share.astype(np.int64) for share in shares]
