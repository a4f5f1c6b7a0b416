"""How far a run has come, and how far it is to go."""

import math
from dataclasses import dataclass, field
from typing import Any

from flower_amc.settings import Settings

# With only a budget of time, so many rounds in a row that take none end the run.
TIMELESS_ROUNDS = Settings().steps

_SCORES_A_RUN = 10
_SCORES_WITH_A_TARGET = 40


def _scores(settings: Settings) -> int:
    return _SCORES_WITH_A_TARGET if settings.target_accuracy else _SCORES_A_RUN


def rounds_a_score(settings: Settings, rounds: int) -> int:
    return settings.eval_every or math.ceil(rounds / _scores(settings))


@dataclass
class Position:
    round: int = 0
    steps: int = 0
    rounds_unchanged: float = 0  # no batch of theirs reached the model; NaN if unknown
    rounds_timeless: int = 0  # in a row, since the last that took simulated time
    share_done: float = 0.0
    seconds: float = 0.0  # in rounds; scoring and checkpoints are not counted
    first_round_seconds: float = 0.0
    loss_sum: float = 0.0  # since the last row of the history
    logged: dict[str, list[float]] = field(default_factory=dict)  # likewise: a sum and a count
    is_scored: bool = True  # or the row of this round, if one is due, is still to come
    tells_losses: bool = True
    diverged: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
    distributions: list[dict[str, Any]] = field(default_factory=list)

    def advance(self, settings: Settings, rounds: int, clock_s: float) -> bool:
        """Work out `share_done` after a round. Returns whether a score is due."""
        before, shares = self.share_done, [self.round / rounds]
        if settings.budget_s:
            shares.append(clock_s / settings.budget_s)
        if self.rounds_timeless and not (settings.steps or settings.rounds):
            shares.append((1 + self.rounds_timeless) / TIMELESS_ROUNDS)
        self.share_done = min(1.0, max(before, *shares))
        scores = _scores(settings)
        if self.share_done == 1 or self.diverged:
            return True
        if settings.budget_s and not settings.eval_every:
            return int(self.share_done * scores) > int(before * scores)
        return self.round % rounds_a_score(settings, rounds) == 0

    def log(self, name: str, value: float) -> None:
        total, count = self.logged.get(name, (0.0, 0))
        self.logged[name] = [total + value, count + 1]

    def first_at_target(self, settings: Settings) -> dict[str, Any]:
        """That row of the history, or nothing."""
        target = settings.target_accuracy or math.inf
        return next((row for row in self.history if row["accuracy"] >= target), {})
