"""A run that has passed every check that can be made before an engine starts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from flower_amc import plugins
from flower_amc.data import Dataset, load_dataset, shared_out
from flower_amc.data.names import joint_classes
from flower_amc.errors import InputError
from flower_amc.link import Transmission, Usage, send
from flower_amc.link.placement import weakest_client
from flower_amc.machine import require_memory
from flower_amc.metrics.statistics import sample_size
from flower_amc.models import Blueprint
from flower_amc.randomness import generator, seeded_globals
from flower_amc.settings import Settings
from flower_amc.strategy import Learner, Method
from flower_amc.strategy.method import require_no_loop_of_its_own
from sim.catalog.methods import complete, find_method
from sim.client_app import NodeFrames
from sim.runs.listeners import OnRow


@dataclass
class Job:
    blueprint: Blueprint
    method: Method
    as_loaded: Dataset | None  # None where the nodes hold the frames
    dataset: Dataset | None  # as the clients have it
    holdings: Sequence[NodeFrames]
    mean_frames: float  # training frames a client
    trainer_bytes: int
    held_bytes: int  # that grow with the clients or the frames
    saved: dict[str, Any] | None = None  # the state to go on from
    on_row: OnRow = field(default=lambda row: None)

    @property
    def settings(self) -> Settings:
        return self.blueprint.settings

    @cached_property
    def private(self) -> bool:
        return self.method.is_private(self.settings)

    @cached_property
    def fingerprints(self) -> dict[str, Any]:
        """Of what the settings only name, so that a resume can tell if it has changed."""
        is_file = self.settings.data.source != "synthetic"
        return {
            "the data": self.as_loaded.fingerprint() if self.as_loaded and is_file else None,
            **plugins.digests(self.settings.plugin_names),
        }

    def delivery(self) -> Usage | None:
        """The cost of broadcasting the final model exactly, at the weakest client's mean rate."""
        stages, hop = self.method.delivered_stages(), self.settings.downlink
        if stages is None:
            return None
        weights = list(Learner(self.blueprint, stages).weights().values())
        kind = "ideal" if hop.kind == "ideal" else "digital"
        exact = hop.model_copy(update={"kind": kind, "bits": 32, "antennas": 1})
        settings = self.settings.model_copy(update={"downlink": exact})
        link = Transmission(settings, "downlink", weakest_client(settings, hop)).open_link()
        return link.carry(weights, generator("unused"))[1]


def _joint_blueprint(settings: Settings, holdings: Sequence[NodeFrames]) -> Blueprint:
    lengths = sorted({str(holding.frame_length) for holding in holdings})
    if len(lengths) > 1:
        raise InputError(
            f"The nodes' frames differ in length ({', '.join(lengths)}): set data.frame-length."
        )
    classes = joint_classes([holding.classes for holding in holdings])
    return Blueprint(settings, classes, holdings[0].frame_length)


def _try_plugin_hops(blueprint: Blueprint) -> None:
    """Refuse a link or a codec that can carry neither inputs, nor smashed data, nor weights."""
    settings = blueprint.settings
    for name, hop in settings.hops.items():
        named = [each for each in (hop.kind, hop.codec) if plugins.is_reference(each)]
        if not named:
            continue
        lower = Learner(blueprint, slice(settings.model.cut))
        inputs = torch.rand(2, *blueprint.input_shape, generator=torch.Generator())
        for payload in ({"x": inputs}, lower.weights(), {"x": lower.forward(inputs)}):
            trial = Transmission(settings, name, 0, batch="x" in payload, own_key="trial")
            try:
                send({k: t.to(blueprint.device).contiguous() for k, t in payload.items()}, trial)
                break
            except Exception as error:
                fault = plugins.explain(error)
        else:
            raise InputError(
                f"The {name} cannot send torch tensors by {' and '.join(named)}: {fault}"
            )


def _own_method(blueprint: Blueprint) -> Method:
    kind = find_method(blueprint.settings.method)
    require_no_loop_of_its_own(kind)
    return kind(blueprint)


def prepare(
    settings: Settings,
    dataset: Dataset | None = None,
    holdings: Sequence[NodeFrames] = (),
    build_method: Callable[[Blueprint], Method] = _own_method,
) -> Job:
    settings = complete(settings)
    shared = None
    if holdings:
        blueprint, frames = _joint_blueprint(settings, holdings), sum(h.frames for h in holdings)
    else:
        dataset = dataset or load_dataset(settings)
        shared = shared_out(dataset, settings)
        blueprint = Blueprint(settings, dataset.classes, dataset.frame_length)
        frames = sum(map(len, shared.shares or ()))
    trainer_bytes = blueprint.check(sample_size(blueprint) if settings.recalibrate else 0)
    try:
        with seeded_globals(settings.seed, "server", 0):
            method = build_method(blueprint)
            blueprint = method.blueprint
            _try_plugin_hops(blueprint)
        held = method.held_bytes(frames * math.prod(blueprint.input_shape) * 4)
    except Exception as error:
        raise InputError(plugins.explain(error)) from error
    # A residual is at most a model or a batch of activations, and a checkpoint copies it twice.
    senders = min(settings.clients, method.schedule(settings)[0] * settings.participants)
    held += senders * trainer_bytes // 4 * sum(h.error_feedback for h in settings.hops.values())
    if settings.deadline_s and method.parallel:  # a call's replies are held to be put in order
        held += settings.participants * Learner(blueprint).nbytes
    require_memory(
        trainer_bytes + held,
        f"Method {settings.method}",
        "Use fewer clients, frames or weights.",
        blueprint.device,
    )
    return Job(
        blueprint, method, dataset, shared, holdings, frames / settings.clients, trainer_bytes, held
    )
