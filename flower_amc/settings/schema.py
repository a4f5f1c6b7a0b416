"""Every setting, with its type, default, limits and meaning."""

import math
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from flower_amc.settings.section import Section, setting

HOPS = ("uplink", "downlink", "relay")
NAMED_SOURCES = ("synthetic", "nodes")
PARTITIONS = ("iid", "dirichlet", "quantity", "snr", "files")


def _listed(value: Any) -> Any:
    # Flower's run config has no lists, so "a,b" is one.
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _numbers(low: float, high: float) -> Any:
    return AfterValidator(partial(_within, low, high))


def _within(low: float, high: float, values: tuple[float, ...]) -> tuple[float, ...]:
    if not all(low <= value <= high for value in values):
        raise ValueError(f"it should be from {low:g} to {high:g}")
    return values


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
EachClients = Annotated[tuple[float, ...], BeforeValidator(_listed)]  # repeated as needed
Fading = Literal["none", "rayleigh", "rician", "tdl-a", "tdl-b", "tdl-c", "tdl-d", "tdl-e"]
Power = Literal["paper-watts", "paper", "equal"]
_DECIBELS = {"ge": -100, "le": 200}


class Hop(Section):
    """One direction of the link."""

    kind: str = setting("analog", "`analog`, `digital`, `nr`, `ideal`, or `FILE.py:Class`")
    snr_db: float = setting(40.0, "SNR γ at `distance-m`", **_DECIBELS)
    noise_dbm: float | None = setting(
        None, "noise power N over the band: γ is then P·d^-α/N, not `snr-db`", ge=-300, le=100
    )
    power: Power = setting(
        "equal",
        "analog: send values as they are, under eq. 4's noise with P in watts or in mW; "
        "or scale each tensor to the power budget",
    )
    fading: Fading = setting("none", "the law of the gain h, whose mean is 1; `tdl-` is 3GPP's")
    k_factor: float = setting(3.0, "rician: direct over scattered power, as a ratio", ge=0, le=1e6)
    delay_spread_s: float = setting(100e-9, "tdl: RMS delay spread", gt=0, le=1e-3)
    coherence_s: float | None = setting(
        None, "how long a fade lasts; unset is one message, and 0 one record", ge=0, le=1e9
    )
    antennas: int = setting(1, "antennas at the server", ge=1, le=1024)
    rate: Literal["mean", "instant"] = setting(
        "mean", "digital: the Shannon rate of the mean SNR, with outages, or of the fade"
    )
    equalise: bool = setting(False, "analog: the receiver undoes the fading gain")
    gain_floor: float = setting(
        0.1, "least h that equalising or channel inversion undoes", gt=0, le=10
    )
    spread: int = setting(1, "analog: times each value is sent and combined", ge=1, le=10**6)
    bits: int = setting(32, "digital: bits a value; 32 is exact", ge=1, le=32)
    codec: str = setting("none", "`none`, `topk`, `randk`, `sign`, or `FILE.py:Class`")
    keep: float = setting(0.1, "share of the values that `topk` and `randk` send", gt=0, le=1)
    error_feedback: bool = setting(
        False, "add what the codec and the rounding lost to the next transmission"
    )
    gradient: Literal["channel", "codec", "straight"] = setting(
        "channel", "a batch's gradient passes back through the fade, the codec too, or neither"
    )
    side_bits: int | None = setting(
        None, "bits a scale factor (32 if unset), and the least for an integer", ge=1, le=64
    )
    bandwidth_hz: float = setting(10e6, "bandwidth BW", ge=1, le=1e12)
    power_mw: float = setting(100.0, "transmit power P", ge=1e-9, le=1e9)
    distance_m: float = setting(100.0, "reference distance d", ge=0.01, le=1e8)
    path_loss_exponent: float = setting(2.0, "α in d^-α", ge=0, le=8)
    client_distances_m: Annotated[EachClients, _numbers(0.01, 1e8)] = setting(
        (), "each client's distance, repeated as needed; empty puts all at `distance-m`"
    )
    options: dict[str, Any] = setting({}, "`link.options.KEY`: a plug-in link's or codec's own")

    @property
    def scale_bits(self) -> int:
        return self.side_bits or 32

    @property
    def reference_snr_db(self) -> float:
        """At `distance-m`, with one antenna."""
        if self.noise_dbm is None:
            return self.snr_db
        path_loss_db = 10 * self.path_loss_exponent * math.log10(self.distance_m)
        return 10 * math.log10(self.power_mw) - path_loss_db - self.noise_dbm


class Uplink(Hop):
    """A hop with the paper's defaults."""

    snr_db: float = setting(-10.0, Hop.model_fields["snr_db"].description or "", **_DECIBELS)
    power: Power = setting("paper-watts", Hop.model_fields["power"].description or "")
    access: Literal["tdma", "fdma"] = setting(
        "tdma", "senders take turns, or split the band evenly"
    )


class CellSettings(Section):
    radius_m: float | None = setting(
        None, "clients are placed at random within this distance of the server", ge=1, le=1e8
    )
    shadowing_db: float | None = setting(
        None, "standard deviation of each client's log-normal shadowing", ge=0, le=30
    )


class Devices(Section):
    gflops: Annotated[EachClients, _numbers(1e-9, 1e12)] = setting(
        (10.0,), "each client's speed of computing, repeated as needed", min_length=1
    )
    watts: Annotated[EachClients, _numbers(0, 1e9)] = setting(
        (1.0,), "each client's power while it computes, repeated as needed", min_length=1
    )


class Receivers(Section):
    """What each client's front end does to its frames. A list is repeated as needed."""

    snr_db: Annotated[EachClients, _numbers(-100, 100)] = setting(
        (), "each client's SNR, in place of `data.snr-db`; a file's frames get noise down to it"
    )
    carrier_offset: Annotated[EachClients, _numbers(-0.5, 0.5)] = setting(
        (), "each client's, in cycles a symbol; for a file, a sample"
    )
    iq_imbalance_db: Annotated[EachClients, _numbers(-60, 60)] = setting(
        (), "each client's gain of I over Q"
    )
    dc_offset: Annotated[EachClients, _numbers(-1e3, 1e3)] = setting(
        (), "each client's, added to I, over the frame's RMS"
    )

    @property
    def differ(self) -> bool:
        return any(dict(self).values())


class Server(Section):
    gflops: float | None = setting(None, "its speed; unset takes no time", ge=1e-9, le=1e12)
    watts: float = setting(100.0, "its power while it computes", ge=0, le=1e9)


class ModelSettings(Section):
    name: str = setting(
        "resnet18",
        "`resnet18`, `cnn1d`, `pet-cgdnn`, `deepset`, `deepset-invariant`, `cosines`, `mlp`, or "
        "`FILE.py:function`",
    )
    width: int = setting(
        16,
        "channels of the first stage; for `deepset` and `cosines`, values a frame",
        ge=1,
        le=4096,
    )
    norm: Literal["batch", "group"] = setting("batch", "of `resnet18` and `cnn1d`")
    cut: int = setting(1, "stages on the client", ge=1)
    options: dict[str, Any] = setting({}, "`model.options.KEY`: a plug-in model's own settings")


class DataSettings(Section):
    source: str | tuple[str, ...] = setting(
        "synthetic", "`synthetic`, the path of a file or folder, or a list with one a client"
    )
    classes: Names = setting((), "classes to use; empty is QPSK, 16QAM, 64QAM, or all in a file")
    snr_db: float | None = setting(
        None, "SNR of generated frames (10 if unset); in a file, keep only this SNR", **_DECIBELS
    )
    snr_min_db: float | None = setting(None, "low end of a range of SNRs", **_DECIBELS)
    snr_max_db: float | None = setting(None, "high end of that range", **_DECIBELS)
    frames_per_class: int | None = setting(
        None, "frames a class, before the split: 5000 generated, or all in a file", ge=3, le=10**9
    )
    frame_length: int | None = setting(
        None,
        "samples a frame: 1000 generated, 1024 cut from recordings, or as stored",
        ge=8,
        le=2**20,
    )
    view: Literal["auto", "image", "iq", "raw"] = setting(
        "auto", "what the model is shown; `auto` lets it pick, and `raw` is any array as it is"
    )
    augment: Literal["none", "symmetry", "symmetry+time"] = setting(
        "none", "each training frame gets a random quarter turn and mirror; or runs backwards too"
    )
    partition: str = setting(
        "iid", "`iid`; by label `dirichlet`; by `quantity`, `snr` or `files`; or `FILE.py:function`"
    )
    alpha: float = setting(
        0.5, "Dirichlet concentration of label and quantity skew", ge=1e-3, le=1e6
    )
    frames_per_client: int | None = setting(
        None, "synthetic: training frames a client, on average", ge=1, le=10**9
    )
    test_frames: int | None = setting(None, "synthetic: number of test frames", ge=1, le=10**9)
    snr_step_db: float = setting(2.0, "synthetic: step within the range of SNRs", ge=0.1)
    fading: Literal["none", "frame", "symbol"] = setting(
        "none", "synthetic: Rayleigh amplitude A_n, drawn once a frame or once a symbol"
    )
    carrier_offset: float = setting(
        0.0, "synthetic: largest f0·T, in cycles a symbol; uniform within ±", ge=0, le=0.5
    )
    random_phase: bool = setting(False, "synthetic: each frame starts at an unknown phase")
    phase_noise_deg: float = setting(
        0.0, "synthetic: standard deviation of the phase's step a symbol", ge=0, le=180
    )
    samples_per_symbol: int = setting(
        1, "synthetic: above 1, symbols get root-raised-cosine pulses", ge=1, le=64
    )
    roll_off: float = setting(0.35, "synthetic: excess bandwidth of those pulses", ge=0.05, le=1)
    samples_per_symbol_max: float | None = setting(
        None, "synthetic: each frame has any rate from `samples-per-symbol` to this", ge=2, le=64
    )
    roll_off_max: float | None = setting(
        None, "synthetic: each frame has any roll-off from `roll-off` to this", ge=0.05, le=1
    )
    start: Literal["anywhere", "on-symbol"] = setting(
        "anywhere", "synthetic: where a frame with pulses begins"
    )
    multipath: float = setting(
        0.0, "synthetic: largest RMS delay spread, in symbols; uniform from 0", ge=0, le=10
    )
    keep_apart: bool = setting(
        True, "file: stored frames that overlap or repeat are found, and kept in one part"
    )
    test_source: str | None = setting(None, "file: one with the test frames")
    variable: str | None = setting(None, "file: name of the array that holds the frames")
    labels: str | None = setting(
        None, "file: name of the array of labels, or a table of them: `FILE.csv[:column]`"
    )
    test_labels: str | None = setting(None, "file: the same for `test-source`")
    layout: str | None = setting(
        None, "file: order of that array's axes, N frames, L samples, C I/Q, such as `NCL`"
    )
    sample_type: str | None = setting(
        None, "raw IQ file: SigMF name of its sample type, such as `ci16_le`"
    )

    @property
    def has_snr_range(self) -> bool:
        return self.snr_min_db is not None or self.snr_max_db is not None

    @property
    def files(self) -> tuple[str, ...]:
        """Those that it trains on."""
        if isinstance(self.source, str):
            return () if self.source in NAMED_SOURCES else (self.source,)
        return self.source

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.partition not in PARTITIONS and ":" not in self.partition:
            raise ValueError(
                f"data.partition must be one of {', '.join(PARTITIONS)} or FILE.py:function, "
                f"not '{self.partition}'"
            )
        if (self.partition == "files") != (self.source != () and not isinstance(self.source, str)):
            raise ValueError("data.partition=files goes with a list of files as data.source")
        if self.view == "raw" and (self.source == "synthetic" or self.augment != "none"):
            raise ValueError("data.view=raw needs a file as data.source, and no data.augment")
        low, high = self.snr_min_db, self.snr_max_db
        if self.has_snr_range and self.snr_db is not None:
            raise ValueError("Give data.snr-db or data.snr-min-db and data.snr-max-db, not both")
        if low is not None and high is not None and low > high:
            raise ValueError("data.snr-min-db is above data.snr-max-db")
        for name, least in (("samples_per_symbol", 2), ("roll_off", 0)):
            key, first, last = (
                name.replace("_", "-"),
                getattr(self, name),
                getattr(self, f"{name}_max"),
            )
            if last is not None and not least <= first <= last:
                raise ValueError(
                    f"With data.{key}-max, data.{key} must be from {least} to {last:g}"
                )
        if self.test_labels and not self.test_source:
            raise ValueError("data.test-labels needs data.test-source")
        synthetic = self.source == "synthetic"
        if synthetic and self.has_snr_range and None in (low, high):
            raise ValueError("Generated data needs both data.snr-min-db and data.snr-max-db")
        foreign = ("file:", "raw IQ file:") if synthetic else ("synthetic:",)
        for name, field in type(self).model_fields.items():
            if str(field.description).startswith(foreign) and getattr(self, name) != field.default:
                raise ValueError(f"data.{field.alias} does not apply to data.source={self.source}")
        return self


class Threads(Section):
    client: int | None = setting(
        None, "threads a client computes on; unset shares the cores out", ge=1, le=1024
    )
    server: int | None = setting(None, "threads of the server; unset is all cores", ge=1, le=1024)


class Settings(Section):
    """All that determines a run."""

    method: str = setting("split", "a built-in name, `FILE.py:Class` or `module:Class`")
    clients: int = setting(2, "number of clients M", ge=1, le=1_000_000)
    seed: int = setting(0, "varies data, initial weights, batches and channel", ge=0, lt=2**63)
    steps: int = setting(
        600,
        "training batches, summed over all who train; 0 leaves it to `budget-s`",
        ge=0,
        le=10**9,
    )
    rounds: int | None = setting(None, "if given, it wins over `steps`", ge=1, le=10**9)
    budget_s: float | None = setting(
        None, "simulated time after which no round begins; it displaces an earlier `steps`", gt=0
    )
    deadline_s: float | None = setting(None, "simulated time that a round waits for replies", gt=0)
    target_accuracy: float | None = setting(
        None, "validation accuracy, in %, whose time, bits and energy are reported", gt=1, le=100
    )
    local_steps: int | None = setting(
        None, "batches a client trains in a round; unset is the method's own", ge=1, le=10**6
    )
    fedavg_local_steps: int = setting(25, "the FedAvg family's own `local-steps`", ge=1, le=10**6)
    clients_per_round: int | None = setting(
        None, "clients drawn for a round that has several; unset is all", ge=1
    )
    selection: Literal["random", "round-robin", "best-channel", "proportional-fair"] = setting(
        "random", "how they are drawn"
    )
    dropout: float = setting(0.0, "chance that a client is out for a round", ge=0, lt=1)
    batch_size: int = setting(64, "frames a batch B", ge=2, le=10**6)
    optimizer: Literal["sgd", "adam"] = setting("sgd", "the optimiser of clients and server")
    lr: float = setting(0.004, "learning rate η; the peak of a schedule", gt=0, le=1e30)
    lr_schedule: Literal["constant", "cosine", "one-cycle"] = setting(
        "constant", "how the rate moves over the run"
    )
    momentum: float = setting(0.0, "SGD's momentum", ge=0, lt=1)
    weight_decay: float = setting(0.0, "L2 penalty, added to the gradient", ge=0, le=1e6)
    recalibrate: bool | None = setting(
        None, "re-estimate BatchNorm statistics before scoring; unset does, unless under privacy"
    )
    precision: Literal["fp32", "bf16"] = setting(
        "fp32", "arithmetic of training; weights and messages stay fp32"
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = setting(
        "auto", "`auto` takes NVIDIA's or Apple's GPU if there is one"
    )
    speedup: Literal["layouts", "graphs", "none"] = setting(
        "layouts", "quicker memory layouts for ResNet on a CPU; CUDA graphs too; or plain torch"
    )
    eval_every: int | None = setting(
        None, "rounds between validation scores; unset gives about 10, or 40 with a target", ge=1
    )
    checkpoint_seconds: float = setting(30.0, "time between checkpoints", ge=0)
    threads: Threads = Threads()
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    uplink: Uplink = Uplink()
    downlink: Hop = Hop()
    relay: Hop = Hop()
    cell: CellSettings = CellSettings()
    receivers: Receivers = Receivers()
    devices: Devices = Devices()
    server: Server = Server()
    strategy: dict[str, Any] = setting({}, "`strategy.KEY`: the method's own settings")
    filled_in: Names = setting(
        (), "in stored settings, the keys that the run worked out: they follow a later change"
    )
    # The method that an earlier source's `strategy.` keys were written for.
    replaced_method: str | None = Field(default=None, exclude=True)

    @property
    def participants(self) -> int:
        """Clients drawn for a round in which several train."""
        return self.clients_per_round or self.clients

    @property
    def hops(self) -> dict[str, Hop]:
        return {name: getattr(self, name) for name in HOPS}

    @property
    def plugin_names(self) -> list[str]:
        """The values that may name a user's file."""
        inner = [value for value in self.strategy.values() if isinstance(value, str)]
        return [self.method, *self.plugin_names_outside_the_method, *inner]

    @property
    def plugin_names_outside_the_method(self) -> list[str]:
        links = [name for hop in self.hops.values() for name in (hop.kind, hop.codec)]
        return [self.model.name, self.data.partition, *links]

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.participants > self.clients:
            raise ValueError(
                f"clients-per-round ({self.participants}) is above clients ({self.clients})"
            )
        if not (self.steps or self.rounds or self.budget_s):
            raise ValueError("steps must be at least 1, unless budget-s is given")
        if self.cell.radius_m and any(hop.client_distances_m for hop in self.hops.values()):
            raise ValueError("Give cell.radius-m or client-distances-m, not both")
        if self.data.partition == "files" and len(self.data.files) != self.clients:
            raise ValueError(f"There are {len(self.data.files)} files for {self.clients} clients")
        if self.receivers.differ and self.data.view == "raw":
            raise ValueError("receivers apply to radio frames, not to data.view=raw")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum applies to optimizer=sgd only")
        return self
