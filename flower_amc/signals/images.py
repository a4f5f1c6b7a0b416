"""Constellation images."""

import torch

IMAGE_SIZE = 64
IMAGE_EXTENT = 2.0


def constellation_images(iq: torch.Tensor) -> torch.Tensor:
    """Frames (N, L, 2) at unit RMS to images (N, 1, 64, 64), with Q by row and I by column.

    Each is a histogram over ±2, divided by its largest count and mapped to [-1, 1].
    """
    side = IMAGE_SIZE + 2  # a border, cut off below, takes the samples beyond the edge
    bins = (iq * (IMAGE_SIZE / (2 * IMAGE_EXTENT))).add_(side / 2).clamp_(0, side - 1).int()
    cells = torch.add(bins[..., 0], bins[..., 1], alpha=side).long()
    counts = iq.new_zeros(len(iq), side * side)
    counts.scatter_add_(1, cells, iq.new_ones(()).expand(cells.shape))
    inside = counts.view(-1, side, side)[:, 1:-1, 1:-1]
    half_peak = inside.amax((1, 2), keepdim=True).clamp_(min=1).div_(2)
    images = (inside / half_peak).sub_(1)
    return images.view(-1, IMAGE_SIZE, IMAGE_SIZE, 1).permute(0, 3, 1, 2)  # channels-last already
