import contextlib
import itertools
import json
import os
import pickle
import tarfile
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf

from flower_amc.data.files import read_files
from flower_amc.data.formats import open_catalog
from flower_amc.data.formats.hdf5 import datasets_in
from flower_amc.data.formats.matlab import _from_v5, _from_v73
from flower_amc.data.frames import unit_rms
from flower_amc.data.splitting import DROPPED, assign_parts
from flower_amc.errors import InputError
from flower_amc.settings import DataSettings

RNG = np.random.default_rng(0)
IQ = RNG.normal(size=(12, 64)).astype(np.float32).view(np.complex64)
PLANES = np.stack([IQ.real, IQ.imag], 1)
NAMES = ["BPSK", "QPSK"] * 6


def options(path, **keys):
    return DataSettings(source=str(path), **keys)


def everything(path, **keys):
    catalog = open_catalog(path, options(path, **keys))
    names = [catalog.classes[label] for label in catalog.labels if label >= 0]
    return catalog.frames(np.arange(len(catalog))), names


def assert_holds(path, names=NAMES, frames=IQ, tolerance=1e-5, **keys):
    found, labels = everything(path, **keys)
    assert found == pytest.approx(unit_rms(frames), abs=tolerance)
    assert labels == names


def write_sigmf(stem, samples, datatype="cf32_le", about=None, captures=(), annotations=()):
    stem.with_suffix(".sigmf-data").write_bytes(samples)
    core = lambda entry: {f"core:{key}": value for key, value in entry.items()}  # noqa: E731
    meta = {"global": core({"datatype": datatype, "sample_rate": 1e6, **(about or {})})}
    meta |= {"captures": list(map(core, captures)), "annotations": list(map(core, annotations))}
    stem.with_suffix(".sigmf-meta").write_text(json.dumps(meta))
    return stem.with_suffix(".sigmf-meta")


@pytest.mark.parametrize(
    "frames", [IQ, PLANES, PLANES.transpose(0, 2, 1), 1e-30 * IQ.astype(complex)]
)
@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ({"y": NAMES}, NAMES),
        ({"Y": np.array(NAMES, "S")}, NAMES),
        ({"y": [2, 10] * 6}, ["2", "10"] * 6),
        ({"y": np.eye(2)[[0, 1] * 6], "classes": NAMES[:2]}, NAMES),
    ],
)
def test_npz_in_every_layout(tmp_path, frames, labels, names):
    np.savez(tmp_path / "a.npz", x=frames, **labels)
    assert_holds(tmp_path / "a.npz", names)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": IQ * np.nan, "y": NAMES}, "NaN"),
        ({"X": IQ, "y": NAMES[1:]}, "11 labels"),
        ({"X": IQ.real, "y": NAMES}, "Expected complex"),
        ({"X": IQ, "y": np.array(NAMES, object)}, "Python objects"),
        ({"a": IQ, "b": IQ}, "data.variable"),
        ({"X": IQ}, "no labels"),
        ({"X": IQ, "y": ["rare", *NAMES[1:]]}, "'rare' has 1 frames"),
    ],
)
def test_a_faulty_npz_gets_a_message_that_names_the_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_files(options(tmp_path / "a.npz"), 0)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_radioml_pickle_loads(tmp_path, protocol):
    groups = {("QPSK", 0): PLANES[6:], ("BPSK", -2): PLANES[:6]}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(groups, protocol))
    assert_holds(tmp_path / "a.pkl", sorted(NAMES))


def test_a_python_2_pickle_holding_the_byte_0xc1_loads(tmp_path):
    planes = np.full((3, 2, 8), -8.0, "<f4")  # -8 is 00 00 00 c1
    raw = "".join(f"\\x{byte:02x}" for byte in planes.tobytes())
    text = (
        "(d(S'BPSK'\nI2\ntcnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        "(I1\n(I3\nI2\nI8\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
        f"I00\nS'{raw}'\ntbs."
    )
    (tmp_path / "a.dat").write_text(text)
    assert_holds(tmp_path / "a.dat", ["BPSK"] * 3, np.full((3, 8), -1 - 1j))


def test_a_pickle_that_names_anything_else_never_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({("BPSK", 0): Trap()}))
    with pytest.raises(InputError, match="mkdir"):
        everything(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


def test_a_subset_of_a_20_gb_radioml_2018_file_costs_what_the_subset_does(tmp_path):
    frames, path = 2555904, tmp_path / "a.hdf5"
    with h5py.File(path, "w") as file:
        file.create_dataset("X", (frames, 1024, 2), "f4", chunks=(1, 1024, 2))
        file["Y"] = np.repeat(np.eye(24, dtype="i1"), frames // 24, 0)
        file["Z"] = np.tile(np.repeat(np.arange(-20, 32, 2, dtype="i1"), 4096), 24)[:, None]
        file["X"][3 * frames // 24] = np.tile([1, 0], (1024, 1))
    tracemalloc.start()
    data = options(path, classes="qam16,bpsk", frames_per_class=110, snr_min_db=10)
    dataset = read_files(data, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (dataset.classes, len(dataset.train), peak < 250e6) == (("16QAM", "BPSK"), 154, True)
    assert np.unique(dataset.train.snr_db).tolist() == list(range(10, 32, 2))
    catalog, row = open_catalog(path, data), np.array([3 * frames // 24])
    assert catalog.classes[catalog.labels[row[0]]] == "BPSK"
    assert np.all(catalog.frames(row) == 1)


def test_matlab_v5_and_v73_keep_q_and_the_axes(tmp_path):
    scipy.io.savemat(tmp_path / "5.mat", {"X": IQ.T, "y": np.array(NAMES, object)})
    assert_holds(tmp_path / "5.mat")
    with h5py.File(tmp_path / "73.mat", "w", userblock_size=512) as file:
        file["X"] = np.ascontiguousarray(IQ.T).view([("real", "f4"), ("imag", "f4")])
        file["y"] = np.array([list(map(ord, name)) for name in NAMES], "u2").T
        file["y"].attrs["MATLAB_class"] = np.bytes_("char")
    assert_holds(tmp_path / "73.mat")


def test_files_written_by_matlab_read_the_same_in_v7_and_v73(samples):
    old = _from_v5(samples / "matlab/complex-v7.mat")["imaginary"]
    stored = datasets_in(samples / "matlab/complex-v7.3.mat")["imaginary"]
    new = np.asarray(_from_v73(stored))
    assert old.imag.any()
    assert np.array_equal(old, new["real"] + 1j * new["imag"])


def test_an_ambiguous_layout_names_the_setting_that_settles_it(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": IQ[:, :12], "y": NAMES})
    with pytest.raises(InputError, match=r"data\.layout to NL or LN"):
        everything(tmp_path / "a.mat")
    assert_holds(tmp_path / "a.mat", frames=IQ[:, :12].T, layout="LN")


@pytest.mark.parametrize(
    ("datatype", "dtype", "scale", "zero"),
    [
        ("cf32_le", "<f4", 1, 0),
        ("cf64_be", ">f8", 1, 0),
        ("ci16_be", ">i2", 5000, 0),
        ("cu8", "u1", 30, 128),
        ("cu16_le", "<u2", 5000, 32768),
    ],
)
def test_sigmf_sample_types(tmp_path, datatype, dtype, scale, zero):
    raw = (IQ.view(np.float32) * scale + zero).astype(dtype)
    assert_holds(
        write_sigmf(tmp_path / "a", raw.tobytes(), datatype), [], tolerance=0.05, frame_length=32
    )


def test_sigmf_offset_header_bytes_and_open_ended_annotations(tmp_path):
    raw = b"head" + IQ[:6].tobytes() + b"hd" + IQ[6:].tobytes()
    captures = [
        {"sample_start": 1000, "header_bytes": 4},
        {"sample_start": 1192, "header_bytes": 2},
    ]
    notes = [{"sample_start": 1000, "label": "a"}, {"sample_start": 1192, "sample_count": 192}]
    path = write_sigmf(tmp_path / "a", raw, "cf32_le", {"offset": 1000}, captures, notes)
    assert_holds(path, ["a"] * 6, frame_length=32)
    path.with_suffix(".sigmf-data").write_bytes(raw[:-80])
    with pytest.raises(InputError, match="truncated"):
        everything(path, frame_length=32)


def test_an_archive_written_by_the_sigmf_library_reads(tmp_path):
    recording = sigmf.fromarray(IQ.ravel())
    recording.add_annotation(0, IQ.size, {"core:label": "BPSK"})
    recording.archive(tmp_path / "a.sigmf")
    assert tarfile.is_tarfile(tmp_path / "a.sigmf")
    assert_holds(tmp_path / "a.sigmf", ["BPSK"] * 12, frame_length=32)


def test_a_burst_is_moved_to_baseband_and_freed_of_its_neighbour(tmp_path):
    times = np.arange(4096)
    both = np.exp(2j * np.pi * 0.21 * times) + 5 * np.exp(-2j * np.pi * 0.1 * times)
    note = {"sample_start": 0, "freq_lower_edge": 1e9 + 15e4, "freq_upper_edge": 1e9 + 25e4}
    path = write_sigmf(
        tmp_path / "a",
        both.astype("c8").tobytes(),
        captures=[{"frequency": 1e9}],
        annotations=[note],
    )
    frames = everything(path)[0]
    assert frames[1] == pytest.approx(np.exp(2j * np.pi * 0.01 * times[1024:2048]), abs=0.02)


@pytest.mark.parametrize("files", [1, 2, 3, 10])
def test_recordings_never_share_a_sample_between_parts(tmp_path, files):
    for name in NAMES[:2]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "._0.cfile").write_bytes(b"macOS")
        for number in range(files):
            RNG.normal(size=768).astype("f4").tofile(tmp_path / name / f"{number}.cfile")
    catalog = open_catalog(tmp_path, options(tmp_path, frame_length=16))
    parts = assign_parts(catalog, np.arange(len(catalog)), RNG)
    assert len(set(zip(catalog.labels, parts, strict=True))) == 6
    whole = len(set(zip(catalog.recordings, parts, strict=True))) == 2 * files
    assert whole == (files >= 3)


def test_a_copy_of_a_recording_stays_in_the_same_part(tmp_path):
    for number in range(5):
        samples = RNG.normal(size=768).astype("f4")
        for name in ("a", "copy of a"):
            samples.tofile(tmp_path / f"{name}{number}.cfile")
    catalog = open_catalog(tmp_path, options(tmp_path, frame_length=16))
    parts = assign_parts(catalog, np.arange(len(catalog)), RNG)
    assert np.array_equal(*np.split(parts, 2))


def test_a_class_that_would_only_be_tested_is_refused(tmp_path):
    notes = [{"sample_start": 0, "label": "A"}, {"sample_start": 320, "label": "B"}]
    path = write_sigmf(tmp_path / "a", IQ.tobytes(), annotations=notes)
    with pytest.raises(InputError, match="'B' has no train frames"):
        read_files(options(path, frame_length=8), 0)


def test_windows_that_overlap_by_half_never_share_a_sample(tmp_path):
    windows = np.lib.stride_tricks.sliding_window_view(IQ.ravel(), 8)[::4]
    np.savez(tmp_path / "a.npz", X=windows, y=np.arange(len(windows)) // 48)
    catalog = open_catalog(tmp_path / "a.npz", options("a"))
    parts = assign_parts(catalog, np.arange(len(catalog)), RNG)
    assert set(parts) == {DROPPED, 0, 1, 2}
    assert all(a == b or DROPPED in (a, b) for a, b in itertools.pairwise(parts))


@pytest.mark.parametrize("scale", [20, 1000, 8000])
def test_int16_in_a_float_file_is_refused_until_named(tmp_path, scale):
    (IQ.view(np.float32) * scale).round().astype("<i2").tofile(tmp_path / "a.iq")
    with pytest.raises(InputError, match=r"data\.sample-type"):
        everything(tmp_path / "a.iq", frame_length=32)
    assert_holds(tmp_path / "a.iq", [], tolerance=0.05, frame_length=32, sample_type="ci16_le")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.npz", "a.pkl", "a.sigmf-meta", "a.cf32"])
def test_a_damaged_file_gives_frames_or_an_input_error(tmp_path, name):
    np.savez(tmp_path / "a.npz", X=IQ, y=NAMES)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({("BPSK", 0): PLANES}, 2))
    write_sigmf(
        tmp_path / "a", IQ.tobytes(), annotations=[{"sample_start": 10, "sample_count": 300}]
    )
    IQ.tofile(tmp_path / "a.cf32")
    path, rng = tmp_path / name, np.random.default_rng(1)
    whole, refused = path.read_bytes(), 150
    for attempt in range(refused):
        damaged = bytearray(whole[: rng.integers(1, len(whole))] if attempt % 3 == 0 else whole)
        damaged[rng.integers(min(len(damaged), 400))] = rng.integers(256)
        path.write_bytes(damaged)
        with contextlib.suppress(InputError):
            assert np.isfinite(everything(path, frame_length=32)[0]).all()
            refused -= 1
    assert refused > 30
