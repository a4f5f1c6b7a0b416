"""The round loop: train, score now and then, checkpoint by the clock, and write the result."""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

import safetensors.numpy
from flwr.serverapp import Grid

from flower_amc import plugins
from flower_amc.channel import ChannelGrid
from flower_amc.data.identity import seen_in_training
from flower_amc.errors import InputError, RunError
from flower_amc.metrics.familiarity import measure_familiar
from flower_amc.metrics.scoring import Tally
from flower_amc.randomness import seeded_globals
from flower_amc.settings import Settings
from flower_amc.strategy import Late, Round, checkpoint
from flower_amc.strategy.federation import Federation
from flower_amc.strategy.payloads import unbooked
from flower_amc.threads import computing
from sim.runs import formats
from sim.runs.clients import client_figures, client_rows
from sim.runs.job import Job
from sim.runs.longer import may_keep_state
from sim.runs.position import Position
from sim.runs.roll_call import Roll
from sim.runs.scorer import Scorer
from sim.runs.watch import watching
from sim.system.process import freed_memory_kept
from sim.system.progress import Advance

Write = Callable[[str, bytes], None]  # a file of the run folder, by name

_SNAPSHOTS_A_RUN = 4
_SHARE_OF_TRAINING = 0.99  # on the progress bar


@contextmanager
def running(settings: Settings) -> Iterator[None]:
    """Around a Loop, from its making to its end."""
    try:
        with freed_memory_kept(), computing(settings.threads.server or 1):
            yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(plugins.explain(error)) from error


def train(job: Job, grid: Grid, roll: Roll, write: Write, advance: Advance) -> None:
    with running(job.settings):
        Loop(job, grid, roll, write).run(advance)


class Loop:
    def __init__(self, job: Job, grid: Grid, roll: Roll, write: Write) -> None:
        self.job, self.settings, self.method, self.write = job, job.settings, job.method, write
        self.rounds, self.last_steps = self.method.schedule(self.settings)
        clients = {node: index for index, node in enumerate(roll.nodes)}
        self.grid = ChannelGrid(
            grid, self.settings, clients, len(job.blueprint.classes), job.blueprint.device
        )
        self.federation = Federation(
            self.grid,
            roll.nodes,
            job.blueprint,
            self.rounds,
            job.mean_frames,
            self.method.takes_turns,
        )
        self.scorer, self.at = Scorer(job), Position()

    def run(self, advance: Advance) -> None:
        with watching(self.federation):
            self._run(advance)

    def _run(self, advance: Advance) -> None:
        at = self.at = self._restore(self.job.saved) if self.job.saved else self.at
        resumable = self.method.why_not_resumable() is None
        if not self.job.saved:
            self._checkpoint(None)
        saved_at = time.monotonic()
        # Whoever knows the seed could take a mechanism's noise off again.
        self.grid.books.is_secret = is_secret = self.job.private and not self.job.dataset
        seed = secrets.randbits(128) if is_secret else self.settings.seed
        # The last round is the same in a longer run, unless `steps` cuts it short.
        last_whole, final = self.rounds - (self.last_steps != self.settings.local_steps), None
        keeps_state = may_keep_state(self.job)
        if not at.is_scored:
            if at.round == last_whole and keeps_state:
                final = self._checkpoint_bytes(self._state())
            at.share_done = 0.0
            self._score_if_due()
        while at.round < self.rounds and at.share_done < 1 and not at.diverged:
            with seeded_globals(seed, "server", at.round + 1):
                self._play()
                if at.round == last_whole and keeps_state:
                    final = self._checkpoint_bytes(self._state())
                self._score_if_due()
            if resumable and time.monotonic() - saved_at >= self.settings.checkpoint_seconds:
                self._checkpoint(self._state())
                saved_at = time.monotonic()
            note = f"validation {at.history[-1]['accuracy']:.1f} %" if at.history else "training"
            advance(_SHARE_OF_TRAINING * at.share_done, 1, note)
        with seeded_globals(self.settings.seed, "test"):
            test = self.scorer.score(self._outside_rounds(), "test")
        at.diverged |= not test.finite
        self._write_files(test)
        self.write(formats.CHECKPOINT, final or self._checkpoint_bytes(None))
        advance(1, 1, f"test {test.accuracy:.1f} %")

    def _score_if_due(self) -> None:
        if self.at.advance(self.settings, self.rounds, self.grid.clock.now):
            self._record()
        self.at.is_scored = True

    def _write_files(self, test: Tally) -> None:
        job, scorer = self.job, self.scorer
        self.write(formats.HISTORY, formats.csv_bytes(self.at.history))
        self.write(formats.MODEL, formats.model_bytes(scorer.model.weights()))
        if scorer.link_statistics:
            self.write(formats.STATISTICS, formats.model_bytes(scorer.link_statistics))
        if scorer.personal_weights:
            self.write(formats.PERSONAL, formats.model_bytes(scorer.personal_weights))
        if job.as_loaded and self.settings.data.files and not job.private:
            self.write(formats.SEEN, safetensors.numpy.save(dict(seen_in_training(job.as_loaded))))
        if (
            job.dataset
            and not job.private
            and (familiar := measure_familiar(scorer.model.module, job.dataset, job.blueprint))
        ):
            self.write(formats.FAMILIAR, formats.model_bytes(vars(familiar)))
        if state := self.method.inference_state():
            self.write(formats.METHOD, checkpoint.dumps(state))
        shows_frames = not job.private and job.blueprint.view != "raw"
        self.write(formats.SAMPLES, formats.sample_bytes(job.dataset if shows_frames else None))
        self.write(formats.CLIENTS, formats.csv_bytes(client_rows(job, test, self.federation)))
        figures = client_figures(job, test)
        self.write(
            formats.RESULT, formats.result_bytes(job, self.at, test, self.federation, figures)
        )

    def _play(self) -> None:
        at, start = self.at, time.perf_counter()
        if self.settings.budget_s and at.share_done:
            self.federation.rounds = at.round / at.share_done
        at.round, at.is_scored = at.round + 1, False
        steps = self.last_steps if at.round == self.rounds else self.settings.local_steps or 1
        self.grid.begin_round(at.round)
        clock, federation = self.grid.clock, self.federation
        before = clock.now, federation.flights - len(federation.in_flight)
        round = Round(federation, at.round, steps)
        with clock.server_work if self.settings.server.gflops else nullcontext():
            try:
                losses = self.method.play_round(round)
                is_unchanged = not losses
            except Late:  # after an earlier reply, the server may have stepped
                losses, is_unchanged = [], round.messages_sent == 1
            self.federation.complete_call()
        clock.end_round()
        is_timeless = before == (clock.now, federation.flights - len(federation.in_flight))
        at.rounds_timeless = at.rounds_timeless + 1 if is_timeless else 0
        if not isinstance(losses, list):
            raise RunError(f"{self.settings.method}: play_round must return its batches' losses.")
        logged, federation.logged = federation.logged, []
        self.grid.ledger.book_pending([*losses, *(x for _, x in logged)])  # the one wait for a GPU
        for name, value in logged:
            at.log(name, float(value))
        at.steps += len(losses)
        at.rounds_unchanged += is_unchanged
        at.loss_sum += sum(float(loss) for loss in losses if loss is not None)
        at.tells_losses &= None not in losses
        at.diverged = not math.isfinite(at.loss_sum)
        at.seconds += time.perf_counter() - start
        at.first_round_seconds = at.first_round_seconds or at.seconds

    def _outside_rounds(self) -> Round:
        return Round(self.federation, self.at.round, 1, scoring=True)

    def _record(self) -> None:
        at = self.at
        score = self.scorer.score(self._outside_rounds(), "validation")
        row = formats.history_row(at, score, self.grid.books)
        if taken := at.logged.keys() & {*row, *formats.DERIVED_COLUMNS}:
            raise RunError(f"The history has its own '{min(taken)}': log it under another name.")
        at.history.append(row | {name: total / n for name, (total, n) in at.logged.items()})
        at.loss_sum, at.logged, at.diverged = 0.0, {}, at.diverged or not score.finite
        self.job.on_row(dict(at.history[-1]))
        if at.share_done >= len(at.distributions) / (_SNAPSHOTS_A_RUN - 1):
            at.distributions.append({"steps": at.steps, **self.scorer.distributions()})

    def _checkpoint_bytes(self, state: dict[str, Any] | None) -> bytes:
        saved = {"format": formats.FORMAT, "settings": self.settings.as_dict()}
        return checkpoint.dumps(saved | {"fingerprints": self.job.fingerprints, "state": state})

    def _checkpoint(self, state: dict[str, Any] | None) -> None:
        self.write(formats.CHECKPOINT, self._checkpoint_bytes(state))
        if state:
            self.write(formats.HISTORY, formats.csv_bytes(self.at.history))

    def _state(self) -> dict[str, Any]:
        requests: Any = ((client, {}) for client in sorted(self.federation.stateful))
        replies = self._outside_rounds().ask_each(requests, "give_state")
        return {
            "position": asdict(self.at),
            "method": self.method.state(),
            "channel": self.grid.state(),
            **self.federation.state(),
            "clients": {
                reply["client"]: {k: v for k, v in reply.items() if not isinstance(v, int | float)}
                for reply in replies
            },
        }

    def _restore(self, state: dict[str, Any]) -> Position:
        self.method.load_state(state["method"])
        self.grid.load_state(state["channel"])
        self.federation.load_state(state)
        requests = (
            (client, {name: unbooked(value) for name, value in kept.items()})
            for client, kept in state["clients"].items()
        )
        list(self._outside_rounds().ask_each(requests, "take_state"))
        return Position(**state["position"])
