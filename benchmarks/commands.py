"""Time whole commands, from start to exit, and print a table for each part that is asked for."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from run import print_table, spread

MODELS = "resnet18", "cnn1d", "pet-cgdnn", "deepset", "deepset-invariant", "cosines", "mlp"


def clocked(program, *words, cwd=None):
    """Its seconds and what it printed."""
    command, start = (
        [Path(sys.executable).with_name(program), *map(str, words)],
        time.perf_counter(),
    )
    done = subprocess.run(command, cwd=cwd, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    print(*words, f"{(seconds := time.perf_counter() - start):.1f} s", file=sys.stderr)
    return seconds, done.stdout


def timed(*words, **keys):
    """Its seconds and its result."""
    changes = [f"--set={key}={value}" for key, value in keys.items()]
    seconds, printed = clocked("flower-amc", *words, *changes, "--json")
    return seconds, json.loads(printed)


def trained(folder, *words, **keys):
    shutil.rmtree(folder / "out", ignore_errors=True)
    return timed(*words, "--out", folder / "out", **keys)


def starts(folder):
    rows = {}
    for preset in ("quick", "lean"):
        one_round = folder, "run", preset, "--rounds", 1, "--engine"
        turns = np.array([[trained(*one_round, e)[0] for e in ("ray", "inline")] for _ in range(3)])
        ray, inline = (f"{seconds:.1f}" for seconds in np.median(turns, 0))
        rows[preset] = {"ray": ray, "inline": inline, "ratio": spread(turns[:, 0] / turns[:, 1])}
    print_table("seconds for one round", rows)


def sweep(folder):
    """A cell's own time is that of `sim.run` in a warm process, on the thread that a cell gets."""
    import sim
    from flower_amc.machine import core_count

    keys = {"steps": 100, "data.frames-per-class": 500, "data.frame-length": 256}
    seconds, _ = trained(folder, "sweep", "lean", "--seeds", 40, **keys)
    keys |= {"threads.client": 1, "threads.server": 1}
    for seed in range(-1, 40):
        if not seed:
            start = time.perf_counter()
        sim.run(
            "lean", keys, seed=abs(seed), engine="inline", out=folder / str(seed), progress=False
        )
    own = time.perf_counter() - start
    row = {"sweep": seconds, "sum of cells": own, "that over the cores": own / core_count()}
    print_table("seconds", {"40 small cells": {key: f"{value:.1f}" for key, value in row.items()}})


def sized(times):
    keys = {"steps": 20 * times, "clients": 2 * times, "data.frames-per-class": 5000 * times}
    return keys | {"data.frame-length": 256, "fedavg-local-steps": 10, "eval-every": 10**6}


def at_both_sizes(title, names, seconds_of):
    rows = {name: {f"{n}×": f"{seconds_of(name, n):.1f}" for n in (1, 10)} for name in names}
    print_table(title, rows)


def methods(folder):
    from strategies import BUILT_IN

    def seconds_of(method, times):
        model = "cnn1d" if method == "u-split" else "deepset"  # it needs three stages
        return trained(folder, "run", "--method", method, **sized(times), **{"model.name": model})[
            0
        ]

    at_both_sizes("seconds to run", BUILT_IN, seconds_of)


def models(folder):
    def seconds_of(model, times):
        return trained(folder, "run", **sized(times), **{"model.name": model})[0]

    at_both_sizes("seconds to run split", MODELS, seconds_of)


def others(folder):
    for times in (1, 10):
        timed("run", "--out", folder / f"{times}", **sized(times))
        pairs = np.random.default_rng(0).choice([-1, 1], 2 * 10**6 * times)
        pairs.astype(np.float32).tofile(folder / f"{times}.cf32")
        frames = np.random.default_rng(0).standard_normal((15_000 * times, 2, 128), np.float32)
        np.savez(folder / f"{times}.npz", X=frames, y=np.arange(len(frames)) % 3)

    def seconds_of(command, times):
        if command == "data":
            return timed("data", folder / f"{times}.npz", "--picture", folder / "data.png")[0]
        capture = [folder / f"{times}.cf32"] * (command == "classify")
        return timed(command, folder / f"{times}", *capture)[0]

    names = "data", "report", "resume", "evaluate", "classify", "privacy", "export"
    at_both_sizes("seconds", names, seconds_of)


def studies(folder):
    def seconds_of(command, times):
        keys, study = sized(times) | {"model.name": "deepset"}, folder / f"{times}"
        if command == "flower-simulation":
            config = " ".join(f"{key}={json.dumps(value)}" for key, value in keys.items())
            words = "--num-supernodes", keys["clients"], "--run-config", config
            return clocked(command, *words, cwd=folder)[0]
        words, keys = {
            "compare": (["--out", folder / f"compare{times}"], keys),
            "tune": (["--over", "lr=0.001,0.01,0.1", "--out", study], keys),
            "plot": ([study, "--x", "steps", "--y", "accuracy", "--out", folder / "a.pdf"], {}),
            "table": ([study, "--rows", "method", "--out", folder / "a.tex"], {}),
            "latency": (["--out", folder / f"latency{times}"], {"clients": 2 * times}),
        }[command]
        return timed(command, *words, **keys)[0]

    names = "flower-simulation", "compare", "tune", "plot", "table", "latency"
    at_both_sizes("seconds", names, seconds_of)


def crowds(folder):
    """Ten clients are at work in a fading cell, among few or very many."""
    keys = {"model.name": "deepset", "data.frame-length": 250, "batch-size": 16, "local-steps": 1}
    keys |= {"link.kind": "digital", "link.fading": "rayleigh", "cell.radius-m": 100}
    keys |= {"clients-per-round": 10, "rounds": 100, "eval-every": 10**6}
    cases = {"fedavg": {}, "fedbuff": {"method": "fedbuff"}, "best": {"selection": "best-channel"}}

    def milliseconds(case, clients):
        own = keys | {"method": "fedavg", "clients": clients} | case
        return 1000 * trained(folder, "run", "--engine", "inline", **own)[1]["seconds_per_round"]

    rows = {
        name: {f"of {n:,}": f"{milliseconds(case, n):.0f}" for n in (20, 10_000)}
        for name, case in cases.items()
    }
    print_table("ms a round", rows)


def paper(folder):
    rows, keys = {}, {"device": "cuda", "data.snr-db": 5}
    for method in ("split", "fedavg", "central"):
        for speedup in ("layouts", "graphs"):
            words = "run", "paper", "--method", method, "--engine", "inline"
            seconds, result = trained(folder, *words, speedup=speedup, **keys)
            row = {"minutes": seconds / 60, "accuracy": result["accuracy"]}
            rows[f"{method}, {speedup}"] = {key: f"{value:.1f}" for key, value in row.items()}
    print_table("the paper's 50,000 steps at 5 dB", rows)


def main():
    every = starts, sweep, methods, models, others, studies, crowds, paper
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
