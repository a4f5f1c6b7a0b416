"""How many workers a Ray cluster holds."""

import math

import ray

from flower_amc.errors import InputError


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
    return min(most_workers, room), {"num_cpus": cpus, "num_gpus": gpus}
