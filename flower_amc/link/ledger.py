"""What transmissions cost, and the SNR that they achieved."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from flower_amc.gpu import fetch
from flower_amc.settings import HOPS

_STEPS_A_DB = 10
_NO_SIGNAL = -400 * _STEPS_A_DB
_COSTS = ("values", "seconds", "joules", "retransmissions", "bits")

Levels = Mapping[int, float]  # how many values saw each SNR, in tenths of a dB


def snr_levels(snrs: Iterable[float], sizes: Iterable[int]) -> Levels:
    """From each tensor's SNR and size."""
    levels: dict[int, float] = {}
    for snr, size in zip(snrs, sizes, strict=True):
        if snr < math.inf:  # nor NaN, which a diverging run sends
            level = round(10 * _STEPS_A_DB * math.log10(snr)) if snr > 0 else _NO_SIGNAL
            levels[level] = levels.get(level, 0) + size
    return levels


def _joined(a: Levels | None, b: Levels | None) -> Levels | None:
    if a is None or b is None:
        return None
    return {**a, **{level: a.get(level, 0) + size for level, size in b.items()}} if b else a


class Usage(NamedTuple):
    values: float = 0.0  # elements of tensors, repeats included; not labels, positions or scales
    seconds: float = 0.0
    joules: float = 0.0
    retransmissions: float = 0.0
    signal: float = 0.0  # received signal power, summed over values
    noise: float = 0.0  # noise power, summed likewise
    bits: float = 0.0  # all that is not analog, once however often it is sent; NaN if unknown
    levels: Levels | None = {}  # noqa: RUF012  (never written to); None if unknown

    def plus(self, other: "Usage") -> "Usage":
        sums = map(operator.add, self[:-1], other[:-1])
        return Usage._make([*sums, _joined(self.levels, other.levels)])

    def beyond(self, booked: "Usage") -> "Usage":
        """What one more receiver adds to a broadcast that has cost `booked` so far."""
        more: Any = {cost: max(0, getattr(self, cost) - getattr(booked, cost)) for cost in _COSTS}
        return self._replace(**more)

    @property
    def snr_db(self) -> float | None:
        """Of all values together, which the largest dominate."""
        if 0 < self.signal < math.inf and 0 < self.noise < math.inf:
            return 10 * math.log10(self.signal / self.noise)
        return None

    @property
    def median_snr_db(self) -> float | None:
        """Half of the values were in a tensor that arrived at this SNR or less."""
        levels = self.levels or {}
        left = sum(levels.values()) / 2
        for level in sorted(levels):
            if (left := left - levels[level]) <= 0:
                return None if level == _NO_SIGNAL else level / _STEPS_A_DB
        return None


class Measure(NamedTuple):
    """The part of a Usage that waits for a GPU: energy and SNR, which no time depends on."""

    needs: list[Any]  # to `fetch`
    usage: Callable[[], Usage]

    def without_energy(self) -> "Measure":
        return Measure(self.needs, lambda: self.usage()._replace(joules=0.0))


class Event(NamedTuple):
    """One transmission."""

    hop: str
    client: int  # the end that is not the server; of a relay, the sender
    exchange: str  # the round, and the number of the client's message within it
    name: str  # of the payload
    usage: Usage
    idle_s: float = 0.0  # waiting for a fade to pass: time on the clock, but not on the air
    measures: Sequence[Measure] = ()  # still to be added to `usage`

    def completed(self) -> "Event":
        usage = reduce(Usage.plus, (each.usage() for each in self.measures), self.usage)
        return self._replace(usage=usage, measures=())


class Ledger(dict[str, Usage]):
    """Each hop's total. Events are summed as they come, so memory does not grow with a run."""

    def __init__(self) -> None:
        super().__init__(dict.fromkeys(HOPS, Usage()))
        self.by_client: dict[int, Usage] = {}  # what each has sent
        self.this_round = dict(self)
        self._unmeasured: list[Event] = []

    @property
    def total(self) -> Usage:
        return reduce(Usage.plus, self.values())

    def begin_round(self) -> None:
        self.this_round = dict.fromkeys(HOPS, Usage())

    def book(self, event: Event, senders: Sequence[int] = ()) -> None:
        """`senders` of a sum in the air each had its airtime, and a like part of its energy."""
        if event.measures:
            self._unmeasured.append(event._replace(usage=Usage()))
        hop, cost = event.hop, event.usage._replace(levels=None)
        self[hop] = self[hop].plus(event.usage)
        self.this_round[hop] = self.this_round[hop].plus(cost)
        if senders:
            cost = cost._replace(joules=cost.joules / len(senders), bits=cost.bits / len(senders))
        for client in () if hop == "downlink" else senders or [event.client]:
            self.by_client[client] = self.by_client.get(client, Usage()).plus(cost)

    def book_pending(self, also: Iterable[Any] = ()) -> None:
        """Book what had to wait for a GPU, and fetch `also` in the same wait."""
        events, self._unmeasured = self._unmeasured, []
        fetch([*also, *(need for e in events for each in e.measures for need in each.needs)])
        for event in events:
            self.book(event.completed())

    def state(self) -> dict[str, Any]:
        return {"hops": dict(self), "clients": self.by_client}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.update({hop: Usage(*usage) for hop, usage in state["hops"].items()})
        self.by_client = {client: Usage(*usage) for client, usage in state["clients"].items()}
