"""Whole runs on the emulated GPU, or with SECOND_DEVICE=cuda a real one. They run alone."""

import math
import os
import pickle
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

KIND = os.environ.get("SECOND_DEVICE", "emulated")
second = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name(f"{KIND}_device.py"))))

from flower_amc import machine  # noqa: E402

machine.pick_device = lambda setting: second.HOST if setting == "cpu" else second.DEVICE

import sim  # noqa: E402
from flower_amc.gpu import Later  # noqa: E402
from flower_amc.link import Transmission, send  # noqa: E402
from flower_amc.models import blueprint, graphs  # noqa: E402
from flower_amc.settings.sources import build  # noqa: E402
from sim.engines.inline import Inline  # noqa: E402
from sim.engines.lanes import Lane  # noqa: E402
from sim.runs.loop import Loop  # noqa: E402
from strategies import BUILT_IN  # noqa: E402

SMALL = {"model.name": "cnn1d", "model.width": 2, "rounds": 2, "data.frames-per-class": 10}
FADING = {"link.fading": "rayleigh", "link.snr-db": 30, "uplink.power": "equal"}
DIGITAL = {"link.kind": "digital", "link.snr-db": 20, "link.bits": 8, "link.error-feedback": True}
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def waits(monkeypatch):
    """Those of each round, with the values that went to the host in each."""
    rounds, play = [], Loop._play

    def noting(loop):
        with second.noting_waits() as noted:
            play(loop)
        rounds.append(noted)

    monkeypatch.setattr(Loop, "_play", noting)
    return rounds


def assert_waits(of_round, most):
    assert 1 <= len(of_round) <= most, of_round
    assert all(file.endswith("gpu.py") and values < 500 for values, file in of_round), of_round


def test_it_refuses_mixed_operands_and_counts_transfers():
    there = torch.ones(5, device=second.DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(5)
    with second.noting_waits() as noted:
        there.cpu(), there.sum().item(), torch.ones(2).to(second.DEVICE)
    assert [values for values, _ in noted] == ([5, 1, 0] if KIND == "emulated" else [0, 0, 0])


@pytest.mark.parametrize("method", sorted(set(BUILT_IN) - {"one-round"}))
def test_a_round_waits_once_and_brings_back_only_its_figures(train, waits, method):
    model = "cnn1d" if method in ("split", "u-split") else "deepset"
    assert not train(method, SMALL | {"link.snr-db": 30, "model.name": model}).result["diverged"]
    assert_waits(waits[-1], 3 if method == "aircomp" else 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"model.name": "resnet18", "recalibrate": True, "data.augment": "symmetry"},
        FADING | {"model.name": "deepset", "optimizer": "adam", "link.equalise": True},
        DIGITAL | {"link.codec": "topk", "link.gradient": "codec", "momentum": 0.9},
        DIGITAL | {"link.codec": "randk", "data.augment": "symmetry+time"},
        DIGITAL | {"link.codec": "sign", "model.name": "mlp"},
    ],
)
def test_and_so_it_is_with_other_models_links_and_codecs(train, waits, keys):
    assert train("split", SMALL | keys).result["accuracy_over_link"] is not None
    assert_waits(waits[-1], 1)


@pytest.mark.parametrize(
    "method",
    [
        "split",
        "fedavg",
        "one-round",
        "flwr.serverapp.strategy:FedAdam",
        "flwr.server.strategy:FedAvg",
        f"{EXAMPLES}/sign_majority.py:SignMajority",
        f"{EXAMPLES}/sparse_split.py:SparseSplit",
    ],
)
def test_without_noise_it_gives_the_hosts_model_ledger_and_clock(train, weights, method):
    keys = SMALL | DIGITAL | {"model.name": "deepset", "link.bits": 32, "recalibrate": True}
    here, there = (train(method, keys, device=device) for device in ("cpu", "auto"))
    torch.testing.assert_close(weights(there), weights(here), atol=1e-4, rtol=1e-3)
    for key in ("link", "clock_s", "computing"):
        assert there.result[key] == here.result[key]


@pytest.mark.parametrize("method", ["fedavg", "fedbuff", "central"])
def test_the_ledger_that_waits_for_the_device_is_the_hosts(train, method):
    keys = SMALL | {
        "model.name": "mlp",
        "rounds": 1,
        "link.power": "paper-watts",
        "link.snr-db": 60,
        "clients": 3,
    }
    here, there = (train(method, keys, device=device).result["link"] for device in ("cpu", "auto"))
    assert here["uplink"]["joules"] > 0
    for hop in ("uplink", "downlink"):
        assert there[hop]["joules"] == pytest.approx(here[hop]["joules"], rel=1e-3)
        for key in ("snr_db", "median_snr_db"):
            assert there[hop][key] == pytest.approx(here[hop][key], abs=0.5)


def test_each_tensor_gets_keyed_noise_of_its_own_power():
    sent = {"a": torch.randn(9000) + 3, "b": 7 * torch.randn(90, 99), "c": torch.randn(9000) / 5}
    there = {name: tensor.to(second.DEVICE) for name, tensor in sent.items()}
    downlink = Transmission(build({"downlink.snr-db": 10}), "downlink", 0)
    first, again, other = (send(there, downlink._replace(exchange=t))[0] for t in ("1", "1", "2"))
    for name, tensor in sent.items():
        assert (first[name].cpu() - tensor).square().mean().item() == pytest.approx(
            tensor.var().item() / 10, rel=0.06
        )
        assert torch.equal(first[name], again[name]) and not torch.equal(first[name], other[name])


@pytest.mark.parametrize("method", ["split", "aircomp"])
def test_messages_that_go_by_the_host_give_the_same_bits(train, weights, monkeypatch, method):
    keys = (
        SMALL
        | FADING
        | {
            "model.name": "deepset",
            "link.codec": "topk",
            "link.error-feedback": True,
            "optimizer": "adam",
        }
    )
    staying, handle, lane = train(method, keys), Inline._handle, Lane()

    def by_host(wire, state):
        return lane.fetch_replies(pickle.loads(pickle.dumps(lane.stow_replies([(wire, state)]))))[0]

    def as_on_ray(engine, node, wire):
        wire, engine.states[node] = by_host(wire, engine.states.get(node, {}))
        return by_host(handle(engine, node, wire), None)[0]

    monkeypatch.setattr(Inline, "_handle", as_on_ray)
    monkeypatch.setattr(Inline, "shares_memory", False)
    torch.testing.assert_close(weights(train(method, keys)), weights(staying), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["central", "fedbuff", "flwr.serverapp.strategy:FedAdam"])
def test_a_stopped_run_ends_as_if_it_had_not_stopped(train, weights, monkeypatch, tmp_path, method):
    keys = SMALL | {
        "model.name": "deepset",
        "rounds": 3,
        "checkpoint-seconds": 0,
        "devices.gflops": [1, 0.3],
    }
    whole, play = train(method, keys), Loop._play

    def stopping(loop):
        if loop.at.round == 1:
            raise KeyboardInterrupt
        play(loop)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_play", stopping)
        train(method, keys)
    resumed = sim.resume(tmp_path / "run1", engine="inline", progress=False)
    torch.testing.assert_close(weights(resumed), weights(whole), atol=0, rtol=0)
    assert resumed.result["energy_j"] == pytest.approx(whole.result["energy_j"])


def graph_cases():
    yield from ((method, {}) for method in ("split", "parallel-split", "scaffold"))
    if KIND == "cuda":  # these would take the emulation long
        yield from ((method, {"momentum": 0.9}) for method in sorted(set(BUILT_IN) - {"one-round"}))
        for model in blueprint.MODELS:
            yield "split", {"model.name": model, "optimizer": "adam"}
            yield "fedavg", {"model.name": model, "precision": "bf16"}
        yield "pooled-split", {"clients": 4, "dropout": 0.4, "rounds": 12}


@pytest.mark.parametrize(("method", "keys"), list(graph_cases()))
def test_graphs_leave_no_trace_in_the_model_or_the_clock(train, weights, monkeypatch, method, keys):
    second.replays.clear()
    plain, guard = train(method, SMALL | keys, speedup="none"), blueprint.with_heap_guard
    assert not second.replays
    if KIND == "emulated":
        monkeypatch.setattr(
            blueprint, "with_heap_guard", lambda m: (guard(m), graphs.with_graphs(m))
        )
    replayed = train(method, SMALL | keys, speedup="graphs")
    assert second.replays
    torch.testing.assert_close(weights(replayed), weights(plain), atol=0, rtol=0)
    assert replayed.result["computing"] == plain.result["computing"]


def test_a_loss_that_has_not_arrived_is_a_float_to_any_code():
    a, b = (Later(torch.tensor(x).to(second.DEVICE)) for x in (1.5, 0.5))
    assert (sum([a, b]) / 2, a * b, 3 - a, max(a, b), f"{a:.2f}") == (1, 0.75, 1.5, 1.5, "1.50")
    assert math.isfinite(a) and round(b, 1) == 0.5
