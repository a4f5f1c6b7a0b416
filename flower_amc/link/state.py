"""The state of a path at a moment: a keyed function, apart from what is sent over it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from flower_amc.link import fading, standard
from flower_amc.randomness import generator, uniform_rows
from flower_amc.settings import Hop

if TYPE_CHECKING:
    from flower_amc.link.base import Link

_LOOKS_A_FADE = 8  # how often in a coherence time a sender in outage tries again
_PATHS_AT_ONCE = 1024


@dataclass
class ChannelState:
    """Of one client's hop. Without a `seed` it has no memory, and draws from the stream given."""

    hop_name: str = "link"
    seed: int | None = None
    exchange: str = ""  # the round, and the number of the client's message within it
    at_s: float = 0.0
    attempt: int = 0
    idle_s: float = 0.0  # that the sender has waited so far, off the air

    def pause_s(self, hop: Hop) -> float:
        """The least time in which a fade changes."""
        return 0.0 if self.seed is None else (hop.coherence_s or 0.0) / _LOOKS_A_FADE

    def wait(self, seconds: float, idle_s: float = 0.0) -> None:
        self.at_s += seconds + idle_s
        self.attempt, self.idle_s = self.attempt + 1, self.idle_s + idle_s

    def _key(self, hop: Hop) -> tuple:
        moment = () if hop.coherence_s else (self.exchange, self.attempt)
        return self.seed, "fade", self.hop_name, *moment

    def flat_fades(self, hop: Hop, clients: range) -> np.ndarray:
        """Of many clients' Rayleigh or Rician paths."""
        key, parts = self._key(hop), []
        for start in range(0, len(clients), _PATHS_AT_ONCE):
            some = clients[start : start + _PATHS_AT_ONCE]
            if hop.coherence_s:
                uniforms = uniform_rows(key, some, hop.antennas, fading.SINUSOIDS + 1)
                parts.append(fading.correlated(hop, uniforms, self.at_s))
            else:
                parts.append(fading.independent(hop, uniform_rows(key, some, hop.antennas, 2)))
        return np.concatenate(parts)

    def draw(self, link: "Link", rng: np.random.Generator, frames: int = 1) -> list[float]:
        """The link's gain now, for each of `frames`. It sets the link's `subcarriers`."""
        hop, keyed = link.hop, self.seed is not None
        if link.draws_its_own or not hop.fading.startswith("tdl"):
            if keyed and link.draws_its_own:  # a plug-in's fade holds for a coherence time
                block = self.at_s // hop.coherence_s if hop.coherence_s else 0
                rng = generator(*self._key(hop), link.client, block)
            elif keyed and hop.fading != "none":
                return self.flat_fades(hop, range(link.client, link.client + 1)).tolist()
            return [float(link.draw_gain(rng)) for _ in range(frames)]
        rng = generator(*self._key(hop), link.client) if keyed else rng
        gains = standard.tdl_gains(hop, rng, self.at_s if self.pause_s(hop) else 0.0, frames)
        link.subcarriers = gains / gains.mean(1, keepdims=True)
        return gains.mean(1).tolist()
