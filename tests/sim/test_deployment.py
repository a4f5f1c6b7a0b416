"""The same apps under Flower's own commands, and on a Ray cluster, all on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import time

import numpy as np
import psutil
import pytest
import torch

import sim


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port):
    for _ in range(600):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(port)


@pytest.fixture
def daemons(tmp_path, shell, monkeypatch):
    """Starts processes. All that carry this test's FLWR_HOME are ended afterwards."""
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("FLWR_HOME", str(home))
    monkeypatch.setenv("FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION", "1")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Or `ray start` leaves an address that every later ray.init tries to join. Short, for sockets.
    ray_folder = tempfile.mkdtemp()
    monkeypatch.setenv("RAY_TMPDIR", ray_folder)
    with (tmp_path / "daemons.log").open("w") as log:
        yield lambda *words: subprocess.Popen(
            list(map(str, words)), cwd=home, stdout=log, stderr=log
        )
    ours = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("FLWR_HOME") == str(home)
    ]
    for process in ours:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()
    shutil.rmtree(ray_folder, ignore_errors=True)


@pytest.fixture
def app(tmp_path, root):
    """A copy of the project without its environment, which `flwr run` would walk through."""
    for name in ("flower_amc", "strategies", "sim"):
        shutil.copytree(
            root / name, tmp_path / "app" / name, ignore=shutil.ignore_patterns("*.pyc")
        )
    shutil.copy(root / "pyproject.toml", tmp_path / "app")
    return tmp_path / "app"


def test_flwr_run_gives_the_inline_engines_bits(
    daemons, shell, app, tiny_file, train, weights, monkeypatch
):
    monkeypatch.setenv("FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", str(free_port()))
    out = app.parent / "out"
    config = f'settings="{tiny_file}" rounds=2 out="{out}" set="uplink.snr-db=0 seed=4"'
    done = shell(
        "flwr",
        "run",
        app,
        "local",
        "--stream",
        "--run-config",
        config,
        "--federation-config",
        "num-supernodes=3 client-resources-num-cpus=2",
    )
    assert (out / "result.json").exists(), done.stdout
    inline = train(changes={"uplink.snr-db": 0}, seed=4, rounds=2, clients=3)
    torch.testing.assert_close(weights(out), weights(inline), rtol=0, atol=0)


def test_two_supernodes_train_and_score_on_their_own_files(
    daemons, shell, app, tiny_file, tmp_path
):
    port, rng = free_port(), np.random.default_rng(0)
    daemons(
        "flower-superlink",
        "--insecure",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--disable-runtime-dependency-installation",
    )
    (tmp_path / "home/config.toml").write_text(
        f'[superlink.lab]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    wait_for_port(port)
    for node, names in enumerate((["BPSK", "16QAM"], ["qam16", "QPSK"])):
        np.savez(
            tmp_path / f"{node}.npz",
            X=rng.normal(size=(20 + 20 * node, 2, 128)),
            y=names * (10 + 10 * node),
        )
        config = f'partition-id={node} num-partitions=2 data="{tmp_path}/{node}.npz"'
        daemons(
            "flower-supernode",
            "--insecure",
            "--superlink",
            f"127.0.0.1:{port}",
            "--host",
            "127.0.0.1",
            "--port",
            free_port(),
            "--node-config",
            config,
        )
    config = f'settings="{tiny_file}" rounds=2 out="{tmp_path / "split"}"'
    done = shell("flwr", "run", app, "lab", "--stream", "--run-config", config)
    assert (tmp_path / "split/result.json").exists(), done.stdout
    run = sim.open_run(tmp_path / "split")
    assert (run.settings.data.source, run.result["clients_trained"]) == ("nodes", 2)
    frames = dict(zip(run.result["classes"], np.sum(run.result["confusion"], 1), strict=True))
    assert frames == {"16QAM": 6, "BPSK": 2, "QPSK": 4}


# Ray without its process that asks cloud metadata addresses, and with two nodes on loopback.
RAY_COMMAND = """import types
from ray._private import node
from ray.scripts import scripts
node.Node.start_api_server = lambda *args, **kwargs: None
constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
scripts.ray_constants = types.SimpleNamespace(**constants)
scripts.main()
"""
VANISHES = """import os, ray
from strategies.fedavg import *
class C(FedAvgClient):
    def prepare(self, upload):
        open(os.path.join(NODES, ray.get_runtime_context().get_node_id()), "w").close()
        return upload
class M(FedeAMC):
    client = C
    def play_round(self, round):
        if os.path.exists(__file__):  # before any worker can have read it
            os.remove(__file__)
        return super().play_round(round)
"""


def test_a_cluster_of_two_nodes_needs_no_shared_files_and_gives_the_same_model(
    daemons, shell, tiny_file, tmp_path, train, weights
):
    port = free_port()
    node = (
        "python",
        "-c",
        RAY_COMMAND,
        "start",
        "--block",
        "--num-cpus=1",
        "--node-ip-address=127.0.0.1",
        "--object-store-memory=200000000",
        "--min-worker-port=0",
        "--max-worker-port=0",
        "--dashboard-agent-listen-port=0",
    )
    daemons(*node, "--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats")
    wait_for_port(port)
    daemons(*node, f"--address=127.0.0.1:{port}")
    wait = f"import ray, time; ray.init('127.0.0.1:{port}')\n"
    wait += "while len(ray.nodes()) < 2: time.sleep(0.2)"
    shell("python", "-c", wait, cwd=tmp_path / "home")
    (tmp_path / "nodes").mkdir()
    (tmp_path / "m.py").write_text(f"NODES = {str(tmp_path / 'nodes')!r}\n{VANISHES}")
    cluster = ("--ray-address", f"127.0.0.1:{port}", "--clients", 4, "--json")
    done = shell("flower-amc", "run", tiny_file, "--method", "m.py:M", *cluster)
    assert len(list((tmp_path / "nodes").iterdir())) == 2
    expected = weights(train("fedavg", clients=4))
    torch.testing.assert_close(weights(json.loads(done.stdout)["folder"]), expected, rtol=0, atol=0)
    shell(
        "flower-amc", "sweep", tiny_file, "--method", "fedavg", "--seeds", 2, "--out", "s", *cluster
    )
    torch.testing.assert_close(weights(tmp_path / "s/fedavg_seed=0"), expected, rtol=0, atol=0)
