"""A seeded search over combinations of settings."""

import random

import pytest

import sim
from flower_amc.settings import HOPS
from sim.runs import formats, loop
from sim.studies.idle_keys import idle_keys
from strategies import BUILT_IN

BASE = {"model.name": "deepset", "checkpoint-seconds": 0, "rounds": 4, "clients": 3}
BASE |= {"data.frames-per-class": 30, "data.frame-length": 32, "link.snr-db": 20}
OF_A_HOP = {
    "kind": ["analog", "digital", "ideal"],
    "snr-db": [20, 30],
    "power": ["equal", "paper-watts", "paper"],
    "fading": ["none", "rayleigh", "rician"],
    "coherence-s": [None, 1e-3],
    "rate": ["mean", "instant"],
    "spread": [1, 3],
    "bits": [32, 6],
    "codec": ["none", "topk", "randk", "sign"],
    "keep": [0.5, 0.8],
    "error-feedback": [False, True],
}
CHOICES = {
    "local-steps": [1, 2],
    "optimizer": ["sgd", "adam"],
    "lr-schedule": ["constant", "cosine"],
    "weight-decay": [0, 0.1],
    "dropout": [0, 0.4],
    "clients-per-round": [3, 2],
    "selection": ["random", "best-channel", "proportional-fair"],
    "uplink.access": ["tdma", "fdma"],
    "devices.gflops": [10, [0.01, 0.1]],
    "server.gflops": [None, 1],
    "recalibrate": [False, True],
    "data.partition": ["iid", "dirichlet"],
    "data.alpha": [0.5, 50],
    **{f"{hop}.{key}": values for hop in HOPS for key, values in OF_A_HOP.items()},
}


def outcome(run):
    model = (run.path / formats.MODEL).read_bytes()
    return model, run.result["link"], run.result["delivery"], run.history


@pytest.mark.parametrize("seed", range(len(BUILT_IN)))
def test_the_ledger_adds_up_resume_is_exact_and_a_key_acts_or_is_called_idle(
    train, monkeypatch, tmp_path, seed
):
    rng, method = random.Random(seed), list(BUILT_IN)[seed % len(BUILT_IN)]
    choices = CHOICES | ({"uplink.kind": ["analog", "ideal"]} if method == "aircomp" else {})
    keys = BASE | {key: rng.choice(values) for key, values in choices.items()}
    keys |= {"model.name": "cnn1d"} if method == "u-split" else {}

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        play = loop.Loop._play

        def until_stopped(self):
            if self.at.round == 2:
                raise KeyboardInterrupt
            play(self)

        patch.setattr(loop.Loop, "_play", until_stopped)
        train(method, keys)
    run = train(method, keys)
    assert outcome(sim.resume(tmp_path / "run0", engine="inline", progress=False)) == outcome(run)

    link, last = run.result["link"], run.history[-1]
    assert last["airtime_s"] == pytest.approx(sum(hop["seconds"] for hop in link.values()))
    for name, hop in link.items():
        assert (last[f"{name}_values"], last[f"{name}_bits"]) == (hop["values"], hop["bits"])
        assert (hop["seconds"] > 0) == (hop["joules"] > 0) == (hop["values"] > 0)
    assert run.result["not_scored_over_link"] is None

    for key in rng.sample(sorted(choices), 3):
        other = train(method, keys | {key: rng.choice([v for v in choices[key] if v != keys[key]])})
        idle = key in idle_keys(run.settings) and key in idle_keys(other.settings)
        assert (outcome(other) == outcome(run)) == idle, key
