"""A hop, and what a comparison held equal, in words."""

from flower_amc.link.kinds import DIGITAL_KINDS
from flower_amc.settings import HOPS, Hop
from sim.reports.groups import Group


def sends_analog(hop: Hop) -> bool:
    return hop.kind not in (*DIGITAL_KINDS, "ideal")


def describe_hop(hop: Hop) -> str:
    parts = [
        "ideal"
        if hop.kind == "ideal"
        else f"{hop.kind.rpartition(':')[2]} {hop.reference_snr_db:.4g} dB"
    ]
    if hop.kind in DIGITAL_KINDS:
        parts += [f"{hop.bits} bits", *["instant rate"] * (hop.rate == "instant")]
    elif hop.kind != "ideal":
        parts += [f"{hop.power} power", *["equalised"] * hop.equalise]
        parts += [f"×{hop.spread}"] * (hop.spread > 1)
    if hop.kind != "ideal":
        parts += ["fading" if hop.fading == "rayleigh" else hop.fading] * (hop.fading != "none")
        parts += [f"for {hop.coherence_s:g} s"] if hop.coherence_s and hop.fading != "none" else []
        parts += [f"{hop.antennas} antennas"] * (hop.antennas > 1)
        parts += ["distances vary"] * bool(hop.client_distances_m)
    if hop.codec != "none":
        share = f" {100 * hop.keep:g} %" * (hop.codec in ("topk", "randk"))
        parts.append(hop.codec.rpartition(":")[2] + share)
    parts += ["error feedback"] * hop.error_feedback
    return ", ".join([*parts, *(f"{key}={value}" for key, value in hop.options.items())])


# What a comparison may hold equal, by the beginnings of its keys.
_CONDITIONS = {
    "the frames and their partition": ("data.", "receivers.", "clients", "seed", "dropout"),
    "the model and its initial weights": ("model.", "seed", "precision"),
    "the optimiser": ("optimizer", "lr", "momentum", "weight-decay", "batch-size"),
    "each hop's setting": (*(f"{hop}." for hop in HOPS), "cell."),
    "the devices and who is waited for": ("devices.", "server.", "selection", "deadline-s"),
    "batches a round": ("local-steps",),
    "the BatchNorm rule": ("recalibrate",),
}


def held_equal(groups: list[Group]) -> str:
    settings = {group.name: group.settings for group in groups}
    same, different = [], []
    for condition, starts in _CONDITIONS.items():
        keys = sorted({key for own in settings.values() for key in own if key.startswith(starts)})
        varied = [key for key in keys if len({repr(own.get(key)) for own in settings.values()}) > 1]
        if not varied:
            same.append(condition)
        for key in varied:
            each = ", ".join(
                f"{name} {str(own.get(key)).lower()}" for name, own in settings.items()
            )
            different.append(f"{condition} ({key}: {each})")
    steps = sorted({run.result["steps"] for group in groups for run in group.runs.values()})
    runs = [run for group in groups for run in group.runs.values()]
    budgets = {run.settings.budget_s for run in runs}
    if len(budgets) == 1 and (budget := budgets.pop()):
        used = sorted(run.result["clock_s"] for run in runs)
        same.append(f"a budget of {budget:g} s, of which they used {used[0]:.3g} to {used[-1]:.3g}")
    if len(steps) == 1:
        same.append(f"{steps[0]:,} training batches")
    else:
        different.append(f"training batches ({steps[0]:,} to {steps[-1]:,})")
    return (
        f"Held equal: {'; '.join(same)}. Not equal: {'; '.join([*different, 'traffic and power'])}."
    )
