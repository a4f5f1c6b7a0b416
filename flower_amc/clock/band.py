"""How senders share the uplink. Noise follows the share, so a share changes only the time."""

from typing import NamedTuple

from flower_amc.errors import RunError

_ROUNDING = 1e-9


class Slot(NamedTuple):
    share: float  # of the band
    takes_turns: bool  # with the others who have no share of their own
    power_mw: float | None  # in place of the uplink's


class Band:
    """For one round."""

    def __init__(self, access: str) -> None:
        self.takes_turns, self.left = access == "tdma", 1.0
        self.shares: dict[int, float] = {}
        self.powers_mw: dict[int, float] = {}

    def assign(self, client: int, power_mw: float | None, share: float | None) -> None:
        if power_mw is not None:
            if not 0 < power_mw <= 1e9:
                raise ValueError(f"power_mw must be above 0 and at most 1e9, not {power_mw}")
            self.powers_mw[client] = float(power_mw)
        if share is not None:
            if not 0 < share <= 1:
                raise ValueError(f"share must be above 0 and at most 1, not {share}")
            self.left += self.shares.get(client, 0.0) - share
            self.shares[client] = float(share)

    def slot(self, client: int, senders: int) -> Slot:
        power_mw = self.powers_mw.get(client)
        if self.left < -_ROUNDING:
            raise RunError(f"The shares of the band add up to {1 - self.left:.3g}, above 1.")
        if client in self.shares:
            return Slot(self.shares[client], False, power_mw)
        if self.left < _ROUNDING:
            raise RunError(f"The assigned shares leave client {client} none of the band.")
        others = 1 if self.takes_turns else max(1, senders - len(self.shares))
        return Slot(self.left / others, self.takes_turns, power_mw)
