"""The work as anyone would write it in plain PyTorch: model, data, link noise, and a bare loop."""

import functools
import time

import torch
from torch import nn

LR, FRAMES = 0.004, 6400


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        return torch.relu_(self.body(x) + self.shortcut(x))


def lower_segment(width):
    stem = nn.Conv2d(1, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
    return nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), Block(width, width), Block(width, width))


def resnet18(width, classes=3):
    stages = [
        nn.Sequential(Block(n * width, 2 * n * width, 2), Block(2 * n * width, 2 * n * width))
        for n in (1, 2, 4)
    ]
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes))
    return nn.Sequential(lower_segment(width), *stages, head)


@functools.cache
def frames(device):
    """Made once a process. A step's time does not depend on the pixels."""
    images = torch.rand(FRAMES, 1, 64, 64, device=device) * 2 - 1
    return images, torch.randint(3, (FRAMES,), device=device)


def batch(size, device="cpu"):
    rows = torch.randint(FRAMES, (size,), device=device)
    return frames(device)[0][rows], frames(device)[1][rows]


def uplink(x):
    return x + 0.1**0.5 * torch.randn_like(x)


def at_40_db(x):
    return x + 0.01 * x.std(correction=0) * torch.randn_like(x)


def over(link, state):
    noisy = {k: link(v) if v.is_floating_point() else v for k, v in state.items()}
    return {k: v.abs() if k.endswith("running_var") else v for k, v in noisy.items()}


def step(model, optimizer, images, labels):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


def seconds_per_round(play, rounds, finish=lambda: None):
    """The first round warms up, and is not counted."""
    play()
    finish()
    start = time.perf_counter()
    for _ in range(rounds - 1):
        play()
    finish()
    return (time.perf_counter() - start) / (rounds - 1)


def measure(work):
    """The same training steps on one model, with no link, no messages and no averaging."""
    model = resnet18(work.width).to(work.device)
    optimizer = torch.optim.SGD(model.parameters(), LR)

    def play():
        for _ in range(work.clients if work.method == "fedavg" else 1):
            step(model, optimizer, *batch(work.batch, work.device))

    return seconds_per_round(play, work.rounds, torch.get_device_module(work.device).synchronize)
