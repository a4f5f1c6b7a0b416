"""`tune`, more seeds, values and steps, and rows of the history as they are made."""

import csv
import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sim
from flower_amc.errors import InputError, RunError
from sim.reports.groups import groups_of
from sim.reports.tables import remarks_on_edges, tables_of
from sim.runs import formats
from sim.runs.loop import Loop

HERE = {"engine": "inline", "progress": False}
SMALL = {"model.name": "deepset", "uplink.snr-db": 20, "momentum": 0.5}
LOGGING = """from strategies.split import *
class M(SplitAMC):
    remembers = ()
    def play_round(self, round):
        round.log(**{NAME: round.number**2}, norm=self.lower["0.3.bias"].norm())
        return super().play_round(round)
"""


@pytest.fixture
def played(monkeypatch):
    """The number of each round that is played."""
    numbers, play = [], Loop._play
    monkeypatch.setattr(Loop, "_play", lambda loop: numbers.append(loop.at.round + 1) or play(loop))
    return numbers


@pytest.fixture
def keys(tiny):
    return {key: v for key, v in (tiny | SMALL).items() if key not in ("rounds", "eval-every")}


def assert_same(a, b):
    for name in (formats.MODEL, formats.HISTORY, formats.CLIENTS):
        assert (a.path / name).read_bytes() == (b.path / name).read_bytes(), name
    unlike = dict.fromkeys(["seconds_per_round", "distributions"])
    assert a.result | unlike == b.result | unlike


@pytest.mark.parametrize(
    ("method", "steps", "again"),
    [("split", 23, 24), ("split", 20, 21), ("fedavg", 6, 2), ("scaffold", 8, 3), ("central", 5, 1)],
)
def test_a_longer_run_equals_one_never_stopped(keys, tmp_path, played, method, steps, again):
    """FedAvg's second round is cut short at 6 steps, and central keeps no frames."""
    short = sim.run("quick", keys, method=method, steps=steps, out=tmp_path / "a", **HERE)
    played.clear()
    longer = sim.resume(short.path, steps=31, **HERE)
    assert (played[0], longer.result["steps"] >= 31) == (again, True)
    assert_same(longer, sim.run(longer.path / "settings.toml", out=tmp_path / "b", **HERE))


def test_a_run_made_longer_within_a_round_still_has_its_state(keys, tmp_path, played):
    path = sim.run("quick", keys, method="fedavg", steps=8, out=tmp_path / "a", **HERE).path
    sim.resume(path, steps=10, **HERE)
    played.clear()
    longer = sim.resume(path, steps=16, **HERE)
    assert played == [3, 4]
    assert_same(longer, sim.run(longer.path / "settings.toml", out=tmp_path / "b", **HERE))


def test_values_added_to_a_longer_sweep_are_scored_as_often_as_the_rest(keys, tmp_path):
    path = sim.sweep("quick", keys, over={"lr": [0.1]}, steps=2, out=tmp_path / "s", **HERE).path
    sim.resume(path, steps=11, **HERE)
    grown = sim.resume(path, over={"lr": [0.01]}, **HERE)
    assert [len(run.history) for run in grown.runs.values()] == [11, 11]


def test_a_run_that_cannot_be_longer_is_left_as_it_is(keys, tmp_path):
    run = sim.run("quick", keys, steps=4, out=tmp_path / "a", **HERE)
    cosine = sim.run("quick", keys, steps=4, lr_schedule="cosine", out=tmp_path / "b", **HERE)
    for folder, change, message in [
        (run, {"steps": 2}, "4 steps already"),
        (run, {"lr": 1}, "start anew"),
        (cosine, {"steps": 9}, "cosine schedule"),
    ]:
        with pytest.raises(InputError, match=message):
            sim.resume(folder.path, change, **HERE)
        assert sim.open_run(folder.path) == folder


def test_a_sweep_that_is_added_to_equals_the_whole_and_redoes_nothing(keys, tmp_path, played):
    def sweep(name, **more):
        return sim.sweep("quick", keys, out=tmp_path / name, eval_every=1, **more, **HERE)

    path = sweep("a", over={"lr": [0.1]}, steps=2).path
    sim.resume(path, steps=3, **HERE)
    sim.resume(path, seeds=2, over={"lr": [0.01]}, **HERE)
    grown = sim.resume(path, over={"method": ["local"]}, **HERE)
    count, over = len(played), {"lr": [0.1, 0.01], "method": ["split", "local"]}
    whole = sweep("b", over=over, seeds=2, steps=3)
    assert len(played) == 2 * count
    assert [cell.labels for cell in grown.cells] == [cell.labels for cell in whole.cells]
    for a, b in zip(grown.runs.values(), whole.runs.values(), strict=True):
        assert_same(a, b)
    with pytest.raises(InputError, match="varies lr, method, not clients"):
        sim.resume(path, over={"clients": [3]}, **HERE)


@pytest.mark.parametrize("part", ["base", "first-changes"])
def test_adding_to_a_study_runs_no_plug_in_that_only_its_plan_names(keys, tmp_path, part):
    path = sim.sweep("quick", keys, over={"lr": [0.1]}, steps=1, out=tmp_path / "s", **HERE).path
    (tmp_path / "m.py").write_text("raise SystemExit('it ran')")
    content = json.loads((path / "study.json").read_text())
    content["plan"][part] = (content["plan"][part] or {}) | {"method": f"{tmp_path}/m.py:M"}
    (path / "study.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="flower-amc trust"):
        sim.resume(path, seeds=2, **HERE)


def test_tune_chooses_by_validation_and_scores_fresh_seeds_alone(keys, tmp_path):
    over = {"method": ["split", "fedprox"], "lr": [1e-9, 0.1], "strategy.mu": [0.01, 0.1]}
    keys |= {"steps": 20, "data.frames-per-class": 60, "data.snr-db": 25}
    study = sim.tune("quick", keys, over=over, seeds=2, out=tmp_path / "t", **HERE)
    rows = list(csv.DictReader((study.path / "results.csv").read_text().splitlines()))
    trials, finals = ([row for row in rows if row["stage"] == s] for s in ("trial", "final"))
    assert [row["method"] for row in trials] == ["split"] * 2 + ["fedprox"] * 4
    assert {(row["seed"], row["accuracy"]) for row in trials} == {("0", "")}
    assert [row["seed"] for row in finals] == ["1", "2"] * 2
    for final in finals:
        own = [row for row in trials if row["method"] == final["method"]]
        best = max(own, key=lambda row: float(row["validation_accuracy"]))
        assert (final["lr"], final["strategy.mu"]) == ("0.1", best["strategy.mu"])
        assert study.runs[final["cell"]].settings.lr == float(best["lr"])
    assert "best lr, 0.1, is the highest" in remarks_on_edges(study)[0]
    tables = {table.name: table for table in tables_of(study, groups_of(study))}
    assert (len(tables["accuracy"].rows), tables["differences"].rows[0][-1]) == (2, 2)
    wider = sim.resume(study.path, over={"lr": [1e30]}, seeds=3, **HERE)
    assert not any("best lr" in line for line in remarks_on_edges(wider))
    assert [len(group.runs) for group in groups_of(wider)] == [3, 3]


def test_what_a_round_logs_reaches_the_history_the_tables_and_every_listener(keys, tmp_path):
    (tmp_path / "m.py").write_text(f"NAME = 'square'\n{LOGGING}")
    keys, heard = keys | {"steps": 4, "eval-every": 2}, []
    methods, listeners = (
        [f"{tmp_path}/m.py:M", "split"],
        {"on_row": heard.append, "tensorboard": True},
    )
    study = sim.compare("quick", keys, methods=methods, out=tmp_path / "c", **listeners, **HERE)
    run = study.runs["M"]
    assert [row["square"] for row in run.history] == [(1 + 4) / 2, (9 + 16) / 2]
    assert [row.get("square") for row in study.rows] == [12.5, None]
    assert heard[:2] == [{"cell": "M", "method": "M", "seed": 0} | row for row in run.history]
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("square")] == [(2, 2.5), (4, 12.5)]
    assert sim.table(study, value="square").rows == [["M", "12.5"], ["split", "–"]]
    assert list(sim.plot(study, "round", "square").axes[0].lines[0].get_ydata()) == [2.5, 12.5]
    assert "What was logged as square" in sim.report(study).read_text()


@pytest.mark.parametrize("name", ["accuracy", "bits"])
def test_a_logged_name_cannot_replace_the_historys_own(keys, tmp_path, name):
    (tmp_path / "m.py").write_text(f"NAME = '{name}'\n{LOGGING}")
    with pytest.raises(RunError, match=f"its own '{name}'"):
        sim.run("quick", keys, method=f"{tmp_path}/m.py:M", steps=2, out=tmp_path / "a", **HERE)
