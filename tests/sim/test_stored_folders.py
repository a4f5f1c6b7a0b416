"""Folders as each released format wrote them."""

import csv
import json
import shutil

import numpy as np
import pytest

import sim
from flower_amc.errors import InputError
from flower_amc.settings import load_settings


@pytest.fixture
def stored(root, tmp_path):
    return lambda name: shutil.copytree(root / "tests" / name, tmp_path / name)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_stored_run_reports_classifies_evaluates_and_resumes(cli, stored, name):
    folder = stored(name)
    before = {path: path.read_bytes() for path in (folder / "finished").iterdir()}
    finished = sim.open_run(folder / "finished")
    assert cli("report", finished.path).exit_code == 0
    rng = np.random.default_rng(0)
    bpsk = rng.choice([-1, 1], 1280) + 0.2 * rng.normal(size=2560).view(complex)
    bpsk.astype("c8").tofile("a.cf32")
    assert "Verdict: BPSK" in cli("classify", finished.path, "a.cf32").stdout
    (row,) = json.loads(cli("evaluate", finished.path, "--json").stdout)
    assert row["accuracy_over_link"] == finished.result["accuracy_over_link"]
    assert before == {path: path.read_bytes() for path in before}
    resumed = sim.resume(folder / "stopped", engine="inline", progress=False)
    for cost in ("values", "bits", "seconds"):
        ours, theirs = (run.result["link"]["uplink"][cost] for run in (resumed, finished))
        assert ours == pytest.approx(theirs)
    assert resumed.history[0] == finished.history[0]
    assert resumed.history[-1]["loss"] == pytest.approx(finished.history[-1]["loss"], rel=0.01)


def test_format_1_keeps_all_it_holds_and_what_it_did_not_count_is_null(cli, stored):
    path = stored("format-1") / "finished"
    run, written = sim.open_run(path), json.loads((path / "result.json").read_text())
    unknown = {"bits": None, "median_snr_db": None}
    assert run.result["link"] == {hop: unknown | old for hop, old in written.pop("link").items()}
    assert written.items() <= run.result.items()
    assert run.settings.uplink.power == "paper"
    assert "(10.0)" in cli("resume", path).stdout


def test_a_stopped_study_of_format_1_ends_as_its_release_would_have_ended_it(cli, stored):
    """One cell is finished, one stopped and one not begun, under fading and at 200 mW."""
    folder = stored("format-1")
    assert cli("report", folder / "stopped-study").exit_code == 0
    study = sim.resume(folder / "stopped-study", engine="inline", progress=False)
    with (folder / "stopped-study-uninterrupted.csv").open() as file:
        for ours, theirs in zip(study.rows, csv.DictReader(file), strict=True):
            # FedAvg's BatchNorm statistics are now estimated more exactly.
            scores = ["accuracy"] * (ours["method"] != "fedavg")
            for key in (*scores, "values", "airtime_s", "energy_j", "uplink_snr_db"):
                assert ours[key] == pytest.approx(float(theirs[key]), rel=1e-3)
    assert study.runs["split"].history[-1]["loss"] == pytest.approx(0.1128996, rel=1e-3)
    assert [row["bits"] is None for row in study.rows] == [True, True, False]
    assert [row["clock_s"] is None for row in study.rows] == [True, True, False]
    assert cli("report", study.path).exit_code == 0


def test_edited_settings_of_format_1_are_still_refused(stored):
    path = stored("format-1") / "stopped/settings.toml"
    path.write_text(path.read_text().replace('"paper"', '"paper-watts"'))
    with pytest.raises(InputError, match="the settings changed"):
        sim.resume(path.parent, engine="inline")


def test_stored_settings_keep_the_frames_that_they_meant(root, tmp_path):
    stored = (root / "tests/format-1/finished/settings.toml").read_text()

    def data_of(old, new, **changes):
        assert old in stored
        (tmp_path / "settings.toml").write_text(stored.replace(old, new))
        return load_settings(tmp_path / "settings.toml", data=changes).data

    assert data_of("samples-per-symbol = 1", "samples-per-symbol = 4").start == "on-symbol"
    to_a_file = 'source = "synthetic"', 'source = "a.npz"'
    assert not data_of(*to_a_file).keep_apart
    assert data_of(*to_a_file, source="b.npz").keep_apart
