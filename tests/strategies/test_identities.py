"""On an ideal link, each method must equal something that we did not write, or another method."""

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from flower_amc.data import load_dataset, partition, render
from flower_amc.models import Blueprint, weights_of
from flower_amc.models.layouts import one_plain_pass
from flower_amc.randomness import generator
from flower_amc.run_state import run_state
from flower_amc.strategy import Average
from flower_amc.threads import computing
from sim.engines.host import Host

IDEAL = {"link.kind": "ideal"}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


def plain_loop(settings, turns, mu=0.0):
    """An unsplit model and torch's own optimiser, on the batches of (round, client, step)."""
    dataset = load_dataset(settings)
    shares = partition(dataset.train, settings.data, settings.clients, settings.seed)
    model = Blueprint(settings, dataset.classes, dataset.frame_length).build()
    start = [p.detach().clone() for p in model.parameters()]
    extra = {"momentum": settings.momentum} if settings.momentum else {}
    optimizer = OPTIMIZERS[settings.optimizer](
        model.parameters(), settings.lr, weight_decay=settings.weight_decay, **extra
    )
    with computing(1), one_plain_pass():
        for number, client, step in turns:
            rng = generator("batch", settings.seed, number, client, step)
            rows = shares[client][
                rng.choice(len(shares[client]), settings.batch_size, replace=False)
            ]
            images = render(dataset.train.iq[rows], "image").to(memory_format=torch.channels_last)
            loss = torch.nn.functional.cross_entropy(
                model(images), torch.tensor(dataset.train.labels[rows])
            )
            if mu:
                loss += (
                    mu
                    / 2
                    * sum(
                        (p - s).square().sum()
                        for p, s in zip(model.parameters(), start, strict=True)
                    )
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return weights_of(model.state_dict())


def assert_same(ours, theirs, tolerance=0.0):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, check_stride=False)


@pytest.fixture(params=["caches kept", "caches dropped"])
def either_caching(request, monkeypatch):
    if request.param == "caches dropped":
        handle = Host.handle
        monkeypatch.setattr(Host, "handle", lambda *a: run_state().cache.clear() or handle(*a))


@pytest.mark.parametrize(
    ("method", "cut"), [*(("split", cut) for cut in (1, 2, 3, 4)), ("u-split", 2)]
)
def test_split_at_every_cut_is_the_unsplit_loop(train, weights, either_caching, method, cut):
    run = train(method, IDEAL | {"model.cut": cut}, clients=3, rounds=4, local_steps=2)
    turns = [(number, (number - 1) % 3, step) for number in (1, 2, 3, 4) for step in (0, 1)]
    assert_same(weights(run), plain_loop(run.settings, turns))


@pytest.mark.parametrize("batch", [5, 8])
@pytest.mark.parametrize("cut", [1, 2, 3, 4])
def test_no_cut_changes_a_bit_in_any_layout(train, weights, cut, batch):
    run = train("split", IDEAL | {"model.cut": cut, "model.width": 16, "batch-size": batch})
    assert_same(weights(run), plain_loop(run.settings, [(1, 0, 0), (2, 1, 0), (3, 0, 0)]))


@pytest.mark.parametrize("method", ["split", "parallel-split", "local"])
@pytest.mark.parametrize("keys", [{"optimizer": "adam"}, {"momentum": 0.9, "weight-decay": 0.1}])
def test_one_client_keeps_torchs_optimiser_state(train, weights, either_caching, method, keys):
    run = train(method, IDEAL | keys, clients=1, local_steps=1)
    assert_same(weights(run), plain_loop(run.settings, [(n, 0, 0) for n in (1, 2, 3)]), 1e-6)


def test_fedavg_is_the_weighted_mean_of_plain_loops(train, weights):
    run = train("fedavg", IDEAL | {"data.partition": "quantity", "data.alpha": 5}, rounds=1)
    sizes = list(map(len, partition(load_dataset(run.settings).train, run.settings.data, 2, 0)))
    a, b = (plain_loop(run.settings, [(1, client, 0), (1, client, 1)]) for client in (0, 1))
    assert sizes[0] != sizes[1]
    assert_same(
        weights(run), {k: (sizes[0] * a[k] + sizes[1] * b[k]) / sum(sizes) for k in a}, 1e-6
    )


def test_our_average_is_flowers_and_averages_batchnorm_statistics():
    average, records = Average(), []
    for values, frames in (([0.0, 1.0], 30), ([10.0, -3.0], 30), ([5.0, 7.0], 11)):
        average.add({"running_mean": torch.tensor(values)}, frames)
        arrays = ArrayRecord({"running_mean": Array(np.float32(values))})
        records.append(RecordDict({"a": arrays, "m": MetricRecord({"n": frames})}))
    assert average.result()["running_mean"][0] == 5
    assert_same(
        average.result(), dict(aggregate_arrayrecords(records, "n").to_torch_state_dict()), 1e-6
    )


def test_integers_are_averaged_and_a_table_that_all_share_is_kept():
    average = Average()
    for vote in (1, 1, -1):
        average.add({"vote": torch.tensor([vote]), "table": torch.arange(9)}, 7)
    assert_same(average.result(), {"vote": torch.tensor([1 / 3]), "table": torch.arange(9)})


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("flwr.serverapp.strategy:FedAvg", {}),
        ("flwr.server.strategy:FedAvg", {}),
        ("flwr.server.strategy:FedAvgAndroid", {}),
        ("splitfed-v1", {}),
        ("aircomp", {}),
        ("fedprox", {"strategy.mu": 0}),
        ("fedavg", {"strategy.send": "updates"}),
    ],
)
def test_these_equal_fedavg(train, weights, method, keys):
    same = IDEAL | {
        "clients": 3,
        "local-steps": 2,
        "rounds": 2,
        "data.partition": "quantity",
        "data.alpha": 9,
        "momentum": 0.5,
    }
    assert_same(weights(train(method, same | keys)), weights(train("fedavg", same)), 2e-4)


@pytest.mark.parametrize(
    ("method", "key"), [("fedprox", "mu"), ("flwr.serverapp.strategy:FedProx", "proximal-mu")]
)
def test_the_proximal_term_is_really_applied(train, weights, method, key):
    run = train(method, IDEAL | {f"strategy.{key}": 50}, clients=1, rounds=1, local_steps=3)
    turns = [(1, 0, step) for step in range(3)]
    assert_same(weights(run), plain_loop(run.settings, turns, mu=50), 1e-5)
    with pytest.raises(AssertionError):
        assert_same(weights(run), plain_loop(run.settings, turns), 1e-5)


@pytest.mark.parametrize("keys", [{}, {"momentum": 0.9}])
def test_splitfed_v2_with_one_client_is_split(train, weights, keys):
    assert_same(
        *(weights(train(m, IDEAL | keys, clients=1)) for m in ("splitfed-v2", "split")), 1e-5
    )


def test_a_round_of_parallel_split_moves_the_upper_parameters_as_fedavg_does(train, weights):
    a, b = (weights(train(m, IDEAL, rounds=1, local_steps=1)) for m in ("parallel-split", "fedavg"))
    upper = [name for name in a if not name.startswith("0.") and "running" not in name]
    assert_same([a[name] for name in upper], [b[name] for name in upper], 1e-6)


def test_a_local_client_is_untouched_by_the_others(train, weights):
    run = train("local", clients=3, rounds=1)
    assert_same(weights(run), plain_loop(run.settings, [(1, 0, 0), (1, 0, 1)]))
    assert [hop["values"] for hop in run.result["link"].values()] == [0, 0, 0]


@pytest.mark.parametrize("method", ["split", "fedavg", "central"])
def test_the_papers_methods_learn(train, method):
    keys = {"model.name": "deepset", "optimizer": "adam", "lr": 0.01, "data.classes": "BPSK,QPSK"}
    assert train(method, IDEAL | keys, rounds=60).accuracy == 100
