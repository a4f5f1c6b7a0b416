"""Stored frames that share samples stay in one part."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flower_amc.data.files import read_files
from flower_amc.data.frames import unit_rms
from flower_amc.data.overlaps import overlaps_among
from flower_amc.data.synthetic import generate
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings


def noise(rng, *shape):
    return rng.normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def windows(stream, starts, length):
    return stream[np.add.outer(starts, np.arange(length))]


def parts_of(path, frames, labels, numbers, **keys):
    """Each part's `numbers`, which travel with their frames as a fraction of a dB."""
    np.savez(path, X=frames, y=labels, snr=np.arange(len(frames)) / 10_000)
    dataset = read_files(DataSettings(source=str(path), **keys), 0)
    parts = dataset.train, dataset.validation, dataset.test
    return [numbers[(part.snr_db * 10_000).round().astype(int)] for part in parts]


@settings(max_examples=25)
@given(
    length=st.integers(24, 200), hop=st.floats(0, 1), scaled=st.booleans(), seed=st.integers(0, 99)
)
def test_windows_at_any_hop_and_gain_and_in_any_order_share_no_sample_between_parts(
    tmp_path_factory, length, hop, scaled, seed
):
    rng, hop = np.random.default_rng(seed), max(2, int(hop * (length - 12)))
    starts = rng.permutation(2 * (count := 300 + 8 * length // hop)) * hop
    frames = windows(noise(rng, 2 * count * hop + length), starts, length)
    if scaled:
        frames = (frames - frames.mean(1, keepdims=True)) * noise(rng, len(frames), 1)
    path = tmp_path_factory.mktemp("w") / "a.npz"
    train, validation, test = parts_of(path, frames, starts >= count * hop, starts)
    for a, b in ((train, validation), (train, test), (validation, test)):
        assert np.abs(np.subtract.outer(a, b)).min() >= length
    assert len(train) + len(validation) + len(test) > 0.5 * len(starts)


@pytest.mark.parametrize("view", ["auto", "raw"])
def test_copies_stay_in_one_part_and_none_is_lost(tmp_path, view):
    rng = np.random.default_rng(0)
    kinds, originals = rng.integers(300, size=900), rng.normal(size=(300, 2, 40))
    originals[..., :20] = 0
    parts = parts_of(tmp_path / "a.npz", originals[kinds], kinds % 3, kinds, view=view)
    assert sum(len(set(part)) for part in parts) == len(set(kinds))
    assert sum(map(len, parts)) == 900 and 540 < len(parts[0]) < 720
    leaky = parts_of(
        tmp_path / "a.npz", originals[kinds], kinds % 3, kinds, view=view, keep_apart=False
    )
    assert set(leaky[0]) & set(leaky[2])


def test_the_windows_of_an_8_bit_capture_are_found():
    rng, starts = np.random.default_rng(0), np.arange(2000) * 37
    found = overlaps_among(unit_rms(windows(noise(rng, 80_000).round(), starts, 128)))
    assert np.array_equal(found.starts, starts) and (found.overlapping, found.repeats) == (2000, 0)


@pytest.mark.parametrize("kind", ["noiseless", "coarse", "slow", "preamble", "silent"])
def test_frames_that_are_only_alike_are_not_taken_to_overlap(kind):
    rng = np.random.default_rng(0)
    frames = noise(rng, 3000, 128)
    if kind == "noiseless":
        frames = np.sign(frames.real) + 0j
    elif kind == "coarse":
        frames = frames.round()
    elif kind == "slow":
        data = DataSettings(
            samples_per_symbol=16, snr_db=60, frame_length=128, frames_per_class=500
        )
        frames = generate(data, 0, 1).train.iq
    else:
        frames[:, :64] = frames[0, :64] * (kind == "preamble")
    assert overlaps_among(unit_rms(frames)) is None


def test_a_test_file_cut_from_the_training_stream_is_refused(tmp_path):
    stream, starts = noise(np.random.default_rng(0), 7000), np.arange(100) * 64
    for name, shift in (("train", 0), ("test", 29)):
        np.savez(tmp_path / name, X=windows(stream, starts + shift, 64), y=starts % 128)
    files = {"source": f"{tmp_path}/train.npz", "test_source": f"{tmp_path}/test.npz"}
    with pytest.raises(InputError, match="the files overlap"):
        read_files(DataSettings(**files), 0)


def test_frames_that_cannot_be_told_apart_do_not_hide_the_overlaps_of_others():
    rng = np.random.default_rng(0)
    cut = windows(noise(rng, 15_000), np.arange(900) * 16, 128)
    others = cut[:5, ::-1], np.exp(0.5j * np.pi * np.cumsum(rng.choice([-1, 1], (60, 128)), 1))
    found = overlaps_among(unit_rms(np.concatenate([cut, *others])))
    assert len(set(found.runs[:900])) == 1 and len(set(found.runs[905:])) == 60


def test_each_part_gets_every_snr_of_overlapping_frames(tmp_path):
    rng, starts = np.random.default_rng(0), np.arange(100) * 20
    frames = np.concatenate([windows(noise(rng, 2100), starts, 64) for _ in range(16)])
    np.savez(tmp_path / "a.npz", X=frames, y=np.arange(1600) // 800, snr=np.arange(1600) // 100 % 8)
    test = read_files(DataSettings(source=f"{tmp_path}/a.npz"), 0).test
    assert len(set(zip(test.labels, test.snr_db, strict=True))) == 16
