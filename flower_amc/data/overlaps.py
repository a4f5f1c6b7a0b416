"""Find stored frames that share samples, at any hop, gain and offset, in linear time.

If two frames overlap, the beginning of one lies inside the other. So the beginnings are hashed,
every position of every frame is looked up among them, and each match is checked on the samples.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flower_amc.data.identity import fingerprints

_BLOCK_SAMPLES = 1 << 16
_LEVELS = np.float32(4096)  # of a token's two parts: far coarser than float32's rounding
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MATCHES_A_FRAME = 4
_LEAST_TOKENS, _TOKENS_ALWAYS_RARE = 4, 64
_NEGLIGIBLE = 0.001  # of the frames: not worth two more passes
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


def _occurrences(iq: np.ndarray, pieces: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The frames, positions and pieces of all matches. Of equal pieces, one stands for all."""
    width = pieces.shape[1] - 2
    hashes, first = np.unique(_hashes(_tokens(pieces), width)[:, 0], return_index=True)
    bits = max(8, (16 * len(first)).bit_length())
    maybe, shift, block = (
        np.zeros(1 << bits, bool),
        np.uint64(64 - bits),
        max(1, _BLOCK_SAMPLES // iq.shape[1]),
    )
    maybe[hashes >> shift] = True
    for start in range(0, len(iq) if len(first) else 0, block):
        here = _hashes(_tokens(iq[start : start + block]), width)
        rows, positions = np.nonzero(maybe[(here >> shift).view(np.int64)])
        at = np.searchsorted(hashes, here[rows, positions]).clip(max=len(hashes) - 1)
        real = hashes[at] == here[rows, positions]
        yield rows[real] + start, positions[real], first[at[real]]


def _are_rare(iq: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Whether their first half is not found backwards, as it could be by chance alone."""
    decoys = pieces[:, : pieces.shape[1] // 2 + 1][:, ::-1]
    kinds, found = _hashes(_tokens(decoys), decoys.shape[1] - 2)[:, 0], np.zeros(len(pieces), bool)
    for _, _, at in _occurrences(iq, decoys):
        found[at] = True
    return ~np.isin(kinds, kinds[found])


def _matches(iq: np.ndarray) -> Iterator[np.ndarray]:
    """Rows of a frame, another, and where that starts in it.

    A frame's beginning is as long as it takes to be rare. It has two, as rounding may spoil one.
    """
    waiting, width = np.arange(len(iq)), _LEAST_TOKENS
    while len(waiting) > _NEGLIGIBLE * len(iq) and (size := width + 2) <= iq.shape[1]:
        places = [at for at in (0, size) if at + size <= iq.shape[1]]
        pieces = np.concatenate([iq[waiting, at : at + size] for at in places])
        frames, offsets = np.tile(waiting, len(places)), np.repeat(places, len(waiting))
        is_rare, is_longest = _are_rare(iq, pieces), 2 * width + 2 > iq.shape[1]
        rare = np.flatnonzero(is_rare | (is_longest and width >= _TOKENS_ALWAYS_RARE))
        for rows, positions, at in _occurrences(iq, pieces[rare]):
            found = np.stack([rows, frames[rare[at]], positions - offsets[rare[at]]], 1)
            found = found[found[:, 0] != found[:, 1]]
            yield found[
                np.arange(len(found)) - np.searchsorted(found[:, 0], found[:, 0]) < _MATCHES_A_FRAME
            ]
        waiting, width = waiting[~is_rare[: len(waiting)]], 2 * width
    if len(waiting) > len(iq) / 10 and iq[waiting].any():
        logging.getLogger(__name__).warning(
            "%s frames are too regular for a short overlap to be found.", f"{len(waiting):,}"
        )


def _confirmed(iq: np.ndarray, matches: np.ndarray) -> Iterator[list[int]]:
    """Those whose frames agree wherever they overlap: not a shared preamble, nor silence."""
    length = iq.shape[1]
    matches = matches[np.argsort(matches[:, 2], kind="stable")]
    for alike in np.split(matches, np.flatnonzero(np.diff(matches[:, 2])) + 1):
        for start in range(0, len(alike), block := max(1, _BLOCK_SAMPLES // length)):
            some = alike[start : start + block]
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
        links = np.array(list(_confirmed(iq, np.concatenate([links, *_matches(iq)]))), int)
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
