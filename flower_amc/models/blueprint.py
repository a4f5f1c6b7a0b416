"""Which model, for which data: enough to build it anywhere with the same initial weights."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import nn

from flower_amc import plugins
from flower_amc.data.frames import FrameSize, input_shape
from flower_amc.errors import InputError, nearest
from flower_amc.gpu import moved
from flower_amc.machine import pick_device, require_memory
from flower_amc.models.cosines import cosines
from flower_amc.models.deepset import deepset, deepset_invariant
from flower_amc.models.graphs import with_graphs
from flower_amc.models.heap_guard import with_heap_guard
from flower_amc.models.layouts import with_layouts
from flower_amc.models.mlp import mlp
from flower_amc.models.pet_cgdnn import pet_cgdnn
from flower_amc.models.resnet import cnn1d, resnet18
from flower_amc.models.weights import load_weights
from flower_amc.randomness import drawn_alone, seeded_globals
from flower_amc.settings import Section, Settings
from flower_amc.signals.symmetry import turned_at_random

Factory = Callable[..., Iterable[nn.Module]]

MODELS: dict[str, tuple[Factory, str | None]] = {
    "resnet18": (resnet18, "image"),
    "cnn1d": (cnn1d, "iq"),
    "pet-cgdnn": (pet_cgdnn, "iq"),
    "deepset": (deepset, "iq"),
    "deepset-invariant": (deepset_invariant, "iq"),
    "cosines": (cosines, "iq"),
    "mlp": (mlp, None),
}


def placed(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """On the device, and channels-last if it is a batch of maps: convolutions are quicker so."""
    layout = torch.channels_last if tensor.dim() == 4 else torch.preserve_format
    return moved(tensor, device).to(memory_format=layout)


def find_model(name: str) -> tuple[Factory, str | None]:
    """The function that makes its stages, and the view that they need."""
    if plugins.is_reference(name):
        factory = plugins.load(name)
        return factory, getattr(factory, "view", None)
    if name not in MODELS:
        raise InputError(
            f"Unknown model '{name}'.{nearest(name, MODELS)} "
            f"Choose from {', '.join(MODELS)}, or give FILE.py:function."
        )
    return MODELS[name]


def options_class(factory: Factory) -> type[Section]:
    return getattr(factory, "Options", Section)


@dataclass(frozen=True)
class Blueprint:
    settings: Settings
    classes: tuple[str, ...]
    frame_length: FrameSize
    # In place of the seed's, where a caller gave other ones. Clients do not have them.
    first_weights: Mapping[str, torch.Tensor] | None = field(default=None, compare=False)

    @cached_property
    def _factory(self) -> tuple[Factory, str | None]:
        return find_model(self.settings.model.name)

    @cached_property
    def view(self) -> str:
        needed, asked = self._factory[1], self.settings.data.view
        if asked == "raw" and "raw_shape" in inspect.signature(self._factory[0]).parameters:
            return asked
        if needed and asked not in ("auto", needed):
            raise InputError(f"Model {self.settings.model.name} needs data.view={needed}.")
        return needed or ("image" if asked == "auto" else asked)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return input_shape(self.view, self.frame_length)

    @cached_property
    def device(self) -> torch.device:
        return pick_device(self.settings.device)

    def augmented(self, inputs: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
        """A training batch, as `data.augment` asks."""
        if (kind := self.settings.data.augment) == "none":
            return inputs
        return turned_at_random(inputs, self.classes, rng, in_time=kind == "symmetry+time")

    def _stages(self) -> nn.Sequential:
        factory = self._factory[0]
        offered: dict[str, object] = {
            "classes": len(self.classes),
            "width": self.settings.model.width,
            "shape": self.input_shape,
            "norm": self.settings.model.norm,
            "raw_shape": self.input_shape if self.view == "raw" else (),
        }
        if hasattr(factory, "Options"):
            offered["options"] = options_class(factory).picked(self.settings.model.options)
        wanted = inspect.signature(factory).parameters
        return nn.Sequential(*factory(**{k: v for k, v in offered.items() if k in wanted}))

    def build(self) -> nn.Sequential:
        """The whole model with the seed's initial weights. A slice of it keeps their names."""
        with drawn_alone(self.settings.seed, "weights"):
            model = self._stages().to(self.device)
        if self.first_weights:
            load_weights(model.state_dict(), self.first_weights)
        for parameter in model.parameters():
            parameter.data = placed(parameter.data, self.device)
        with_heap_guard(model)
        # The layouts are proven for the maps of constellation images alone.
        if self.settings.speedup != "none" and self.view == "image" and self.device.type == "cpu":
            with_layouts(model)
        if self.settings.speedup == "graphs" and self.device.type == "cuda":
            with_graphs(model)
        return model

    def _weight_bytes(self) -> int:
        """Without building them. 0 for a model that needs real values to be made."""
        try:
            with torch.device("meta"), seeded_globals("layout"):
                return sum(parameter.nbytes for parameter in self._stages().parameters())
        except Exception:
            return 0

    def check(self, frames_at_once: int = 0) -> int:
        """Refuse a model that cannot be built, cut or held in memory. Returns a trainer's bytes.

        So many frames are to pass through it without gradients.
        """
        name, cut = self.settings.model.name, self.settings.model.cut
        remedy = "Lower model.width, batch-size or data.frame-length."
        require_memory(4 * self._weight_bytes(), "This model", remedy)
        kept = []  # what the backward pass keeps of two frames
        try:
            model = self.build()
            weights = {tensor.data_ptr() for tensor in model.parameters()}  # and views of them
            with torch.autograd.graph.saved_tensors_hooks(
                lambda x: kept.append(0 if x.is_leaf or x.data_ptr() in weights else x.nbytes),
                lambda x: x,
            ):
                logits = model(placed(torch.ones(2, *self.input_shape), self.device))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Model {name} must give a sequence of stages that takes frames of shape "
                f"{self.input_shape}. {plugins.explain(error)}"
            ) from error
        if logits.shape != (2, len(self.classes)):
            raise InputError(
                f"Model {name} gives outputs of shape {tuple(logits.shape[1:])} a frame, "
                f"but there are {len(self.classes)} classes."
            )
        if cut >= max(len(model), 2):
            raise InputError(f"model.cut is {cut}, but {name} can be cut at 1 to {len(model) - 1}.")
        needed = 4 * sum(p.nbytes for p in model.parameters())
        needed += sum(kept) * self.settings.batch_size // 2
        require_memory(needed, "Training this model", remedy)
        widest = max(kept, default=0) // 2  # a layer's inputs, outputs and shortcut live together
        require_memory(
            3 * widest * frames_at_once, "Estimating its statistics", "Set recalibrate=false."
        )
        return needed
