"""A run's model on frames and bursts, a block at a time. It may decline them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flower_amc.captures.bursts import Span, probe
from flower_amc.captures.gaussian import is_gaussian
from flower_amc.captures.spectra import PROBE_SAMPLES, without_a_signal
from flower_amc.captures.tuning import Tuned, to_pulses, to_rate, with_and_without_dc
from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.recordings import Stretch
from flower_amc.data.frames import unit_rms
from flower_amc.errors import InputError
from flower_amc.metrics.familiarity import logits_and_features
from sim.runs.folder import Run
from sim.trained.model import load_familiar, load_model

UNKNOWN = "unknown"

_BLOCK_SAMPLES = 1 << 15
_MOST_FRAMES_A_BLOCK = 128
_MOST_SAMPLES_A_READ = 1 << 19
_LEAST_SAMPLES = 8
_DECLINED = -1
_LEVELS = 10_000  # of a confidence
# A model may have been trained on these very things.
_CLASS_FOR = {"noise": "noise|awgn|idle|empty|background", "tone": "tone|^cw$|carrier|pilot"}


@dataclass(frozen=True)
class Heard:
    """Some frames, and what the model made of them."""

    guesses: np.ndarray  # a class, or _DECLINED
    confidences: np.ndarray
    votes: np.ndarray  # summed probabilities of those that it took
    why_not: str | None = None  # if it gives no verdict

    def declined(self, why: str) -> "Heard":
        guesses = np.full_like(self.guesses, _DECLINED)
        return Heard(guesses, 0 * self.confidences, 0 * self.votes, why)


class Classifier:
    def __init__(self, run: Run) -> None:
        self.run, (self.model, self.blueprint) = run, load_model(run)
        self.classes, self.familiar = self.blueprint.classes, load_familiar(run)
        self.length = int(np.prod(self.blueprint.frame_length))

    def _nothing(self, frames: int, why: str) -> Heard:
        none = np.zeros(frames, np.int32), np.zeros(frames, np.float32), np.zeros(len(self.classes))
        return Heard(*none).declined(why)

    def _hear(self, frames_at: Callable[[int, int], np.ndarray], count: int, block: int) -> Heard:
        guesses, confidences = np.empty(count, np.int32), np.empty(count, np.float32)
        votes, silent = np.zeros(len(self.classes)), 0
        block = max(1, min(block, _MOST_FRAMES_A_BLOCK, _BLOCK_SAMPLES // self.length))
        for start in range(0, count, block):
            at, frames = slice(start, start + block), frames_at(start, min(count, start + block))
            logits, features = logits_and_features(self.model, frames, self.blueprint)
            if not logits.isfinite().all():
                raise InputError(f"The model in {self.run.path} diverged, and cannot classify.")
            declined = ~frames.any(1) if np.iscomplexobj(frames) else np.zeros(len(frames), bool)
            silent += int(declined.sum())
            declined |= self.familiar.declines(features) if self.familiar else False
            probabilities = logits.softmax(1).numpy()
            guesses[at] = np.where(declined, _DECLINED, probabilities.argmax(1))
            confidences[at] = np.where(declined, 0, probabilities.max(1))
            votes += probabilities[~declined].sum(0)
        is_strange = np.sum(guesses != _DECLINED) <= (count - silent) / 2
        return Heard(guesses, confidences, votes, "unlike its classes" if is_strange else None)

    def _unless(self, kind: str | None, hear: Callable[[], Heard]) -> Heard | None:
        """Nothing for noise or a tone, unless it is taken for a class that is so."""
        if kind is None:
            return hear()
        fitting = np.array([bool(re.search(_CLASS_FOR[kind], name, re.I)) for name in self.classes])
        if kind == "noise" and self.familiar:
            fitting |= self.familiar.like_noise.numpy()
        if fitting.any() and fitting[(heard := hear()).votes.argmax()] and not heard.why_not:
            return heard
        return None

    def stored(self, catalog: Catalog) -> Heard:
        """Frames as a data set has them: they are taken as they are."""

        def hear() -> Heard:
            return self._hear(
                lambda a, b: catalog.frames(np.arange(a, b)), len(catalog), len(catalog)
            )

        some = np.unique(
            np.linspace(0, len(catalog) - 1, 1 + PROBE_SAMPLES // self.length).astype(int)
        )
        is_noise = not catalog.raw_shape and is_gaussian(catalog.frames(some))
        return self._unless("noise" if is_noise else None, hear) or self._nothing(
            len(catalog), "noise"
        )

    def _tuned(self, stretch: Stretch) -> Tuned:
        data = self.run.settings.data
        if data.source == "synthetic" and data.samples_per_symbol > 1:
            return to_pulses(stretch, data)
        return to_rate(stretch, self.run.result.get("sample_rate_hz"))

    def _burst(self, stretch: Stretch) -> tuple[Heard, Tuned]:
        def hear() -> Heard:
            def frames_at(start: int, stop: int) -> np.ndarray:
                samples = tuned.read(start * self.length, stop * self.length)
                return unit_rms(samples.reshape(-1, self.length))

            return self._hear(
                frames_at, count, int(_MOST_SAMPLES_A_READ * tuned.ratio / self.length)
            )

        tuned, kind = Tuned(stretch), None
        if len(tuned) >= _LEAST_SAMPLES:
            kind = without_a_signal(probe(stretch.baseband, stretch.start, stretch.stop))
            tuned = self._tuned(stretch)
        count = len(tuned) // self.length
        if kind and count and tuned.ratio < 1:  # a narrow signal stands out once it is filtered
            most = min(len(tuned), PROBE_SAMPLES, int(_MOST_SAMPLES_A_READ * tuned.ratio))
            kind = without_a_signal(tuned.read(0, most)) and kind
        if count and (heard := self._unless(kind, hear)):
            return heard, tuned
        return self._passed_over(stretch, kind or "shorter than a frame")

    def _passed_over(self, stretch: Stretch, why: str) -> tuple[Heard, Tuned]:
        as_it_is = Tuned(stretch)
        return self._nothing(len(as_it_is) // self.length, why), as_it_is

    def span(self, span: Span) -> tuple[Heard, Tuned]:
        if span.is_idle:
            return self._passed_over(span.stretch, "noise")
        likelier, *others = with_and_without_dc(span, self.run.settings.data)
        first = self._burst(likelier)
        if (
            first[0].why_not == "unlike its classes"
            and others
            and not (second := self._burst(others[0]))[0].why_not
        ):
            return second
        return first

    def verdict(self, parts: Sequence[Heard]) -> dict[str, Any]:
        """The class of highest mean probability, over the parts that have a verdict."""
        votes = sum((part.votes for part in parts if not part.why_not), np.zeros(len(self.classes)))
        if not votes.any():
            reasons = dict.fromkeys(part.why_not or "" for part in parts)
            return {"verdict": UNKNOWN, "confidence": None, "reason": ", ".join(reasons) or "noise"}
        confidence = float(votes.max() / votes.sum())
        return {"verdict": self.classes[votes.argmax()], "confidence": confidence, "reason": None}

    def by_frame(self, parts: Sequence[Heard]) -> dict[str, list]:
        """Lists of shared objects: a long capture has millions of frames."""
        names, levels = [*self.classes, UNKNOWN], [step / _LEVELS for step in range(_LEVELS + 1)]
        steps = (
            step for part in parts for step in (part.confidences * _LEVELS).round().astype(int)
        )
        return {
            "labels": [names[guess] for part in parts for guess in part.guesses],
            "confidences": [levels[step] for step in steps],
        }
