import contextlib
import errno
import os
import random
import signal
import subprocess
import time

import psutil
import pytest

import sim
from flower_amc.errors import InputError, RunError
from flower_amc.strategy.checkpoint import load
from sim.runs import formats
from sim.system.files import claimed
from strategies import BUILT_IN

HARD = {"checkpoint-seconds": 0, "eval-every": 2, "rounds": 5, "clients": 3, "dropout": 0.3}
HARD |= {
    "optimizer": "adam",
    "lr-schedule": "cosine",
    "uplink.snr-db": 20,
    "uplink.fading": "rayleigh",
}


def assert_same_run(a, b):
    for name in (formats.MODEL, formats.HISTORY):
        assert (a.path / name).read_bytes() == (b.path / name).read_bytes()
    assert a.result | {"seconds_per_round": 0} == b.result | {"seconds_per_round": 0}


@pytest.fixture
def stopped(train, tmp_path, monkeypatch):
    """Train until the disk is full, after three rounds."""

    def stopped(method, changes=HARD):
        before, fsync, calls = set(tmp_path.glob("run*")), os.fsync, iter(range(99))

        def full(descriptor):
            if next(calls) >= (8 if method in BUILT_IN or "flwr" in method else 4):
                raise OSError(errno.ENOSPC, "No space left on device")
            fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
            patch.setattr(os, "fsync", full)
            train(method, changes)
        (path,) = set(tmp_path.glob("run*")) - before
        assert not list(path.glob(".*partial"))
        return path

    return stopped


@pytest.mark.parametrize("method", [*BUILT_IN, "flwr.serverapp.strategy:FedAdam"])
def test_a_run_stopped_by_a_full_disk_ends_as_if_never_stopped(train, stopped, method):
    path = stopped(method)
    assert load(path / formats.CHECKPOINT)["state"]["position"]["round"] == 3
    assert_same_run(sim.resume(path, engine="inline", progress=False), train(method, HARD))


@pytest.mark.parametrize(
    ("name", "keys"), [("FedYogi", {}), ("FedAvgM", {"strategy.server-momentum": 0.9})]
)
def test_so_does_one_of_flowers_old_strategies(train, stopped, name, keys):
    method, keys = f"flwr.server.strategy:{name}", HARD | keys | {"model.name": "deepset"}
    assert_same_run(sim.resume(stopped(method, keys), engine="inline"), train(method, keys))


@pytest.mark.parametrize("method", ["split", "fedavg", "splitfed-v2", "aircomp"])
def test_codecs_errors_are_in_the_checkpoint(train, weights, stopped, method):
    coded = HARD | {"link.codec": "topk", "link.keep": 0.5, "link.error-feedback": True}
    resumed = sim.resume(stopped(method, coded), engine="inline", progress=False)
    assert_same_run(resumed, train(method, coded))
    assert resumed.history != train(method, coded | {"link.error-feedback": False}).history


@pytest.mark.parametrize("selection", ["random", "proportional-fair"])
def test_so_are_the_clock_and_the_replies_in_flight(train, stopped, selection):
    keys = HARD | {"clients": 5, "clients-per-round": 4, "strategy.buffer": 1, "dropout": 0}
    keys |= {"devices.gflops": [1, 0.3, 0.1], "link.coherence-s": 0.1, "selection": selection}
    path = stopped("fedbuff", keys)
    assert len(load(path / formats.CHECKPOINT)["state"]["calls"]["in_flight"]) == 3
    assert_same_run(sim.resume(path, engine="inline", progress=False), train("fedbuff", keys))


def test_a_plugin_that_does_not_give_its_state_is_refused(stopped, tmp_path):
    (tmp_path / "m.py").write_text("from strategies.fedavg import *\nclass M(FedeAMC): pass")
    with pytest.raises(InputError, match="M does not give its state"):
        sim.resume(stopped(f"{tmp_path}/m.py:M"), engine="inline")


def test_a_run_whose_settings_were_edited_is_refused(stopped):
    path = stopped("split") / formats.SETTINGS
    path.write_text(path.read_text().replace("lr = 0.004", "lr = 0.1"))
    with pytest.raises(InputError, match="the settings changed"):
        sim.resume(path.parent, engine="inline")


def test_a_run_is_never_overwritten_and_has_one_writer(train):
    run = train()
    with pytest.raises(InputError, match="never overwritten"):
        sim.run(run.settings, out=run.path, engine="inline")
    with claimed(run.path, new=False), pytest.raises(InputError, match="Another process"):
        sim.resume(run.path)


def test_stored_settings_repeat_the_run(train, tmp_path):
    run = train("fedprox", rounds=None, steps=10)
    again = sim.run(run.path / formats.SETTINGS, out=tmp_path / "é again", engine="inline")
    assert_same_run(run, again)


def test_a_sweep_killed_at_random_moments_leaves_no_process_and_ends_the_same(
    shell, tiny_file, tmp_path, train
):
    keys = {"rounds": 150, "checkpoint-seconds": 0.05, "model.name": "deepset", "optimizer": "adam"}
    first = ["sweep", tiny_file, "--over", "method=split,fedavg,local", "--out", "s"]
    first += [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]
    rng = random.Random(0)
    for words, stop in ((first, signal.SIGKILL), (["resume", "s"], signal.SIGINT)):
        began = time.time()
        driver = subprocess.Popen(
            ["flower-amc", *words],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            # A test run started in the background would pass on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while not any(p.stat().st_mtime > began for p in tmp_path.glob("s/*/history.csv")):
            assert driver.poll() is None, driver.stderr.read()
            time.sleep(0.02)
        started = psutil.Process(driver.pid).children(recursive=True)
        time.sleep(rng.uniform(0, 0.2))
        driver.send_signal(stop)
        assert "Traceback" not in driver.communicate(timeout=60)[1]
        assert driver.returncode == (130 if stop == signal.SIGINT else -9)
        assert [p for p in psutil.wait_procs(started, 20)[1] if p.status() != "zombie"] == []
    study = sim.resume(tmp_path / "s", engine="inline", progress=False)
    for method, run in study.runs.items():
        assert_same_run(run, train(method, keys))
    written = [p.stat().st_mtime_ns for p in tmp_path.glob("s/*/*")]
    sim.resume(tmp_path / "s", progress=False)
    assert [p.stat().st_mtime_ns for p in tmp_path.glob("s/*/*")] == written


@pytest.mark.parametrize("during", ["start-up", "training"])
def test_sigterm_to_the_whole_group_acts_as_ctrl_c(shell, tiny_file, tmp_path, during):
    words = ["run", tiny_file, "--rounds=99999", "--set=checkpoint-seconds=0", "--out=r"]
    driver = subprocess.Popen(
        ["flower-amc", *words], cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True
    )
    own, started = psutil.Process(driver.pid), set()

    def has_come():
        with contextlib.suppress(psutil.Error):
            started.update(own.children(recursive=True))
            if during == "start-up":
                return any(p.is_running() and p.name() == "gcs_server" for p in started)
        return (tmp_path / "r/history.csv").exists()

    while not has_come():
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.05)
    os.killpg(driver.pid, signal.SIGTERM)
    while driver.poll() is None:
        has_come()
        time.sleep(0.05)
    assert driver.returncode == 130
    assert driver.stderr.read().decode().splitlines()[-1].startswith("Stopped.")
    assert [p for p in psutil.wait_procs(started, 20)[1] if p.status() != "zombie"] == []
