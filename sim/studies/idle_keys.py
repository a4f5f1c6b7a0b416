"""Settings that cannot change a run, given the others. A plug-in is never loaded, nor judged."""

from collections.abc import Iterator, Sequence

from flower_amc.data.synthetic import with_defaults
from flower_amc.errors import InputError
from flower_amc.link.kinds import DIGITAL_KINDS, KINDS
from flower_amc.models.blueprint import MODELS
from flower_amc.settings import HOPS, Hop, Settings
from flower_amc.settings.sources import flatten, merge
from sim.runs import format_1
from strategies import BUILT_IN

_ANALOG_ONLY = ("power", "equalise", "gain-floor", "spread")
_OF_THE_MEAN_SNR = ("snr-db", "noise-dbm", "distance-m", "client-distances-m", "path-loss-exponent")
_OF_A_FADE = ("coherence-s", "rate", "k-factor", "delay-spread-s")
_OF_DELIVERY = ("kind", "bandwidth-hz", "power-mw", *_OF_THE_MEAN_SNR)
_OF_TRAINING = (
    "steps",
    "local-steps",
    "optimizer",
    "lr",
    "lr-schedule",
    "momentum",
    "weight-decay",
    "data.augment",
)
_RELAYING = ("split", "u-split")
_WITH_LOCAL_ROUNDS = ("fedavg", "fedprox", "aircomp", "fedbuff", "scaffold", "fedbn", "local")

Reasons = Iterator[tuple[Sequence[str], str]]  # keys, and why they are idle


def _of_a_hop(name: str, hop: Hop, method: str) -> Reasons:
    ours = method in BUILT_IN
    keys = [key for key, _ in hop.declared()]
    if method == "local" or (name == "relay" and ours and method not in _RELAYING):
        yield keys, f"{method} does not use the {name}"
    if method in ("central", "one-round") and name == "downlink":
        yield [key for key in keys if key not in _OF_DELIVERY], f"{method} does not use it to train"
    if hop.kind not in KINDS or ":" in hop.codec:
        return
    is_kind = f"the {name} is {hop.kind}"
    rounds = hop.kind in DIGITAL_KINDS or (
        hop.kind == "analog" and not ours
    )  # it may use `digital`
    if hop.kind == "ideal":
        yield ("fading", "antennas", *_OF_A_FADE, *_OF_THE_MEAN_SNR), is_kind
    if hop.noise_dbm is not None:
        yield ["snr-db"], f"the {name}'s SNR follows from noise-dbm"
    if name == "relay":
        yield ["antennas"], "a relay does not use the server's antennas"
    if hop.kind == "nr" or (hop.kind == "analog" and ours and hop.codec == "none"):
        yield ["rate"], is_kind
    if hop.fading != "rician":
        yield ["k-factor"], f"the {name}'s fading is {hop.fading}"
    if not hop.fading.startswith("tdl"):
        yield ["delay-spread-s"], f"the {name}'s fading is {hop.fading}"
    if hop.kind != "analog":
        yield _ANALOG_ONLY, is_kind
    if not rounds:
        yield ["bits"], is_kind
    if hop.codec == "sign":
        yield ["bits"], f"the {name}'s codec is sign"
    if hop.fading == "none":
        yield ["equalise", "gain-floor", *_OF_A_FADE], f"the {name} does not fade"
    if hop.codec not in ("topk", "randk"):
        yield ["keep"], f"the {name}'s codec is {hop.codec}"
    if hop.codec == "none" and not (rounds and hop.bits < 32):
        yield ["error-feedback"], f"the {name} has no codec, and does not round"


def _reasons(settings: Settings) -> Reasons:
    method, data = settings.method, settings.data
    for name, hop in settings.hops.items():
        for keys, why in _of_a_hop(name, hop, method):
            yield [f"{name}.{key}" for key in keys], why
    if data.partition in ("iid", "snr", "files"):
        yield ["data.alpha"], f"data.partition is {data.partition}"
    if data.samples_per_symbol == 1:
        yield ["data.roll-off", "data.roll-off-max", "data.start"], "data.samples-per-symbol is 1"
    if not data.has_snr_range:
        yield ["data.snr-step-db"], "the data has no range of SNRs"
    if settings.receivers.snr_db and data.source == "synthetic":
        yield [f"data.snr-{end}db" for end in ("", "min-", "max-")], "receivers.snr-db is given"
    if settings.model.name in MODELS.keys() - {"resnet18", "cnn1d"}:
        yield ["model.norm"], f"{settings.model.name} is no residual model"
    if settings.model.name in ("cosines", "mlp"):
        yield ["recalibrate"], f"{settings.model.name} has no BatchNorm"
    if method == "one-round":
        yield ["model.name"] * (settings.model.name == "cosines"), "one-round takes `cosines`"
        yield _OF_TRAINING, "one-round solves for its classifier, and does not use it"
    if settings.model.name == "pet-cgdnn":
        yield ["model.width"], "pet-cgdnn has its published size"
    if method in (*_WITH_LOCAL_ROUNDS, "central", "one-round"):
        yield ["model.cut"], f"{method} does not split the model"
    if method in BUILT_IN and method not in _WITH_LOCAL_ROUNDS:
        yield ["fedavg-local-steps"], f"{method} is not of the FedAvg family"
    if settings.local_steps and "local-steps" not in settings.filled_in:
        yield ["fedavg-local-steps"], "local-steps is given"
    if method in (*_RELAYING, "central"):
        yield ["clients-per-round"], f"a round of {method} has one trainer"
    if method in _RELAYING:
        yield ["uplink.access"], f"a round of {method} has one sender"
    elif method == "central" or (
        settings.participants == settings.clients and method != "pooled-split"
    ):
        yield ["selection"], "every client takes part"
    if method == "local":
        yield ["deadline-s"], "local waits for no transmission"
    if not settings.server.gflops:
        yield ["server.watts"], "server.gflops is unset"
    if settings.rounds:
        yield ["steps"], "rounds is given"


def idle_keys(settings: Settings) -> dict[str, str]:
    found: dict[str, str] = {}
    for keys, why in _reasons(settings):
        found = dict.fromkeys(keys, why) | found
    return found


def _meant_by(key: str) -> list[str]:
    section, _, name = key.partition(".")
    return [f"{hop}.{name}" for hop in HOPS] if section == "link" else [key]


def require_effect(keys: Sequence[str], cells: Sequence[Settings]) -> None:
    """Refuse to vary a key that would give the same rows under different labels."""
    idle = [idle_keys(settings) for settings in cells]
    for key in keys:
        reasons = [cell.get(meant) for cell in idle for meant in _meant_by(key)]
        if all(reasons):
            raise InputError(f"Varying '{key}' would change no run: {reasons[0]}.")


def without_effect(cells: Sequence[Settings]) -> list[str]:
    """A line for each key of the link or the data that was changed in vain in all of the cells."""
    defaults, changed = flatten(Settings().as_dict()), dict[str, list[tuple[str, str | None]]]()
    unchosen = merge(format_1.DEFAULTS, {"data.snr-db": with_defaults(Settings().data).snr_db})
    for settings in cells:
        idle = idle_keys(settings)
        for key, value in flatten(settings.as_dict()).items():
            section, _, name = key.partition(".")
            # Presets set the link for all methods, so a hop that goes unused is no news.
            if (
                value not in (defaults.get(key), unchosen.get(key))
                and name
                and "does not use" not in idle.get(key, "")
            ):
                changed.setdefault(name if section in HOPS else key, []).append(
                    (key, idle.get(key))
                )
    return [
        f"{uses[0][0]} had no effect: {uses[0][1]}."
        for uses in changed.values()
        if all(why for _, why in uses)
    ]
