"""Frames in memory, and the two views that models take of them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch

from flower_amc.gpu import moved
from flower_amc.signals.images import IMAGE_SIZE, constellation_images

FrameSize = int | tuple[int, ...]  # samples a frame, or the shape of a raw one

SHARES = {"train": 0.7, "validation": 0.1, "test": 0.2}


@dataclass(frozen=True)
class Frames:
    iq: np.ndarray  # complex64 (frames, samples), each frame at unit RMS; or raw float32
    labels: np.ndarray  # int64 indices into the data set's classes
    snr_db: np.ndarray  # NaN where unknown
    owners: np.ndarray | None = None  # each frame's client, once known; -1 for none

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Frames":
        return Frames(*(None if each is None else each[rows] for each in vars(self).values()))  # type: ignore[arg-type]


def joined(parts: Sequence[Frames]) -> Frames:
    """With each part's place as its frames' owner."""
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    fields = ([part.iq, part.labels, part.snr_db] for part in parts)
    iq, labels, snr_db = map(np.concatenate, zip(*fields, strict=True))
    return Frames(iq, labels, snr_db, owners)


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    train: Frames
    validation: Frames
    test: Frames
    ceiling: float | None = None  # % of the test frames that maximum likelihood gets right
    left_out: tuple[str, ...] = ()  # classes in the source that were not chosen
    # Of frames cut from recordings, by part: the recording's fingerprint and the first sample.
    places: dict[str, np.ndarray] | None = None
    span: int = 0  # frames that start fewer samples apart share some
    rate_hz: float | None = None  # of sampling, where the files say it
    shares: list[np.ndarray] | None = None  # each client's training rows, once shared out

    @property
    def frame_length(self) -> FrameSize:
        iq = self.train.iq
        return iq.shape[1] if np.iscomplexobj(iq) else iq.shape[1:]

    def fingerprint(self) -> int:
        checksum = 0
        for part in (self.train, self.validation, self.test):
            checksum = zlib.crc32(part.labels.data, zlib.crc32(part.iq.data, checksum))
        return checksum


def part_sizes(frames: int) -> tuple[int, int, int]:
    """70/10/20, with at least one frame in each part."""
    validation, test = (max(1, round(frames * SHARES[part])) for part in ("validation", "test"))
    return frames - validation - test, validation, test


def unit_rms(iq: np.ndarray) -> np.ndarray:
    """Each complex frame at unit RMS, as complex64. An all-zero frame stays zero."""
    pairs = np.ascontiguousarray(iq).view(iq.real.dtype)
    rms = np.sqrt(np.einsum("ij,ij->i", pairs, pairs, dtype=np.float64) / iq.shape[1])
    scaled = pairs / np.where(rms > 0, rms, 1)[:, None]
    return scaled.astype(np.float32).view(np.complex64)


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A tensor on the array's own memory, for reading only: that memory may be shared."""
    if not array.flags.writeable:  # torch has no such tensors, and would warn
        face = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=face, owner=array))
    return torch.from_numpy(array)


def samples_on(iq: np.ndarray, device: torch.device) -> torch.Tensor:
    """Complex frames go as pairs, which every GPU can hold."""
    values = as_tensor(iq)
    return moved(torch.view_as_real(values) if values.is_complex() else values, device)


def render(iq: np.ndarray | torch.Tensor, view: str) -> torch.Tensor:
    """Complex frames (N, L) as a model's input: images (N, 1, 64, 64) or samples (N, 2, L)."""
    values = as_tensor(iq) if isinstance(iq, np.ndarray) else iq
    if view == "raw":
        return values.clone()
    pairs = torch.view_as_real(values) if values.is_complex() else values
    return constellation_images(pairs) if view == "image" else pairs.transpose(1, 2).contiguous()


def input_shape(view: str, frame_length: FrameSize) -> tuple[int, ...]:
    if not isinstance(frame_length, int):
        return tuple(frame_length)
    return (1, IMAGE_SIZE, IMAGE_SIZE) if view == "image" else (2, frame_length)
