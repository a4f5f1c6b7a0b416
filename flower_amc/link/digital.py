"""Digital transmission: quantised values, free of error, at the Shannon rate (Table I)."""

import numpy as np

from flower_amc.errors import RunError
from flower_amc.link.base import Link
from flower_amc.link.ledger import Usage

_MOST_ATTEMPTS = 100_000


def quantise(array: np.ndarray, bits: int) -> np.ndarray:
    """Round to 2^bits even levels from the least value to the greatest."""
    low = float(array.min())
    step = (float(array.max()) - low) / (2**bits - 1)
    return np.rint((array - low) / step) * step + low if step else array


class DigitalLink(Link):
    """The rate is set for the mean SNR, so a fade with h < 1 is an outage, and is sent again."""

    def carry(
        self, arrays: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[list[np.ndarray], Usage]:
        gains = [self.draw_gain(rng)]
        while gains[-1] < 1:
            if len(gains) == _MOST_ATTEMPTS:
                raise RunError(f"The digital link was out {_MOST_ATTEMPTS:,} times in a row.")
            gains.append(self.draw_gain(rng))
        count, exact = sum(array.size for array in arrays), self.hop.bits == 32
        bits = count * self.hop.bits + (0 if exact else 2 * len(arrays) * self.hop.side_bits)
        usage = self.digital_usage(bits * len(gains))._replace(
            values=count,
            retransmissions=len(gains) - 1,
            signal=self.snr * count * sum(gains),
            noise=count * len(gains),
        )
        return arrays if exact else [quantise(array, self.hop.bits) for array in arrays], usage
