"""What must hold for a run to go on from its checkpoint."""

from typing import Any

from flower_amc import plugins
from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.strategy import checkpoint
from sim.runs import format_1, formats
from sim.runs.folder import RunFolder
from sim.runs.job import Job
from sim.runs.trust import require_trust


def saved_state(folder: RunFolder) -> dict[str, Any] | None:
    """The checkpoint of a stopped run, if it got as far as one."""
    path = folder.path / formats.CHECKPOINT
    return checkpoint.load(path) if path.is_file() else None


def with_same_settings(saved: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """The checkpoint in the present format, if it is of these settings."""
    if saved["format"] == 1:
        saved = format_1.checkpoint(saved, settings)
    served = filter(None, (saved["settings"], saved.get("shorter")))
    if settings not in map(format_1.settings, served):
        raise InputError("This run cannot be resumed: the settings changed since it began.")
    return saved


def take_up_plugins(folder: RunFolder, settings: Settings) -> None:
    """From where they now are, if they are unchanged and trusted."""
    origin, names = folder.origin(), settings.plugin_names
    origin.hand_over_plugins(names, as_run=False)
    for file, digest in plugins.digests(filter(plugins.file_of, names)).items():
        if origin.fingerprints.get(file, digest) != digest:
            raise InputError(f"This run cannot be resumed: {file} changed since it began.")
    require_trust(names, folder.path)


def go_on_from(job: Job, saved: dict[str, Any] | None) -> None:
    if saved is None:
        return
    if (reason := job.method.why_not_resumable()) and "shorter" not in saved:
        raise InputError(f"This run cannot be resumed. {reason}. Delete its checkpoint to redo it.")
    saved = with_same_settings(saved, job.settings)
    for what, fingerprint in job.fingerprints.items():
        if saved["fingerprints"].get(what) != fingerprint:
            raise InputError(f"This run cannot be resumed: {what} changed since it began.")
    job.saved = saved["state"]
