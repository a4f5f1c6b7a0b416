"""Figures, tables and the report, as a researcher takes them away."""

import base64
import csv
import html
import json
import re
import shutil
import statistics
import subprocess
import tomllib
from dataclasses import replace

import pytest
from scipy import stats

import sim
from flower_amc.errors import InputError
from flower_amc.settings.sources import build
from sim.reports.figures import against_axis
from sim.reports.groups import Group, groups_of
from sim.reports.headline import headline
from sim.reports.remarks import remarks_on
from sim.reports.repeat import repeating
from sim.reports.spread import with_interval
from sim.runs import formats
from sim.studies import study as studies

pytestmark = pytest.mark.xdist_group("one study for a paper")

METHODS, SNRS = ["split", "fedavg", "central"], [-10, 0, 20]
BROWSER = next(filter(shutil.which, ["chromium", "chromium-browser", "google-chrome"]), None)
MEASURE = """<iframe width="{}" height="{}" style="border: 0" src="report.html"></iframe><script>
onload = () => {{
  const page = frames[0].document, box = (each) => each.getBoundingClientRect();
  const table = page.querySelector(".wide"), label = table.querySelector("th[scope=row]");
  const before = box(label).left;
  table.scrollLeft = 300;
  document.body.textContent = JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scrolled: table.scrollLeft, label_moved: box(label).left - before,
    headline_ends: box(page.querySelector(".headline")).bottom,
    least_scale: Math.min(...[...page.images].map((each) => box(each).width / each.naturalWidth)),
  }});
}};
</script>"""


@pytest.fixture(scope="module")
def study(tiny, tmp_path_factory):
    keys = tiny | {"model.name": "deepset", "eval-every": 1, "uplink.power": "equal", "lr": 0.1}
    over, out = {"method": METHODS, "uplink.snr-db": SNRS}, tmp_path_factory.mktemp("paper") / "s"
    return sim.sweep("quick", keys, over=over, seeds=3, engine="inline", out=out, progress=False)


@pytest.fixture(scope="module")
def page(study):
    return sim.report(study)


def scores(study, method, snr_db, key="accuracy"):
    return [r[key] for r in study.rows if (r["method"], r["uplink.snr-db"]) == (method, snr_db)]


def test_a_plot_has_the_means_and_scipys_intervals_at_one_columns_width(study, tmp_path):
    figure = sim.plot(study.path, "uplink.snr-db", "airtime_s", out=tmp_path / "a.pdf")
    (axes,) = figure.axes
    assert (figure.get_figwidth(), axes.get_xlabel()) == (3.5, "uplink SNR (dB)")
    assert (axes.get_ylabel(), len({(x.get_marker(), x.get_ls()) for x in axes.lines})) == (
        "airtime (s)",
        3,
    )
    assert b"/FontFile2" in (tmp_path / "a.pdf").read_bytes()
    (axes,) = sim.plot(study, "uplink.snr-db", width=2).axes
    for method, line, bars in zip(METHODS, axes.lines, axes.collections, strict=True):
        samples = [scores(study, method, snr_db) for snr_db in SNRS]
        assert list(line.get_ydata()) == pytest.approx(list(map(statistics.fmean, samples)))
        for each, bar in zip(samples, bars.get_segments(), strict=True):
            half = stats.t.ppf(0.975, 2) * stats.sem(each)
            assert bar[1, 1] == pytest.approx(min(100, statistics.fmean(each) + half))


def test_unlike_runs_are_never_averaged_and_take_panels_before_they_pile_up(study, train):
    figure = sim.plot(study, "steps")
    assert [axes.get_title() for axes in figure.axes] == [f"uplink.snr-db={snr}" for snr in SNRS]
    assert [[line.get_gid() for line in axes.lines] for axes in figure.axes] == [METHODS] * 3
    assert figure.axes[0].get_ylabel().startswith("validation")
    runs = [train(lr=lr) for lr in (0.1, 0.2)]
    assert [line.get_gid() for line in sim.plot(runs, "steps").axes[0].lines] == [
        "split, run0",
        "split, run1",
    ]
    assert list(sim.plot(runs, "lr").axes[0].lines[0].get_xdata()) == [0.1, 0.2]
    assert len(sim.plot([runs[0], train(lr=0.3, momentum=0.5)], "lr").axes[0].lines) == 2


def test_a_table_pivots_and_marks_the_best_method(study, cli, tmp_path):
    table = sim.table(study, "method", "uplink.snr-db", spread="sd", out=tmp_path / "t.csv")
    stored = list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
    for at, snr_db in enumerate(SNRS, 1):
        samples = [scores(study, method, snr_db) for method in METHODS]
        means = [round(statistics.fmean(each), 1) for each in samples]
        assert [row[at].is_best for row in table.rows] == [mean == max(means) for mean in means]
        assert [float(row[2 * at]) for row in stored[1:]] == list(map(statistics.stdev, samples))
    assert [row[0] for row in sim.table(study, columns="method").rows] == SNRS
    assert cli("table", study.path, "--value", "airtime_s", "--out", "t.md").exit_code == 0
    lines = (tmp_path / "t.md").read_text("utf-8").splitlines()
    assert [line.split()[1] for line in lines if "**" in line] == ["split"] * 3


def test_one_methods_settings_are_marked_by_the_validation_frames(train, cli):
    runs = [train(lr=lr) for lr in (0.1, 0.2)]
    for run, test, validation in zip(runs, (90, 80), (70, 75), strict=True):
        (run.path / "result.json").write_text(json.dumps(run.result | {"accuracy": test}))
        row = run.history[-1] | {"accuracy": validation, "accuracy_over_link": -validation}
        (run.path / "history.csv").write_bytes(formats.csv_bytes([row]))
    for keys, first in (
        ({}, False),
        ({"best": "highest"}, True),
        ({"value": "accuracy_over_link"}, True),
    ):
        assert [row[1].is_best for row in sim.table(runs, "lr", **keys).rows] == [first, not first]
    assert "90.0" in cli("table", runs[0].path, "--columns", "method").stdout


def test_cells_that_are_left_out_are_told_of(study, cli, tmp_path):
    shutil.copytree(study.path, "s", ignore=shutil.ignore_patterns("report"))
    (tmp_path / "s" / study.cells[0].name / "result.json").unlink()
    assert "1 failed or unfinished" in cli("table", "s").stderr
    assert "left out" not in cli("table", study.path).stderr


def test_a_report_does_not_write_over_a_runs_own_files(train):
    run = train("fedavg", {"model.name": "deepset"})
    before = {path: path.read_bytes() for path in run.path.iterdir()}
    with pytest.raises(InputError, match="belongs to that folder's results"):
        sim.report(run, run.path)
    assert {path: path.read_bytes() for path in run.path.iterdir()} == before


def test_a_sweeps_figure_has_every_line_and_few_in_a_panel(study):
    many = [replace(g, labels=g.labels | {"k": k}) for g in groups_of(study) for k in "abcde"]
    panels = against_axis(many).figure.axes[::3]
    assert [len(axes.lines) for axes in panels] == [3] * 5


@pytest.mark.parametrize(
    ("shared", "varied"),
    [({"data.frames-per-client": 9}, "data.frames-per-class"), ({"steps": 7}, "budget-s")],
)
def test_no_case_of_the_file_that_repeats_displaces_a_shared_key(study, tmp_path, shared, varied):
    first = groups_of(study)[0].first
    asked = [build(shared | {varied: value}) for value in (30, 60)]
    groups = [Group({"n": n}, {0: replace(first, settings=s)}) for n, s in enumerate(asked)]
    written = tomllib.loads(repeating(groups, tmp_path)[1])
    cases = written.pop("sweep")["cases"].values()
    assert [build(written, case) for case in cases] == asked


def test_two_seeds_show_as_themselves():
    assert with_interval([10.1, 66.7]) == "38.4 (10.1, 66.7)"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"x": "uplink.snr"}, "uplink.snr-db"),
        ({"x": "steps", "by": "accuracy"}, "is a result"),
        ({"x": "lr", "y": "loss"}, "try --x steps"),
        ({"x": "loss", "final": True}, "final number for 'loss'"),
        ({"x": "steps", "out": "a.docx"}, "must end in"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(study, keys, message):
    with pytest.raises(InputError, match=message):
        sim.plot(study, **keys)


def with_scores(group, accuracies):
    runs = zip(group.runs.items(), accuracies, strict=True)
    sure = {"confusion": [[999, 0, 0]] * 3}
    changed = {s: replace(r, result=r.result | sure | {"accuracy": a}) for (s, r), a in runs}
    return replace(group, runs=changed)


def test_the_headline_ranks_one_methods_settings_by_the_validation_frames(study):
    def scored(group, test, validation):
        figures = {"accuracy": test, "validation_accuracy": validation}
        runs = {seed: replace(run, result=run.result | figures) for seed, run in group.runs.items()}
        return replace(group, runs=runs)

    first, second = groups_of(study)[:2]
    (told,) = headline([scored(first, 90, 70), scored(second, 80, 75)])
    assert re.search("first on the validation frames: it scores 80.0 .*trails .* by 10.0", told)


def test_the_headline_tells_a_lead_from_a_tie_and_one_collapse_is_remarked_on(study):
    split, fedavg, _ = groups_of(study)[::3]
    (clear,) = headline([with_scores(split, [80, 81, 82]), with_scores(fedavg, [90, 91.5, 91.5])])
    assert re.search(
        "fedavg is first.*leads split by 10.0 points, beyond.*uplink analog -10 dB", clear
    )
    as_cases = [
        replace(with_scores(group, [score] * 3), labels=group.labels | {"case": f"at {score}"})
        for group, score in ((split, 50), (fedavg, 70))
    ]
    assert [line.count("fedavg, at 70 is first") for line in headline(as_cases)] == [1]
    collapsed = with_scores(fedavg, [90, 34, 92])
    assert "a tie" in headline([with_scores(split, [80, 81, 82]), collapsed])[0]
    assert "collapsed in 1 of 3 seeds" in remarks_on([collapsed])[0]


def test_the_page_holds_its_files_and_the_settings_that_repeat_it(study, page, monkeypatch):
    links = re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]*)"', page.read_text("utf-8"))
    beside = [path for path in page.parent.iterdir() if path.suffix not in (".png", ".html")]
    assert {name: base64.b64decode(data) for name, data in links} == {
        p.name: p.read_bytes() for p in beside
    }
    monkeypatch.setattr(studies, "start", lambda kind, cells, *_: cells)
    again = sim.sweep(page.with_name("repeat.toml"))
    assert [c.settings.model_dump(exclude={"filled_in"}) for c in again] == [
        c.settings.model_dump(exclude={"filled_in"}) for c in study.cells
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_latex_table_of_a_report_fits_a_page(page, tmp_path):
    tables = "\n\n".join(path.read_text("utf-8") for path in page.parent.glob("*.tex"))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert tables.count(r"\hline") > 15 and "Overfull" not in (tmp_path / "a.log").read_text()


@pytest.mark.skipif(not BROWSER, reason="no Chromium is installed")
@pytest.mark.parametrize(("width", "height"), [(390, 700), (1280, 700)])
def test_the_page_can_be_read_in_a_browser(page, tmp_path, width, height):
    shutil.copy(page, tmp_path)
    (tmp_path / "measure.html").write_text(MEASURE.format(width, height))
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    command = [BROWSER, *flags, (tmp_path / "measure.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown, re.S)[1]))
    assert (seen["overflow"], seen["label_moved"], seen["scrolled"] > 0) == (0, 0, width == 390)
    assert seen["headline_ends"] < height
    assert seen["least_scale"] * 200 > 95  # pixels an inch, so that 8 pt is 8 pt


def test_a_study_shows_as_a_table_in_a_notebook(study):
    assert study._repr_html_().count('scope="row"') >= 9
