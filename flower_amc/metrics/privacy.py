"""What a server can learn of frames from what it receives. These are attacks, not guarantees."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from flower_amc.randomness import generator

LEAST_FRAMES_A_CLASS = 4

_BATCH = 64
_HIDDEN = 32


def _centred_distances(rows: torch.Tensor) -> torch.Tensor:
    count, rows = len(rows), rows.flatten(1).double()
    rows = rows - rows[0]  # so that equal rows are exactly no distance apart
    distances = torch.cdist(rows, rows).fill_diagonal_(0)
    sums = distances.sum(1) / (count - 2)
    grand = distances.sum() / ((count - 1) * (count - 2))
    return (distances - sums - sums[:, None] + grand).fill_diagonal_(0)


def distance_correlation(x: torch.Tensor, y: torch.Tensor, labels: torch.Tensor) -> float:
    """Székely and Rizzo's bias-corrected statistic, rooted, as the mean within the classes.

    It is 1 for a copy, and 0 if `y` tells no more of `x` than the label does. The uncorrected one
    nears 1 for any two sets of many dimensions.
    """
    total, frames = 0.0, 0
    for label in labels.unique():
        rows = labels == label
        if (count := int(rows.sum())) >= LEAST_FRAMES_A_CLASS:
            a, b = _centred_distances(x[rows]), _centred_distances(y[rows])
            scale = float(a.norm() * b.norm())
            total += count * float((a * b).sum()) / scale if scale else 0.0
            frames += count
    return max(0.0, total / frames) ** 0.5


def class_means(values: torch.Tensor, labels: torch.Tensor, classes: int) -> torch.Tensor:
    return torch.stack([values[labels == label].mean(0) for label in range(classes)]).nan_to_num()


class Decoder(nn.Module):
    """From received values to a frame, each as its departure from its class's mean."""

    def __init__(self, received: torch.Tensor, target: torch.Size) -> None:
        super().__init__()
        shape, self.target = received.shape[1:], target
        self.deviation = received.std().clamp(min=1e-12)
        self.gain = nn.Parameter(torch.ones(target))  # lets it learn where frames never vary
        last: nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.ConvTranspose2d | nn.Linear
        if (
            len(shape) == len(target) in (2, 3)
            and target[-1] % shape[-1] == 0
            and len(set(shape[1:])) == 1
        ):
            conv, widen = (
                (nn.Conv2d, nn.ConvTranspose2d)
                if len(shape) == 3
                else (nn.Conv1d, nn.ConvTranspose1d)
            )
            stride = target[-1] // shape[-1]
            hidden = max(8, min(_HIDDEN * 2, 4 * stride**2))
            last = widen(hidden, target[0], stride, stride)
            self.body = nn.Sequential(conv(shape[0], hidden, 3, padding=1), nn.SiLU(), last)
        else:
            last = nn.Linear(_HIDDEN, target.numel())
            self.body = nn.Sequential(
                nn.Flatten(), nn.Linear(shape.numel(), _HIDDEN), nn.SiLU(), last
            )
        for parameter in last.parameters():  # so that it starts as the class-mean guess
            nn.init.zeros_(parameter)

    def forward(self, received: torch.Tensor) -> torch.Tensor:
        return self.body(received / self.deviation).view(-1, *self.target) * self.gain


def minimise(
    module: nn.Module, loss_of: Callable[[torch.Tensor], torch.Tensor], frames: int, steps: int
) -> None:
    """Adam on the loss of batches of row numbers, at a rate that falls to zero."""
    optimizer, rng = torch.optim.Adam(module.parameters(), 0.005), generator("attack")
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(torch.from_numpy(rng.integers(frames, size=_BATCH))).backward()
        optimizer.step()
        schedule.step()


class Known(NamedTuple):
    """The attacker's own frames."""

    wanted: torch.Tensor
    received: torch.Tensor
    labels: torch.Tensor


def rebuilt(known: Known, received: torch.Tensor, labels: torch.Tensor, steps: int) -> torch.Tensor:
    """A decoder's guess of the frames behind `received`, given their labels."""
    classes = 1 + int(max(known.labels.max(), labels.max()))
    means, usual = (class_means(values, known.labels, classes) for values in known[:2])
    inputs, residuals = known.received - usual[known.labels], known.wanted - means[known.labels]
    decoder = Decoder(inputs, residuals.shape[1:])

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(decoder(inputs[rows]), residuals[rows])

    minimise(decoder, loss_of, len(inputs), steps)
    return means[labels] + decoder(received - usual[labels]).detach()
