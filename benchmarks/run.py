"""Time every contender on every work, each in a process of its own, and print the tables."""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class Work(NamedTuple):
    method: str
    width: int
    clients: int
    rounds: int  # the first is never counted
    batch: int = 64
    device: str = "cpu"


WORKS = {
    "split-64": Work("split", 64, 2, 16),
    "split-16": Work("split", 16, 2, 41),
    "fedavg-2-64": Work("fedavg", 64, 2, 11),
    "fedavg-100-16": Work("fedavg", 16, 100, 3),
    "fedavg-1000-4": Work("fedavg", 4, 1000, 2, batch=4),
    "lean": Work("lean", 16, 2, 500),
    "empty-1000": Work("empty", 1, 1000, 3),
}
ON_A_GPU = {"split-64-cuda": Work("split", 64, 2, 1001, device="cuda")}
PEERS = ("pfl", "blazefl")
# Those that are compared run next to each other, as a shared machine's speed drifts.
STOCK, WITH_OUR_MODEL = ("stock-all", "stock-1"), ("stock-all-ours", "stock-1-ours")
CONTENDERS = (
    *PEERS,
    *STOCK,
    "ray",
    "inline",
    "plain",
    *WITH_OUR_MODEL,
    "ray-bf16",
    "inline-graphs",
)
RATIOS = {  # the quickest of the baselines, over a contender
    "ray vs stock": (STOCK, "ray"),
    "ray vs stock with our model": (WITH_OUR_MODEL, "ray"),
    "inline vs plain": (["plain"], "inline"),
    "graphs vs plain": (["plain"], "inline-graphs"),
    "inline vs ray": (["ray"], "inline"),
    "bf16 vs fp32": (["ray"], "ray-bf16"),
    **{f"ray vs {peer}": ([peer], "ray") for peer in PEERS},
}
VARIANTS = {"": {}, "bf16": {"precision": "bf16"}, "graphs": {"speedup": "graphs"}}


def ours(work, contender):
    if work.method == "empty":
        command = [Path(sys.executable).with_name("flower-simulation"), "--num-supernodes"]
        command += [str(work.clients), "--app", Path(__file__).with_name("empty_app")]
        return float(subprocess.check_output([*command, "--run-config", "rounds=11"]).split()[-1])
    import sim

    engine, _, variant = contender.partition("-")
    preset, keys = "lean", VARIANTS[variant] | {"device": work.device, "rounds": work.rounds}
    if work.method != "lean":
        preset = "quick"
        keys |= {"method": work.method, "clients": work.clients, "model.width": work.width}
        keys |= {"local-steps": 1, "batch-size": work.batch, "recalibrate": False}
        keys |= {"data.frames-per-class": 100, "data.frames-per-client": 6400 // work.clients}
    with tempfile.TemporaryDirectory() as out:
        run = sim.run(preset, keys, engine=engine, out=out, progress=False, eval_every=10**6)
    assert not run.result["diverged"]
    return run.result["seconds_per_round"]


def measure(work, contender):
    """Imports are here, so that no baseline runs in a process that this project has tuned."""
    if contender.startswith("stock"):
        import stock

        cpus = os.cpu_count() if "all" in contender else 1
        return stock.measure(work, cpus, our_model=contender in WITH_OUR_MODEL)
    if contender in (*PEERS, "plain"):
        module = f"with_{contender}" if contender in PEERS else contender
        return importlib.import_module(module).measure(work)
    return ours(work, contender)


def has_bf16():
    import torch

    return torch.ops.mkldnn._is_mkldnn_bf16_supported()


def applies(work, contender):
    if work.device == "cuda":
        return contender in ("ray", "inline", "inline-graphs", "plain")
    if work.method == "empty":
        return contender in ("ray", *STOCK)
    if work.method == "lean":
        return contender in ("ray", "inline")
    if contender == "ray-bf16":
        return work.width == 64 and has_bf16()
    if contender in PEERS:
        return work.method == "fedavg"
    if "-all" in contender:  # clients that train at once are quicker with one CPU each
        return work.method == "split"
    if contender in WITH_OUR_MODEL:
        return work.width >= 16
    return contender != "inline-graphs"


def timed(name, contender, python):
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    environment = os.environ | quiet | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [python, __file__, "--child", "--work", name, "--contender", contender]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} on {contender} failed:\n{done.stderr[-3000:]}")
    seconds = float(done.stdout.split()[-1])
    print(f"{name} {contender}: {1000 * seconds:.1f} ms", file=sys.stderr, flush=True)
    return seconds


def spread(ratios):
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def ratios_of(turns):
    """Each is taken within a turn."""
    return {
        name: spread([min(turn[each] for each in present) / turn[contender] for turn in turns])
        for name, (baselines, contender) in RATIOS.items()
        if contender in turns[0] and (present := set(baselines) & set(turns[0]))
    }


def times_of(turns):
    return {key: f"{1000 * statistics.median(t[key] for t in turns):,.1f}" for key in turns[0]}


def print_table(title, rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *(row.get(column, "") for column in columns)] for name, row in rows.items()]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def main():
    works, parser = WORKS | ON_A_GPU, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", action="append", choices=works)
    parser.add_argument("--contender", action="append", choices=CONTENDERS)
    parser.add_argument("--repeats", type=int, default=3, help="of each row; contenders take turns")
    for peer in PEERS:
        parser.add_argument(f"--{peer}-python", dest=peer, help="of an environment that has it")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.repeats < 1:
        parser.error("--repeats must be at least 1")
    if asked.child:
        print(measure(works[asked.work[0]], asked.contender[0]))
        return
    pythons = {each: getattr(asked, each, sys.executable) for each in asked.contender or CONTENDERS}
    turns = {}
    for name in asked.work or WORKS:
        chosen = [each for each, python in pythons.items() if python and applies(works[name], each)]
        turns[name] = [
            {c: timed(name, c, pythons[c]) for c in chosen} for _ in range(asked.repeats)
        ]
    print_table("ms a round", {name: times_of(each) for name, each in turns.items()})
    print_table("ratios", {name: ratios_of(each) for name, each in turns.items()})


if __name__ == "__main__":
    main()
