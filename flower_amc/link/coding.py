"""A hop's codec at work on one transmission's tensors: its code, its cost and its error."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from flower_amc import plugins
from flower_amc.errors import RunError
from flower_amc.gpu import moved
from flower_amc.link.bits import choice_bits, integer_bits
from flower_amc.link.codecs import Code
from flower_amc.link.kinds import codec_class
from flower_amc.link.transmission import Transmission
from flower_amc.randomness import generator

Tensors = Mapping[str, Tensor]


def real_floats(tensors: Tensors) -> dict[str, Tensor]:
    """The tensors that a link may change, with a last axis for the parts of a complex one."""
    return {
        name: tensor if tensor.is_floating_point() else torch.view_as_real(tensor)
        for name, tensor in tensors.items()
        if (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel()
    }


def like(sent: Tensor, arrived: Tensor) -> Tensor:
    """Real values, back in the shape and type that were sent."""
    if arrived.dtype == sent.dtype and arrived.shape == sent.shape:
        return arrived
    if sent.is_complex():
        return torch.view_as_complex(like(torch.view_as_real(sent), arrived).contiguous())
    return arrived.to(sent.dtype).reshape(sent.shape)


def _fault_in(code: Code, shape: torch.Size) -> str | None:
    """What would let the code carry more than is booked for it."""
    if not isinstance(code, Code) or not all(isinstance(p, Tensor | None) for p in code):
        return "encode must return a Code of torch tensors"
    if code.values is not None and not code.values.is_floating_point():
        return "`values` must be real floats"
    if any(p is not None and (p.is_floating_point() or p.is_complex()) for p in code[1:3]):
        return "`integers` and `positions` must have an integer type"
    if (positions := code.positions) is not None and positions.numel():
        if positions.dim() != 2 or len(positions) != shape[0] or (positions.diff() <= 0).any():
            return "`positions` must have one ascending row for each frame"
        if positions[:, 0].min() < 0 or positions[:, -1].max() >= math.prod(shape[1:]):
            return "`positions` must lie within a frame"
    return None


class Coded:
    """Float tensors as they leave the sender: `values` for the physical layer, the rest as bits."""

    def __init__(self, floats: Sequence[Tensor], transmission: Transmission) -> None:
        self.hop, self.codec = transmission.hop, codec_class(transmission.hop)
        self.values, self.integers, self.bits = list(floats), 0, 0
        self.codes: list[tuple[Code, torch.Size]] = []
        if self.codec is None:
            return
        encoder, rng = self.codec(self.hop), generator(transmission.codec_key, "codec")
        is_plugin = plugins.is_reference(self.hop.codec)
        for tensor in floats:
            frames = tensor if transmission.batch and tensor.dim() > 1 else tensor[None]
            # A copy for a plug-in, which might write to what others share.
            code = encoder.encode(frames.clone() if is_plugin else frames, rng)
            if is_plugin and (fault := _fault_in(code, frames.shape)):
                raise RunError(f"{self.codec.__name__}: {fault}.")
            self.codes.append((code, frames.shape))
            self._count(code, frames.shape)
        self.values = [code.values for code, _ in self.codes if _has_values(code)]

    def _count(self, code: Code, shape: torch.Size) -> None:
        if code.integers is not None:
            self.integers += code.integers.numel()
            self.bits += integer_bits(code.integers)
        if code.positions is not None:
            self.bits += shape[0] * choice_bits(math.prod(shape[1:]), code.positions.shape[-1])
        if code.scales is not None:
            self.bits += code.scales.numel() * self.hop.scale_bits

    def decoded(self, arrived: Sequence[Tensor]) -> list[Tensor]:
        """The tensors, given what arrived of `values`."""
        if self.codec is None:
            return list(arrived)
        decoder, values = self.codec(self.hop), iter(arrived)
        tensors = []
        for code, shape in self.codes:
            code = code._replace(values=next(values)) if _has_values(code) else code
            tensors.append(decoder.decode(code, shape))
            if not isinstance(tensors[-1], Tensor) or tensors[-1].numel() != shape.numel():
                raise RunError(f"{self.codec.__name__}: decode must return {tuple(shape)} values.")
        return tensors


def _has_values(code: Code) -> bool:
    return code.values is not None and code.values.numel() > 0


def without_noise(tensors: Tensors, transmission: Transmission) -> dict[str, Tensor]:
    """What the sender knows that the codec and the rounding leave of the tensors."""
    floats = real_floats(tensors)
    coded = Coded(list(floats.values()), transmission)
    left = coded.decoded(transmission.open_link().rounded(coded.values))
    return {**tensors, **{k: like(tensors[k], t) for k, t in zip(floats, left, strict=True)}}


def fed_back(
    tensors: Tensors, residuals: Tensors, transmission: Transmission
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Error feedback: the tensors plus what earlier transmissions lost, and what this one will."""
    floats, owed = real_floats(tensors), dict(tensors)
    for name in floats:
        if name in residuals and residuals[name].shape == owed[name].shape:
            owed[name] = owed[name] + moved(residuals[name], owed[name].device)
    left = without_noise(owed, transmission)
    return owed, {name: owed[name] - left[name] for name in floats}
