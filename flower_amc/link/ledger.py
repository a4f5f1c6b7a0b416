"""What transmissions cost, and the SNR that they achieved."""

import math
from typing import NamedTuple


class Usage(NamedTuple):
    values: float = 0.0  # elements of floating-point tensors, repeats included
    seconds: float = 0.0
    joules: float = 0.0
    retransmissions: float = 0.0
    signal: float = 0.0  # received signal power, summed over values
    noise: float = 0.0  # noise power, summed likewise

    def plus(self, other: "Usage") -> "Usage":
        return Usage(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def beyond(self, booked: "Usage") -> "Usage":
        """What one more receiver adds to a broadcast that has cost `booked` so far."""
        costs = (max(0.0, mine - paid) for mine, paid in zip(self[:4], booked[:4], strict=True))
        return Usage(*costs)._replace(signal=self.signal, noise=self.noise)

    @property
    def snr_db(self) -> float | None:
        if 0 < self.signal < math.inf and 0 < self.noise < math.inf:
            return 10 * math.log10(self.signal / self.noise)
        return None
