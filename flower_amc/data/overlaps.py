"""Find stored frames that share samples, at any hop, gain and offset, in linear time.

If two frames overlap, the beginning of one lies inside the other. So the beginnings are hashed,
every position of every frame is looked up among them, and each match is checked on the samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flower_amc.data.identity import fingerprints

_BLOCK_SAMPLES = 1 << 16
_LEVELS = np.float32(4096)  # of a token's two parts: far coarser than float32's rounding
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MATCHES_A_FRAME = 4
_BY_CHANCE = 0.001  # of the frames may match so; otherwise longer beginnings are taken
_ALIKE = 1 - 1e-5


def near(times: np.ndarray, others: np.ndarray, span: int) -> np.ndarray:
    """Which lie less than `span` from one of the others."""
    others = np.sort(others)
    return np.searchsorted(others, times + span) > np.searchsorted(others, times - span, "right")


@dataclass(frozen=True)
class Overlaps:
    """Frames that overlap, directly or through others, make a run of samples."""

    runs: np.ndarray  # for each frame, one of its run that stands for all
    starts: np.ndarray  # in its run
    length: int

    @cached_property
    def times(self) -> np.ndarray:
        """Starts on one line, on which no two runs touch."""
        return self.runs * (self.starts.max() + self.length) + self.starts

    @property
    def largest_run(self) -> int:
        return int(np.bincount(self.runs).max())

    @property
    def repeats(self) -> int:
        return len(self.times) - len(np.unique(self.times))

    @property
    def overlapping(self) -> int:
        """Different frames that share samples with another."""
        sizes = np.bincount(self.runs[np.unique(self.times, return_index=True)[1]])
        return int(sizes[sizes > 1].sum())


def _tokens(iq: np.ndarray) -> np.ndarray:
    """One for each three samples in a row, which neither gain, phase nor offset changes."""
    steps = np.diff(iq)
    power = steps.real**2 + steps.imag**2
    turns = steps[:, 1:] * steps[:, :-1].conj()
    turns *= _LEVELS / (power[:, 1:] + power[:, :-1] + np.float32(1e-30))
    # Whole numbers' ratios must not lie on the edge of a level.
    levels = (np.ascontiguousarray(turns).view(np.float32) + np.float32(_LEVELS + 0.618)).astype(
        np.uint32
    )
    return levels.view(np.uint64)


def _hashes(tokens: np.ndarray, width: int) -> np.ndarray:
    """Of each `width` tokens in a row, for a power of two."""
    hashes, done = tokens * _MIXER, 1
    while done < width:
        first = hashes[:, :-done]
        hashes, done = (
            ((first ^ first >> np.uint64(29)) * _MIXER + hashes[:, done:]) * _MIXER,
            2 * done,
        )
    return hashes


class _Beginnings:
    """Two stretches of each frame, as rounding may spoil one. Constant ones tell nothing."""

    def __init__(self, iq: np.ndarray, width: int) -> None:
        offsets = [0, width + 2] if iq.shape[1] >= 2 * (width + 2) else [0]
        samples = np.concatenate([iq[:, at : at + width + 2] for at in offsets])
        tokens = _tokens(samples)
        kept = np.flatnonzero(
            (abs(np.diff(tokens.view(np.int32).reshape(len(tokens), -1, 2), axis=1)) > 1).any(
                (1, 2)
            )
        )
        # Backwards, a beginning is as likely to be found by chance, and never truly.
        both = np.concatenate([tokens[kept], _tokens(samples[kept, ::-1])])
        self.hashes, first = np.unique(_hashes(both, width)[:, 0], return_index=True)
        self.is_decoy, places = first >= len(kept), np.tile(kept, 2)[first]
        self.frames, self.offsets = places % len(iq), np.take(offsets, places // len(iq))
        self._shift = np.uint64(64 - max(8, (32 * len(first)).bit_length()))
        self._maybe = np.zeros(1 << 64 - int(self._shift), bool)
        self._maybe[self.hashes >> self._shift] = True

    def found_in(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, the position and the beginning of each match."""
        rows, positions = np.nonzero(self._maybe[(hashes >> self._shift).view(np.int64)])
        wanted = hashes[rows, positions]
        at = np.searchsorted(self.hashes, wanted).clip(max=len(self.hashes) - 1)
        real = self.hashes[at] == wanted
        return rows[real], positions[real], at[real]


def _matches(iq: np.ndarray, width: int) -> np.ndarray | None:
    """Rows of a frame, another, and where that starts in it. None if chance gives as much."""
    beginnings, found, decoys = _Beginnings(iq, width), [np.empty((0, 3), int)], set[int]()
    block = max(1, _BLOCK_SAMPLES // iq.shape[1])
    for start in range(0, len(iq) if len(beginnings.hashes) else 0, block):
        rows, positions, at = beginnings.found_in(
            _hashes(_tokens(iq[start : start + block]), width)
        )
        other = beginnings.frames[at] != rows + start
        decoys.update(at[other & beginnings.is_decoy[at]].tolist())
        if len(decoys) > _BY_CHANCE * len(iq):
            return None
        rows, positions, at = (
            each[other & ~beginnings.is_decoy[at]] for each in (rows, positions, at)
        )
        early = np.arange(len(rows)) - np.searchsorted(rows, rows) < _MATCHES_A_FRAME
        found.append(
            np.stack([rows + start, beginnings.frames[at], positions - beginnings.offsets[at]], 1)[
                early
            ]
        )
    return np.concatenate(found)


def _confirmed(iq: np.ndarray, matches: np.ndarray) -> Iterator[list[int]]:
    """Those whose frames agree wherever they overlap: not a shared preamble, nor silence."""
    length = iq.shape[1]
    order = np.argsort(matches[:, 2], kind="stable")
    for alike in np.split(matches[order], np.flatnonzero(np.diff(matches[order, 2])) + 1):
        for some in (
            np.array_split(alike, 1 + len(alike) * length // _BLOCK_SAMPLES) if len(alike) else ()
        ):
            if not len(some):
                continue
            late, early = max(0, some[0, 2]), max(0, -some[0, 2])
            a, b = iq[some[:, 0], late : length - early], iq[some[:, 1], early : length - late]
            a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
            sizes = np.vecdot(a, a).real * np.vecdot(b, b).real
            yield from some[abs(np.vecdot(a, b)) ** 2 > _ALIKE * sizes].tolist()


def _repeats(iq: np.ndarray) -> np.ndarray:
    _, first, kinds = np.unique(fingerprints(iq), return_index=True, return_inverse=True)
    copies = np.flatnonzero(first[kinds] != np.arange(len(iq)))
    return np.stack([first[kinds[copies]], copies, np.zeros_like(copies)], 1)


def overlaps_among(iq: np.ndarray) -> Overlaps | None:
    """None if no frames share samples. Raw ones are only found to repeat."""
    links, length = _repeats(iq), iq.shape[1] if np.iscomplexobj(iq) else 1
    if np.iscomplexobj(iq):
        widths = (2**n for n in range(2, 20) if 2**n + 2 <= length)
        matches = next((m for width in widths if (m := _matches(iq, width)) is not None), links[:0])
        links = np.array(list(_confirmed(iq, np.concatenate([links, matches]))), int)
    if not len(links):
        return None
    parents, offsets = list(range(len(iq))), [0] * len(iq)

    def root_of(frame: int) -> tuple[int, int]:
        """With the frame's start from that root's. It halves the path as it goes."""
        start = 0
        while (parent := parents[frame]) != frame:
            parents[frame], offsets[frame] = parents[parent], offsets[frame] + offsets[parent]
            frame, start = parents[frame], start + offsets[frame]
        return frame, start

    for frame, other, shift in links.tolist():
        (root, start), (other_root, other_start) = root_of(frame), root_of(other)
        if root != other_root:
            parents[other_root], offsets[other_root] = root, start + shift - other_start
    runs, starts = np.array(list(map(root_of, range(len(iq))))).T
    return Overlaps(runs, starts - starts.min(), length)
