"""BatchNorm statistics, and what a privacy mechanism covers: simulated, and on nodes."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import sim
from flower_amc.data import load_dataset, render
from flower_amc.errors import InputError
from flower_amc.run_state import own_run_state
from flower_amc.settings import load_settings
from sim import client_app
from sim.engines import host
from sim.engines.grid import serve
from sim.engines.inline import Inline
from sim.runs.folder import RunFolder
from sim.runs.job import prepare
from sim.runs.serving import for_job
from sim.trained.model import load_model

SMALL = {"model.name": "cnn1d", "recalibrate": None, "link.kind": "ideal"}
PRIVATE = {
    "method": "flwr.serverapp.strategy:DifferentialPrivacyServerSideFixedClipping",
    "strategy.noise-multiplier": 0,
    "strategy.clipping-norm": 0.01,
    "model.name": "deepset",
    "link.kind": "ideal",
    "recalibrate": None,
    "rounds": 2,
}


@pytest.fixture
def files(tmp_path):
    """Two nodes with a class each, unlike in number and in their mean."""
    rng, paths = np.random.default_rng(0), [tmp_path / "a.npz", tmp_path / "b.npz"]
    for at, path in enumerate(paths):
        frames = 20 + 30 * at
        np.savez(path, X=rng.normal(3 * at, size=(frames, 2, 128)), y=[path.stem] * frames)
    return paths


@pytest.fixture
def on_nodes(files, tiny, tmp_path_factory, monkeypatch):
    """A federation whose server has no frames, in this process."""
    context = host.Context

    def with_data(run, node, config, *rest):
        return context(run, node, config | {"data": str(files[config["partition-id"]])}, *rest)

    def on_nodes(keys):
        monkeypatch.setattr(host, "Context", with_data)
        keys = {k: v for k, v in (tiny | keys).items() if k != "data.frames-per-class"}
        holdings = [client_app.NodeFrames([path.stem], 128, 20) for path in files]
        job = prepare(load_settings("quick", keys | {"data.source": "nodes"}), holdings=holdings)
        folder = RunFolder(tmp_path_factory.mktemp("nodes"))
        folder.store(job.settings)
        simulation = host.Simulation(lambda: client_app.app, 2, {})
        with own_run_state():
            serve(for_job(job, folder.write, lambda *_: None), Inline(simulation), simulation)
        return folder.open()

    return on_nodes


def assert_normalises_as_one_batch(run, iq, tolerance):
    model, blueprint = load_model(run)
    inputs = render(iq, blueprint.view).double()
    stored = model.double().eval()(inputs)
    torch.testing.assert_close(stored, model.train()(inputs), atol=tolerance, rtol=0)
    if run.result["crossings"]:
        assert run.result["accuracy_over_link"] == run.accuracy


@pytest.mark.parametrize("method", ["split", "fedavg", "central"])
@pytest.mark.parametrize("model", ["cnn1d", "resnet18"])
def test_every_method_gets_the_statistics_of_all_training_frames_as_one_batch(train, method, model):
    run = train(method, SMALL | {"model.name": model, "data.partition": "dirichlet"})
    assert_normalises_as_one_batch(run, load_dataset(run.settings).train.iq, 1e-4)


@pytest.mark.parametrize("method", ["split", "fedavg"])
def test_so_it_does_on_nodes_that_hold_a_class_each(on_nodes, files, method):
    run = on_nodes(SMALL | {"method": method})
    own = (load_settings(run.settings, {"data.source": str(path)}) for path in files)
    iq = np.concatenate([load_dataset(settings, least_classes=1).train.iq for settings in own])
    assert_normalises_as_one_batch(run, iq, 0.01)


def test_the_statistics_over_the_link_hold_its_noise_and_those_at_the_client_none(
    train, cli, weights
):
    noisy = {"uplink.kind": "analog", "uplink.power": "paper", "uplink.snr-db": -20}  # σ² = 1
    run = train("central", SMALL | noisy | {"data.frames-per-class": 100})
    sent, own = load_file(run.path / "link-statistics.safetensors"), weights(run)
    added = sent["0.0.1.running_var"] - own["0.0.1.running_var"]
    torch.testing.assert_close(added, own["0.0.0.weight"].square().sum((1, 2)), rtol=0.1, atol=0)
    (row,) = json.loads(cli("evaluate", run.path, "--json").stdout)
    assert row.items() >= {k: run.result[k] for k in ("accuracy", "accuracy_over_link")}.items()


def test_evaluate_has_each_personal_models_statistics(train, cli):
    keys = SMALL | {"uplink.kind": "analog", "uplink.power": "equal", "data.frames-per-class": 200}
    run = train("parallel-split", keys | {"clients": 3})
    (row,) = json.loads(cli("evaluate", run.path, "--json").stdout)
    assert row.items() >= {k: run.result[k] for k in ("accuracy", "accuracy_over_link")}.items()


def test_a_frozen_layer_keeps_its_statistics_and_the_last_stage_of_u_split_gets_them(
    train, weights, tmp_path
):
    (tmp_path / "m.py").write_text(
        "from torch import nn\n"
        "def m(classes): return [nn.BatchNorm2d(1).eval(), nn.Flatten(), nn.Linear(4096, 9),\n"
        "    nn.Sequential(nn.BatchNorm1d(9), nn.Linear(9, classes))]\n"
    )
    run = train("u-split", SMALL | {"model.name": f"{tmp_path}/m.py:m", "eval-every": 1})
    own, sent = weights(run), load_file(run.path / "link-statistics.safetensors")
    assert own["0.running_mean"] == 0
    torch.testing.assert_close(sent["3.0.running_var"], own["3.0.running_var"])


def test_the_statistics_over_the_link_are_of_all_clients_links(train):
    keys = {"uplink.kind": "analog", "uplink.power": "equal", "clients": 6, "batch-size": 128}
    keys |= SMALL | {"data.frames-per-class": 200, "rounds": 1, "lr": 1e-9}
    near_first, far_first = (
        load_file(
            train("central", keys | {"uplink.client-distances-m": each}).path
            / "link-statistics.safetensors"
        )["0.0.1.running_var"]
        for each in ([100] * 3 + [900] * 3, [900] * 3 + [100] * 3)
    )
    torch.testing.assert_close(near_first, far_first, rtol=0.1, atol=0)


def test_under_privacy_the_frames_move_a_folder_by_no_more_than_the_clipping_norm(
    train, weights, tmp_path
):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "x.npz", X=rng.normal(2, size=(60, 2, 128)), y=["a", "b"] * 30)
    run = train(changes=PRIVATE | {"data.source": str(tmp_path / "x.npz")})
    initial = load_model(run)[1].build().state_dict()
    moves = torch.cat([(t - initial[name]).flatten() for name, t in weights(run).items()])
    assert 0.01 < moves.norm() < 0.0201
    assert not load_file(run.path / "samples.safetensors")
    assert not (run.path / "seen.safetensors").exists()
    assert run.history[-1]["loss"] is None
    assert all("smashed" not in each for each in run.result["distributions"])
    assert sim.open_run(run.path).result["steps"] == 8


@pytest.mark.parametrize(
    "keys", [{"recalibrate": True}, {"strategy.strategy": "flwr.serverapp.strategy:FedAdam"}]
)
def test_what_would_go_round_the_mechanism_is_refused(train, keys):
    with pytest.raises(InputError, match=r"round the .*mechanism"):
        train(changes=PRIVATE | keys)


def test_the_noise_is_sized_for_the_replies_that_came(train, weights):
    keys = PRIVATE | {"clients": 4, "devices.gflops": [1, 1e-9, 1e-9, 1e-9], "deadline-s": 1}
    quiet, noisy = (
        weights(train(changes=keys | {"strategy.noise-multiplier": n}, rounds=1)) for n in (0, 1)
    )
    assert (noisy["1.0.weight"] - quiet["1.0.weight"]).std() == pytest.approx(0.01, rel=0.15)


def test_on_nodes_the_ledger_does_not_tell_the_size_of_an_upload(on_nodes, cli):
    run = on_nodes(PRIVATE | {"uplink.kind": "analog"})
    uplink = run.result["link"]["uplink"]
    assert {uplink[key] for key in ("joules", "snr_db", "median_snr_db")} == {None}
    assert (run.result["energy_j"], cli("report", run.path).exit_code) == (None, 0)


def test_a_mechanism_is_found_wherever_a_strategy_holds_it(train, tmp_path):
    (tmp_path / "m.py").write_text(
        "from flwr.serverapp.strategy import *\n"
        "class M(FedAvg):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.dp = DifferentialPrivacyServerSideFixedClipping(FedAvg(), 1, 1, 2)\n"
    )
    assert not load_file(train(f"{tmp_path}/m.py:M").path / "samples.safetensors")


@pytest.mark.parametrize("noise", [0, 1])
def test_on_nodes_its_noise_alone_does_not_follow_from_the_seed(on_nodes, weights, noise):
    a, b = (weights(on_nodes(PRIVATE | {"strategy.noise-multiplier": noise})) for _ in range(2))
    assert torch.allclose(a["1.0.weight"], b["1.0.weight"], atol=1e-6) == (not noise)
