import csv
import json
import shutil
import subprocess

import pytest
from scipy import stats

import sim
from flower_amc.data import loading
from flower_amc.errors import InputError
from flower_amc.metrics import over_link
from sim.reports import paper, summary
from sim.reports.groups import groups_of
from sim.reports.remarks import remarks_on
from sim.reports.table import Table
from sim.studies import reproduce as reproduction
from sim.studies import study as studies

HOSTILE = ["=cmd|1", "<script>x</script>", r"a_b & $\bad{ 5% [é~]"]


@pytest.fixture
def sweep(tiny, tmp_path):
    def sweep(over, seeds=None, **keys):
        return sim.sweep(
            "quick",
            tiny | keys,
            over=over,
            seeds=seeds,
            engine="inline",
            out=tmp_path / "s",
            progress=False,
        )

    return sweep


def test_failed_and_diverged_cells_are_recorded_and_the_rest_go_on(sweep):
    study = sweep({"lr": [1e30, 0.01], "clients": [2, 999]})
    rows = list(csv.DictReader((study.path / "results.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == ["diverged", "failed", "done", "failed"]
    assert float(rows[0]["accuracy"]) == pytest.approx(100 / 3)
    assert "more clients" in rows[1]["error"]
    assert "diverged" in remarks_on(groups_of(study))[0]


def test_differences_are_paired_by_seed(sweep):
    study = sweep({"method": ["split", "central"]}, seeds=3, rounds=8)
    a, b = (
        [row["accuracy"] for row in study.rows if row["method"] == m] for m in ("split", "central")
    )
    low, high = stats.ttest_rel(a, b).confidence_interval()
    (row,) = summary.difference_table(groups_of(study)).rows
    assert row[1] == f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}"


def test_a_reports_csv_holds_numbers_as_numbers_and_labels_as_they_are(cli, sweep):
    study = sweep({"uplink.client-distances-m": [[100, 200], [50]]}, seeds=2)
    assert cli("report", study.path).exit_code == 0
    row, _ = csv.DictReader((study.path / "report/accuracy.csv").read_text("utf-8").splitlines())
    a, b = (each["accuracy"] for each in study.rows[:2])
    assert (row["uplink.client-distances-m"], int(row["values sent"])) == (
        "100,200",
        study.rows[0]["values"],
    )
    assert float(row["accuracy %"]) == pytest.approx((a + b) / 2)
    assert float(row["accuracy % ±"]) == pytest.approx(12.706 * abs(a - b) / 2, abs=0.01)


def test_a_case_without_a_name_runs_and_prints_in_an_ascii_locale(shell, tiny_file, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    tiny_file.write_text(tiny_file.read_text() + '\n[sweep.cases]\n"" = {}\n"é" = { lr = 0.1 }')
    assert "Accuracy" in shell("flower-amc", "sweep", tiny_file, "--engine=inline").stdout


def test_a_fault_that_all_seeds_share_is_found_on_one_data_set(sweep, monkeypatch):
    loads, load = [], loading.generate
    monkeypatch.setattr(loading, "generate", lambda *given: loads.append(given[1]) or load(*given))
    for keys, message in (({"model.name": "resnet"}, "'resnet18'"), ({"model.cut": 9}, "1 to 4")):
        with pytest.raises(InputError, match=message):
            sweep({}, seeds=200, **keys)
    assert loads == [0]


def test_a_strategy_key_goes_to_the_methods_that_have_it(sweep):
    with pytest.raises(InputError, match=r"Unknown setting 'strategy\.nu'"):
        sweep({"method": ["split", "fedprox"]}, **{"strategy.nu": 1})
    study = sweep({"method": ["split", "fedprox"]}, **{"strategy.mu": 1})
    assert [cell.settings.strategy.get("mu") for cell in study.cells] == [None, 1]


def test_every_study_file_in_examples_plans_its_cells(root, monkeypatch):
    monkeypatch.setattr(studies, "start", lambda kind, cells, *_: cells)
    counts = {path.stem: len(sim.sweep(path)) for path in (root / "examples").glob("*.toml")}
    assert (counts["clients"], counts["privacy"], counts["paper_model"]) == (240, 54, 6)


def test_the_ceiling_study_measures_the_presets_as_shipped(root, monkeypatch):
    monkeypatch.setattr(studies, "start", lambda kind, cells, *_: cells)
    cells = {
        cell.labels["case"]: cell.settings
        for cell in sim.sweep(root / "examples/ceiling.toml", seeds=1, over={"data.snr-db": [10]})
    }
    for preset in ("lean", "robust"):
        (shipped,) = sim.sweep(preset, {"data.test-frames": 30000, "eval-every": 500})
        assert cells[preset].model_dump(exclude={"threads"}) == shipped.settings.model_dump(
            exclude={"threads"}
        )


@pytest.fixture
def few_fades(monkeypatch):
    """A score of three frames would send each a hundred times."""
    rough = {"STANDARD_ERROR": 1, "_LEAST_FADES": 1, "_LEAST_DEGREES_OF_FREEDOM": 1}
    for name, value in rough.items():
        monkeypatch.setattr(over_link, name, value)


def paper_tables(study):
    return paper.paper_tables(paper.Reproduction(study, groups_of(study)))


def test_reproduce_makes_every_table_and_figure(cli, few_fades, monkeypatch):
    monkeypatch.setitem(reproduction.BUDGETS["quick"], "model.name", "mlp")
    keys = [
        "steps=2",
        "eval-every=2",
        "threads.server=1",
        "threads.client=1",
        "batch-size=4",
        "model.width=1",
        "data.frames-per-class=5",
        "data.frame-length=32",
    ]
    done = cli("reproduce", "--engine", "inline", "--out", "r", *(f"--set={key}" for key in keys))
    assert done.exit_code == 0, done.output
    assert "runs: about" in done.stderr
    report = (study := sim.resume("r")).path / "report"
    rows = list(csv.reader((report / "table2.csv").read_text().splitlines()))
    assert (len(rows), rows[1][5], rows[48][5]) == (49, "81.2", "93.4")
    assert len(list(report.glob("fig[345]*.pdf"))) == 3
    for name, power in (("table2", "paper-watts"), ("table2-mw", "paper")):
        (run,) = (
            run
            for run in study.runs.values()
            if run.settings.uplink.power == power
            and (run.settings.method, run.settings.data.snr_db) == ("fedavg", 15)
            and (run.settings.uplink.snr_db, run.settings.uplink.fading) == (10, "none")
        )
        last = (report / f"{name}.csv").read_text().splitlines()[-1].split(",")
        assert float(last[3]) == pytest.approx(run.result["accuracy"])
    assert "failed" not in (report / "report.html").read_text()
    monkeypatch.setattr(paper, "QUESTIONS", ())  # as for a study of another release
    assert len(paper_tables(study)[2].rows) == len(study.cells) - 2 * 48


def test_reproduce_gives_means_over_its_seeds(monkeypatch, tmp_path, few_fades):
    for module in (reproduction, paper):
        monkeypatch.setattr(module, "DATA_SNRS_DB", (5,))
        monkeypatch.setattr(module, "SCHEMES", {"SplitAMC(1,3)": {"method": "split"}})
        monkeypatch.setattr(module, "QUESTIONS", ())
    monkeypatch.setattr(reproduction, "READINGS", {"": {}})
    keys = {"steps": 2, "model.width": 1, "batch-size": 4, "data.frames-per-class": 20, "seed": 4}
    study = reproduction.reproduce("quick", keys, seeds=2, engine="inline", out=tmp_path / "r")
    first, second = list(study.runs.values())[:2]
    assert (first.settings.seed, second.settings.seed) == (4, 5)
    assert first.result["accuracy"] != second.result["accuracy"]
    mean = (first.result["accuracy"] + second.result["accuracy"]) / 2
    assert paper_tables(study)[0].records[0]["accuracy %"] == pytest.approx(mean)
    for run in list(study.runs.values())[1:4]:
        (run.path / "result.json").unlink()
    _, _, short, failed, *_ = paper_tables(sim.open_study(study.path))[0].rows[0]
    assert ("(1 of 2 seeds)" in short, failed.startswith("failed")) == (True, True)


def test_latency_payloads_agree_with_a_runs_ledger(cli, train, tiny_file):
    rows = json.loads(
        cli("latency", tiny_file, "--set", "rounds=3", "--ratio", "0:1", "--json").stdout
    )["rows"]
    training = {row["scheme"]: row for row in rows if row["phase"] == "training"}
    for scheme, method in (("split, cut 1", "split"), ("fedavg", "fedavg"), ("central", "central")):
        link = train(method, {"link.kind": "digital", "link.snr-db": 10}).result["link"]
        assert [training[scheme][f"{hop}_values"] for hop in ("uplink", "downlink")] == [
            link[hop]["values"] for hop in ("uplink", "downlink")
        ]
        seconds = link["uplink"]["seconds"] + link["downlink"]["seconds"] / 10
        assert training[scheme]["latency_s"] == pytest.approx([seconds], rel=1e-3)


def test_users_text_stays_text_in_a_report(cli, tiny, tmp_path):
    import numpy as np

    np.savez(
        tmp_path / "a.npz",
        X=np.random.default_rng(0).normal(size=(30, 2, 128)),
        y=HOSTILE * 10,
        snr=[0, 4] * 15,
    )
    cases = "\n".join(f"[sweep.cases.'{name}']" for name in HOSTILE)
    (tmp_path / "a.toml").write_text(f'data.source = "a.npz"\n{cases}')
    study = sim.sweep(
        tmp_path / "a.toml", tiny, engine="inline", out=tmp_path / "<i>", progress=False
    )
    assert cli("report", study.path).exit_code == 0
    page = (study.path / "report/report.html").read_text()
    assert "<script>" not in page
    assert "<i>" not in page
    assert page.count("data:image/png") == 7
    for name in ("results.csv", "report/accuracy.csv"):
        assert ",'=cmd|1," in (study.path / name).read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_a_latex_table_compiles_whatever_its_text(tmp_path):
    table = Table(
        "t", "t", ["a ± λ", "b"], [[name, "−1.0"] for name in [*HOSTILE, "[x]", "*", "調"]]
    )
    document = rf"\documentclass{{article}}\begin{{document}}{table.latex()}\end{{document}}"
    (tmp_path / "a.tex").write_text(document)
    subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert (tmp_path / "a.pdf").exists()


def test_an_edited_plugin_is_read_again_but_never_joins_finished_cells(sweep, tmp_path):
    plugin, axis = tmp_path / "m.py", {"method": [f"{tmp_path}/m.py:M"]}
    plugin.write_text("class M(:")
    with pytest.raises(InputError, match="SyntaxError"):
        sweep(axis)
    plugin.write_text("from strategies.local import Local as M")
    study = sweep(axis, seeds=2)
    shutil.rmtree(study.path / study.cells[1].name)
    plugin.write_text("from strategies.split import SplitAMC as M")
    with pytest.raises(InputError, match=r"m\.py has changed"):
        sim.resume(study.path, engine="inline")


def test_a_hops_own_key_wins_over_a_varied_link_key(sweep):
    study = sweep({"link.snr-db": [0, 30]}, **{"uplink.snr-db": 5})
    assert [(c.settings.uplink.snr_db, c.settings.relay.snr_db) for c in study.cells] == [
        (5, 0),
        (5, 30),
    ]
