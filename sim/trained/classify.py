"""Label the frames of a file, a block at a time."""

from pathlib import Path
from typing import Any

import numpy as np

from flower_amc.data.formats import open_catalog
from flower_amc.data.names import spelling_free
from flower_amc.errors import InputError
from flower_amc.metrics.batches import evaluating, inputs_of
from flower_amc.settings import DataSettings
from sim.runs.folder import Run
from sim.trained.model import load_model

_BLOCK_SAMPLES = 1 << 17
_MOST_FRAMES_A_BLOCK = 128


def classify(run: Run, file: Path, reading: DataSettings) -> dict[str, Any]:
    """A label and a confidence a frame, and as verdict the class of highest mean probability."""
    model, blueprint = load_model(run)
    size = blueprint.frame_length
    as_trained = {"frame_length": size} if isinstance(size, int) else {"view": "raw"}
    catalog = open_catalog(file, reading.model_copy(update=as_trained))
    if catalog.raw_shape and catalog.raw_shape != blueprint.input_shape:
        raise InputError(
            f"{file} has frames of shape {catalog.raw_shape}, not {blueprint.input_shape}."
        )
    rows = np.arange(len(catalog))
    if catalog.annotated:  # bursts that training passed over, such as a pilot tone
        passed_over = {spelling_free(name) for name in run.result["classes_left_out"]}
        skipped = [
            i for i, name in enumerate(catalog.classes) if spelling_free(name) in passed_over
        ]
        rows = rows[~np.isin(catalog.labels, skipped)]
        if not len(rows):
            raise InputError(f"{file} has only annotations of classes that the run left out.")
    block = max(1, min(_MOST_FRAMES_A_BLOCK, _BLOCK_SAMPLES // catalog.frame_length))
    guesses, confidences = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    votes = np.zeros(len(blueprint.classes))
    with evaluating(model):
        for start in range(0, len(rows), block):
            at = slice(start, start + block)
            frames = catalog.frames(rows[at])
            probabilities = model(inputs_of(frames, blueprint)).softmax(1).cpu().numpy()
            if not np.isfinite(probabilities).all():
                raise InputError(f"The model in {run.path} diverged, and cannot classify.")
            guesses[at], confidences[at] = probabilities.argmax(1), probabilities.max(1)
            heard = frames.reshape(len(frames), -1).any(axis=1) | bool(catalog.raw_shape)
            votes += probabilities[heard].sum(0)  # silence has no say
    if not votes.any():
        raise InputError(f"Every sample of {file} is zero.")
    return {
        "verdict": blueprint.classes[votes.argmax()],
        "confidence": float(votes.max() / votes.sum()),
        "labels": [blueprint.classes[guess] for guess in guesses.tolist()],
        "confidences": confidences.astype(float).round(4).tolist(),
    }
