"""Time every contender on every work, each in a process of its own, and print the table.

python benchmarks/run.py [--work NAME]... [--contender NAME]... [--repeats N] [--pfl-python PATH]
"""

import argparse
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


WORKS = {
    "split-64": Work("split", 64, 2, 21),
    "split-16": Work("split", 16, 2, 61),
    "fedavg-2-64": Work("fedavg", 64, 2, 21),
    "fedavg-100-16": Work("fedavg", 16, 100, 4),
    "empty-1000": Work("empty", 1, 1000, 3),
}
# Those that are compared run next to each other, as a shared machine's speed drifts.
CONTENDERS = ("pfl", "stock-all", "stock-1", "ray", "inline", "plain", "flower", "ray-bf16")


def ours(work, engine):
    if work.method == "empty":
        command = [Path(sys.executable).with_name("flower-simulation"), "--num-supernodes"]
        command += [str(work.clients), "--app", Path(__file__).with_name("empty_app")]
        return float(subprocess.check_output([*command, "--run-config", "rounds=11"]).split()[-1])
    import sim

    engine, _, precision = engine.partition("-")
    changes = {"model.width": work.width, "local-steps": 1, "precision": precision or "fp32"}
    changes |= {"data.frames-per-class": 100, "data.frames-per-client": 6400 // work.clients}
    changes |= {"method": work.method, "clients": work.clients, "rounds": work.rounds}
    with tempfile.TemporaryDirectory() as out:
        run = sim.run("quick", changes, engine=engine, out=out, progress=False, eval_every=10**6)
    assert not run.result["diverged"]
    return run.result["seconds_per_round"]


def measure(work, contender):
    """Imports are here, so that no baseline runs in a process that this project has tuned."""
    if contender == "plain":
        import plain

        return plain.measure(work)
    if contender == "pfl":
        import with_pfl

        return with_pfl.measure(work)
    if contender.startswith("stock"):
        import stock

        return stock.measure(work, 1 if contender == "stock-1" else os.cpu_count())
    return ours(work, contender)


def applies(work, contender):
    if work.method == "empty":
        return contender in ("ray", "stock-1", "stock-all")
    return contender != "pfl" or work.method == "fedavg"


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


def row(name, repeats):
    """Medians over the repeats. A ratio is taken within a repeat, and shown with its range."""

    def ratio(baselines, contender):
        baselines = [each for each in baselines if each in repeats[0]]
        if not baselines or contender not in repeats[0]:
            return ""
        ratios = [min(s[each] for each in baselines) / s[contender] for s in repeats]
        return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"

    times = [
        f"{1000 * statistics.median(s[key] for s in repeats):,.0f}" if key in repeats[0] else ""
        for key in CONTENDERS
    ]
    pairs = (["stock-1", "stock-all"], "ray"), (["plain"], "inline"), (["pfl"], "ray")
    return [name, *times, *(ratio(*pair) for pair in pairs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", action="append", choices=WORKS)
    parser.add_argument("--contender", action="append", choices=CONTENDERS)
    parser.add_argument("--repeats", type=int, default=3, help="of each row; contenders take turns")
    parser.add_argument("--pfl-python", help="the Python of an environment that has pfl")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.repeats < 1:
        parser.error("--repeats must be at least 1")
    if asked.child:
        print(measure(WORKS[asked.work[0]], asked.contender[0]))
        return
    pythons = dict.fromkeys(CONTENDERS, sys.executable) | {"pfl": asked.pfl_python}
    lines = [["ms a round", *CONTENDERS, "ray vs stock", "inline vs plain", "ray vs pfl"]]
    lines.append(["---"] * len(lines[0]))
    for name in asked.work or WORKS:
        chosen = [
            c for c in asked.contender or CONTENDERS if pythons[c] and applies(WORKS[name], c)
        ]
        repeats = [{c: timed(name, c, pythons[c]) for c in chosen} for _ in range(asked.repeats)]
        lines.append(row(name, repeats))
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()
