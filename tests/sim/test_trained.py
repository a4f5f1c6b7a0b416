import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import sim
from flower_amc.data import load_dataset
from sim.reports.privacy import privacy_pictures
from sim.trained import privacy
from sim.trained.conditions import changed, unseen_data
from sim.trained.model import load_model

LEARNS = {
    "model.name": "deepset",
    "optimizer": "adam",
    "lr": 0.01,
    "data.classes": "BPSK,QPSK",
    "rounds": 60,
}


def test_evaluate_repeats_the_runs_scores_and_shows_a_worse_link(cli, train):
    run = train(changes=LEARNS | {"data.test-frames": 300})
    same, worse = json.loads(
        cli("evaluate", run.path, "--over", "uplink.snr-db=-10,-70", "--json").stdout
    )
    assert (same["accuracy"], same["accuracy_over_link"]) == (
        run.accuracy,
        run.result["accuracy_over_link"],
    )
    assert worse["accuracy"] == same["accuracy"] > 95 > 75 > worse["accuracy_over_link"]
    assert cli("evaluate", run.path, "--over", "seed=1,2").exit_code == 2


def test_evaluate_never_scores_a_frame_that_was_trained_on(train, tmp_path):
    np.savez(
        tmp_path / "a.npz", X=np.random.default_rng(0).normal(size=(200, 2, 128)), y=[0, 1] * 100
    )
    run = train(changes={"data.source": tmp_path / "a.npz", "data.frames-per-class": 100})
    seen = {frame.tobytes() for frame in load_dataset(run.settings).train.iq}
    copy = {"data.source": shutil.copy(tmp_path / "a.npz", tmp_path / "b.npz")}
    test = unseen_data(run, changed(run.settings, copy | {"data.frames-per-class": 90})).test
    assert 0 < len(test) < 36
    assert not seen & {frame.tobytes() for frame in test.iq}


def test_nor_a_window_that_overlaps_one(train, tmp_path):
    stream = np.random.default_rng(0).normal(size=40_000).view(complex)
    windows = np.lib.stride_tricks.sliding_window_view(stream, 128)[::16]
    np.savez(tmp_path / "a.npz", X=windows, y=np.arange(len(windows)) // 622)
    run = train(changes={"data.source": tmp_path / "a.npz", "data.frames-per-class": 60})
    test = unseen_data(run, changed(run.settings, {"data.frames-per-class": 600})).test
    seen, scored = (
        np.angle(each.iq[:, 1:] / each.iq[:, :-1])
        for each in (load_dataset(run.settings).train, test)
    )
    pairs = [
        set(zip(*np.round([each[:, 1:].ravel(), each[:, :-1].ravel()], 4), strict=True))
        for each in (seen, scored)
    ]
    assert len(test) and len(pairs[0] & pairs[1]) < 3


def test_classify_ignores_gain_and_silence(cli, train):
    run = train(changes=LEARNS)
    test = load_dataset(run.settings).test
    samples = np.concatenate([test.iq[test.labels == 1].ravel(), np.zeros(128 * 9, "c8")])
    for gain in (1e-6, 1, 3e4):
        (samples * np.float32(gain)).tofile("a.cfile")
        result = json.loads(cli("classify", run.path, "a.cfile", "--json").stdout)
        assert (result["labels"][:4], len(result["labels"]), result["verdict"]) == (
            ["QPSK"] * 4,
            13,
            "QPSK",
        )


@pytest.mark.parametrize(
    ("name", "files"),
    [("resnet18", ["lower", "upper"]), ("deepset", ["model"]), ("pet-cgdnn", ["model"])],
)
def test_onnxruntime_gives_the_same_logits(cli, train, name, files):
    run = train(changes={"model.name": name, "data.frame-length": 16})
    assert cli("export", run.path, *["--segments"] * (len(files) > 1)).exit_code == 0
    model, blueprint = load_model(run)
    inputs = torch.randn(5, *blueprint.input_shape)
    values = inputs.numpy()
    for file in files:
        session = onnxruntime.InferenceSession(run.path / f"{file}.onnx")
        (values,) = session.run(None, {session.get_inputs()[0].name: values})
    assert values == pytest.approx(model.eval()(inputs).detach().numpy(), abs=1e-4)


def test_raw_upload_leaks_the_frames_until_noise_drowns_them(cli, train, monkeypatch):
    monkeypatch.setattr(privacy, "ATTACK_STEPS", 80)
    run = train("central", {"model.name": "deepset", "data.frames-per-class": 400})
    clear, drowned = json.loads(
        cli("privacy", run.path, "--over", "uplink.snr-db=100,-90", "--json").stdout
    )
    assert clear["distance_correlation"] > 0.99 > 0.2 > drowned["distance_correlation"]
    assert clear["image_error_with_lower"] < 0.01 * clear["image_error_class_mean"]
    assert clear["error_with_lower"] < 0.2 * clear["error_class_mean"]
    assert drowned["error_with_lower"] > 0.97 * drowned["error_class_mean"]
    assert (run.path / "privacy/privacy-rebuilt.png").exists()


def test_the_privacy_figure_has_a_point_for_each_snr_over_all_seeds():
    errors = {"image_error_with_lower": 1, "image_error_without_lower": 5}
    row = errors | {"image_error_class_mean": 4, "accuracy_over_link": 90, "method": "split"}
    images = torch.zeros(1, 1, 4, 4)
    pictures = dict.fromkeys(["frame", "class_mean", "with_lower", "without_lower"], images)
    leaks = [
        privacy.Leak(
            row | {"uplink.snr-db": db, "seed": n, "distance_correlation": n + db}, pictures
        )
        for db in (0, 4)
        for n in (0, 1)
    ]
    panels = privacy_pictures(leaks)[1].figure.axes
    other = privacy.Leak(leaks[0].row | {"uplink.error-feedback": True}, pictures)
    assert len(privacy_pictures([*leaks, other])[1].figure.axes[0].lines) == 2
    assert [list(axes.lines[0].get_xdata()) for axes in panels] == [[0.5, 4.5], [0.75] * 2, [0] * 2]


def test_privacy_refuses_a_folder_that_it_cannot_write_to_before_it_works(cli, train, monkeypatch):
    run = train("central")
    (run.path / "privacy").write_text("")  # permissions do not bind every user
    monkeypatch.setattr(privacy, "measure_privacy", pytest.fail)
    done = cli("privacy", run.path)
    assert (done.exit_code, "Give --out" in done.output) == (2, True)


def test_the_attack_that_rebuilds_a_convolutions_samples_fails_on_a_set_model(
    cli, train, monkeypatch
):
    def left_of_the_error(name):
        run = train(changes=LEARNS | {"data.frames-per-class": 300, "model.name": name}, rounds=9)
        (row,) = json.loads(cli("privacy", run.path, "--json").stdout)
        return min(row["error_with_lower"], row["error_without_lower"]) / row["error_class_mean"]

    monkeypatch.setattr(privacy, "ATTACK_STEPS", 60)
    assert left_of_the_error("cnn1d") < 0.8 < 0.97 < left_of_the_error("deepset")


def test_the_sigmf_example_classifies_held_out_recordings(cli, root, samples, tmp_path):
    found = json.loads(cli("data", samples / "sigmf", "--json").stdout)
    assert found["classes"] == {"bpsk": 100, "qpsk": 100, "ref_tone": 320}
    keys = {
        "data.source": samples / "sigmf",
        "threads.client": 1,
        "threads.server": 1,
        "steps": 120,
    }
    run = sim.run(
        root / "examples/sigmf.toml", keys, engine="inline", out=tmp_path / "r", progress=False
    )
    assert run.accuracy >= 90
    assert "Verdict: qpsk" in cli("classify", run.path, samples / "sigmf/qpsk_02.sigmf-meta").stdout
