"""Where figures and tables may be written, and in which form."""

from collections.abc import Sequence
from pathlib import Path

from flower_amc.errors import InputError
from sim.reports.spread import NOTES
from sim.runs import formats
from sim.studies.folder import RESULTS
from sim.system.files import require_writable, write_atomically


def check_choices(width: int, spread: str) -> None:
    if width not in (1, 2) or spread not in NOTES:
        raise InputError(f"width is 1 or 2 columns of a page, and spread is {' or '.join(NOTES)}.")


def form_of(out: str | Path, forms: Sequence[str]) -> str:
    path = Path(out).expanduser()
    if (form := path.suffix.lower().removeprefix(".")) not in forms:
        raise InputError(f"{out} must end in .{', .'.join(forms[:-1])} or .{forms[-1]}.")
    require_no_result_at(path)
    return form


def require_no_result_at(path: Path) -> None:
    in_a_folder = any((path.parent / name).exists() for name in (formats.SETTINGS, formats.STUDY))
    if in_a_folder and path.name in (formats.HISTORY, formats.CLIENTS, RESULTS):
        raise InputError(f"{path} belongs to that folder's results. Choose another --out.")


def write_file(out: str | Path, data: bytes) -> None:
    path = Path(out).expanduser()
    require_writable(path.parent)
    write_atomically(path, data)
