"""Verdicts as SigMF annotations."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.recordings import Stretch
from flower_amc.data.formats.sigmf import META, OUR_NAME
from flower_amc.errors import InputError
from sim.runs import formats
from sim.system.files import write_atomically


def require_annotatable(catalog: Catalog, out: Path) -> None:
    if out.suffix != META or out.exists() or not out.parent.is_dir():
        raise InputError(
            f"--annotate takes a new file that ends in {META}, in a folder that exists."
        )
    if len({stretch.recording for stretch in catalog.stretches}) != 1:
        raise InputError(f"--annotate takes one recording, and {catalog.path} is not that.")


def _annotation(burst: Mapping[str, Any], stretch: Stretch) -> dict[str, Any]:
    comment = burst["reason"] or f"mean probability {burst['confidence']:.3f}"
    note = {"sample_start": burst["start"], "sample_count": burst["length"]}
    note |= {"label": burst["verdict"], "comment": comment, "generator": OUR_NAME}
    if stretch.edges_hz:
        note |= dict(zip(("freq_lower_edge", "freq_upper_edge"), stretch.edges_hz, strict=True))
    return {f"core:{key}": value for key, value in note.items()}


def write_annotations(
    catalog: Catalog, bursts: Sequence[Mapping[str, Any]], stretches: Sequence[Stretch], out: Path
) -> None:
    """The recording's own metadata, with ours in place of its annotations."""
    first = catalog.stretches[0]
    own = first.sigmf or {"global": {"core:datatype": "cf64_le"}, "captures": []}
    about = {"core:version": "1.2.0"} | (
        {"core:sample_rate": first.rate_hz} if first.rate_hz else {}
    )
    about |= own["global"]
    # SigMF looks for the samples beside their metadata alone.
    folder = catalog.path if catalog.path.is_dir() else catalog.path.parent
    if "core:dataset" not in about or not out.parent.samefile(folder):
        about = {k: v for k, v in about.items() if k != "core:dataset"} | {
            "core:metadata_only": True
        }
    notes = sorted(map(_annotation, bursts, stretches), key=lambda note: note["core:sample_start"])
    write_atomically(out, formats.json_bytes({**own, "global": about, "annotations": notes}))
