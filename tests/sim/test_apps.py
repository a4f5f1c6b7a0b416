"""Other people's apps, with and without --link."""

import itertools
import json
import math
import re
import shutil
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from sim.cli import simulation

COMPONENTS = '[tool.flwr.app.components]\nserverapp = "{0}:server"\nclientapp = "{0}:client"'
SIZE = 20_000
# Clients send back zeros, and tell the variance of the zeros that they got.
OLD_API = f"""import io, numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg

class Zeros(NumPyClient):
    def get_parameters(self, config):
        return [np.zeros({SIZE}, "f4"), np.array(7)]
    def fit(self, parameters, config):
        assert parameters[1] == 7
        return self.get_parameters(config), 1, {{"heard": float(parameters[0].var())}}

class Telling(FedAvg):
    def aggregate_fit(self, number, results, failures):
        mean, _ = super().aggregate_fit(number, results[:1], failures)
        heard = [result.metrics["heard"] for _, result in results]
        sent = np.load(io.BytesIO(mean.tensors[0]))
        np.savez("seen.npz", heard=heard, sent=sent, late=len(failures))
        return start(), {{}}

start = lambda: ndarrays_to_parameters(Zeros().get_parameters({{}}))
client = ClientApp(client_fn=lambda context: Zeros().to_client())
strategy = lambda: Telling(fraction_evaluate=0, initial_parameters=start())
parts = lambda context: ServerAppComponents(strategy=strategy(), config=ServerConfig(2))
server = ServerApp(server_fn=parts)
"""
PULLING = """import torch
from flwr.app import *
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
client, server = ClientApp(), ServerApp()

@client.train()
def train(message, context):
    assert list(message.content) == ["w"] and context.node_config["partition-id"] < 3
    with torch.inference_mode():
        torch.nn.Linear(100, 50)(torch.ones(1000, 100))
    return Message(message.content, reply_to=message)

@server.main()
def main(grid, context):
    content = RecordDict({"w": ArrayRecord({"x": torch.ones(9)})})
    ids = grid.push_messages([Message(content, n, "train") for n in [*grid.get_node_ids(), 99]])
    print("errors", [reply.has_error() for reply in grid.pull_messages(ids)])
"""
NAMES = (f"app_{number}" for number in itertools.count())


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """flower-simulation in this process, on a folder or on the source of one module."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def simulate(app, *words, nodes=4, expect=0):
        if isinstance(app, str):
            name, source, app = next(NAMES), app, tmp_path
            (app / f"{name}.py").write_text(source)
            (app / "pyproject.toml").write_text(COMPONENTS.format(name))
        words = "--app", app, "--num-supernodes", nodes, "--engine", "inline", *words
        done = CliRunner().invoke(simulation.main, list(map(str, words)))
        assert done.exit_code == expect, done.output
        return done

    return simulate


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def test_an_app_of_the_old_api_gets_each_hops_noise_and_one_broadcast_a_round(simulate, tmp_path):
    link = "--link", "link.power=paper uplink.snr-db=-10 downlink.snr-db=0"
    assert "What crossed the link" in simulate(OLD_API, *link, "--out", "o").stdout
    seen = dict(np.load("seen.npz"))
    assert seen["heard"] == pytest.approx([0.01] * 4, rel=0.05) and len(set(seen["heard"])) == 4
    assert seen["sent"].var() == pytest.approx(0.1, rel=0.05)
    values = [hop["values"] for hop in result_in(tmp_path / "o")["link"].values()]
    assert values == [2 * 4 * (SIZE + 1), 2 * (SIZE + 1), 0]
    simulate(OLD_API, *link)
    np.testing.assert_equal(dict(np.load("seen.npz")), seen)


def test_its_clients_share_a_round_on_the_clock_and_its_deadline(simulate, tmp_path):
    each_s = SIZE * 8 / (10e6 * math.log2(11))
    link = "--link", "link.kind=digital link.snr-db=10 link.bits=8"
    simulate(OLD_API, *link, "--out", "all")
    assert result_in(tmp_path / "all")["clock_s"] == pytest.approx(2 * 5 * each_s, rel=1e-3)
    simulate(OLD_API, *link, "--link", f"deadline-s={3.5 * each_s}", "--out", "some")
    assert (np.load("seen.npz")["late"], result_in(tmp_path / "some")["late_replies"]) == (2, 4)


def test_an_app_that_pulls_gets_errors_as_replies_and_pays_for_its_computing(simulate, tmp_path):
    simulate(PULLING, "--link", "", "--out", "o", nodes=3)
    assert result_in(tmp_path / "o")["computing"]["device_flops"] == 3 * 2 * 1000 * 100 * 50
    assert "send_and_receive" in simulate(PULLING, "--link", "deadline-s=1", expect=1).stderr
    done = simulate(PULLING, "--link", "", expect=1)
    assert done.stdout.count("True") == 1 and "AssertionError" in done.stderr


RESENDING = """import random, torch
from concurrent.futures import ThreadPoolExecutor
from flwr.app import *
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
client, server = ClientApp(), ServerApp()

@client.train()
def train(message, context):
    random.seed(0)
    torch.nn.LSTM(3, 5)(torch.ones(7, 2, 3))
    torch.nn.functional.scaled_dot_product_attention(*torch.ones(3, 1, 1, 6, 4))
    return Message(message.content, reply_to=message)

@server.main()
def main(grid, context):
    record = ArrayRecord()
    for value in (1.0, 2.0, 3.0):
        record["x"] = Array(torch.full([10], value))
        messages = [Message(RecordDict({"w": record}), n, "train") for n in grid.get_node_ids()]
        replies = grid.send_and_receive(messages)
        print(replies[0].content["w"]["x"].numpy()[0], random.random())
"""


def test_a_record_that_is_sent_again_is_a_new_broadcast(simulate, tmp_path):
    link = "--link", "link.kind=digital downlink.codec=topk link.keep=1 link.error-feedback=true"
    values, draws = np.loadtxt(simulate(RESENDING, *link, "--out", "o").stdout.splitlines()[:3]).T
    assert values.tolist() == [1, 2, 3] and len(set(draws)) == 3
    result, recurrent, attention = result_in(tmp_path / "o"), 14 * 20 * (3 + 5), 2 * 6 * 6 * 4
    assert result["link"]["downlink"]["values"] == 30
    assert result["computing"]["device_flops"] == 3 * 4 * 2 * (recurrent + attention)


def test_an_app_with_threads_of_its_own_gets_no_time(simulate, tmp_path):
    call = "ThreadPoolExecutor().submit(grid.send_and_receive, messages).result()"
    threaded = RESENDING.replace("grid.send_and_receive(messages)", call)
    assert "No time" in simulate(threaded, "--link", "", "--out", "o").stdout
    assert result_in(tmp_path / "o")["clock_s"] is None


def test_the_quickstart_learns_until_the_link_drowns_it(simulate, root):
    def accuracy(snr_db):
        link = "--link", f"uplink.power=equal uplink.snr-db={snr_db}"
        done = simulate(
            root / "examples/quickstart_app", *link, "--run-config", "num-server-rounds=3", nodes=2
        )
        return float(re.search(r"Accuracy: (\S+)", done.stdout)[1])

    assert accuracy(30) > 80 > 30 > accuracy(-20)


def test_an_app_can_put_itself_on_the_link_and_have_a_module_named_like_ours(
    simulate, root, tmp_path
):
    app = shutil.copytree(root / "examples/foreign_app", tmp_path / "app")
    source = (app / "mean_finder.py").read_text()
    assert source.count("# link") < 6
    (app / "sim.py").write_text("OWN = 1")
    (app / "mean_finder.py").write_text(f"from sim import OWN\n{source}")
    assert simulate(app, "--run-config", "rounds=2").stdout.split() in (
        ["mean", f"{mean}", "uplink", "8000", "values"] for mean in (1.12, 1.13)
    )
    assert "Did you mean 'rounds'" in simulate(app, "--run-config", "round=2", expect=2).stderr
    assert "leave --link out" in simulate(app, "--link", "", expect=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--link", "lr=0.1"], "'lr' is for the app"),
        (["--link", "uplink.snr=0"], "uplink.snr-db"),
        (["--link", "link.codec=top-k"], "topk"),
        (["--out", "o"], "give --link too"),
    ],
)
def test_a_bad_link_is_refused_before_the_app_is_loaded(simulate, words, message):
    assert message in simulate("raise SystemExit(9)", *words, expect=2).stderr
