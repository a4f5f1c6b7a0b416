"""The one path for a tensor: codec, then channel, then an event for the ledger."""

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from flower_amc.errors import RunError
from flower_amc.gpu import moved
from flower_amc.link.base import IdealLink, Link
from flower_amc.link.bits import integer_bits, range_bits
from flower_amc.link.coding import Coded, Tensors, like, real_floats
from flower_amc.link.digital import DigitalLink, digital_twin
from flower_amc.link.kinds import KINDS
from flower_amc.link.ledger import Event, Usage
from flower_amc.link.transmission import Transmission
from flower_amc.models.weights import is_variance
from flower_amc.randomness import generator


def send(
    tensors: Tensors, transmission: Transmission, link: Link | None = None
) -> tuple[dict[str, Tensor], Event]:
    """What arrives of named tensors, on their own device, and the event to book.

    A caller that has prepared the link, or wants to know the fade that it drew, passes it in.
    """
    rng, rows = generator(transmission.key), transmission.settings.batch_size
    frames = max(map(len, tensors.values()), default=0) if transmission.in_blocks else 0
    link = link or transmission.open_link()
    state, measures = link.channel_state, link.measures
    if frames > rows:
        received, usage = {name: torch.empty_like(t) for name, t in tensors.items()}, Usage()
        for start in range(0, frames, rows):
            began_s = state.at_s - state.idle_s
            block = {name: tensor[start : start + rows] for name, tensor in tensors.items()}
            own = transmission._replace(shared_key=f"{transmission.codec_key}/{start}")
            link = transmission.open_link()
            link.channel_state, link.measures = state, measures
            arrived, cost = _cross(block, own, link, rng)
            for name, tensor in arrived.items():
                received[name][start : start + rows] = tensor
            state.wait(began_s + state.idle_s + cost.seconds - state.at_s)
            usage = usage.plus(cost)
    else:
        received, usage = _cross(tensors, transmission, link, rng)
    _, hop, client, exchange, name, *_ = transmission
    return received, Event(hop, client, exchange, name, usage, state.idle_s, measures or ())


def _cross(
    tensors: Tensors, transmission: Transmission, link: Link, rng: np.random.Generator
) -> tuple[dict[str, Tensor], Usage]:
    floats, received = real_floats(tensors), dict(tensors)
    coded = Coded(list(floats.values()), transmission)
    link.gain = _draw_gain(link, coded.values, transmission, rng)
    arrived, usage = _carry(link, coded.values, rng) if coded.values else ([], Usage())
    for name, tensor in zip(floats, coded.decoded(arrived), strict=True):
        received[name] = like(tensors[name], tensor.abs() if is_variance(name) else tensor)
    whole = [tensor for name, tensor in tensors.items() if name not in floats]
    costs, count, bits, least = [usage], coded.integers, coded.bits, link.hop.side_bits or 1
    if transmission.classes is None:
        count += sum(tensor.numel() for tensor in whole)
        bits += sum(integer_bits(tensor, least) for tensor in whole)
    elif whole:  # labels ride beside the values, as scale factors do
        least = max(least, range_bits(0, transmission.classes - 1))
        costs.append(link.digital_usage(sum(integer_bits(tensor, least) for tensor in whole)))
    if bits:
        costs.append(_intact(link, count, bits, rng))
    return received, reduce(Usage.plus, costs)


def _draw_gain(
    link: Link, values: list[Tensor], transmission: Transmission, rng: np.random.Generator
) -> float | Tensor:
    one_batch = transmission.batch and len(values) == 1 and values[0].dim() > 1
    if not (transmission.fade_each_frame and one_batch) or isinstance(link, DigitalLink):
        return link.channel_state.draw(link, rng)[0]
    gains = link.channel_state.draw(link, rng, len(values[0]))
    if len(set(gains)) == 1:
        return gains[0]
    each = moved(torch.tensor(gains, dtype=values[0].dtype), values[0].device)
    return each.view(-1, *[1] * (values[0].dim() - 1))


def _carry(
    link: Link, values: list[Tensor], rng: np.random.Generator
) -> tuple[list[Tensor], Usage]:
    if type(link) in KINDS.values():
        return link.carry(values, rng)
    link.measures = None  # its `carry` may read the Usage that it gets from ours
    own_draw, drawn = link.draw_gain, [lambda rng: link.gain]
    if not isinstance(link, DigitalLink):  # a `carry` that draws its fade gets the one on record
        vars(link)["draw_gain"] = lambda rng: (drawn.pop() if drawn else own_draw)(rng)
    # A plug-in might write to what it is given, or to the same buffer next time.
    arrived, usage = link.carry([tensor.clone() for tensor in values], rng)
    vars(link)["draw_gain"] = own_draw
    count = sum(map(torch.numel, values))
    if 0 < usage.values < count:
        raise RunError(
            f"{type(link).__name__}.carry books {usage.values:g} of the {count} values in its "
            "shaped tensors. Count them with numel(), and compress in a codec."
        )
    pairs = zip(values, arrived, strict=True)
    copies = [like(sent, torch.as_tensor(got)).to(sent.device, copy=True) for sent, got in pairs]
    return copies, usage._replace(values=usage.values or count)


def _intact(link: Link, count: int, bits: int, rng: np.random.Generator) -> Usage:
    """The cost of integers and positions, which are digital on any hop."""
    if isinstance(link, IdealLink):
        return link.analog_usage(count)._replace(bits=bits)
    if isinstance(link, DigitalLink):
        return link.with_outages(bits, rng).plus(link.seen_by(count))
    twin = digital_twin(link)
    (twin.gain,) = twin.channel_state.draw(twin, rng)
    return twin.with_outages(bits, rng)._replace(values=count)  # they saw none of the noise


def back_through(
    gradient: Tensor, transmission: Transmission, gain: float, sent: Tensor | None
) -> Tensor:
    """From the gradient at a tensor as it arrived to that at the tensor as it was sent (eq. 9).

    It is the derivative of the fade as drawn and, given `sent`, of the codec. Noise and rounding
    pass it straight through.
    """
    link = transmission.open_link()
    if transmission.hop.fading.startswith("tdl"):  # a note does not hold the subcarriers
        link.channel_state.draw(link, generator(transmission.key))
    link.gain = gain
    if sent is None:
        return link.backward(gradient)
    with torch.enable_grad():
        sent = moved(sent.detach(), gradient.device).requires_grad_()
        coded = Coded([sent], transmission)
        if not coded.values or not coded.values[0].requires_grad:
            return gradient
        values = coded.values[0].clone()
        values.register_hook(link.backward)
        (decoded,) = coded.decoded([values])
        return torch.autograd.grad(like(sent, decoded), sent, gradient)[0]
