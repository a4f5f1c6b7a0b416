"""A file's frames and bursts, each with its verdict, and one for the whole."""

from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.captures.bursts import spans_of
from flower_amc.data.formats import open_catalog
from flower_amc.data.formats.catalog import Catalog
from flower_amc.data.formats.recordings import Stretch
from flower_amc.data.names import spelling_free
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings
from sim.runs.folder import Run
from sim.trained.classifier import Classifier


def open_for(run: Run, file: Path, reading: DataSettings) -> Catalog:
    size = run.result["frame_length"]
    as_trained = {"frame_length": size} if isinstance(size, int) else {"view": "raw"}
    catalog = open_catalog(file, reading.model_copy(update=as_trained))
    if catalog.raw_shape and list(catalog.raw_shape) != list(size):
        raise InputError(f"{file} has frames of shape {catalog.raw_shape}, not {tuple(size)}.")
    return catalog


def classify(run: Run, catalog: Catalog) -> tuple[dict[str, Any], list[Stretch]]:
    """The result, and the stretch of each of its `bursts`."""
    classifier = Classifier(run)
    if not catalog.stretches:
        parts = [classifier.stored(catalog)]
        return classifier.verdict(parts) | {"bursts": [], **classifier.by_frame(parts)}, []
    passed_over = {spelling_free(name) for name in run.result["classes_left_out"]}
    parts, voters, starts, bursts, stretches = [], [], [np.empty(0, int)], [], []
    for span in (span for stretch in catalog.stretches for span in spans_of(stretch)):
        (heard, tuned), stretch = classifier.span(span), span.stretch
        parts.append(heard)
        offsets = np.arange(len(heard.guesses)) * float(classifier.length / tuned.ratio)
        starts.append(stretch.start + offsets.astype(int))
        if span.is_idle:
            continue
        if stretch.annotated and spelling_free(stretch.label or "") in passed_over:
            heard = heard if heard.why_not else heard.declined("of a class that the run left out")
            parts[-1] = heard
        voters.append(heard)
        stretches.append(stretch)
        place = {"start": stretch.start, "length": stretch.stop - stretch.start}
        bursts.append(
            {"recording": stretch.name, **place, "annotation": stretch.label}
            | classifier.verdict([heard])
            | {
                "frames": len(heard.guesses),
                "resampled_by": float(tuned.ratio),
                "shifted_by": -tuned.shift or 0.0,
            }
        )
    by_frame = classifier.by_frame(parts) | {"starts": np.concatenate(starts)}
    return classifier.verdict(voters) | {"bursts": bursts, **by_frame}, stretches
