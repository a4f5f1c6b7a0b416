import itertools
import os
import pickle
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

from flower_amc.strategy import Learner
from sim.engines import inline, private_names, wire
from sim.engines.grid import EventGrid
from sim.engines.host import Host, Simulation
from sim.engines.ray_session import RayOptions, ray_session
from sim.runs import launch

NOISY = {"link.fading": "rayleigh", "link.equalise": True, "uplink.snr-db": 20, "clients": 3}
CODED = NOISY | {"link.codec": "topk", "link.keep": 0.5, "link.error-feedback": True}
IN_TIME = NOISY | {"devices.gflops": [1, 0.1], "link.coherence-s": 0.1, "strategy.buffer": 1}
DIES_ONCE = """import os
from strategies.split import *
class Dying(SplitClient):
    def backward(self, step, gradient):
        if self.round == 2 and not os.path.exists(MARK):
            open(MARK, "w").close()
            os._exit(9)
        return super().backward(step, gradient)
class M(SplitAMC):
    client = Dying
"""
IMPATIENT = """from strategies.fedavg import *
class M(FedeAMC):
    def play_round(self, round):
        round.ask_all("train", weights=self.weights)
        for reply in round.ask_each(((c, {"weights": self.weights}) for c in range(9)), "train"):
            for name, tensor in self.weights.items():
                tensor.lerp_(reply["upload"][name], 0.1)
        return next(round.ask_all("train", weights=self.weights))["losses"]
"""


def assert_identical(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


def test_the_stock_engine_gives_the_inline_engines_bits(train, weights):
    """With codecs' state in the clients, and replies in flight. `flwr run` tests split there."""
    ours, stock = (train("fedbuff", CODED | IN_TIME, engine) for engine in ("inline", "flower"))
    assert_identical(weights(ours), weights(stock))
    assert (ours.result["link"], ours.history) == (stock.result["link"], stock.history)


@pytest.mark.parametrize("method", ["fedavg", "fedbuff", "scaffold", "pooled-split"])
def test_clients_side_by_side_give_the_bits_of_clients_in_turn(train, weights, monkeypatch, method):
    keys, threads, handle = (
        CODED | IN_TIME | {"clients": 6, "threads.server": 3},
        set(),
        Host.handle,
    )
    keys = {
        key: value for key, value in keys.items() if method == "fedbuff" or "strategy" not in key
    }
    keys |= {"link.fading": "tdl-a", "model.name": "deepset"} if method == "scaffold" else {}
    monkeypatch.setattr(inline, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(launch, "_LEAST_BYTES_FOR_THREADS", 0)
    monkeypatch.setattr(Host, "handle", lambda *a: threads.add(threading.get_ident()) or handle(*a))
    together = train(method, keys)
    assert len(threads) > 1
    threads.clear()
    monkeypatch.setattr(launch, "is_all_built_in", lambda settings: False)
    in_turn = train(method, keys)
    assert threads == {threading.get_ident()}
    assert_identical(weights(together), weights(in_turn))
    assert (together.result["link"], together.history) == (in_turn.result["link"], in_turn.history)


def test_ctrl_c_ends_clients_side_by_side_at_their_next_batch(train, monkeypatch):
    steps, step = itertools.count(), Learner.step

    def interrupting(learner, progress):
        if next(steps) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        step(learner, progress)

    monkeypatch.setattr(Learner, "step", interrupting)
    monkeypatch.setattr(launch, "_LEAST_BYTES_FOR_THREADS", 0)
    with pytest.raises(KeyboardInterrupt):
        train("fedavg", {"threads.server": 2, "local-steps": 2000})
    assert next(steps) < 2000


def counting_app():
    app = ClientApp()

    @app.query()
    def count(message, context):
        state = context.state.setdefault("state", ConfigRecord({"seen": []}))
        state["seen"] = [*state["seen"], message.content["in"]["number"]]
        time.sleep(message.content["in"].get("sleep", 0))
        return Message(RecordDict({"out": state}), reply_to=message)

    return app


@pytest.mark.xdist_group("one Ray session")
class TestOnOneRaySession:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def session(cls):
        with ray_session(RayOptions({"num_cpus": 2})):
            yield

    @pytest.mark.parametrize(
        ("method", "keys"),
        [
            *((method, NOISY) for method in ("central", "local")),
            ("fedbuff", IN_TIME),
            ("u-split", CODED | {"rounds": 5}),
            ("aircomp", CODED | {"downlink.codec": "randk"}),
        ],
    )
    def test_ray_gives_the_inline_engines_bits(self, train, weights, method, keys):
        here, there = (
            train(method, keys, engine, optimizer="adam") for engine in ("inline", "ray")
        )
        assert_identical(weights(here), weights(there))
        assert (here.result["link"], here.history) == (there.result["link"], there.history)

    def test_they_agree_with_clients_side_by_side(self, train, weights):
        keys = NOISY | {"model.width": 16, "threads.server": 2}
        assert_identical(*(weights(train("fedavg", keys, engine)) for engine in ("inline", "ray")))

    @pytest.mark.parametrize("precision", ["fp32", "bf16"])
    def test_they_agree_in_the_quick_layouts_on_two_threads(self, train, weights, precision):
        keys = NOISY | {"model.width": 16, "clients": 7, "threads.client": 2}
        keys |= {"precision": precision}
        here, there = (train("split", keys, engine) for engine in ("inline", "ray"))
        assert_identical(weights(here), weights(there))
        assert (here.result["link"], here.history) == (there.result["link"], there.history)

    @pytest.mark.skipif(not psutil.LINUX, reason="Ray ships jemalloc for Linux")
    def test_workers_take_rays_jemalloc(self):
        import ray

        maps = ray.get(ray.remote(lambda: Path("/proc/self/maps").read_text()).remote())
        assert "libjemalloc" in maps

    def test_a_users_model_with_dropout_and_link_agree_too(self, train, weights, root):
        file = root / "examples/own_model_and_link.py"
        keys = {"model.name": f"{file}:small_cnn", "uplink.kind": f"{file}:Rician", "model.cut": 2}
        assert_identical(*(weights(train("split", keys, engine)) for engine in ("inline", "ray")))

    def test_unread_replies_and_weights_that_move_meanwhile_end_alike(self, train, weights):
        """The class is one that no worker can import. The model has the quick layouts."""
        made, keys = {"__name__": "__main__"}, NOISY | {"model.width": 16, "clients": 9}
        exec(IMPATIENT, made)
        here, there = (train(made["M"], keys, e) for e in ("inline", "ray"))
        assert_identical(weights(here), weights(there))
        assert here.result["link"] == there.result["link"]
        model = sum(tensor.numel() for tensor in weights(here).values())
        assert here.result["link"]["uplink"]["values"] == 3 * 3 * 9 * model

    def test_a_killed_worker_is_replaced_and_its_message_redone(self, train, weights, tmp_path):
        (tmp_path / "m.py").write_text(f"MARK = {str(tmp_path / 'died')!r}\n{DIES_ONCE}")
        run = train(f"{tmp_path}/m.py:M", engine="ray", momentum=0.9)
        assert (tmp_path / "died").exists()
        assert_identical(weights(run), weights(train(momentum=0.9)))

    def test_a_partly_busy_cluster_lends_what_is_free(self, train, weights):
        import ray

        other_job = ray.remote(num_cpus=1)(type("Holder", (), {})).remote()
        ray.get(other_job.__ray_ready__.remote())
        keys = NOISY | {"model.width": 16, "clients": 7, "threads.client": 2}
        assert_identical(*(weights(train("fedavg", keys, engine)) for engine in ("inline", "ray")))
        ray.kill(other_job)

    def test_each_node_gets_its_messages_in_order_and_keeps_its_state(self):
        import ray

        from sim.engines.ray_pool import RayPool

        ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        simulation = Simulation(counting_app, 40, {})
        with RayPool(simulation, 2, 1, 0) as pool:
            grid = EventGrid(pool, simulation)
            nodes = np.random.default_rng(0).choice(grid.get_node_ids(), 1500).tolist()

            def message(node, **content):
                return Message(RecordDict({"in": ConfigRecord(content)}), node, "query")

            replies = grid.stream(message(node, number=n) for n, node in enumerate(nodes))
            for number, reply in enumerate(replies):
                expected = [
                    n for n, node in enumerate(nodes[: number + 1]) if node == nodes[number]
                ]
                assert reply.content["out"]["seen"] == expected
            assert number == 1499
            assert grid.send_and_receive([message(nodes[0], number=0, sleep=30)], timeout=0.1) == []

    def test_ray_wants_a_token_and_starts_no_dashboard(self):
        own = {p.pid for p in psutil.Process().children(recursive=True)}
        started = [p for p in psutil.process_iter(["name", "cmdline"]) if p.pid in own]
        (gcs,) = [p for p in started if p.info["name"] == "gcs_server"]
        assert gcs.environ()["RAY_AUTH_MODE"] == "token"
        assert len(gcs.environ()["RAY_AUTH_TOKEN"]) == 64
        assert not [p for p in started if "dashboard.py" in " ".join(p.info["cmdline"] or ())]
        pids = {p.pid for p in started}
        sockets = psutil.net_connections()
        listening = [c.laddr.ip for c in sockets if c.pid in pids and c.status == "LISTEN"]
        assert listening
        assert {ip.removeprefix("::ffff:") for ip in listening} <= {"127.0.0.1", "::1"}


def test_by_default_nothing_is_asked_of_the_outside(shell, tiny_file, tmp_path, monkeypatch):
    """Every Python process of a run logs the hosts that it looks up or connects to."""
    for name in [name for name in os.environ if name.startswith(("FLWR_", "RAY_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "spy").mkdir()
    (tmp_path / "spy/sitecustomize.py").write_text(
        "import sys\n"
        f"LOG = {str(tmp_path / 'hosts')!r}\n"
        "def spy(event, args):\n"
        "    if event in ('socket.getaddrinfo', 'socket.connect', 'urllib.Request'):\n"
        "        to = args[1] if event == 'socket.connect' else args[:1]\n"
        "        print(to[0] if isinstance(to, tuple) else '', file=open(LOG, 'a'))\n"
        "sys.addaudithook(spy)\n"
        "import socket; socket.getaddrinfo('localhost', 1)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "spy"))
    for name in ("sim.py", "strategies.py"):
        (tmp_path / name).write_text("raise SystemExit('a file of the user was imported')")
    shell("flower-amc", "run", tiny_file, "--engine", "flower", "--rounds", 1)
    hosts = (tmp_path / "hosts").read_text().split()
    assert hosts.count("localhost") >= 3
    assert set(hosts) <= {"localhost", "127.0.0.1", "::1", "None", socket.gethostname()}


LEAVES_THE_PROCESS_ALONE = """import ctypes, os, sys, warnings
import torch, flwr.serverapp.strategy, flwr.server.strategy, joblib, scipy.stats
def state():
    return dict(os.environ), list(warnings.filters), torch.get_num_threads()
before, libc, ctypes.CDLL = state(), ctypes.CDLL, None
import sim, sim.client_app, sim.server_app, strategies.split
from sim import run
assert state() == before
ctypes.CDLL = libc
run(sys.argv[1], engine="inline")
assert state()[0] == before[0] and "ray" not in sys.modules
"""


def test_importing_changes_nothing_and_the_inline_engine_needs_no_ray(
    shell, tiny_file, monkeypatch
):
    monkeypatch.delenv("GOMP_SPINCOUNT")
    assert "Writing to" in shell("python", "-c", LEAVES_THE_PROCESS_ALONE, tiny_file).stderr


def test_the_private_names_that_we_use_have_not_moved():
    from flwr.server import server
    from flwr.supercore import telemetry
    from ray._private import node, ray_constants, services, utils

    private_names.become_part_of(7)
    message = Message(RecordDict({"a": ArrayRecord([np.ones(99_999)])}), 5, "train")
    private_names.set_message_id(message, "abc")
    assert (message.metadata.run_id, message.metadata.message_id) == (7, "abc")
    assert message.content.object_id  # after which Flower's own records cannot be pickled
    copy = wire.from_wire(pickle.loads(pickle.dumps(wire.to_wire(message))))
    assert (copy.metadata, copy.content) == (message.metadata, message.content)
    assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV in (True, False)
    assert callable(server.fit_clients) and telemetry.FLWR_TELEMETRY_ENABLED in "01"
    assert callable(node.Node.start_api_server)
    assert callable(services.ConsolePopen) and callable(utils.set_sigterm_handler)
    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)
