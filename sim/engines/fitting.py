"""How many workers a Ray cluster holds."""

import math
import sys
import time

import ray

from flower_amc.errors import InputError

_SETTLING_SECONDS = 2.0  # for the workers of the run before to be counted out


def _free_cpus(wanted: float) -> float:
    deadline = time.monotonic() + _SETTLING_SECONDS
    while (free := ray.available_resources().get("CPU", 0)) < wanted:
        if time.monotonic() > deadline:
            break
        time.sleep(0.05)
    return free


def fit_workers(most_workers: int, cpus: float, gpus: float | None) -> tuple[int, dict[str, float]]:
    """Their number, and what each reserves. `gpus` a worker; None shares out all there are."""
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus = min(cpus, max(machine.get("CPU", 0) for machine in machines))
    if gpus is None:
        with_gpus = [machine for machine in machines if machine.get("GPU")]
        seats = min(most_workers, sum(int(m.get("CPU", 0) // (cpus or 1)) for m in with_gpus))
        gpus = 1 / math.ceil(seats / sum(m["GPU"] for m in with_gpus)) if seats else 0
        gpus = math.floor(gpus * 1000) / 1000
    room = sum(
        int(min(m.get("CPU", 0) / cpus, m.get("GPU", 0) / gpus if gpus else math.inf) + 1e-6)
        for m in machines
        if cpus
    )
    if not room:
        raise InputError(f"No Ray node has {cpus:g} CPUs and {gpus:g} GPUs for one client.")
    workers = min(most_workers, room)
    free = _free_cpus(workers * cpus)  # other jobs may hold the rest
    if not free:
        print("Waiting for a CPU: other jobs hold all of the Ray cluster's.", file=sys.stderr)
    cpus = min(cpus, free or 1)
    return max(1, min(workers, int(free / cpus + 1e-6))), {"num_cpus": cpus, "num_gpus": gpus}
