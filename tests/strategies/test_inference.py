"""Accuracy over the link, against a plain forward pass."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from flower_amc.data import load_dataset, render
from flower_amc.metrics.scoring import tally
from flower_amc.settings import load_settings
from sim.trained.model import load_method, load_model

METHODS = """import torch
from flower_amc.link import AnalogLink
from strategies.central import *
from strategies.split import *
class Turning(SplitClient):
    def forward(self, step, lower=None):
        sent = super().forward(step, lower)
        smashed = sent["smashed"]
        return sent | {"smashed": torch.cat([smashed[:, :1], -smashed[:, 1:]], 1)}
class OnClient(SplitAMC):
    client = Turning
class Learned(SplitAMC):
    remembers = ("shift",)
    shift = 0.0
    def step_on(self, sent, progress):
        fit = super().step_on(sent | {"smashed": sent["smashed"] + self.shift}, progress)
        self.shift += 0.05
        return fit
class Shuffling(SplitAMC):
    def step_on(self, sent, progress):
        loss, gradient = self.upper.fit(sent["smashed"].flip(0), sent["labels"].flip(0), progress)
        return loss, gradient.flip(0)
class Mixing(SplitAMC):
    def step_on(self, sent, progress):
        smashed = sent["smashed"]
        mixed = 0.6 * smashed + 0.4 * smashed[torch.randperm(len(smashed))]
        return super().step_on(sent | {"smashed": mixed}, progress)
class TurnedAndShuffled(Shuffling):
    client = Turning
class Counting(SplitClient):
    def forward(self, step, lower=None):
        self.recall("calibration")
        return super().forward(step, lower)
class Calibrated(SplitAMC):
    client = Counting
class Louder(CentralClient):
    def upload(self):
        inputs, labels = self.examples(list(range(self.frames)))
        return {"inputs": 9 * inputs, "labels": labels}
class Scaled(CentAMC):
    client = Louder
    def play_round(self, round): return super().play_round(round)
class Undeclared(SplitAMC):
    shift = 0.0
    def step_on(self, sent, progress):
        fit = super().step_on(sent | {"smashed": sent["smashed"] + self.shift}, progress)
        self.shift += 0.05
        return fit
class Resetting(SplitAMC):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        for tensor in self.upper.weights().values():
            tensor.mul_(0.1)
class OwnFade(AnalogLink):
    def carry(self, tensors, rng):
        gain = rng.choice([1, -1], p=[0.95, 0.05])
        return super().carry([gain * tensor for tensor in tensors], rng)
"""
KEYS = {"model.name": "deepset", "optimizer": "adam", "lr": 0.01, "link.kind": "ideal"}
KEYS |= {"rounds": 40, "data.frames-per-class": 200, "batch-size": 16}


@pytest.fixture
def few_fades():
    """As many as users get."""


@pytest.fixture
def methods(tmp_path):
    (tmp_path / "m.py").write_text(METHODS)
    return tmp_path / "m.py"


@torch.no_grad()
def plain_accuracy(run, link):
    model, test = load_model(run)[0].eval(), load_dataset(run.settings).test
    logits = model[1:](link(model[:1](render(test.iq, "iq"))))
    return 100 * np.mean(logits.argmax(1).numpy() == test.labels)


@pytest.mark.parametrize(
    ("method", "link"),
    [
        ("OnClient", lambda x: x * torch.tensor([1, -1, -1, -1])),
        ("Learned", lambda x: x + 2),
        ("Undeclared", lambda x: x + 2),
    ],
)
def test_a_methods_own_change_on_either_side_is_scored(cli, train, methods, method, link):
    run = train(f"{methods}:{method}", KEYS)
    true = plain_accuracy(run, link)
    assert abs(true - run.accuracy) > 1
    assert run.result["accuracy_over_link"] == pytest.approx(true)
    (row,) = json.loads(cli("evaluate", run.path, "--json").stdout)
    assert row["accuracy_over_link"] == pytest.approx(true)


def test_the_sparse_example_is_scored_on_what_it_sends(train, root):
    def strongest(x):
        return x * (x.abs() == x.abs().amax(1, keepdim=True))

    run = train(f"{root}/examples/sparse_split.py:SparseSplit", KEYS | {"strategy.keep": 0.25})
    assert run.result["accuracy_over_link"] == pytest.approx(plain_accuracy(run, strongest))
    assert run.result["accuracy_over_link"] != run.accuracy


@pytest.mark.parametrize("method", ["Resetting", "Shuffling", "Mixing"])
def test_what_a_server_does_for_training_alone_is_not_scored(train, methods, method):
    run = train(f"{methods}:{method}", KEYS)
    assert run.result["accuracy_over_link"] == run.accuracy > 50


@pytest.mark.parametrize(
    ("method", "why"),
    [
        ("TurnedAndShuffled", "it changes the order of the frames"),
        ("Calibrated", "its client recalls 'calibration'"),
        ("Scaled", "the `infer` of CentAMC skips its `play_round`"),
    ],
)
def test_a_method_that_cannot_be_scored_truly_gets_a_reason_and_no_number(
    cli, methods, tiny_file, method, why
):
    done = cli("run", tiny_file, "--method", f"{methods}:{method}", "--engine", "inline", "--json")
    assert json.loads(done.stdout)["accuracy_over_link"] is None
    assert f"{method} cannot be scored over the link: {why}" in done.stderr


def scores(run, changes, seeds):
    model, blueprint = load_model(run)
    test, method = load_dataset(run.settings).test, load_method(run)
    for seed in seeds:
        settings = load_settings(run.settings, changes, seed=seed)
        yield tally(model, test, replace(blueprint, settings=settings), method).accuracy_over_link


@pytest.mark.parametrize("batch", [16, 1000])
def test_a_score_under_fading_is_within_half_a_point_whatever_the_batch(train, batch):
    run = train("split", KEYS)
    gains = -np.log((np.arange(100) + 0.5) / 100)  # even quantiles of Exp(1)
    true = np.mean([plain_accuracy(run, lambda x, h=h: float(h) * x) for h in gains])
    fading = {"uplink.kind": "analog", "uplink.fading": "rayleigh", "uplink.snr-db": 99}
    errors = np.array(list(scores(run, fading | {"batch-size": batch}, range(12)))) - true
    assert 0 < np.sqrt(np.mean(errors**2)) < 0.5


def test_so_is_one_over_a_plugin_that_draws_its_fades_in_carry(train, methods):
    run = train("split", KEYS)
    true = 0.95 * run.accuracy + 0.05 * plain_accuracy(run, torch.neg)
    own = {"uplink.kind": f"{methods}:OwnFade", "uplink.snr-db": 99}
    errors = np.array(list(scores(run, own | {"batch-size": 120}, range(4)))) - true
    assert 0 < np.sqrt(np.mean(errors**2)) < 0.5
