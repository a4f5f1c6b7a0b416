"""Residual networks: ResNet-18 on images, and a small one on raw samples."""

import math

import torch
from torch import nn

_MOST_GROUPS = 32


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


class Mean(nn.Module):
    """The mean of each channel over all positions."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(tuple(range(2, x.dim())))


class Arranged(nn.Module):
    """A raw frame of `shape` as maps or as a series, with its channels first."""

    def __init__(self, shape: tuple[int, ...], axes: int) -> None:
        super().__init__()
        self.axes = axes
        self.channels_last = len(shape) > axes and shape[-1] < shape[0]
        self.channels = shape[-1 if self.channels_last else 0] if len(shape) > axes else 1

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.movedim(-1, 1) if self.channels_last else x
        return x.reshape(len(x), *[1] * (self.axes + 2 - x.dim()), *x.shape[1:])


def _norm(kind: str, channels: int, batch_norm: type[nn.Module] = nn.BatchNorm2d) -> nn.Module:
    if kind == "batch":
        return batch_norm(channels)
    return nn.GroupNorm(math.gcd(_MOST_GROUPS, max(1, channels // 2), channels), channels)


def _conv_2d(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)


def _block_2d(inputs: int, outputs: int, norm: str, stride: int = 1) -> Residual:
    body = nn.Sequential(
        _conv_2d(inputs, outputs, 3, stride),
        _norm(norm, outputs),
        nn.ReLU(inplace=True),
        _conv_2d(outputs, outputs, 3),
        _norm(norm, outputs),
    )
    if stride == 1:
        return Residual(body, nn.Identity())
    return Residual(body, nn.Sequential(_conv_2d(inputs, outputs, 1, stride), _norm(norm, outputs)))


def resnet18(
    classes: int, width: int, norm: str = "batch", raw_shape: tuple[int, ...] = ()
) -> list[nn.Module]:
    """Four residual stages, the first with the stem, and the classifier. Standard at width 64."""
    front = [Arranged(raw_shape, 2)] if raw_shape else []
    stem = [
        *front,
        _conv_2d(front[0].channels if front else 1, width, 7, 2),
        _norm(norm, width),
        nn.MaxPool2d(3, 2, padding=1),
        nn.ReLU(),  # commutes with the maximum, and has a quarter of the values after it
    ]
    stages: list[nn.Module] = [
        nn.Sequential(*stem, *(_block_2d(width, width, norm) for _ in range(2)))
    ]
    for inputs in (width, 2 * width, 4 * width):
        outputs = 2 * inputs
        stages.append(
            nn.Sequential(_block_2d(inputs, outputs, norm, 2), _block_2d(outputs, outputs, norm))
        )
    return [*stages, nn.Sequential(Mean(), nn.Linear(8 * width, classes))]


def _conv_1d(inputs: int, outputs: int, norm: str, taps: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv1d(inputs, outputs, taps, stride, padding=taps // 2, bias=False)
    return nn.Sequential(convolution, _norm(norm, outputs, nn.BatchNorm1d))


def _block_1d(inputs: int, outputs: int, norm: str) -> Residual:
    body = nn.Sequential(
        _conv_1d(inputs, outputs, norm, 5, 2),
        nn.ReLU(inplace=True),
        _conv_1d(outputs, outputs, norm, 5),
    )
    return Residual(body, _conv_1d(inputs, outputs, norm, 1, 2))


def cnn1d(
    classes: int, width: int, norm: str = "batch", raw_shape: tuple[int, ...] = ()
) -> list[nn.Module]:
    """Three residual stages over time, each halving the length, and the classifier."""
    front = [Arranged(raw_shape, 1)] if raw_shape else []
    stem = _conv_1d(front[0].channels if front else 2, width, norm, 7), nn.ReLU(inplace=True)
    return [
        nn.Sequential(*front, *stem, _block_1d(width, width, norm)),
        _block_1d(width, 2 * width, norm),
        _block_1d(2 * width, 4 * width, norm),
        nn.Sequential(Mean(), nn.Linear(4 * width, classes)),
    ]
