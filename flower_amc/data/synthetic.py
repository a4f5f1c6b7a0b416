"""A data set from the signal generator."""

import numpy as np

from flower_amc.data.frames import Dataset, Frames, part_sizes, unit_rms
from flower_amc.data.names import match_classes
from flower_amc.errors import InputError
from flower_amc.machine import require_memory
from flower_amc.randomness import generator
from flower_amc.settings import DataSettings
from flower_amc.signals.ceiling import most_likely
from flower_amc.signals.constellations import MODULATIONS
from flower_amc.signals.generator import arriving, is_noise_alone, receive

PAPER_CLASSES = ("QPSK", "16QAM", "64QAM")
_BLOCK_SAMPLES = 1 << 18


def with_defaults(data: DataSettings) -> DataSettings:
    """The settings with the generator's own defaults written out."""
    default_snr = data.snr_db is None and not data.has_snr_range
    return data.model_copy(
        update={
            "classes": match_classes(data.classes or PAPER_CLASSES, MODULATIONS, "the generator"),
            "snr_db": 10.0 if default_snr else data.snr_db,
            "frames_per_class": data.frames_per_class or 5000,
            "frame_length": data.frame_length or 1000,
        }
    )


def require_different(data: DataSettings) -> None:
    if "OQPSK" in data.classes and data.samples_per_symbol == 1:
        raise InputError("OQPSK needs pulses. Set data.samples-per-symbol to 2 or more.")
    if {"2FSK", "4FSK"} <= set(data.classes) and data.samples_per_symbol == 1:
        raise InputError(
            "At one sample a symbol, 4FSK's outer tones fall on its inner ones, so it is the same "
            "signal as 2FSK. Set data.samples-per-symbol to 2 or more."
        )


def generate(data: DataSettings, seed: int, clients: int) -> Dataset:
    data = with_defaults(data)
    assert data.frames_per_class and data.frame_length
    train, validation, test = (n * len(data.classes) for n in part_sizes(data.frames_per_class))
    train = clients * data.frames_per_client if data.frames_per_client else train
    test = data.test_frames or test
    frames = train + validation + test
    require_memory(
        2 * frames * (8 * data.frame_length + 16),
        f"{frames:,} frames of {data.frame_length:,} samples",
        "Lower data.frames-per-class, data.frames-per-client or data.test-frames.",
    )
    test_frames, ceiling = _part(data, seed, "test", test)
    return Dataset(
        data.classes,
        _part(data, seed, "train", train)[0],
        _part(data, seed, "validation", validation)[0],
        test_frames,
        ceiling,
    )


def _snr_levels(data: DataSettings) -> np.ndarray:
    if data.snr_min_db is None or data.snr_max_db is None:
        return np.array([data.snr_db])
    return np.arange(data.snr_min_db, data.snr_max_db + 1e-9, data.snr_step_db).round(6)


def _part(data: DataSettings, seed: int, part: str, count: int) -> tuple[Frames, float | None]:
    """Shuffled frames, even in class and SNR; for the test part, their ceiling if it is known."""
    assert data.frame_length
    order = generator(seed, "order", part).permutation(count)
    labels, levels = order % len(data.classes), _snr_levels(data)
    position = (order // len(data.classes) + 0.5) / -(-count // len(data.classes))
    snr_db = levels[(position * len(levels)).astype(int)]
    iq = np.empty((count, data.frame_length), np.complex64)
    has_ceiling, correct = part == "test" and is_noise_alone(data.classes, data), 0
    block = max(1, _BLOCK_SAMPLES // data.frame_length)
    for label, name in enumerate(data.classes):
        members = np.flatnonzero(labels == label)
        members = members[np.argsort(snr_db[members], kind="stable")]
        for start in range(0, len(members), block):
            rows = members[start : start + block]
            rng = generator(seed, "signal", part, name, start)
            sent, rates = arriving(name, (len(rows), data.frame_length), data, rng)
            received, snr_db[rows] = receive(sent, rates, snr_db[rows], data, rng)
            if has_ceiling:
                correct += int(np.sum(most_likely(received, snr_db[rows], data.classes) == label))
            iq[rows] = unit_rms(received)
    return Frames(iq, labels, snr_db), 100 * correct / count if has_ceiling else None
