"""The methods for clients that differ, against plain PyTorch and their papers' rules."""

import numpy as np
import pytest
import torch
from scipy import linalg
from torch.nn.functional import cross_entropy

from flower_amc.data import load_dataset, render, shared_out
from flower_amc.models import Blueprint, weights_of
from flower_amc.randomness import generator
from flower_amc.strategy import Round

SKEWED = {"link.kind": "ideal", "clients": 3, "data.partition": "dirichlet", "lr": 0.05}


def plainly(run):
    """Its initial model, its clients' rows, and their batch of a round's step."""
    settings = run.settings
    dataset = shared_out(load_dataset(settings), settings)
    blueprint = Blueprint(settings, dataset.classes, dataset.frame_length)

    def batch(number, client, step, size=settings.batch_size):
        own, rng = dataset.shares[client], generator("batch", 0, number, client, step)
        rows = own[rng.choice(len(own), size, replace=len(own) < size)]
        return render(dataset.train.iq[rows], blueprint.view), torch.tensor(
            dataset.train.labels[rows]
        )

    return blueprint.build(), dataset.shares, batch


def gradients(model, inputs, labels):
    found = torch.autograd.grad(cross_entropy(model(inputs), labels), list(model.parameters()))
    return dict(zip(dict(model.named_parameters()), found, strict=True))


def assert_parameters_close(ours, model, atol=2e-4):
    theirs = dict(model.named_parameters())
    torch.testing.assert_close({name: ours[name] for name in theirs}, theirs, atol=atol, rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [{"name": "deepset"}, {"name": "cnn1d", "cut": 2}, {"name": "cnn1d", "norm": "group"}, {}],
)
def test_pooled_split_is_central_training_on_the_joined_batch(train, weights, monkeypatch, model):
    drawn, draw = [], Round.draw
    monkeypatch.setattr(Round, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    keys = SKEWED | {"clients": 9, "clients-per-round": 5, "lr": 0.01, "momentum": 0.5, "rounds": 2}
    run = train("pooled-split", keys | {f"model.{key}": value for key, value in model.items()})
    plain, _, batch = plainly(run)
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.5)
    for number, clients in enumerate(drawn, 1):
        sizes = (8 + generator(0, "sizes", number).permutation(5)) // 5
        parts = [batch(number, c, 0, size) for c, size in zip(clients, sizes, strict=True)]
        inputs, labels = map(torch.cat, zip(*parts, strict=True))
        optimizer.zero_grad()
        cross_entropy(plain(inputs), labels).backward()
        optimizer.step()
    assert (len(drawn), run.result["accuracy_over_link"]) == (2, run.accuracy)
    # Among ResNet's many activations, rounding tips a ReLU. Its weights move by ten times this.
    assert_parameters_close(weights(run), plain, 2e-4 if model else 3e-3)


def test_scaffold_follows_its_papers_option_two(train, weights):
    keys = {"clients": 2, "data.partition": "iid", "model.name": "cnn1d", "strategy.server-lr": 0.8}
    run = train("scaffold", SKEWED | keys)
    model, _, batch = plainly(run)
    x = {name: p.detach().clone() for name, p in model.named_parameters()}
    c, *own = ({name: 0 * p for name, p in x.items()} for _ in range(3))
    for number in (1, 2, 3):
        ys = []
        for client in (0, 1):
            y = dict(x)
            for step in (0, 1):
                model.load_state_dict(y, strict=False)
                g = gradients(model, *batch(number, client, step))
                y = {k: y[k] - 0.05 * (g[k] - own[client][k] + c[k]) for k in x}
            own[client] = {k: own[client][k] - c[k] + (x[k] - y[k]) / (2 * 0.05) for k in x}
            ys.append(y)
        x = {k: x[k] + 0.8 * ((ys[0][k] + ys[1][k]) / 2 - x[k]) for k in x}
        c = {k: (own[0][k] + own[1][k]) / 2 for k in x}
    model.load_state_dict(x, strict=False)
    assert_parameters_close(weights(run), model)


def test_fedbn_averages_all_but_the_batchnorm_layers(train, weights):
    run = train("fedbn", SKEWED | {"model.name": "cnn1d"})
    (first, shares, batch), others = plainly(run), [plainly(run)[0] for _ in range(2)]
    models, sizes = [first, *others], [len(share) / 42 for share in shares]
    for number in (1, 2, 3):
        for client, model in enumerate(models):
            for step in (0, 1):
                for name, slope in gradients(model, *batch(number, client, step)).items():
                    model.get_parameter(name).data -= 0.05 * slope
        for layers in zip(*(model.modules() for model in models), strict=True):
            if isinstance(layers[0], torch.nn.Conv1d | torch.nn.Linear):
                for each in zip(*(layer.parameters() for layer in layers), strict=True):
                    mean = sum(size * p.data for size, p in zip(sizes, each, strict=True))
                    for parameter in each:
                        parameter.data = mean.clone()
    torch.testing.assert_close(weights(run), weights_of(first.state_dict()), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "keys", [{"clients": 1}, {"clients": 40}, {"clients": 40, "strategy.in-air": True}]
)
def test_one_round_is_linear_discriminant_analysis_whoever_holds_the_frames(train, weights, keys):
    keys = SKEWED | keys | {"model.width": 6, "strategy.ridge": 0, "data.frames-per-class": 60}
    run = train("one-round", keys, rounds=None)
    frames = load_dataset(run.settings).train
    features = plainly(run)[0][0](render(frames.iq, "iq")).double().numpy()
    means = np.array([features[frames.labels == label].mean(0) for label in range(3)])
    weight = linalg.solve(np.cov((features - means[frames.labels]).T, bias=True), means.T).T
    assert weights(run)["1.weight"].numpy() == pytest.approx(weight, rel=2e-3, abs=2e-3)
    bias = np.log(1 / 3) - (weight * means).sum(1) / 2
    assert weights(run)["1.bias"].numpy() == pytest.approx(bias, rel=2e-3, abs=2e-3)
    senders = 1 if "strategy.in-air" in keys else keys["clients"]
    assert run.result["link"]["uplink"]["values"] == senders * (3 + 3 * 6 + 21)
    assert (run.result["rounds"], run.history[-1]["loss"]) == (1, None)
