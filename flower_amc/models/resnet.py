"""Residual networks: ResNet-18 on images, and a small one on raw samples."""

import torch
from torch import nn

from flower_amc.models.stages import LargeMaps, Residual, SmallMaps, StemPool
from flower_amc.models.volumes import Conv, Norm


class Mean(nn.Module):
    """The mean of each channel over all positions."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(tuple(range(2, x.dim())))


def _block_2d(inputs: int, outputs: int, stride: int = 1) -> Residual:
    body = nn.Sequential(
        Conv(inputs, outputs, 3, stride),
        Norm(outputs),
        nn.ReLU(inplace=True),
        Conv(outputs, outputs, 3),
        Norm(outputs),
    )
    if stride == 1:
        return Residual(body, nn.Identity())
    return Residual(body, nn.Sequential(Conv(inputs, outputs, 1, stride), Norm(outputs)))


def resnet18(classes: int, width: int) -> list[nn.Module]:
    """Four residual stages, the first with the stem, and the classifier. Standard at width 64."""
    stem = [
        Conv(1, width, 7, 2),
        Norm(width),
        StemPool(3, 2, padding=1),
        nn.ReLU(),  # commutes with the maximum, and has a quarter of the values after it
    ]
    stages: list[nn.Module] = [LargeMaps(*stem, _block_2d(width, width), _block_2d(width, width))]
    for inputs in (width, 2 * width, 4 * width):
        outputs = 2 * inputs
        stages.append(SmallMaps(_block_2d(inputs, outputs, 2), _block_2d(outputs, outputs)))
    return [*stages, nn.Sequential(Mean(), nn.Linear(8 * width, classes))]


def _conv_1d(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv1d(inputs, outputs, taps, stride, padding=taps // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(outputs))


def _block_1d(inputs: int, outputs: int) -> Residual:
    body = nn.Sequential(
        _conv_1d(inputs, outputs, 5, 2), nn.ReLU(inplace=True), _conv_1d(outputs, outputs, 5)
    )
    return Residual(body, _conv_1d(inputs, outputs, 1, 2))


def cnn1d(classes: int, width: int) -> list[nn.Module]:
    """Three residual stages over time, each halving the length, and the classifier."""
    return [
        nn.Sequential(_conv_1d(2, width, 7), nn.ReLU(inplace=True), _block_1d(width, width)),
        _block_1d(width, 2 * width),
        _block_1d(2 * width, 4 * width),
        nn.Sequential(Mean(), nn.Linear(4 * width, classes)),
    ]
