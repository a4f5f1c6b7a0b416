"""Simulated time against sums by hand."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import sim
from flower_amc.clock.medium import Medium
from flower_amc.clock.operations import Work
from flower_amc.errors import RunError
from flower_amc.models import Blueprint
from flower_amc.run_state import run_state
from flower_amc.settings import load_settings
from flower_amc.strategy import Learner
from sim.reports.groups import groups_of
from sim.reports.latency import latency_of
from sim.reports.remarks import remarks_on
from sim.reports.wording import held_equal
from sim.studies.folder import open_study
from strategies.split import SplitAMC

# 256 inputs, 10 smashed values and 4 classes, without biases, at one bit a second and hertz.
MODEL = """from torch import nn
def m(classes):
    return [nn.Sequential(nn.Flatten(), nn.Linear(256, 10, False)), nn.Linear(10, classes, False)]
m.view = "iq"
"""
RATE, BATCH, CLIENTS = 1e6, 8, 3
LOWER, UPPER = 2560 * 32 / RATE, 40 * 32 / RATE
SMASHED, LABELS = BATCH * 10 * 32 / RATE, BATCH * 2 / RATE
# Seconds at a million operations a second. The first layer needs no gradient at its inputs.
FORWARD = BACKWARD = BATCH * 2 * 2560 / 1e6
HEAD = BATCH * 3 * 2 * 40 / 1e6
STEP = FORWARD + BACKWARD + HEAD


@pytest.fixture
def timed(train, tmp_path):
    (tmp_path / "m.py").write_text(MODEL)
    keys = {"model.name": f"{tmp_path}/m.py:m", "data.classes": "BPSK,QPSK,8PSK,16QAM"}
    keys |= {"link.kind": "digital", "link.snr-db": 0, "link.bandwidth-hz": RATE}
    keys |= {"devices.gflops": 1e-3, "clients": CLIENTS, "rounds": 2}
    return lambda method, more={}, **rest: train(method, keys | more, **rest)


def plugin(tmp_path, source):
    (tmp_path / "p.py").write_text(source)
    return f"{tmp_path}/p.py:M"


@pytest.mark.parametrize("access", ["tdma", "fdma"])
def test_split_takes_one_thing_after_another(timed, access):
    run = timed("split", {"uplink.access": access, "server.gflops": 2e-3, "devices.watts": 3})
    sending = SMASHED + LABELS + SMASHED + LOWER
    assert run.result["clock_s"] == pytest.approx(2 * (FORWARD + HEAD / 2 + BACKWARD + sending))
    energy = 0.1 * sending + 3 * (FORWARD + BACKWARD) + 100 * HEAD / 2
    assert run.result["energy_j"] == run.history[-1]["energy_j"] == pytest.approx(2 * energy)


@pytest.mark.parametrize("method", ["fedavg", "flwr.serverapp.strategy:FedAvg"])
@pytest.mark.parametrize(("access", "uploads_after_the_slowest"), [("tdma", 1), ("fdma", CLIENTS)])
def test_fedavg_broadcasts_once_and_ends_with_its_slowest_client(
    timed, method, access, uploads_after_the_slowest
):
    model, keys = LOWER + UPPER, {"uplink.access": access}
    equal = timed(method, keys).result["clock_s"]
    assert equal == pytest.approx(2 * (model + 2 * STEP + CLIENTS * model))
    unequal = timed(method, keys | {"devices.gflops": [1e-4, 1e-3, 1e-3]}).result["clock_s"]
    assert unequal == pytest.approx(2 * (model + 20 * STEP + uploads_after_the_slowest * model))


@pytest.mark.parametrize("method", ["splitfed-v1", "splitfed-v2"])
def test_splitfeds_clients_work_side_by_side_though_its_code_serves_them_in_turn(timed, method):
    up, quick_down = SMASHED + LABELS, {"downlink.bandwidth-hz": 1e12, "local-steps": 2}
    fdma = timed(method, quick_down | {"uplink.access": "fdma"}).result["clock_s"]
    assert fdma == pytest.approx(2 * (2 * (FORWARD + BACKWARD) + CLIENTS * (2 * up + LOWER)), 1e-5)
    # The others send their batch while the first computes, and the three segments queue.
    tdma = timed(method).result["clock_s"]
    assert tdma == pytest.approx(2 * (LOWER + FORWARD + up + SMASHED + BACKWARD + CLIENTS * LOWER))


def test_a_plugin_that_passes_weights_on_takes_its_clients_in_turn_with_its_own_loop_counted(
    timed, tmp_path
):
    ring = plugin(
        tmp_path,
        """import torch
from flower_amc.strategy import *
class C(Client):
    @handler
    def train(self, weights):
        inputs, labels = self.batch(0)
        self.learner().module(inputs).sum().backward()
        spend(500)
        return {"weights": weights}
class M(Method):
    client = C
    def play_round(self, round):
        for client in round.clients:
            round.ask(client, "train", weights=self.whole_model(round, 0))
        return [0.0]
    def whole_model(self, round, client):
        return self.learner().weights()
""",
    )
    turn = 2 * (LOWER + UPPER) + STEP + 500 / 1e6
    assert timed(ring).result["clock_s"] == pytest.approx(2 * CLIENTS * turn)


def test_a_sum_in_the_air_takes_one_airtime_once_the_slowest_is_ready(timed):
    run = timed("aircomp", {"uplink.kind": "analog", "devices.gflops": [1e-3, 1e-4]})
    assert run.result["clock_s"] == pytest.approx(2 * (LOWER + UPPER + 20 * STEP + 1300 / RATE))


def test_a_round_whose_first_reply_is_late_leaves_the_model_unchanged(timed):
    result = timed("split", {"deadline-s": 1e-9}).result
    assert (result["steps"], result["rounds_unchanged"]) == (0, result["rounds"])


def test_a_replayed_forward_pass_costs_nothing(timed, monkeypatch):
    expected, step_on = timed("split").result["clock_s"], SplitAMC.step_on
    monkeypatch.setattr(
        SplitAMC, "step_on", lambda *given: run_state().cache.clear() or step_on(*given)
    )
    assert timed("split").result["clock_s"] == expected


@pytest.mark.parametrize(
    "method",
    ["fedavg", "aircomp", "splitfed-v1", "splitfed-v2", "flwr.serverapp.strategy:FedAvg"],
)
def test_a_late_clients_traffic_is_booked_and_its_reply_unused(timed, weights, method, monkeypatch):
    keys = {"devices.gflops": [1, 1e-6, 1], "link.kind": "ideal"}
    late = timed(method, keys | {"deadline-s": 5})
    assert (late.result["clock_s"], late.result["late_replies"]) == (10, 2)
    assert "2 replies missed the deadline" in " ".join(remarks_on(groups_of(open_study(late.path))))
    monkeypatch.setattr("flower_amc.strategy.Round.is_in", lambda self, client: client != 1)
    absent = timed(method, keys)
    if method != "splitfed-v2":  # whose order is drawn among those present
        torch.testing.assert_close(weights(late), weights(absent))
    assert late.result["computing"]["joules"] == pytest.approx(10, abs=0.02)
    assert late.result["steps"] == absent.result["steps"]
    values = [run.result["link"]["uplink"]["values"] for run in (late, absent)]
    assert values[0] > values[1] or method == "aircomp"


@pytest.mark.parametrize(("method", "steps"), [("split", 3), ("parallel-split", 8), ("central", 4)])
def test_the_other_methods_go_on_past_a_late_client(timed, method, steps):
    keys = {"devices.gflops": [1, 1e-6, 1], "deadline-s": 0.2, "rounds": 4}
    assert timed(method, keys).result["steps"] == steps


@pytest.mark.parametrize("speeds", [[1e-3, 2e-3], [2e-3, 1e-3]])
def test_the_client_that_is_ready_first_meets_the_deadline_whatever_its_number(timed, speeds):
    deadline = {"deadline-s": 2.1 * (LOWER + UPPER) + STEP, "link.bandwidth-hz": RATE}
    run = timed("fedavg", deadline | {"clients": 2, "devices.gflops": [4 * s for s in speeds]})
    assert run.result["late_replies"] == 2


def test_a_deadline_binds_a_sum_in_the_air_and_gives_local_training_no_free_time(timed):
    just = LOWER + UPPER + 2 * STEP + 1300 / RATE
    steps = [
        timed("aircomp", {"uplink.kind": "analog", "deadline-s": just + more}).result["steps"]
        for more in (-1e-6, 1e-6)
    ]
    assert steps == [0, 12]
    alone = timed("local", {"deadline-s": 1e-6}).result
    assert (alone["steps"], alone["clock_s"]) == pytest.approx((12, 4 * STEP))


def test_a_budget_takes_the_place_of_batches(tiny_file, tmp_path):
    keys = {"budget-s": 0.02, "model.name": "deepset", "eval-every": None}
    study = sim.compare(tiny_file, keys, engine="inline", out=tmp_path / "s")
    for name in ("split", "fedavg"):
        result = study.runs[name].result
        assert 0.02 <= result["clock_s"] < 0.02 * (1 + 1.1 / (result["rounds"] - 1))
        assert 9 <= len(study.runs[name].history) <= 10 < result["rounds"]
    groups = groups_of(study)
    assert "a budget of 0.02 s" in held_equal(groups).partition("Not equal")[0]
    assert study.runs["central"].result["steps"] == 600
    assert any("central stopped after 600 rounds" in line for line in remarks_on(groups))


def test_a_cosine_rate_falls_over_the_budget_as_over_as_many_rounds(timed, weights):
    by_rounds = timed("split", {"lr-schedule": "cosine", "rounds": 8})
    budget = {"budget-s": by_rounds.result["clock_s"] * 0.999999, "rounds": None}
    by_time = timed("split", budget | {"lr-schedule": "cosine"})
    torch.testing.assert_close(weights(by_time), weights(by_rounds))
    assert timed("split", budget | {"steps": 3}).result["steps"] == 3


def test_the_target_is_met_at_the_first_score_that_reaches_it(train, cli):
    keys = {"model.name": "deepset", "optimizer": "adam", "lr": 0.003, "eval-every": None}
    keys |= {"data.classes": "BPSK,QPSK", "link.kind": "digital", "rounds": 40}
    run = train("split", keys | {"target-accuracy": 99})
    first = next(row for row in run.history if row["accuracy"] >= 99)
    assert 1 < first["round"] < 40 == len(run.history)
    assert run.result["clock_s_to_target"] == first["clock_s"] < run.result["clock_s"]
    assert run.result["energy_j_to_target"] == first["energy_j"]
    bits = sum(first[f"{hop}_bits"] for hop in run.result["link"])
    assert run.result["bits_to_target"] == bits
    assert cli("report", run.path).exit_code == 0
    assert {"timeline.png", "time-to-target.png", "time.csv"} <= {
        p.name for p in (run.path / "report").iterdir()
    }
    assert (
        train("split", keys | {"target-accuracy": 99, "rounds": 1}).result["clock_s_to_target"]
        is None
    )


@pytest.mark.parametrize(
    ("method", "scheme"), [("split", "split, cut 1"), ("fedavg", "fedavg"), ("central", "central")]
)
def test_the_clock_agrees_with_the_papers_latency_under_its_assumptions(
    train, tiny, method, scheme
):
    keys = {"link.kind": "digital", "link.snr-db": 10, "downlink.bandwidth-hz": 1e8}
    keys |= {"relay.bandwidth-hz": 1e12, "local-steps": 1}
    table = latency_of(load_settings("quick", tiny | keys), [1.0])
    (expected,) = next(row["latency_s"] for row in table.rows if row["scheme"] == scheme)
    run = train(method, keys | {"devices.gflops": table.gflops})
    assert run.result["clock_s"] == pytest.approx(expected, rel=1e-4)  # but for the labels


@pytest.mark.parametrize("name", ["resnet18", "cnn1d", "pet-cgdnn", "deepset"])
def test_a_learner_spends_what_torchs_counter_counts(name, monkeypatch):
    blueprint = Blueprint(load_settings("quick", {"model.name": name}), ("a", "b"), 32)
    inputs, labels = torch.randn(6, *blueprint.input_shape), torch.zeros(6, dtype=torch.int64)
    learner, plain = Learner(blueprint), Learner(blueprint)
    with Work() as work:
        learner.fit(inputs, labels, 0)
    plain.fit(inputs, labels, 0)
    torch.testing.assert_close(learner.weights(), plain.weights(), rtol=0, atol=0)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with FlopCounterMode(display=False) as counter:
        blueprint.build()(inputs).sum().backward()
    assert work.flops == counter.get_total_flops()


def test_a_pass_in_inference_mode_is_counted_and_one_under_vmap_runs():
    blueprint = Blueprint(load_settings("quick", {"model.name": "cnn1d"}), ("a", "b"), 32)
    module, inputs = Learner(blueprint).module.eval(), torch.randn(2, 2, 32)
    with Work() as first, torch.inference_mode():
        module(inputs)
    with Work() as second:
        module(inputs).sum().backward()
        torch.func.vmap(torch.func.grad(lambda x: module(x[None]).sum()))(inputs)
    assert 2.5 * first.flops < second.flops < 3 * first.flops


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 6)), min_size=1, max_size=12))
def test_a_medium_serves_one_at_a_time_and_ends_when_a_queue_would(requests):
    medium, ticks = Medium(), []
    for at, seconds in requests:
        own = [tick for start, end in medium.take(at, seconds) for tick in range(start, end)]
        assert (len(own), min(own) >= at) == (seconds, True)
        ticks += own
    end = 0
    for at, seconds in sorted(requests):
        end = max(end, at) + seconds
    assert (len(set(ticks)), max(ticks) + 1) == (len(ticks), end)


ASSIGNS = """from strategies.fedavg import *
class M(FedeAMC):
    def play_round(self, round):
        round.assign(0, power_mw=300, share={share})
        round.assign(1, share=0.25)
        return super().play_round(round)
"""


def test_a_method_assigns_power_and_shares(timed, tmp_path):
    run = timed(plugin(tmp_path, ASSIGNS.format(share=0.05)))
    model = LOWER + UPPER  # three times the power doubles log2(1 + γ)
    assert run.result["clock_s"] == pytest.approx(2 * (model + 2 * STEP + model / 2 / 0.05))
    assert run.result["link"]["uplink"]["joules"] == pytest.approx(2 * model * (0.3 / 2 + 0.2))
    for share, message in ((0.8, r"add up to 1\.05"), (0.75, "leave client 2 none")):
        with pytest.raises(RunError, match=message):
            timed(plugin(tmp_path, ASSIGNS.format(share=share)))


def test_fedbuff_with_equal_devices_and_a_full_buffer_is_fedavg_of_updates(train, weights):
    keys = {"link.kind": "ideal", "clients": 3, "data.partition": "quantity"}
    ours, fedavg = (
        train("fedbuff", keys | {"strategy.buffer": 3}),
        train("fedavg", keys | {"strategy.send": "updates"}),
    )
    torch.testing.assert_close(weights(ours), weights(fedavg), rtol=0, atol=0)
    assert ours.result["clock_s"] == pytest.approx(fedavg.result["clock_s"])


def test_replies_to_send_come_by_the_clock_in_any_later_round(timed, tmp_path):
    log = tmp_path / "log"
    source = f"""from strategies.fedbuff import *
class M(FedBuff):
    def play_round(self, round):
        for client in round.clients:
            round.send(client, "train", weights=self.weights)
        for reply in islice(round.arrivals(), 1):
            with open({str(log)!r}, "a") as log:
                print((reply["client"], reply["round"], round.now), file=log)
        return reply["losses"]
"""
    keys = {"clients": 2, "devices.gflops": [1e-3 / 2.5, 1e-3], "link.bandwidth-hz": 1e12}
    timed(plugin(tmp_path, source), keys | {"rounds": 4})
    seen = [
        (c, r, round(now / (2 * STEP), 3)) for c, r, now in map(eval, log.read_text().splitlines())
    ]
    assert seen == [(1, 1, 1), (1, 2, 2), (0, 1, 2.5), (1, 3, 3)]


def test_work_still_in_flight_is_not_booked_and_a_round_robin_reaches_everyone(timed):
    run = timed("fedbuff", {"devices.gflops": [1e-3, 1e-3, 1e-9], "strategy.buffer": 2})
    assert run.result["computing"]["joules"] == pytest.approx(4 * 2 * STEP)
    assert run.result["link"]["uplink"]["seconds"] == pytest.approx(4 * (LOWER + UPPER))
    ring = {"clients": 8, "clients-per-round": 4, "selection": "round-robin", "rounds": 4}
    assert timed("fedbuff", ring).result["clients_trained"] == 8


def test_fedbuff_discounts_a_stale_update_as_its_paper_does(timed, weights):
    """Client 1 arrives in round 1, and client 0 in round 2 with an update of the first model."""
    keys = {"clients": 2, "devices.gflops": [0.9e-3, 1e-3], "strategy.buffer": 1}
    keys |= {"link.bandwidth-hz": 1e12}
    first, fresh, stale = (
        weights(timed("fedbuff", keys | more))["1.weight"]
        for more in ({"rounds": 1}, {"strategy.staleness": 0}, {})
    )
    torch.testing.assert_close(stale - first, (fresh - first) / math.sqrt(2), atol=1e-7, rtol=1e-3)
