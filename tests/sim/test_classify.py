"""Captures that komm makes, with a small model of preset `field`."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import komm
import numpy as np
import pytest
import sigmf
from scipy import signal
from scipy.io import wavfile

import sim
from flower_amc.captures.spectra import occupied, without_a_signal
from flower_amc.captures.tuning import Tuned
from flower_amc.data import load_dataset
from flower_amc.data.formats.recordings import in_memory

pytestmark = pytest.mark.xdist_group("one model of the field")

POINTS = {
    "OOK": komm.ASKConstellation(2),
    "BPSK": komm.PSKConstellation(2),
    "QPSK": komm.PSKConstellation(4),
}


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=2 * count).view(complex) / 2**0.5


def shaped(name, rate=4, symbols=1500, roll_off=0.3, turns=0.0):
    points = POINTS[name].matrix.ravel()
    sent = points[np.random.default_rng(rate).integers(len(points), size=symbols + 40)] + 0j
    taps = komm.RaisedCosinePulse(roll_off).root().taps(rate, span=(-10, 10))
    samples = signal.upfirdn(taps, sent, rate)[20 * rate + 1 :][: symbols * rate]
    samples *= np.exp(1j + 2j * np.pi * turns * np.arange(len(samples)))
    return samples / np.sqrt(np.mean(abs(samples) ** 2)) + 0.05 * noise(len(samples), 1)


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    keys = {"steps": 250, "eval-every": 1000, "batch-size": 32, "lr": 0.01, "link.kind": "ideal"}
    keys |= {
        "data.classes": "OOK,BPSK,QPSK",
        "data.frame-length": 256,
        "data.frames-per-class": 1500,
    }
    keys |= {"model.width": 8, "threads.client": 1, "threads.server": 1, "method": "central"}
    return sim.run("field", keys, engine="inline", out=tmp_path_factory.mktemp("f"), progress=False)


@pytest.fixture
def classify(cli, field):
    def classify(samples, *words, run=field.path):
        if isinstance(samples, np.ndarray):
            samples.astype("c8").tofile("a.cf32")
            samples = "a.cf32"
        done = cli("classify", run, samples, "--json", *words)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return classify


@pytest.mark.parametrize("name", POINTS)
@pytest.mark.parametrize(
    ("rate", "turns", "gain", "dc"), [(2, 0.03, 1e-5, 0.4), (11, -0.2, 1, 2j), (50, 0.3, 3e4, 0)]
)
def test_neither_rate_nor_carrier_nor_gain_nor_dc_changes_the_verdict(
    classify, name, rate, turns, gain, dc
):
    result = classify(gain * (shaped(name, rate, turns=turns) + dc))
    assert (result["verdict"], len(result["bursts"])) == (name, 1)
    assert result["bursts"][0]["shifted_by"] * rate == pytest.approx(-turns * rate, abs=0.03)


def test_ook_keeps_a_carrier_that_lies_at_dc_and_bpsk_loses_a_spike(classify):
    assert classify(shaped("OOK"))["verdict"] == "OOK"
    for dc in (0.5 * np.exp(1j), 1j * np.exp(1j), 3 * np.exp(1j)):
        assert classify(shaped("BPSK") + dc)["verdict"] == "BPSK"
    pause = 0.05 * noise(3000)
    assert classify(np.r_[pause, shaped("OOK"), pause] + 0.7j)["verdict"] == "OOK"


def test_each_burst_has_its_own_verdict_and_annotation_and_idle_noise_has_no_vote(classify):
    pause, tone = 0.05 * noise(9000), np.exp(0.3j * np.arange(7000))
    parts = [
        pause,
        shaped("QPSK", 4, 1000),
        pause,
        0.3 * shaped("OOK", 8, 500),
        pause,
        tone,
        pause,
        tone[:100],
        pause,
    ]
    result = classify(np.concatenate(parts) + 0.2, "--annotate", "a.sigmf-meta")
    starts = np.cumsum(list(map(len, parts)))[::2]
    found = [(burst["verdict"], burst["reason"]) for burst in result["bursts"]]
    assert found == [("QPSK", None), ("OOK", None), ("unknown", "tone"), ("unknown", "tone")]
    for burst, start, part in zip(result["bursts"], starts, parts[1::2], strict=False):
        assert (burst["start"], burst["length"]) == pytest.approx((start, len(part)), abs=128)
    assert result["verdict"] == "QPSK" and len(result["starts"]) == len(result["labels"])
    theirs = sigmf.sigmffile.fromfile("a.sigmf-meta")
    theirs.validate()
    assert [note["core:label"] for note in theirs.get_annotations()] == [name for name, _ in found]
    assert classify("a.sigmf-meta")["verdict"] == "QPSK"


@pytest.mark.parametrize("level", [0, 0.01])
def test_a_receivers_quiet_start_does_not_hide_a_burst(classify, level):
    parts = level * noise(3000), 0.05 * noise(40_000), shaped("QPSK"), 0.05 * noise(40_000)
    (burst,) = classify(np.concatenate(parts))["bursts"]
    assert (burst["verdict"], burst["start"] // 100, burst["length"] // 200) == ("QPSK", 429, 30)


def test_verdicts_in_a_folder_do_not_become_labels(classify, cli):
    Path("all/mine").mkdir(parents=True)
    shaped("QPSK").astype("c8").tofile("all/mine/a.cf32")
    classify("all/mine/a.cf32", "--annotate", "all/mine/a.sigmf-meta")
    assert json.loads(cli("data", "all", "--json").stdout)["classes"] == {"mine": 5}


def test_annotations_are_never_written_over_a_file(cli, field):
    shaped("QPSK").astype("c8").tofile("a.cf32")
    Path("a.sigmf-meta").write_text("mine")
    done = cli("classify", field.path, "a.cf32", "--annotate", "a.sigmf-meta")
    assert (done.exit_code, Path("a.sigmf-meta").read_text()) == (2, "mine")


def test_other_peoples_recordings_get_their_bursts_class_and_their_tone_none(classify, samples):
    for file in sorted(samples.glob("sigmf/*.sigmf-meta")):
        result, name = classify(file), file.name[:4].upper()
        assert [burst["verdict"] for burst in result["bursts"]] == ["unknown", name]
        assert result["verdict"] == name


@pytest.mark.parametrize("of_format_1", [False, True])
def test_noise_and_tones_are_unknown_to_any_run(classify, field, root, of_format_1):
    run = shutil.copytree(root / "tests/format-1/finished", "old") if of_format_1 else field.path
    coloured = signal.lfilter(signal.firwin(61, 0.2), 1, noise(30_000))
    for samples in (noise(2048), noise(30_000) + 1, coloured, np.zeros(2048)):
        assert classify(samples, run=run)["reason"] == "noise"
    for level in (0, 0.01, 1):
        result = classify(np.exp(0.7j * np.arange(9000)) + level * noise(9000), run=run)
        assert (result["verdict"], result["reason"], set(result["labels"])) == (
            "unknown",
            "tone",
            {"unknown"},
        )
    np.save("a.npy", noise(40 * (128 if of_format_1 else 256)).reshape(40, -1))
    assert classify("a.npy", run=run)["verdict"] == "unknown"


def test_another_modulation_is_declined_but_few_frames_of_its_own(classify, field):
    chirps = np.exp(1j * np.pi * (np.arange(20_000) % 64 - 32) ** 2 / 256) + 0.05 * noise(20_000)
    assert (
        classify(chirps * np.repeat(np.exp(9j * noise(400).real), 50))["reason"]
        == "unlike its classes"
    )
    np.save("a.npy", load_dataset(field.settings).test.iq)
    assert 0 < np.mean(np.array(classify("a.npy")["labels"]) == "unknown") <= 0.02


def test_a_file_at_another_sample_rate_than_the_runs_is_resampled(classify, train):
    def write(name, samples, rate_hz):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(name, rate_hz, samples.astype("c8").view("f4").reshape(-1, 2))

    write("data/slow/a.wav", shaped("QPSK", 12, 2500), 48_000)
    write("data/fast/a.wav", shaped("QPSK", 4, 7500), 48_000)
    keys = {"data.source": "data", "data.frames-per-class": None, "model.name": "cnn1d"}
    run = train("central", keys, optimizer="adam", lr=0.01, rounds=60, recalibrate=True)
    (run.path / "familiar.safetensors").unlink(missing_ok=True)
    write("b.wav", shaped("QPSK", 12), 144_000)
    result = classify("b.wav", run=run.path)
    assert (result["verdict"], result["bursts"][0]["resampled_by"]) == ("fast", 1 / 3)
    assert classify(shaped("QPSK", 12), run=run.path)["verdict"] == "slow"


@pytest.mark.parametrize("ratio", [Fraction(2, 7), Fraction(9, 4), Fraction(1, 30)])
def test_reading_in_pieces_is_scipys_resampling_of_the_whole(ratio):
    samples = noise(9000)
    tuned = Tuned(in_memory(samples, "a"), 0.1, ratio)
    whole = signal.resample_poly(
        samples * np.exp(-0.2j * np.pi * np.arange(9000)), *ratio.as_integer_ratio()
    )
    pieces = [tuned.read(at, min(len(tuned), at + 97)) for at in range(0, len(tuned), 97)]
    assert np.concatenate(pieces) == pytest.approx(whole[: len(tuned)])


@pytest.mark.parametrize("roll_off", [0.15, 0.7])
def test_the_spectrum_gives_the_symbol_rate_and_the_centre_also_across_the_edge(roll_off):
    samples = shaped("QPSK", 10, 5000, roll_off, 0.48)
    assert occupied(samples) == pytest.approx((0.48, 0.1), rel=0.08)
    assert without_a_signal(samples) is None


def test_data_names_overlaps_repeats_and_a_class_that_looks_like_noise(cli):
    windows = np.lib.stride_tricks.sliding_window_view(noise(4000), 100)[::39]
    frames = np.r_[windows, shaped("QPSK", 4, 2500).reshape(100, 100), windows[:7]]
    np.savez("a.npz", X=frames, y=["AM-SSB"] * 101 + ["QPSK"] * 100 + ["AM-SSB"] * 7)
    done = cli("data", "a.npz", "--json")
    about = json.loads(done.stdout)
    assert (about["overlapping"], about["repeats"], about["like_noise"]) == (101, 7, ["AM-SSB"])
    assert "AM-SSB looks like noise" in done.stderr
