"""What receivers, toolboxes and spreadsheets write."""

import gc
import io
import json
import pickle
import struct
import tarfile
import tempfile
import wave
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import sigmf
from scipy.io import wavfile

from flower_amc.data import load_dataset
from flower_amc.data.formats import open_catalog
from flower_amc.data.frames import unit_rms
from flower_amc.errors import InputError
from flower_amc.settings import load_settings

PAIRS = np.random.default_rng(0).normal(size=(20 * 48, 2)).astype(np.float32).clip(-4, 4)
IQ = PAIRS.view(np.complex64).reshape(20, 48)
NAMES = ["8PSK", "FM", "FM", "8PSK"] * 5


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def catalog_of(name, **keys):
    keys = {
        f"data.{key}": value for key, value in {"source": name, "frame-length": 48, **keys}.items()
    }
    data = load_settings(changes=keys).data
    return open_catalog(Path(data.source), data)


def assert_holds(name, names=(), tolerance=1e-4, frames=IQ, **keys):
    catalog = catalog_of(name, **keys)
    assert catalog.frames(np.arange(len(catalog))) == pytest.approx(unit_rms(frames), abs=tolerance)
    assert [catalog.classes[label] for label in catalog.labels if label >= 0] == list(names)
    return catalog


def record(name, rate=1e6, samples=IQ):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    recording = sigmf.fromarray(samples.ravel())
    recording.sample_rate = rate
    recording.tofile(name)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"), [("u1", 30, 128), ("i2", 5e3, 0), ("i4", 1e8, 0), ("f4", 1, 0)]
)
def test_a_wav_file_with_a_receivers_extra_chunks(dtype, scale, zero):
    wavfile.write("a.wav", 250_000, (PAIRS * scale + zero).astype(dtype))
    whole, extra = Path("a.wav").read_bytes(), b"auxi" + struct.pack("<I", 164) + bytes(164)
    body = whole[8:].replace(b"data", extra + b"data", 1) + extra
    Path("a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert assert_holds("a.wav", tolerance=0.05 if zero else 1e-3).rate_hz == 250_000


def test_a_wav_file_of_24_bits_reads_and_one_of_sound_is_refused():
    with wave.open("a.wav", "wb") as file:
        file.setparams((2, 3, 48_000, 0, "NONE", ""))
        file.writeframes((PAIRS * 1e6).astype("<i4").view("u1").reshape(-1, 4)[:, :3].tobytes())
    assert_holds("a.wav")
    wavfile.write("a.wav", 48_000, PAIRS[:, 0])
    with pytest.raises(InputError, match="two channels, and it has 1"):
        catalog_of("a.wav")


@pytest.mark.parametrize(
    ("ending", "dtype", "scale", "zero"),
    [
        ("16s", "i1", 30, 0),
        ("16u", "u1", 30, 128),
        ("32s", "<i2", 5e3, 0),
        ("32u", "<u2", 5e3, 32768),
    ],
)
def test_urh_names_the_bits_of_a_whole_sample(ending, dtype, scale, zero):
    (PAIRS * scale + zero).astype(dtype).tofile(f"a.complex{ending}")
    assert_holds(f"a.complex{ending}", tolerance=0.06)


@pytest.mark.parametrize("ending", ["", ".gz", ".xz", ".zip"])
@pytest.mark.parametrize(
    ("inside", "labelled"),
    [("{label}/a", True), ("./all/{label}/a/a", True), ("{label}/{label}", False)],
)
def test_an_archive_keeps_its_class_folders_and_leaves_no_copy(
    ending, inside, labelled, monkeypatch
):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")
    name = f"all.sigmf{ending}"
    with (
        zipfile.ZipFile(name, "w")
        if ending == ".zip"
        else tarfile.open(name, f"w:{ending[1:]}") as archive
    ):
        for label, samples in (("A", IQ[:5]), ("B", IQ[5:])):
            record(label, samples=samples)
            for part in (".sigmf-data", ".sigmf-meta"):
                put = archive.write if ending == ".zip" else archive.add
                put(label + part, inside.format(label=label) + part)
    assert_holds(name, (["A"] * 5 + ["B"] * 15) * labelled)
    gc.collect()
    assert not list(Path("temporary").iterdir())


@pytest.mark.parametrize(
    ("title", "row"),
    [
        ("", "{0},{1}\n"),
        ("\ufeffI,Q\r\n", "{0}, {1}\r\n"),
        ("# a capture\n\nre\tim\n", "{0}\t{1}\t\n"),
        ("", "  {0:.6e}   {1:.6e}\n"),
        ('"time";"Q";"I"\n', "0;{1};{0}\n"),
        (",signal\n", "7,({0}{1:+}j)\n"),
        ("note,I,Q\n", "fine,{0},{1}\n"),
        ("I;Q\n", "{2};{3}\n"),
        ("", '"{0}","{1}"\n'),
        ("signal\n", "{0}{1:+}i\n"),
        ("", "{0} {4} {5}i\n"),
        ("", " ({0}{1:+}j)\n"),
    ],
)
def test_samples_in_text_read_however_they_were_saved(title, row):
    def line(i, q):
        with_commas = (str(value).replace(".", ",") for value in (i, q))
        return row.format(i, q, *with_commas, "+-"[q < 0], abs(q))

    Path("a.txt").write_bytes((title + "".join(line(*pair) for pair in PAIRS.tolist())).encode())
    assert_holds("a.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n" * 99, "3 columns"),
        ("1,2\n" * 99 + "1,x\n", "no table of numbers"),
        ("I,Q\nn/a,0.5\n" + "1,2\n" * 99, "neither all numbers"),
        ("notes\n", "rows of numbers"),
    ],
)
def test_other_text_is_refused(text, message):
    Path("a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        catalog_of("a.csv")


def test_hisarmods_rows_of_frames_with_their_tables_of_labels():
    for part, frames, names in (("train", IQ[:12], NAMES[:12]), ("test", IQ[12:], NAMES[12:])):
        rows = (",".join(f"{z.real}{z.imag:+}i" for z in frame) for frame in frames.tolist())
        Path(f"{part}_data.csv").write_text("\n".join(rows))
        Path(f"{part}_labels.csv").write_text("\n".join(names))
    assert_holds("train_data.csv", NAMES[:12], frames=IQ[:12], labels="train_labels.csv")
    keys = {
        "source": "train_data.csv",
        "labels": "train_labels.csv",
        "test-source": "test_data.csv",
    }
    with pytest.raises(InputError, match=r"needs data\.test-labels"):
        load_dataset(load_settings(data=keys))
    assert (
        len(load_dataset(load_settings(data=keys | {"test-labels": "test_labels.csv"})).test) == 8
    )


@pytest.mark.parametrize(
    ("title", "row", "column"),
    [
        ("idx, mode, snr\n", "{0}, {1}, {2}\n", ""),
        ("\ufeffIndex;Label;SNR\r\n", '{0};"{1}";{2},0\r\n', ""),
        ("My frames,,,\nidx,kind,snr,class\n", "{0},{1},{2},other\n", ":kind"),
        ("idx snr modulation\n", "{0} {2} {1}\n", ""),
    ],
)
def test_a_table_of_labels_goes_by_its_titles_and_its_index(title, row, column):
    np.save("a.npy", IQ)
    rows = (row.format(at, NAMES[at], at - 5) for at in np.argsort(NAMES))
    Path("tags.csv").write_bytes((title + "".join(rows) + "\n").encode())
    catalog = assert_holds("a.npy", NAMES, labels=f"tags.csv{column}")
    assert catalog.snr_db.tolist() == list(range(-5, 15))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (NAMES[1:], "19 labels"),
        (["label", *NAMES[1:]], "19 labels"),
        (["a,b", *(f"0,{name}" for name in NAMES)], r"tags\.csv:TITLE"),
        ([",label", *(f"{19 - at},{name}" for at, name in enumerate(NAMES))], "Title it idx"),
        (["label,snr", *(f"{name},n/a" for name in NAMES)], "SNR 'n/a'"),
        (["idx,label", *(f"0,{name}" for name in NAMES)], "each frame once"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(lines, message):
    np.save("a.npy", IQ)
    Path("tags.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        catalog_of("a.npy", labels="tags.csv")


def test_labels_in_another_array():
    with h5py.File("a.h5", "w") as file:
        file["signals"], file["classes"] = PAIRS.reshape(20, 48, 2), np.array(["8PSK", "FM"], "S")
        file["modulations"], file["other"] = [int(name == "FM") for name in NAMES], [0, 1] * 10
    assert_holds("a.h5", NAMES)
    assert_holds("a.h5", ["0", "1"] * 10, labels="other")
    with pytest.raises(InputError, match="no array 'absent'"):
        catalog_of("a.h5", labels="absent")


def test_kerass_mnist_file_is_both_source_and_test_source():
    images = np.random.default_rng(0).integers(256, size=(50, 7, 7), dtype=np.uint8)
    np.savez("a.npz", x_train=images[:40], y_train=[0, 1] * 20, x_test=images[40:], y_test=[1] * 10)
    dataset = load_dataset(
        load_settings(data={"view": "raw", "source": "a.npz", "test-source": "a.npz"})
    )
    assert (len(dataset.train), dataset.test.labels.tolist()) == (36, [1] * 10)
    assert dataset.test.iq.sum() == images[40:].sum()


def test_rml22_has_numpys_integers_as_snrs():
    groups = {("FM", np.int64(-2)): PAIRS.reshape(20, 48, 2).transpose(0, 2, 1)}
    Path("RML22.01A").write_bytes(pickle.dumps(groups))
    assert set(assert_holds("RML22.01A", ["FM"] * 20).snr_db) == {-2}


def test_axes_of_length_one_are_passed_over():
    planes = PAIRS.reshape(20, 48, 2).transpose(0, 2, 1)
    for frames in (planes[..., None], planes[:, None], IQ[:, None, :, None]):
        np.savez("a.npz", X=frames, y=NAMES)
        assert_holds("a.npz", NAMES)
    scipy.io.savemat("5.mat", {"X": planes.T[None]})
    with h5py.File("73.mat", "w", userblock_size=512) as file:
        file["X"] = planes[..., None]
    assert_holds("5.mat"), assert_holds("73.mat")


def element(kind, content):
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def test_a_matlab_string_beside_the_frames_is_passed_over(caplog):
    """In v7 it is a matrix of class 17, with three names in place of its size."""
    inner = io.BytesIO()
    scipy.io.savemat(inner, {"m": np.uint32([[0xDD000000, 2, 1, 1, 1, 1]]).T})
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    opaque = element(14, element(6, struct.pack("<II", 17, 0)) + names + inner.getvalue()[128:])
    scipy.io.savemat("5.mat", {"X": IQ, "y": np.array(NAMES, object)})
    Path("5.mat").write_bytes(Path("5.mat").read_bytes() + opaque)
    assert scipy.io.matlab.MatlabOpaque in map(type, scipy.io.loadmat("5.mat").values())
    assert_holds("5.mat", NAMES)
    with h5py.File("73.mat", "w", userblock_size=512) as file:
        file["X"], file["y"] = PAIRS.reshape(20, 48, 2).T, np.zeros((1, 6), "u4")
        file["y"].attrs["MATLAB_class"] = np.bytes_("categorical")
    assert_holds("73.mat", layout="NLC")
    assert "cellstr(labels)" in caplog.text


def test_each_file_of_a_folder_is_read_or_named(caplog):
    record("all/A/a", samples=IQ[:5])
    for label in "BCD":
        Path("all", label).mkdir()
    IQ[5:10].tofile("all/B/a.complex")
    wavfile.write("all/C/a.wav", 1_000_000, PAIRS[480:720])
    np.savetxt("all/D/a.csv", PAIRS[720:], delimiter=",")
    for name in ("README.txt", "B/photo.png"):
        Path("all", name).write_text("Taken on the roof.")
    Path("all/B/rssi.csv").write_text("time,rssi\n" + "1,-70\n" * 99)
    Path("all/B/stopped.cf32").touch()
    Path("all/C").symlink_to(Path("all/C").rename("elsewhere").absolute())
    assert_holds("all", np.repeat(list("ABCD"), 5))
    assert "B/photo.png, B/rssi.csv, README.txt" in caplog.text and "B/stopped.cf32" in caplog.text
    Path("all/D/a.csv").rename("all/D/a.bin")
    with pytest.raises(InputError, match=r"class D has only files such as D/a\.bin"):
        catalog_of("all")


def test_two_sample_rates_are_named():
    record("all/A/a"), record("all/B/a", 2.4e6)
    with pytest.raises(InputError, match=r"A/a\.sigmf-meta has 1 MS/s, but B/a\S* has 2\.4 MS/s"):
        catalog_of("all")


@pytest.mark.parametrize(
    "wrong", [IQ.astype("c16"), PAIRS.astype("f8") / 3, (PAIRS * 900).astype("i2")]
)
def test_samples_of_another_type_than_declared_are_refused(wrong):
    wrong.tofile("a.sigmf-data")
    Path("a.sigmf-meta").write_text(json.dumps({"global": {"core:datatype": "cf32_le"}}))
    with pytest.raises(InputError, match="implausible as cf32_le"):
        catalog_of("a.sigmf-meta")


def test_raw_samples_named_like_a_pickle_name_the_setting():
    IQ.tofile("a.dat")
    with pytest.raises(InputError, match=r"set data\.sample-type"):
        catalog_of("a.dat")
    assert_holds("a.dat", **{"sample-type": "cf32_le"})


def test_only_spellings_of_one_modulation_are_one_class():
    apart = ["QPSK_-3dB", "QPSK_3dB", "rx1-12", "rx11-2", "Cat", "cat", "FSK", "2FSK", "a1", "1a"]
    np.savez("a.npz", X=IQ, y=apart + ["QAM16", "16-qam", "am_ssb", "AM-SSB", "bpsk"] * 2)
    assert len(catalog_of("a.npz").classes) == len(apart) + 3
