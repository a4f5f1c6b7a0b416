"""Whether a frame is like a model's own, by its distance to them at the classifier's input."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from flower_amc.data.frames import Dataset, Frames
from flower_amc.metrics.batches import batches_of, evaluating
from flower_amc.models import Blueprint
from flower_amc.randomness import generator

MOST_DECLINED = 0.02

_MOST_FRAMES = 1000  # to describe the classes, and as many to set the threshold
_FRAMES_A_CLASS = 100
_MOST_FEATURES = 1024
_RIDGE = 1e-3


def logits_and_features(model: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Features are the inputs of the last nn.Linear that it calls, or else the logits."""
    seen: list[Tensor] = []
    layers = [each for each in model.modules() if isinstance(each, nn.Linear)]
    hooks = [
        each.register_forward_pre_hook(lambda _, given: seen.extend(given[:1])) for each in layers
    ]
    try:
        logits = model(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    fits = seen and len(seen[-1]) == len(logits) and seen[-1][0].numel() <= _MOST_FEATURES
    return logits.cpu(), (seen[-1] if fits else logits).flatten(1).cpu().double()


@dataclass(frozen=True)
class Familiar:
    """Mahalanobis distance to the nearest class, under one covariance for all."""

    means: Tensor
    whitening: Tensor
    threshold: Tensor

    def distances(self, features: Tensor) -> Tensor:
        whitening = self.whitening.double()
        return torch.cdist(features @ whitening, self.means.double() @ whitening).amin(1)

    def declines(self, features: Tensor) -> np.ndarray:
        return (self.distances(features) > self.threshold).numpy()


def _some_features(model: nn.Module, frames: Frames, blueprint: Blueprint) -> tuple[Tensor, Tensor]:
    count = max(_MOST_FRAMES, _FRAMES_A_CLASS * len(blueprint.classes))
    some = frames[generator("familiar").permutation(len(frames))[:count]]
    with evaluating(model):
        found = [
            logits_and_features(model, batch.inputs)[1] for batch in batches_of(some, blueprint)
        ]
    return torch.cat(found), torch.from_numpy(some.labels)


def measure_familiar(model: nn.Module, dataset: Dataset, blueprint: Blueprint) -> Familiar | None:
    """None if the validation frames are too few to promise `MOST_DECLINED`."""
    if len(dataset.validation) * MOST_DECLINED < 1:
        return None
    features, labels = _some_features(model, dataset.train, blueprint)
    present, labels = labels.unique(return_inverse=True)
    means = torch.stack([features[labels == at].mean(0) for at in range(len(present))])
    covariance = torch.atleast_2d(torch.cov((features - means[labels]).T))
    if not (covariance.isfinite().all() and covariance.trace() > 0):
        return None
    variances, axes = torch.linalg.eigh(covariance)
    whitening = axes / (variances.clamp(min=0) + _RIDGE * variances.mean()).sqrt()
    familiar = Familiar(means.float(), whitening.float().contiguous(), torch.zeros(1))
    held_out = familiar.distances(_some_features(model, dataset.validation, blueprint)[0])
    # Half the share, so that other frames seldom pass the whole of it by chance.
    declined = int(len(held_out) * MOST_DECLINED / 2)
    return Familiar(familiar.means, familiar.whitening, held_out.sort().values[-1 - declined, None])
