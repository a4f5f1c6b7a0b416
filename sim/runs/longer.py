"""More steps for a finished run, so that it ends as one that was that long from the start."""

from collections.abc import Mapping, Sequence
from typing import Any

from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.settings.sources import build
from flower_amc.strategy import checkpoint
from sim.catalog.methods import find_method, is_all_built_in
from sim.runs import formats
from sim.runs.folder import RunFolder
from sim.runs.going_on import saved_state, take_up_plugins
from sim.runs.job import Job
from sim.runs.position import rounds_a_score

LENGTHS = ("steps", "rounds")
_MOST_HELD_BYTES = 1 << 24


def _why_not_longer(settings: Settings) -> str | None:
    if settings.lr_schedule != "constant":
        return f"its {settings.lr_schedule} schedule has been spread over its length"
    return "its length is that of budget-s" if settings.budget_s else None


def may_keep_state(job: Job) -> bool:
    """Not if it holds frames, or much for each client. A plug-in may go by the run's length."""
    if _why_not_longer(job.settings) or not (job.dataset and is_all_built_in(job.settings)):
        return False
    holds_frames = job.method.held_bytes(1) != job.method.held_bytes(0)
    return job.held_bytes <= _MOST_HELD_BYTES and not holds_frames


def require_a_length(changes: Mapping[str, Any]) -> None:
    if other := set(changes) - set(LENGTHS):
        raise InputError(
            f"resume can change steps or rounds. For another {min(other)}, start anew."
        )


def lengthened(folder: RunFolder, settings: Settings, lengths: Mapping[str, Any]) -> Settings:
    asked = build(lengths)
    longer = settings.model_copy(
        update={"rounds": asked.rounds} | ({"steps": asked.steps} if "steps" in lengths else {})
    )
    if longer == settings:
        return settings
    if reason := _why_not_longer(settings):
        raise InputError(f"This run cannot be made longer: {reason}. Start a new one.")
    if not folder.has(formats.RESULT):
        raise InputError(f"{folder.path} is not finished: resume it as it is, then make it longer.")
    result, key = folder.open().result, "rounds" if longer.rounds else "steps"
    # Clients that drop out leave fewer steps done than were asked for.
    least = settings.steps if key == "steps" and not settings.rounds else result[key]
    if getattr(longer, key) < least:
        raise InputError(f"This run has {least:,} {key} already, and cannot be made shorter.")
    take_up_plugins(folder, settings)
    return scored_like(settings, longer)


def scored_like(shorter: Settings, longer: Settings) -> Settings:
    """Scores stay as far apart as they were, so that its curves go on."""
    planned, _ = find_method(shorter.method).schedule(shorter)  # it may have diverged before
    return longer.model_copy(update={"eval_every": rounds_a_score(shorter, planned)})


def for_longer(folder: RunFolder, longer: Settings) -> dict[str, Any]:
    """A finished run's checkpoint, which then serves both lengths."""
    run, saved = folder.open(), saved_state(folder) or {}
    state = saved.get("state")
    is_kept = state and not state["position"].get("is_scored", True)  # and not a stray checkpoint
    # Steps that replace rounds may end within the last of them.
    is_kept = is_kept and bool(longer.rounds or not run.settings.rounds)
    return {
        "format": formats.FORMAT,
        "settings": longer.as_dict(),
        "shorter": run.settings.as_dict(),
        "fingerprints": folder.fingerprints(),
        "state": state if is_kept else None,
    }


def how_it_goes_on(have_state: Sequence[bool]) -> str:
    if not (anew := have_state.count(False)):
        return "Going on from where it ended."
    return f"{anew} of {len(have_state)} runs kept no state, and train again from the start."


def reopen(folder: RunFolder, longer: Settings) -> None:
    """Stopped after any of these, it is a run that can be resumed."""
    folder.write(formats.CHECKPOINT, checkpoint.dumps(for_longer(folder, longer)))
    result = folder.path / formats.RESULT
    result.replace(result.with_name(f"{result.name}.replaced"))
    folder.write(formats.SETTINGS, formats.settings_bytes(longer))
