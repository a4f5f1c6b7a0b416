"""5G NR: link adaptation on the fade, block errors, and their retransmission."""

import math

import numpy as np

from flower_amc.link.digital import DigitalLink
from flower_amc.link.ledger import Usage
from flower_amc.link.standard import BLOCK_ELEMENTS, Scheme, nr_scheme

_HOPELESS = 0.99  # the share of blocks lost at which the link counts as out


class NrLink(DigitalLink):
    """Each hertz gives one resource element a second, as it gives Shannon one channel use."""

    _adapted: tuple[int, Scheme] | None = None  # with the attempt that it is for

    @property
    def scheme(self) -> Scheme:
        state = self.channel_state
        if self._adapted is None or self._adapted[0] != state.attempt:
            relative = np.ones(1) if self.subcarriers is None else self.subcarriers[0]
            snrs = self.snr * abs(self.gain) * relative
            self._adapted = state.attempt, nr_scheme(snrs, state.hop_name == "downlink")
        return self._adapted[1]

    @property
    def rate_bps(self) -> float:
        return self.scheme.bits / BLOCK_ELEMENTS * self.hop.bandwidth_hz

    @property
    def is_out(self) -> bool:
        return self.scheme.block_error >= _HOPELESS

    def attempt_s(self, bits: float) -> float:
        return BLOCK_ELEMENTS / self.hop.bandwidth_hz

    def with_outages(self, bits: float, rng: np.random.Generator) -> Usage:
        usage = super().with_outages(bits, rng)
        blocks = math.ceil(bits / self.scheme.bits)
        again = int(rng.negative_binomial(blocks, 1 - self.scheme.block_error))
        resent = self.digital_usage(bits * again / blocks)
        return usage.plus(resent._replace(bits=0, retransmissions=again))
