"""Who did what in the first rounds."""

from dataclasses import dataclass, field

SERVER = -1  # in place of a client
ROUNDS = 4

_MOST_PARTIES = 16
_MOST_SPANS = 1000


@dataclass
class Timeline:
    # Who, what ("waits", "receives", "computes" or "sends"), from when and until when.
    spans: list[tuple[int, str, float, float]] = field(default_factory=list)
    round_ends_s: list[float] = field(default_factory=list)
    parties: list[int] = field(default_factory=lambda: [SERVER])

    def add(self, who: int, what: str, start_s: float, end_s: float) -> None:
        if len(self.round_ends_s) == ROUNDS or len(self.spans) == _MOST_SPANS or end_s <= start_s:
            return
        if who not in self.parties and len(self.parties) < _MOST_PARTIES:
            self.parties.append(who)
        if who in self.parties:
            self.spans.append((who, what, start_s, end_s))

    def end_round(self, at_s: float) -> None:
        if len(self.round_ends_s) < ROUNDS:
            self.round_ends_s.append(at_s)
