"""No tensor gets round the link: in training, in scoring, or in a later command."""

import json
from itertools import cycle

import pytest
import torch

from flower_amc.channel.marks import Mark, marks_of
from flower_amc.strategy import federation, payloads, rehearsal
from sim import client_app
from sim.trained import privacy
from strategies import BUILT_IN

LINKS = """import torch
from flower_amc.link import AnalogLink
class Stamping(AnalogLink):
    def carry(self, tensors, rng):
        arrived, usage = super().carry(tensors, rng)
        return [(t.view(torch.int32) & ~255 | 165).view(torch.float32) for t in arrived], usage
class Deaf(AnalogLink):
    def carry(self, tensors, rng):
        return super().carry([torch.zeros_like(tensor) for tensor in tensors], rng)
"""
LEARNS = {"model.name": "deepset", "optimizer": "adam", "lr": 0.01, "data.classes": "BPSK,QPSK"}


@pytest.fixture
def links(tmp_path):
    (tmp_path / "links.py").write_text(LINKS)
    return tmp_path / "links.py"


@pytest.mark.parametrize("method", [*BUILT_IN, "flwr.serverapp.strategy:FedAvg"])
def test_every_float_that_a_method_gets_has_been_through_a_plugins_carry(
    train, links, monkeypatch, method
):
    seen = {}

    def watch(module):
        def unpack(content):
            payload = payloads.unpack(content)
            for name, value in payload.items():
                kinds = marks_of(content).get(name, ())
                first_weights = Mark.RELAY in kinds and (module is rehearsal or not seen)
                if Mark.SCORING in kinds or first_weights or name in revealed:
                    continue
                if Mark.BROADCAST in kinds and module is rehearsal:
                    continue
                tensors = payloads.peek(value) if hasattr(value, "keys") else {"": value}
                for tensor in filter(torch.is_tensor, tensors.values()):
                    if tensor.is_floating_point():
                        stamped = bool((tensor.view(torch.int32) & 255 == 165).all())
                        seen.setdefault(module, set()).add(stamped)
            return payload

        monkeypatch.setattr(module, "unpack", unpack)

    # The grid takes a reply's marks off, so the personal models that are shown are named here.
    revealed = {"local": ["weights"], "fedbn": ["norms"], "parallel-split": ["lower"]}.get(
        method, []
    )
    for module in (client_app, federation, rehearsal):
        watch(module)
    run = train(method, {"link.kind": f"{links}:Stamping"}, clients=3)
    expected = {"local": [], "central": [federation], "one-round": [federation]}.get(
        method, [client_app, federation]
    )
    expected += [rehearsal] * bool(run.result["crossings"])
    assert seen == {module: {True} for module in expected}
    assert (run.result["accuracy_over_link"] is not None) == bool(run.result["crossings"])


@pytest.mark.parametrize("method", ["split", "central"])
def test_evaluate_and_privacy_hear_nothing_over_a_deaf_link(cli, train, links, monkeypatch, method):
    monkeypatch.setattr(privacy, "ATTACK_STEPS", 2)
    run = train(method, LEARNS | {"data.frames-per-class": 100}, rounds=60)
    over = "--over", f"uplink.kind=ideal,{links}:Deaf", "--json"
    clear, deaf = json.loads(cli("evaluate", run.path, *over).stdout)
    assert clear["accuracy_over_link"] == clear["accuracy"] > 95
    assert deaf["accuracy_over_link"] < 70
    over = "--over", "uplink.power=equal", *over
    clear, deaf = json.loads(cli("privacy", run.path, *over).stdout)
    assert clear["accuracy_over_link"] > 95
    assert (deaf["accuracy_over_link"], deaf["distance_correlation"]) == (50, 0)


@pytest.mark.parametrize(
    ("method", "codec"),
    list(zip([name for name in BUILT_IN if name != "local"], cycle(["topk", "sign", "randk"]))),
)
def test_a_codec_works_on_all_hops_of_each_method(train, weights, method, codec):
    keys = {"link.kind": "ideal", "model.name": "cnn1d", "rounds": 2, "link.error-feedback": True}
    dense, coded = train(method, keys), train(method, keys | {"link.codec": codec})
    assert not torch.equal(*(max(weights(run).items())[1] for run in (dense, coded)))
    assert (coded.result["accuracy_over_link"] is not None) == bool(coded.result["crossings"])
    for hop, cost in dense.result["link"].items():
        if (method, hop) == ("aircomp", "uplink"):  # the air adds whole tensors
            assert coded.result["link"][hop] == cost
        else:
            assert coded.result["link"][hop]["bits"] <= cost["bits"] / 3


def test_a_payload_marked_digital_is_exact_and_costs_bits_on_an_analog_hop(
    train, weights, tmp_path
):
    (tmp_path / "m.py").write_text(
        "from flower_amc.strategy import digital, relayed\n"
        "from strategies.split import *\n"
        "class C(SplitClient):\n"
        "    def for_next_client(self, weights): return digital(relayed(weights))\n"
        "class M(SplitAMC): client = C"
    )
    marked, by_setting = train(f"{tmp_path}/m.py:M"), train(changes={"relay.kind": "digital"})
    torch.testing.assert_close(weights(marked), weights(by_setting), rtol=0, atol=0)
    assert marked.result["link"] == by_setting.result["link"]
