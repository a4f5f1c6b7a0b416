"""The gradient through the link (eq. 9), against autograd on a plain loop."""

import pytest
import torch

from flower_amc.data import load_dataset, partition, render
from flower_amc.errors import RunError
from flower_amc.models import Blueprint, weights_of
from flower_amc.randomness import generator

PLUGINS = """from flower_amc.link import AnalogLink, Link
from flower_amc.strategy import handler
from strategies.split import *
class Wild(AnalogLink):
    def draw_gain(self, rng):
        return rng.choice([-1, 1]) * rng.uniform(0.2, 2)
class Inverting(AnalogLink):
    def draw_gain(self, rng): return -1
class Renaming(SplitClient):
    @handler
    def back(self, step, slope): return self.backward(step, slope)
class Renamed(SplitAMC):
    client = Renaming
    def train_with(self, round, client, lower):
        loss, slope = self.step_on(round.ask(client, "forward", step=0, lower=lower), 0)
        return [loss], round.ask(client, "back", step=0, slope=slope)
class Doubling(SplitClient):
    def forward(self, step, lower=None):
        sent = super().forward(step, lower)
        return sent | {"copy": sent["smashed"]}
class Doubled(SplitAMC):
    client = Doubling
class Wrapping(SplitClient):
    def forward(self, step, lower=None):
        sent = super().forward(step, lower)
        return {"parts": {"values": sent["smashed"]}, "labels": sent["labels"]}
    def backward(self, step, gradient):
        return super().backward(step, gradient.view(8, 4, -1))
class Wrapped(SplitAMC):
    client = Wrapping
    def step_on(self, sent, progress):
        loss, gradient = self.upper.fit(sent["parts"]["values"], sent["labels"], progress)
        return loss, gradient.flatten()
class Unclear(SplitClient):
    def forward(self, step, lower=None):
        sent = super().forward(step, lower)
        return {"a": sent["smashed"], "b": sent["smashed"], "labels": sent["labels"]}
class Ambiguous(SplitAMC):
    client = Unclear
    def step_on(self, sent, progress): return self.upper.fit(sent["a"], sent["labels"], progress)
class Probing(SplitAMC):
    def train_with(self, round, client, lower):
        sent = round.ask(client, "forward", step=0, lower=lower)
        round.ask(client, "forward", step=1)
        loss, gradient = self.step_on(sent, 0)
        return [loss], round.ask(client, "backward", step=0, gradient=gradient)
class Redrawing(Link):
    draw_gain = Wild.draw_gain
    def carry(self, tensors, rng):
        gain = self.draw_gain(rng)
        return super().carry([gain * tensor for tensor in tensors], rng)
class Unfaded(Link):
    draw_gain = Wild.draw_gain
"""
BASE = {"link.kind": "ideal", "link.snr-db": 200, "model.name": "cnn1d", "lr": 0.1}


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "p.py").write_text(PLUGINS)
    return tmp_path / "p.py"


def plain_loop(settings, links):
    """One graph through the whole model, with a function of the activations at some cuts."""
    dataset = load_dataset(settings)
    shares = partition(dataset.train, settings.data, settings.clients, settings.seed)
    model = Blueprint(settings, dataset.classes, dataset.frame_length).build()
    optimizer = torch.optim.SGD(model.parameters(), settings.lr)
    for number, client in ((1, 0), (2, 1), (3, 0)):
        rng = generator("batch", settings.seed, number, client, 0)
        rows = shares[client][rng.choice(len(shares[client]), settings.batch_size, replace=False)]
        values = render(dataset.train.iq[rows], "iq")
        for at, stage in enumerate(model):
            values = stage(links[at](values) if at in links else values)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            values, torch.tensor(dataset.train.labels[rows])
        ).backward()
        optimizer.step()
    return weights_of(model.state_dict())


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def faded(x, h, power, equalise):
    exponent, mean = (0.5, x.mean()) if power == "equal" else (1, 0)
    slope = (abs(h) / max(abs(h), 0.9)) ** exponent if equalise else h / abs(h) ** (1 - exponent)
    return mean + slope * (x - mean)


def largest(x, link=lambda values: values):
    rows = x.flatten(1)
    positions = rows.abs().topk(rows.shape[1] // 4).indices
    kept = link(rows.gather(1, positions))
    return torch.zeros_like(rows).scatter(1, positions, kept).view_as(x)


def wild_gains():
    for number, client in ((1, 0), (2, 1), (3, 0)):
        rng = generator(0, "fade", "uplink", f"{number}.1", 0, client, 0)
        yield rng.choice([-1, 1]) * rng.uniform(0.2, 2)


@pytest.mark.parametrize("codec", ["none", "topk"])
@pytest.mark.parametrize("equalise", [False, True])
@pytest.mark.parametrize("power", ["paper", "equal"])
def test_the_gradient_is_that_of_the_fade_and_the_codec_as_drawn(
    train, weights, plugins, power, equalise, codec
):
    uplink = {"kind": f"{plugins}:Wild", "power": power, "equalise": equalise}
    uplink |= {"gain-floor": 0.9, "codec": codec, "keep": 0.25, "gradient": "codec"}
    run = train("split", BASE | {"uplink": uplink})
    gains = wild_gains()

    def link(x):
        return faded(x, next(gains), power, equalise)

    at_cut = link if codec == "none" else lambda x: largest(x, link)
    assert_close(weights(run), plain_loop(run.settings, {1: at_cut}))


@pytest.mark.parametrize("method", ["split", "Renamed", "Wrapped", "Doubled"])
def test_an_inverting_link_inverts_the_gradient_whatever_it_is_called(
    train, weights, plugins, method
):
    keys = BASE | {"uplink.kind": f"{plugins}:Inverting"}
    run = train(method if method == "split" else f"{plugins}:{method}", keys)
    assert_close(weights(run), plain_loop(run.settings, {1: torch.neg}))


@pytest.mark.parametrize(
    ("method", "kind"), [("SplitAMC", "Redrawing"), ("SplitAMC", "Unfaded"), ("Probing", "Wild")]
)
def test_the_gradient_sees_the_very_fade_that_its_batch_met(train, weights, plugins, method, kind):
    run, gains = (
        train(f"{plugins}:{method}", BASE | {"uplink.kind": f"{plugins}:{kind}"}),
        wild_gains(),
    )
    links = {} if kind == "Unfaded" else {1: lambda x: next(gains) * x}
    assert_close(weights(run), plain_loop(run.settings, links))


def test_u_splits_gradient_passes_back_through_both_hops(train, weights, plugins):
    keys = {"uplink.codec": "none", "downlink.kind": f"{plugins}:Inverting", "link.power": "paper"}
    run = train("u-split", BASE | keys)

    def gradient_inverted(x):  # on its own way down
        return 2 * x.detach() - x

    assert_close(weights(run), plain_loop(run.settings, {1: gradient_inverted, 3: torch.neg}))


def test_rounding_and_codecs_pass_it_straight_through(train, weights):
    def straight(change):
        return lambda x: change(x).detach() + (x - x.detach())

    def signs(x):
        return torch.where(x > 0, 1, -1) * x.abs().mean((1, 2), keepdim=True)

    def rounded(x):
        return (x / (x.max() / 3)).round() * (x.max() / 3)  # a ReLU's least is 0

    for keys, change in (
        ({"codec": "sign", "gradient": "codec"}, signs),
        ({"kind": "digital", "bits": 2}, rounded),
        ({"codec": "topk", "keep": 0.25}, largest),
    ):
        run = train("split", BASE | {"uplink": keys})
        assert_close(weights(run), plain_loop(run.settings, {1: straight(change)}))


def test_straight_through_ignores_the_fade(train, weights, plugins):
    run = train(
        "split", BASE | {"uplink.kind": f"{plugins}:Inverting", "link.gradient": "straight"}, seed=1
    )
    assert_close(weights(run), plain_loop(run.settings, {1: lambda x: x - 2 * x.detach()}))


def test_a_gradient_that_could_answer_two_batches_is_refused(train, plugins):
    with pytest.raises(RunError, match="as in a_gradient"):
        train(f"{plugins}:Ambiguous", {"uplink.fading": "rayleigh"})
