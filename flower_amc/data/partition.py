"""Share the training frames out among clients."""

import numpy as np

from flower_amc.data.frames import Frames
from flower_amc.errors import InputError
from flower_amc.randomness import generator
from flower_amc.settings import DataSettings


def partition(train: Frames, data: DataSettings, clients: int, seed: int) -> list[np.ndarray]:
    """Each client's rows. Every frame has one owner, and every client at least one frame."""
    if clients > len(train):
        raise InputError(
            f"There are more clients ({clients:,}) than training frames ({len(train):,}). "
            "Lower clients, or use more frames."
        )
    rng = generator(seed, "partition")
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
    return np.split(rows[np.argsort(owner, kind="stable")], np.cumsum(np.bincount(owner))[:-1])
