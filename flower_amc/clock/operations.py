"""Floating-point operations as torch's FlopCounterMode counts them: products and convolutions."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from flower_amc.randomness import drawn_alone

_FRAMES_COUNTED = 2


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[Work] = []


_thread = _Thread()


class Work:
    """While it is entered, it gets the operations of this thread, and any outer one does not."""

    flops = 0.0
    frames = 0  # that went through a model's first stage, to be trained on

    def __enter__(self) -> Self:
        _thread.entered.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _thread.entered.pop()


def spend(flops: float) -> None:
    """Charge the client or server whose code is running for operations outside its learners."""
    if not 0 <= flops < float("inf"):
        raise ValueError(f"spend takes a number of operations, not {flops}")
    _charge(_thread.entered, float(flops))


def _charge(entered: list[Work], flops: float) -> None:
    if entered:
        entered[-1].flops += flops


def _recurrent(
    passes: int, inputs: Tensor, first: Any, second: Any, *rest: Any, **more: Any
) -> int:
    """Each step multiplies by each matrix. cuDNN has them as a list, and oneDNN two."""
    weights = first if isinstance(first, list) else [first, second]
    return 2 * passes * inputs.shape[:-1].numel() * sum(w.numel() for w in weights if w.dim() == 2)


class OperationCounter(TorchDispatchMode):
    """FlopCounterMode's formulas. That class itself imports the compiler, which takes seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.formulas, self.flops = FlopCounterMode(display=False).flop_registry, 0
        aten = torch.ops.aten
        for way, passes in (("", 1), ("_backward", 2)):  # fused kernels that it passes over
            on_gpus = self.formulas[getattr(aten, f"_scaled_dot_product_flash_attention{way}")]
            self.formulas[getattr(aten, f"_scaled_dot_product_flash_attention_for_cpu{way}")] = (
                on_gpus
            )
            for name in ("mkldnn_rnn_layer", "_cudnn_rnn"):
                self.formulas[getattr(aten, name + way)] = partial(_recurrent, passes)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.is_inference_mode_enabled():  # where a layer comes whole, not as its products
            with self:
                if (result := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        result = func(*args, **(kwargs or {}))
        if formula := self.formulas.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result


@contextmanager
def _plainly(module: nn.Module) -> Iterator[None]:
    """In eval mode and without cuDNN, a module runs the textbook's operations."""
    before: list[Any] = [(torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)]
    before += [(layer, "training", layer.training) for layer in module.modules()]
    try:
        for owner, name, _ in before:
            setattr(owner, name, False)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for owner, name, value in before:
            setattr(owner, name, value)


class Operations(NamedTuple):
    """A frame."""

    forward: float
    backward: float


def count(module: nn.Module, inputs: Tensor) -> Operations:
    """Of training on such inputs. The module, its gradients and all generators stay as they are."""
    if inputs.is_mps:  # Apple's GPU has kernels of its own, for which torch has no formulas
        module, inputs = copy.deepcopy(module).cpu(), inputs.cpu()
    with drawn_alone("operations"), _plainly(module), OperationCounter() as counter:
        leaf = inputs[:_FRAMES_COUNTED].detach().clone().requires_grad_(inputs.requires_grad)
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        outputs = torch.func.functional_call(module, buffers, leaf.clone())
        forward = counter.flops
        if outputs.requires_grad:
            wanted = [each for each in (leaf, *module.parameters()) if each.requires_grad]
            torch.autograd.grad(outputs.sum(), wanted, allow_unused=True)
    return Operations(forward / len(leaf), (counter.flops - forward) / len(leaf))


class Meter:
    """A forward hook that spends a module's operations, which it counts once for each shape."""

    def __init__(self, module: nn.Module, is_first: bool) -> None:
        self._is_first = is_first
        self._parameters, self._counts = list(module.parameters()), dict[tuple, Operations]()

    def __call__(self, module: nn.Module, arguments: tuple[Tensor], outputs: Tensor) -> None:
        if not (entered := _thread.entered) or not len(inputs := arguments[0]):
            return
        if torch._C._are_functorch_transforms_active():  # vmap hides the batch
            return
        key = inputs.shape[1:], inputs.requires_grad, *[p.requires_grad for p in self._parameters]
        if key not in self._counts:
            _thread.entered = []  # or the count would count itself
            try:
                self._counts[key] = count(module, inputs)
            finally:
                _thread.entered = entered
        forward, backward = (flops * len(inputs) for flops in self._counts[key])
        entered[-1].flops += forward
        entered[-1].frames += len(inputs) * (self._is_first and torch.is_grad_enabled())
        if outputs.requires_grad:  # for a GPU, torch calls it on a thread of its own
            outputs.register_hook(lambda _: _charge(entered, backward))
