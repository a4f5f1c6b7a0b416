"""A result knows what made it, and a folder runs no code unasked."""

import csv
import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import sim
from flower_amc.data import load_dataset
from flower_amc.errors import InputError
from flower_amc.settings import load_settings
from sim.trained.conditions import changed, unseen_data
from sim.trained.evaluate import evaluate
from sim.trained.model import load_model

MODEL = """from torch import nn
open(__file__ + ".ran", "a").close() if RECORDS else None
def net(classes, shape):
    lower = nn.Sequential(nn.Flatten(), nn.Linear(2 * shape[1], 9), nn.ReLU())
    return [lower, nn.Linear(9, classes)]
net.view = "iq"
"""
NOISE = np.random.default_rng(0).normal(size=(300, 2, 128))
LABELS = np.arange(300) % 2


def fingerprints(frames):
    return {np.signbit(frame.real).tobytes() for frame in frames.iq}


@pytest.mark.parametrize("resaved", ["in another order", "with more frames", "at another gain"])
def test_evaluate_scores_no_training_frame_of_a_file_that_was_saved_again(train, tmp_path, resaved):
    path = tmp_path / "a.npz"
    np.savez(path, X=NOISE[:200], y=LABELS[:200])
    run = train(changes={"data.source": path, "data.frames-per-class": None})
    seen = fingerprints(load_dataset(run.settings).train)
    rows = np.random.default_rng(1).permutation(300 if "more" in resaved else 200)
    np.savez(path, X=NOISE[rows] * (0.37 if "gain" in resaved else 1), y=LABELS[rows])
    offered = fingerprints(load_dataset(run.settings).test)
    assert offered & seen
    assert fingerprints(unseen_data(run, run.settings).test) == offered - seen


def test_evaluate_scores_the_same_frames_in_any_order_of_conditions(train, tmp_path):
    samples = NOISE[:, 0].ravel() + 1j * NOISE[:, 1].ravel()
    overlapping = np.lib.stride_tricks.sliding_window_view(samples, 128)[::100][:300]
    np.savez(tmp_path / "a.npz", X=overlapping, y=LABELS)
    data = {"data.source": tmp_path / "a.npz", "data.frames-per-class": None}
    run = train(changes=data | {"data.keep-apart": False})
    for order in (["iid", "quantity"], ["quantity", "iid"]):
        assert [row["frames"] for row in evaluate(run, {"data.partition": order})] == [60, 60]


def test_a_relative_path_to_the_runs_own_file_is_no_other_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = load_settings("quick", {"data.source": "a.npz", "data.snr-db": 10})
    assert changed(trained, {"data.source": "a.npz"}).data == trained.data
    assert changed(trained, {"data.source": "b.npz"}).data.snr_db is None


@pytest.mark.parametrize("recordings", [1, 8])
def test_nor_one_from_among_its_training_frames_in_a_recording(train, tmp_path, recordings):
    rng, where = np.random.default_rng(0), {}
    for label in "ab":
        (tmp_path / "r" / label).mkdir(parents=True)
        for number in range(recordings):
            samples = rng.normal(size=(80, 256)).astype("f4").view("c8")
            samples.tofile(tmp_path / f"r/{label}/{number}.cf32")
            where |= {
                np.signbit(f.real).tobytes(): (label, number, n) for n, f in enumerate(samples)
            }
    run = train(changes={"data.source": tmp_path / "r", "data.frames-per-class": 20}, seed=2)
    own, leaks = load_dataset(run.settings), 0
    trained = [where[frame] for frame in fingerprints(own.train)]

    def among_them(frame):
        places = [place for *recording, place in trained if tuple(recording) == where[frame][:2]]
        return places and (recordings > 1 or where[frame][2] <= max(places))

    for count in (*range(3, 16), 30, 70):
        other = changed(run.settings, {"data.frames-per-class": count})
        leaks += sum(map(bool, map(among_them, fingerprints(load_dataset(other).test))))
        try:
            assert not any(map(among_them, fingerprints(unseen_data(run, other).test)))
        except InputError as error:
            assert "trained on all" in str(error)
    assert leaks
    assert fingerprints(unseen_data(run, run.settings).test) == fingerprints(own.test)


@pytest.mark.parametrize("method", ["local", "parallel-split"])
def test_evaluate_scores_every_personal_model(cli, train, method):
    keys = {"model.name": "deepset", "data.partition": "dirichlet", "data.frames-per-class": 200}
    run = train(method, keys | {"optimizer": "adam", "lr": 0.01}, clients=4, rounds=20)
    (row,) = json.loads(cli("evaluate", run.path, "--json").stdout)
    assert (row["accuracy"], row["models"]) == (run.accuracy, 4)
    assert row["accuracy_over_link"] == run.result["accuracy_over_link"]
    (run.path / "personal.safetensors").unlink()
    assert json.loads(cli("evaluate", run.path, "--json").stdout)[0]["accuracy"] != run.accuracy


def test_a_finished_run_whose_settings_were_edited_is_refused(cli, train):
    path = train().path / "settings.toml"
    path.write_text(path.read_text().replace("snr-db = -10.0", "snr-db = 30.0"))
    for command in ("resume", "report", "evaluate"):
        done = cli(command, path.parent)
        assert (done.exit_code, "changed since" in done.stderr) == (2, True)


@pytest.fixture
def project(tmp_path, tiny):
    """A folder with a plug-in, data, a finished run, and a study with one seed still to do."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "m.py").write_text(f"RECORDS = False\n{MODEL}")
    np.savez(folder / "a.npz", X=NOISE, y=LABELS)
    keys = tiny | {"model.name": f"{folder}/m.py:net", "data.source": folder / "a.npz"}
    sim.run("quick", keys, engine="inline", out=folder / "runs/one", progress=False)
    study = sim.sweep(
        "quick", keys, seeds=2, engine="inline", out=folder / "runs/s", progress=False
    )
    shutil.move(study.path / study.cells[1].name, tmp_path / "second seed")
    return folder


def test_a_model_edited_after_its_run_is_used_as_it_was(project):
    (project / "m.py").write_text((project / "m.py").read_text().replace("ReLU", "Tanh"))
    assert isinstance(load_model(sim.open_run(project / "runs/one"))[0][0][2], torch.nn.ReLU)


def test_a_project_that_was_moved_goes_on(cli, project, tmp_path, weights):
    moved = shutil.move(project, tmp_path / "elsewhere")
    (row,) = json.loads(cli("evaluate", moved / "runs/one", "--json").stdout)
    assert row["accuracy"] == sim.open_run(moved / "runs/one").accuracy
    _, second = sim.resume(moved / "runs/s", engine="inline", progress=False).runs.values()
    torch.testing.assert_close(weights(second), weights(tmp_path / "second seed"), rtol=0, atol=0)
    (moved / "runs/one/result.json").unlink()
    assert sim.resume(moved / "runs/one", engine="inline").accuracy == row["accuracy"]


def test_seeds_can_be_added_to_a_project_that_was_moved(project, tmp_path):
    moved = shutil.move(project, tmp_path / "elsewhere")
    assert len(sim.resume(moved / "runs/s", seeds=3, engine="inline", progress=False).runs) == 3


def test_an_edit_reaches_no_study_that_is_under_way_but_the_next_call(project):
    def edit(row):
        (project / "m.py").write_text(f"RECORDS = False\n{MODEL.replace('ReLU', 'Tanh')}")

    def activation(settings):
        return type(sim.blueprint(settings).build()[0][2])

    settings = sim.open_run(project / "runs/one").settings
    assert activation(settings) is torch.nn.ReLU
    study = sim.resume(project / "runs/s", seeds=3, engine="inline", progress=False, on_row=edit)
    copies = {file.name for file in study.path.glob("*/plugin-*.py")}
    assert (len(study.runs), len(copies)) == (3, 1)
    assert activation(settings) is torch.nn.Tanh


def test_the_flower_engine_refuses_other_files_than_the_runs(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy")
    (copy / "runs/one/result.json").unlink()
    np.savez(project / "a.npz", X=NOISE[::-1], y=LABELS)
    with pytest.raises(InputError, match=r"would read another .*a\.npz"):
        sim.resume(copy / "runs/one", engine="flower")


def test_a_model_needs_trust_even_if_a_strategy_key_names_it_too(project, tmp_path, monkeypatch):
    run = sim.open_run(project / "runs/one")
    settings = run.settings.model_copy(update={"strategy": {"x": run.settings.model.name}})
    run = replace(run, settings=settings, result=run.result | {"crossings": []})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    with pytest.raises(InputError, match="flower-amc trust"):
        load_model(run, with_link=True)


def test_seeds_are_not_added_once_a_plugin_module_was_edited(tiny, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (module := tmp_path / "edited_model.py").write_text(f"RECORDS = False\n{MODEL}")
    keys = tiny | {"model.name": "edited_model:net"}
    study = sim.sweep("quick", keys, engine="inline", out=tmp_path / "s", progress=False)
    module.write_text(module.read_text().replace("ReLU", "Tanh"))
    with pytest.raises(InputError, match="edited_model has changed"):
        sim.resume(study.path, seeds=2, engine="inline")


def test_a_study_whose_file_was_made_anew_at_the_same_size_is_refused(project):
    np.savez(project / "a.npz", X=NOISE[::-1], y=LABELS)
    with pytest.raises(InputError, match=r"a\.npz has changed"):
        sim.resume(project / "runs/s", engine="inline")


def test_someone_elses_plugins_run_only_once_trusted_and_never_for_a_report(
    cli, tiny, tmp_path, monkeypatch
):
    link = "from flower_amc.link import AnalogLink as L"
    (tmp_path / "m.py").write_text(f"RECORDS = True\n{MODEL}\n{link}")
    keys = tiny | {"model.name": f"{tmp_path}/m.py:net", "uplink.kind": f"{tmp_path}/m.py:L"}
    study = sim.sweep("quick", keys, seeds=2, engine="inline", out=tmp_path / "s", progress=False)
    first, second = (study.path / cell.name for cell in study.cells)
    shutil.rmtree(second)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    for name in [name for name in sys.modules if name.startswith("plugin_")]:
        monkeypatch.delitem(sys.modules, name)
    (ran := tmp_path / "m.py.ran").unlink()
    NOISE[0].astype("f4").tofile(tmp_path / "a.cf32")
    assert cli("report", study.path).exit_code == 0
    asks = [["evaluate", first], ["classify", first, "a.cf32"], ["export", first]]
    for words in (*asks, ["privacy", first], ["resume", study.path]):
        done = cli(*words)
        assert (done.exit_code, "flower-amc trust" in done.stderr) == (2, True)
    assert "m.py:net" in cli("trust", study.path).stdout
    assert not ran.exists()
    assert (
        cli("evaluate", first).exit_code
        == cli("resume", study.path, "--engine=inline").exit_code
        == 0
    )
    assert ran.exists()


def test_a_cut_history_is_named_and_its_cell_alone_is_redone(cli, tiny, tmp_path):
    study = sim.sweep("quick", tiny, seeds=2, engine="inline", out=tmp_path / "s", progress=False)
    cut, other = (study.path / cell.name / "history.csv" for cell in study.cells)
    whole, written = cut.read_bytes(), other.stat().st_mtime_ns
    for length in (0, 30, len(whole) - 40, whole.rindex(b",") + 1):
        cut.write_bytes(whole[:length])
        with pytest.raises(InputError, match="is damaged"):
            sim.open_run(cut.parent)
    assert cli("report", study.path).exit_code == 0
    assert f"{cut} is damaged" in (study.path / "report/report.html").read_text()
    assert not sim.resume(study.path, engine="inline", progress=False).failures
    assert (cut.read_bytes(), other.stat().st_mtime_ns) == (whole, written)


def test_mending_a_failed_cells_plugin_keeps_the_finished_cells(tiny, tmp_path):
    plugin = tmp_path / "m.py"
    plugin.write_text(
        "from strategies.fedavg import *\nclass M(FedeAMC): combine = lambda s, r: 1 / 0"
    )
    over = {"method": ["split", f"{plugin}:M"]}
    study = sim.sweep("quick", tiny, over=over, engine="inline", out=tmp_path / "s", progress=False)
    assert list(study.failures) == ["M"]
    written = (study.path / "split/result.json").stat().st_mtime_ns
    plugin.write_text("from strategies.fedprox import FedProx as M")  # which has one more key
    sim.resume(study.path, engine="inline", progress=False)
    rows = csv.DictReader((study.path / "results.csv").read_text().splitlines())
    assert [row["status"] for row in rows] == ["done", "done"]
    assert (study.path / "split/result.json").stat().st_mtime_ns == written


def test_a_cut_result_is_set_aside_and_an_edited_cell_is_never_redone(tiny, tmp_path):
    study = sim.sweep("quick", tiny, seeds=2, engine="inline", out=tmp_path / "s", progress=False)
    cut, edited = (study.path / cell.name for cell in study.cells)
    (cut / "result.json").write_text("{")
    assert not sim.resume(study.path, engine="inline", progress=False).failures
    assert (cut / "result.json.replaced").read_text() == "{"
    settings = edited / "settings.toml"
    settings.write_text(settings.read_text().replace("lr = 0.004", "lr = 0.1"))
    with pytest.raises(InputError, match="has changed since the run"):
        sim.resume(study.path, engine="inline")
    assert (edited / "result.json").exists()


def test_a_copied_run_does_not_take_another_file_of_the_same_name(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy")
    np.savez(copy / "a.npz", X=NOISE[:50] ** 3, y=LABELS[:50])
    run = sim.open_run(copy / "runs/one")
    own = load_dataset(run.settings).test
    assert fingerprints(unseen_data(run, run.settings).test) == fingerprints(own)
