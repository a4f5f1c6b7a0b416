import gc
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

import sim
from sim.system.process import take_over_process

take_over_process()
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side; a run sets its own
if os.environ.get("SECOND_DEVICE") != "cuda":  # tests compare with plain loops on the CPU
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
TINY = {
    "rounds": 3,
    "batch-size": 8,
    "fedavg-local-steps": 2,
    "eval-every": 1000,
    "recalibrate": False,
    "model.width": 4,
    "data.frames-per-class": 20,
    "data.frame-length": 128,
    "threads.client": 1,
    "threads.server": 1,
}


def pytest_collection_modifyitems(items):
    """Those that start processes take longest, so none of them should be left for last."""
    items.sort(key=lambda item: "shell" not in item.fixturenames or "cli" in item.fixturenames)


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """The libraries' objects would be walked through again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_list_of_trusted_plugins(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(autouse=True)
def few_fades(monkeypatch):
    """A dozen frames would be sent a thousand times a score. Tests of the score override this."""
    from flower_amc.metrics import over_link

    for name in ("STANDARD_ERROR", "_LEAST_FADES", "_LEAST_DEGREES_OF_FREEDOM"):
        monkeypatch.setattr(over_link, name, 1)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def samples():
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("other people's sample files are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def tiny():
    """Settings that train in a blink."""
    return TINY


@pytest.fixture
def tiny_file(tmp_path):
    path = tmp_path / "tiny.toml"
    path.write_text("\n".join(f"{key} = {str(value).lower()}" for key, value in TINY.items()))
    return path


@pytest.fixture
def train(tmp_path):
    numbers = itertools.count()

    def train(method="split", changes=None, engine="inline", **keys):
        keys = {key.replace("_", "-"): value for key, value in keys.items()}
        changes = {**TINY, "method": method, **(changes or {}), **keys}
        out = tmp_path / f"run{next(numbers)}"
        return sim.run("quick", changes, engine=engine, out=out, progress=False)

    return train


@pytest.fixture(scope="session")
def weights():
    from safetensors.torch import load_file

    return lambda run: load_file(Path(getattr(run, "path", run)) / "model.safetensors")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """flower-amc in this process, from an empty folder."""
    from click.testing import CliRunner

    from sim.cli.main import main

    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """An installed command in a process of its own, from an empty folder."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")

    def shell(*words, cwd=tmp_path, expect=0):
        done = subprocess.run(
            list(map(str, words)), cwd=cwd, capture_output=True, text=True, timeout=400
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    return shell
