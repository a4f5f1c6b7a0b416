"""The ledger against counts by hand."""

import math

import pytest
import torch

from flower_amc.randomness import uniform
from strategies import BUILT_IN

SMASHED, IMAGE, FEATURES = 8 * 4 * 16 * 16, 64 * 64, 8 * 32 * 2 * 2  # of the tiny settings


def values(run):
    return [hop["values"] for hop in run.result["link"].values()]


def test_a_round_of_the_papers_model_sends_1048576_values_up(train):
    run = train(changes={"model.width": 64}, rounds=1, batch_size=64)
    lower = 64 * 49 + 4 * 64 * 64 * 9 + 5 * 4 * 64
    assert values(run) == [1_048_576, 1_048_576, lower]
    labels_seconds = 64 * 2 / (1e7 * math.log2(1.1))
    assert run.result["link"]["uplink"]["seconds"] == pytest.approx(
        1_048_576 / 2e7 + labels_seconds
    )


@pytest.mark.parametrize("method", [name for name in BUILT_IN if name != "one-round"])
def test_each_method_sends_what_it_should_at_the_snr_that_is_set(train, weights, method):
    snrs = {"uplink.snr-db": 30, "downlink.snr-db": 35, "uplink.power": "equal"}
    run = train(method, snrs, clients=3, rounds=2, local_steps=1)
    sizes = {name: tensor.numel() for name, tensor in weights(run).items()}
    model = sum(sizes.values())
    lower, head = (sum(n for name, n in sizes.items() if name[0] == stage) for stage in "04")
    statistics, stem = sum(n for name, n in sizes.items() if "running" in name), sizes["0.0.weight"]
    trained, norms = model - statistics, 2 * statistics
    a_round = {
        "split": [SMASHED, SMASHED, lower],
        "u-split": [SMASHED + FEATURES, SMASHED + FEATURES, lower + head],
        "parallel-split": [3 * SMASHED, 3 * SMASHED, 0],
        "splitfed-v1": [3 * (SMASHED + lower), 3 * SMASHED + lower, 0],
        "splitfed-v2": [3 * (SMASHED + lower), 3 * SMASHED + lower, 0],
        "fedavg": [3 * model, model, 0],
        "fedprox": [3 * model, model, 0],
        "fedbuff": [2 * model, model, 0],  # two of the three are heard
        "scaffold": [3 * (model + trained), model + trained, 0],
        "fedbn": [3 * (model - norms), model - norms, 0],
        "pooled-split": [4 * SMASHED + 3 * stem, 4 * SMASHED + stem, 0],
        "aircomp": [model, model, 0],
        "central": [42 * IMAGE / 2, 0, 0],
        "local": [0, 0, 0],
    }[method]
    assert values(run) == [2 * count for count in a_round]
    for hop, snr_db in zip(run.result["link"].values(), (30, 35, 40), strict=True):
        if hop["values"] and method != "aircomp":
            assert [hop["snr_db"], hop["median_snr_db"]] == pytest.approx([snr_db] * 2, abs=0.4)


@pytest.mark.parametrize("hop", ["uplink", "downlink", "relay"])
def test_noise_on_any_one_hop_reaches_the_weights(train, weights, hop):
    clean = weights(train(changes={"link.kind": "ideal"}))
    noisy = weights(train(changes={"link.kind": "ideal", f"{hop}.kind": "analog"}))
    assert not torch.equal(clean["0.0.weight"], noisy["0.0.weight"])


@pytest.mark.parametrize("method", [name for name in BUILT_IN if name != "aircomp"])
def test_bits_are_32_a_value_and_2_a_label_in_the_result_and_the_history(train, method):
    run = train(method, {"link.kind": "digital"}, rounds=2, local_steps=1)
    labels = {"split": 16, "pooled-split": 16, "central": 42}.get(
        method, 32 * ("split" in method != "u-split")
    )
    bits = [
        32 * count + 2 * extra for count, extra in zip(values(run), (labels, 0, 0), strict=True)
    ]
    assert [hop["bits"] for hop in run.result["link"].values()] == bits
    assert [run.history[-1][f"{hop}_bits"] for hop in run.result["link"]] == bits


def test_a_long_rounds_losses_are_no_traffic(train):
    assert values(train("local", rounds=1, local_steps=40)) == [0, 0, 0]


@pytest.mark.parametrize(
    ("method", "stages"), [("split", "01234"), ("parallel-split", "1234"), ("local", "")]
)
def test_delivery_is_one_exact_broadcast_at_the_farthest_clients_rate(
    train, weights, method, stages
):
    run = train(method, {"downlink.client-distances-m": "100,1000", "downlink.bits": 4}, rounds=1)
    bits = 32 * sum(tensor.numel() for name, tensor in weights(run).items() if name[0] in stages)
    assert run.result["delivery"]["bits"] == bits
    assert run.result["delivery"]["seconds"] == pytest.approx(bits / (1e7 * math.log2(101)))


def test_u_split_sends_no_labels(train):
    uplink = train("u-split").result["link"]["uplink"]
    assert uplink["seconds"] == pytest.approx(uplink["values"] / 2e7)


def test_clients_that_are_out_send_nothing_and_the_relay_skips_them(train, weights):
    present = [sum(uniform(0, "out", n, c) >= 0.7 for c in range(3)) for n in range(1, 13)]
    assert {0, 1, 2} <= set(present)
    keys = {"clients": 3, "rounds": 12, "dropout": 0.7, "local-steps": 1, "link.kind": "ideal"}
    assert values(train("split", keys))[0] == SMASHED * sum(map(bool, present))
    run = train("fedavg", keys)
    model = sum(tensor.numel() for tensor in weights(run).values())
    assert values(run) == [model * sum(present), model * sum(map(bool, present)), 0]
    assert values(train("central", keys))[0] == 42 * IMAGE


@pytest.mark.parametrize("method", ["split", "central", "fedavg", "splitfed-v2"])
def test_methods_train_for_the_same_number_of_batches(train, method):
    keys = {"rounds": None, "steps": 15, "clients": 7, "clients-per-round": 3}
    assert train(method, keys).result["steps"] == 15


def test_scoring_is_not_booked_and_leaves_training_alone(train, weights):
    often, seldom = (train("fedavg", eval_every=n, recalibrate=True) for n in (1, 99))
    assert often.result["link"] == seldom.result["link"]
    torch.testing.assert_close(weights(often), weights(seldom), rtol=0, atol=0)
