"""The manual's commands and snippets run, on tiny settings."""

import inspect
import json
import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sigmf
from click.testing import CliRunner

from flower_amc import link, strategy
from flower_amc.settings import Settings, sources
from sim.cli import simulation
from sim.runs import run as single_run
from sim.studies import study
from sim.studies.performing import finish
from sim.trained import privacy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def scratch(tmp_path, monkeypatch, tiny, cli):
    """A folder like a user's, where every source is tiny and every engine is inline."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "recordings").mkdir()
    for number, label in enumerate(["bpsk", "qpsk"] * 3):
        recording = sigmf.fromarray(
            np.random.default_rng(number).normal(size=4096).view(complex).astype("c8")
        )
        recording.add_annotation(0, 2048, {"core:label": label})
        recording.tofile(tmp_path / f"recordings/{label}_{number // 2 + 1:02}")
    read_source, start, run_in = sources.read_source, study.start, single_run.run_in

    def read_tiny(source):
        keys, table = read_source(source)
        if isinstance(source, Settings):
            return keys, table
        return keys | tiny | {"data.frames-per-class": 30, "rounds": 2}, table

    def brief(cell):
        two_rounds = cell.settings.model_copy(update={"rounds": 2, "steps": 2})
        return cell if cell.settings.rounds else replace(cell, settings=two_rounds)

    monkeypatch.setattr(sources, "read_source", read_tiny)
    monkeypatch.setattr(study, "read_source", read_tiny)
    monkeypatch.setattr(
        study, "start", lambda kind, cells, *a: start(kind, list(map(brief, cells)), *a)
    )
    monkeypatch.setattr(
        study, "finish", lambda s, data, _, *a, **k: finish(s, data, "inline", *a, **k)
    )
    monkeypatch.setattr(
        single_run, "run_in", lambda s, out, _, *a, **k: run_in(s, out, "inline", *a, **k)
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(privacy, "ATTACK_STEPS", 2)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_the_commands_run(page, scratch, cli, shell):
    for text in blocks(page, "toml"):
        if named := re.match(r"# (\w+\.toml)\n", text):
            Path(named[1]).write_text(text)
    for line in "".join(blocks(page, "sh")).splitlines():
        command, *words = shlex.split(line, comments=True)
        if command == "make":
            shell("make", "--dry-run", *words, cwd=ROOT)
        elif command == "flower-simulation":
            words += [
                "--engine",
                "inline",
                *["--run-config", "num-server-rounds=1"] * ("--app" in words),
            ]
            assert CliRunner().invoke(simulation.main, words).exit_code == 0, line
        else:
            done = cli(*words)
            assert (command, done.exit_code) == ("flower-amc", 0), done.output


@pytest.mark.parametrize(
    "code", [code for page in PAGES for code in blocks(page, "python")], ids=len
)
def test_a_snippet_runs_twice_in_one_process_or_is_an_example_file(code, scratch, capsys):
    if not any(path.read_text().endswith(code) for path in (ROOT / "examples").rglob("*.py")):
        exec(code, {})
        first = capsys.readouterr().out.splitlines()[0]
        exec(code, {})
        assert capsys.readouterr().out.splitlines()[0] == first


def test_the_notebook_runs(scratch):
    cells, names = json.loads((ROOT / "examples/study.ipynb").read_text())["cells"], {}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec(re.sub(r"^%.*", "", "".join(cell["source"]), flags=re.M), names)
    assert (names["study"].path / "snr.pdf").exists()


def test_the_settings_page_is_current(cli):
    assert (ROOT / "docs/settings.md").read_text().endswith(cli("settings", "--markdown").stdout)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


@pytest.mark.parametrize(
    "title",
    ["Link", "Codec", "Method", "Round", "Time", "Client", "Segment", "Learner", "Payloads"],
)
def test_the_hooks_page_has_the_real_signatures(title):
    owners = vars(strategy) | {"Link": link.AnalogLink, "Codec": link.Codec, "Payloads": strategy}
    owners["Time"] = strategy.Round
    section = (ROOT / "docs/hooks.md").read_text().split(f"## {title}\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)\((.*)\)` \|", section, re.M)
    assert len(listed) >= 3
    for name, arguments in listed:
        written = re.findall(r"(?:^|, )\**(\w+)", arguments)
        real = inspect.signature(getattr(owners[title], name)).parameters
        assert written == [each for each in real if each != "self"], name
