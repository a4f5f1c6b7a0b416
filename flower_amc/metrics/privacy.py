"""What a server can learn of frames from what it receives. These are attacks, not guarantees."""

from collections.abc import Callable

import torch
from torch import nn

from flower_amc.randomness import generator

_BATCH = 64
_HIDDEN = 32


def distance_correlation(x: torch.Tensor, y: torch.Tensor) -> float:
    """Székely and Rizzo's bias-corrected statistic, rooted: 0 if independent, 1 if a copy.

    The uncorrected one nears 1 for any two sets of many dimensions.
    """

    def centred(rows: torch.Tensor) -> torch.Tensor:
        count, rows = len(rows), rows.flatten(1).double()
        distances = torch.cdist(rows, rows).fill_diagonal_(0)
        sums = distances.sum(1) / (count - 2)
        grand = distances.sum() / ((count - 1) * (count - 2))
        return (distances - sums - sums[:, None] + grand).fill_diagonal_(0)

    a, b = centred(x), centred(y)
    scale = float(a.norm() * b.norm())
    return max(0.0, float((a * b).sum()) / scale) ** 0.5 if scale else 0.0


class Decoder(nn.Module):
    """From received values to a frame's departure from its class mean."""

    def __init__(self, received: torch.Tensor, target: torch.Size) -> None:
        super().__init__()
        shape, self.target = received.shape[1:], target
        self.mean, self.deviation = received.mean(0), received.std().clamp(min=1e-12)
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
        return self.body((received - self.mean) / self.deviation).view(-1, *self.target) * self.gain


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


def fit_decoder(received: torch.Tensor, residuals: torch.Tensor, steps: int) -> Decoder:
    decoder = Decoder(received, residuals.shape[1:])

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        return nn.functional.mse_loss(decoder(received[rows]), residuals[rows])

    minimise(decoder, loss_of, len(received), steps)
    return decoder.requires_grad_(False)
