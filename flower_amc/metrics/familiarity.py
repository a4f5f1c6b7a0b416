"""Whether a frame is like a model's own.

A model keeps only what tells its classes apart, so plain traits of the signal join its features.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from flower_amc.captures.gaussian import is_gaussian
from flower_amc.data.frames import Dataset, Frames
from flower_amc.metrics.batches import evaluating, inputs_of
from flower_amc.models import Blueprint
from flower_amc.randomness import generator

MOST_DECLINED = 0.02

_LEAST_FRAMES = 600  # to describe the classes, and as many to set the threshold
_FRAMES_A_CLASS = 200
_SAMPLES_A_CLASS = 1 << 15
_MOST_FEATURES = 128
_TRAITS, _WEIGHT_OF_A_TRAIT = 12, 3.0
_RIDGE = 0.003


@lru_cache(maxsize=4)
def _projection(width: int) -> Tensor:
    return torch.from_numpy(generator("features").normal(size=(width, _MOST_FEATURES)))


def _traits(iq: np.ndarray) -> np.ndarray:
    """Of frames at unit RMS: their envelope, the lines in their powers, and their bandwidth."""
    sizes, length = abs(iq), iq.shape[1]
    traits = list(np.quantile(sizes, [0.05, 0.25, 0.5, 0.75, 0.95], axis=1))
    for power in (iq, (square := iq * iq), square * square):
        traits.append(abs(np.fft.fft(power, 2 * length)).max(1) / abs(power).sum(1).clip(1e-9))
    traits += [abs(np.vecdot(iq[:, lag:], iq[:, :-lag])) / length for lag in (1, 2, 4, 7)]
    return np.stack(traits, 1)


def logits_and_features(
    model: nn.Module, iq: np.ndarray, blueprint: Blueprint
) -> tuple[Tensor, Tensor]:
    """The model's own features are the inputs of its last nn.Linear, or else its logits."""
    seen: list[Tensor] = []
    layers = [each for each in model.modules() if isinstance(each, nn.Linear)]
    hooks = [
        each.register_forward_pre_hook(lambda _, given: seen.extend(given[:1])) for each in layers
    ]
    try:
        with evaluating(model):
            logits = model(inputs_of(iq, blueprint))
    finally:
        for hook in hooks:
            hook.remove()
    fits = seen and seen[-1].dim() == 2 and len(seen[-1]) == len(logits)
    features = (seen[-1] if fits else logits).cpu().double()
    if features.shape[1] > _MOST_FEATURES:
        features = features @ _projection(features.shape[1])
    if np.iscomplexobj(iq):
        features = torch.cat([features, torch.from_numpy(_traits(iq))], 1)
    return logits.cpu(), features


@dataclass(frozen=True)
class Familiar:
    """Mahalanobis's distance to the nearest class, each with a covariance of its own."""

    means: Tensor
    whitenings: Tensor
    like_noise: Tensor  # by class, such as OFDM
    threshold: Tensor

    def distances(self, features: Tensor) -> Tensor:
        return ((features.float() - self.means[:, None]) @ self.whitenings).norm(dim=2).amin(0)

    def declines(self, features: Tensor) -> np.ndarray:
        return (self.distances(features) > self.threshold).numpy()


def _some_features(model: nn.Module, frames: Frames, blueprint: Blueprint) -> tuple[Tensor, Tensor]:
    count = max(_LEAST_FRAMES, _FRAMES_A_CLASS * len(blueprint.classes))
    some = frames[generator("familiar").permutation(len(frames))[:count]]
    batches = np.split(some.iq, range(size := blueprint.settings.batch_size, len(some), size))
    found = [logits_and_features(model, iq, blueprint)[1] for iq in batches]
    return torch.cat(found), torch.from_numpy(some.labels)


def _is_like_noise(frames: Frames, label: int) -> bool:
    """At its best SNRs."""
    rows = np.flatnonzero(frames.labels == label)
    rows = rows[np.argsort(-np.nan_to_num(frames.snr_db[rows]), kind="stable")]
    best = frames.iq[rows[: min(1 + len(rows) // 4, 1 + _SAMPLES_A_CLASS // frames.iq.shape[1])]]
    return bool(len(best)) and np.iscomplexobj(best) and is_gaussian(best)


def measure_familiar(model: nn.Module, dataset: Dataset, blueprint: Blueprint) -> Familiar | None:
    """None if the validation frames are too few to promise `MOST_DECLINED`."""
    if len(dataset.validation) * MOST_DECLINED < 1:
        return None
    features, labels = _some_features(model, dataset.train, blueprint)
    scales, learnt = (
        features.std(0),
        features.shape[1] - _TRAITS * np.iscomplexobj(dataset.train.iq),
    )
    scales[:learnt] = _WEIGHT_OF_A_TRAIT * scales[:learnt].mean()
    features = features / scales.clamp_(min=1e-6)
    groups = [own for own in (features[labels == at] for at in labels.unique()) if len(own) > 1]
    if not (groups and features.isfinite().all() and features.var(0).sum() > 0):
        return None
    variances, axes = torch.linalg.eigh(
        torch.stack([torch.atleast_2d(own.T.cov()) for own in groups])
    )
    floors = _RIDGE * variances.mean(1, keepdim=True) + 1e-6 * features.var(0).mean()
    whitenings = axes / (variances.clamp(min=0) + floors).sqrt()[:, None] / scales[:, None]
    means = torch.stack([own.mean(0) for own in groups]) * scales
    like_noise = torch.tensor(
        [_is_like_noise(dataset.train, at) for at in range(len(dataset.classes))]
    )
    familiar = Familiar(means.float(), whitenings.float(), like_noise, torch.zeros(1))
    held_out = familiar.distances(_some_features(model, dataset.validation, blueprint)[0])
    # Half the share, so that other frames seldom pass the whole of it by chance.
    declined = int(len(held_out) * MOST_DECLINED / 2)
    return replace(familiar, threshold=held_out.sort().values[-1 - declined, None])
