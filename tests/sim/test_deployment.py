"""The same apps under Flower's own commands, and on a Ray cluster, all on loopback."""

import contextlib
import json
import re
import shlex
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
from flower_amc.models import weights_of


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


def test_our_method_in_a_users_server_app_gives_the_same_model_under_flwr_run(
    daemons, shell, root, tmp_path, tiny_file, train, weights, monkeypatch
):
    monkeypatch.setenv("FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", str(free_port()))
    app, saved = root / "examples/own_server_app", tmp_path / "model.pt"
    assert len((app / "split_app.py").read_text().splitlines()) < 30
    config = "--run-config", f'settings="{tiny_file}" rounds=2 model-file="{saved}"'
    nodes = "--federation-config", "num-supernodes=3 client-resources-num-cpus=2"
    done = shell("flwr", "run", app, "local", "--stream", *config, *nodes)
    inline = train(changes={"uplink.snr-db": 0}, rounds=2, clients=3)
    assert f"Test accuracy: {inline.accuracy:.1f} %" in done.stdout
    torch.testing.assert_close(weights_of(torch.load(saved)), weights(inline), rtol=0, atol=0)


@pytest.mark.skipif(
    not (shutil.which("openssl") and shutil.which("ssh-keygen")), reason="no tools for keys"
)
def test_by_the_guides_commands_two_supernodes_train_on_their_own_files_over_tls(
    daemons, shell, app, root, tiny_file, tmp_path
):
    home, port, rng = tmp_path / "home", free_port(), np.random.default_rng(0)
    guide = (root / "docs/scale.md").read_text().partition("## Real federation")[2]
    on_loopback = {
        "\\\n": "",
        "0.0.0.0": "127.0.0.1",
        "server.example": "localhost",
        "8000": str(port),
        "/path/to": str(home),
        "/data": str(tmp_path),
        "flwr run .": f"flwr run {app}",
        "rounds=50": f"rounds=1 settings='{tiny_file}'",
        "/srv/runs": str(tmp_path),
        "link.kind=ideal": "method=fedavg",
    }
    for theirs, ours in on_loopback.items():
        assert theirs in guide
        guide = guide.replace(theirs, ours)
    (home / "config.toml").write_text(re.search(r"```toml\n(.*?)```", guide, re.S)[1])
    for node, names in enumerate((["BPSK", "16QAM"], ["qam16", "QPSK"])):
        frames = rng.normal(size=(20 + 20 * node, 2, 128))
        np.savez(tmp_path / f"site{node}.npz", X=frames, y=names * (10 + 10 * node))
    for line in re.findall(r"^\w+\$ +(.*)", guide, re.M):
        second = line.replace("node0", "node1").replace("site0", "site1").replace("id=0", "id=1")
        for words in map(shlex.split, dict.fromkeys([line, second])):
            if words[0] == "flower-superlink":
                daemons(*words)
                wait_for_port(port)
            elif words[0] == "flower-supernode":
                daemons(*words, "--host", "127.0.0.1", "--port", free_port())
            else:
                done = shell(*words, cwd=home)
    assert (tmp_path / "first/result.json").exists(), done.stdout
    run = sim.open_run(tmp_path / "first")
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
