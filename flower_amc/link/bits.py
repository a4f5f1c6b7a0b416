"""The bits that things need. Shapes, types and ranges are a format that both ends know."""

import math

import torch
from torch import Tensor


def float_bits(tensor: Tensor) -> int:
    return 8 * tensor.nbytes


def range_bits(low: int, high: int) -> int:
    """Of one whole number. The range takes in zero, or a constant would cross for free."""
    return max(1, (max(high, 0) - min(low, 0)).bit_length())


def integer_bits(tensor: Tensor, least: int = 1) -> int:
    """Of them all, each at the width that the tensor's range needs, or at `least`."""
    if not tensor.numel():
        return 0
    if tensor.dtype is torch.bool:
        return tensor.numel() * least
    low, high = torch.aminmax(tensor.long())
    return tensor.numel() * max(least, range_bits(int(low), int(high)))


def choice_bits(size: int, chosen: int) -> int:
    """Of the number that says which `chosen` of `size` positions: ⌈log2 C(size, chosen)⌉."""
    ways = math.lgamma(size + 1) - math.lgamma(chosen + 1) - math.lgamma(size - chosen + 1)
    return math.ceil(ways / math.log(2) - 1e-7)  # a power of two must not round up
