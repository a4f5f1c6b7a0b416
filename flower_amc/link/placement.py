"""Where clients are: each path's mean gain, over that at `distance-m` with one antenna."""

from typing import Any

import numpy as np

from flower_amc.randomness import uniform_rows
from flower_amc.settings import Hop, Settings

_NEAREST_M = 1.0


def listed_gain(hop: Hop, clients: Any) -> Any:
    """Of a client or an array of them, from the antennas and `client-distances-m`."""
    if not hop.client_distances_m:
        return hop.antennas
    distances = np.array(hop.client_distances_m)[clients % len(hop.client_distances_m)]
    return hop.antennas * (distances / hop.distance_m) ** -hop.path_loss_exponent


def cell_gains(settings: Settings, hop: Hop, clients: range) -> np.ndarray:
    """From places spread evenly over the cell's disc, and shadowing. All hops share both."""
    cell, gains = settings.cell, np.ones(len(clients))
    area, size, turn = uniform_rows((settings.seed, "cell"), clients, 3).T
    if cell.radius_m:
        distances = np.maximum(cell.radius_m * np.sqrt(area), _NEAREST_M)
        gains *= (distances / hop.distance_m) ** -hop.path_loss_exponent
    if cell.shadowing_db:
        normal = np.sqrt(-2 * np.log1p(-size)) * np.cos(2 * np.pi * turn)
        gains *= 10 ** (cell.shadowing_db * normal / 10)
    return gains


def mean_gains(settings: Settings, hop: Hop, clients: range) -> np.ndarray:
    listed = listed_gain(hop, np.arange(clients.start, clients.stop))
    return listed * cell_gains(settings, hop, clients)


def weakest_client(settings: Settings, hop: Hop) -> int:
    return int(mean_gains(settings, hop, range(settings.clients)).argmin())
