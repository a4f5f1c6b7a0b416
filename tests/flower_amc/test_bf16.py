"""Gradients in bf16 against those in float64. Only a CPU with AVX-512 reaches oneDNN's faults."""

import random

import pytest
import torch
from torch import nn

from flower_amc.models import Blueprint
from flower_amc.models.bf16_guard import autocast
from flower_amc.models.volumes import Regroup, convolved
from flower_amc.settings.sources import build
from flower_amc.strategy.learner import Learner


def assert_convolves_alike(layer, inputs, convolve):
    outputs = convolve(inputs.requires_grad_())
    weights = {name: value.double() for name, value in layer.named_parameters()}
    exact = torch.func.functional_call(layer, weights, inputs.double())
    gradient = torch.randn(exact.shape)
    both = [
        (y, *torch.autograd.grad(y, (inputs, layer.weight), gradient.to(y)))
        for y in (outputs, exact)
    ]
    for ours, theirs in zip(*both, strict=True):
        assert (ours - theirs).norm() <= 0.02 * theirs.norm()
    return outputs


def test_a_convolution_of_any_shape_has_the_right_gradients():
    draw = random.Random(0).choice
    torch.manual_seed(0)
    for _ in range(150):
        axes, taps = draw([1, 2, 2, 3]), draw([3, 3, 5])
        kind = nn.Conv1d, nn.Conv2d, nn.Conv3d
        layer = kind[axes - 1](draw([2, 16]), draw([4, 16]), taps, draw([1, 2]), taps // 2)
        sides = [draw([1, 2, 3, 6]) for _ in range(axes)]
        inputs = torch.randn(6, *sides, layer.in_channels).movedim(-1, 1)
        outputs = assert_convolves_alike(layer, inputs, autocast("cpu", True)(layer))
        assert (outputs.dtype == torch.bfloat16) == (min(sides) >= taps)


@pytest.mark.parametrize("width", [1, 6, 32])
@pytest.mark.parametrize(("side", "stride"), [(2, 1), (4, 1), (4, 2)])
def test_so_have_volumes_even_under_torchs_own_autocast(width, side, stride):
    torch.manual_seed(0)
    layer = nn.Conv2d(8 * width // stride, 8 * width, 3, stride, 1, bias=False)

    @torch.autocast("cpu", torch.bfloat16)
    def as_volumes(maps):
        return Regroup.apply(convolved(layer, Regroup.apply(maps)))

    maps = torch.randn(10, layer.in_channels, side, side)
    assert assert_convolves_alike(layer, maps, as_volumes).dtype == torch.bfloat16


@pytest.mark.parametrize(("view", "size"), [("image", 128), ("raw", (128, 2))])
def test_each_weight_of_resnet_gets_a_gradient_like_that_in_fp32(view, size):
    def gradients(precision):
        keys = {"data.view": view, "data.source": "a.npz", "model.width": 8, "device": "cpu"}
        plan = Blueprint(build(keys | {"precision": precision}), ("a", "b"), size)
        learner, _ = Learner(plan), torch.manual_seed(0)
        learner.backward_loss(torch.randn(32, *plan.input_shape), torch.arange(32) % 2)
        return [each.grad for each in learner.parameters.values() if each.dim() == 4]

    for rounded, exact in zip(gradients("bf16"), gradients("fp32"), strict=True):
        assert 0 < (rounded - exact).norm() < 0.7 * exact.norm()
