"""ResNet's own layouts, against the same weights in torch's plain layers."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d
from torch.nn.utils import prune

from flower_amc.models import Blueprint
from flower_amc.models.heap_guard import Projection
from flower_amc.models.layouts import LaidOut, one_plain_pass
from flower_amc.models.resnet import resnet18
from flower_amc.models.volumes import Regroup, convolved
from flower_amc.models.winograd import Winograd
from flower_amc.settings.sources import build
from flower_amc.threads import computing

PLAIN = {Projection: nn.Conv2d, LaidOut: nn.Sequential}
CPU = torch.backends.cpu.get_cpu_capability()


def resnet(width):
    torch.manual_seed(width)
    settings = build({"model.width": width, "device": "cpu"})
    model = Blueprint(settings, ("a", "b", "c"), 128).build()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):  # as noise leaves them: some scales are negative
            nn.init.normal_(layer.weight, 0.5, 0.5)
            nn.init.normal_(layer.bias, 0, 0.3)
    return model


def in_plain_layers(model):
    plain = copy.deepcopy(model)
    for layer in plain.modules():
        layer.__class__ = PLAIN.get(type(layer), type(layer))
    return plain


@one_plain_pass()
def trained_once(stage, inputs):
    inputs = inputs.clone().requires_grad_()
    outputs = stage(inputs)
    outputs.backward(torch.arange(outputs.numel()).sin().view(outputs.shape).to(outputs))
    statistics = [buffer for buffer in stage.buffers() if buffer.is_floating_point()]
    return [outputs, *statistics], [inputs.grad, *(p.grad for p in stage.parameters())]


def assert_near(ours, exact, tolerance):
    for a, b in zip(ours, exact, strict=True):
        assert (a - b).norm() <= tolerance * b.norm()


def assert_trains_alike(stage, inputs):
    exact_values, exact_gradients = trained_once(in_plain_layers(stage).double(), inputs.double())
    values, gradients = trained_once(stage, inputs)
    assert_near(values, exact_values, 1e-4)
    assert_near(gradients, exact_gradients, 5e-2)  # rounding can tip a ReLU over


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("width", "batch"), [(1, 64), (6, 2), (16, 10), (64, 4)])
def test_each_convolution_of_volumes_is_torchs_forward_and_back(width, batch, threads):
    for side, stage in zip((16, 8, 4), resnet(width)[1:4], strict=True):
        block = stage[0]
        for conv, size in (
            (block.body[0], side),
            (block.shortcut[0], side),
            (block.body[3], side // 2),
        ):
            maps = torch.randn(batch, conv.in_channels, size, size, requires_grad=True)
            exact = conv2d(maps.double(), conv.weight.double(), None, conv.stride, conv.padding)
            gradient = torch.randn(exact.shape)
            with computing(threads):
                ours = Regroup.apply(convolved(conv, Regroup.apply(maps)))
                both = [
                    (y, *torch.autograd.grad(y, (maps, conv.weight), gradient.to(y)))
                    for y in (ours, exact)
                ]
            assert_near(*both, 1e-5)


@pytest.mark.parametrize(
    ("side", "inputs", "outputs"), [(2, 3, 2), (4, 5, 3), (8, 1, 1), (16, 2, 6)]
)
def test_winograds_convolution_is_torchs_forward_and_back(side, inputs, outputs):
    maps = torch.randn(6, inputs, side, side, requires_grad=True)
    weight, gradient = torch.randn(outputs, inputs, 3, 3), torch.randn(6, outputs, side, side)
    ours = Regroup.apply(Winograd.apply(Regroup.apply(maps), weight.requires_grad_()))
    exact = conv2d(maps.double(), weight.double(), padding=1)
    both = [(y, *torch.autograd.grad(y, (maps, weight), gradient.to(y))) for y in (ours, exact)]
    assert_near(*both, 1e-5)


@pytest.mark.skipif(CPU != "AVX512", reason="elsewhere every test runs without AVX-512")
def test_narrow_models_train_on_a_cpu_with_avx2_alone(shell, tiny_file, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "avx2")
    done = shell("flower-amc", "run", tiny_file, "--engine", "inline", "--rounds", 30, "--json")
    assert json.loads(done.stdout)["diverged"] is False


def test_gradients_pass_through_a_narrow_model_in_eval_mode_with_avx2_alone(shell, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    script = """import torch
import sim
torch.set_num_threads(1)
keys = {"model.width": 4, "speedup": "none", "data.frames-per-class": 20}
model = sim.blueprint("quick", keys).build().eval()
for _ in range(30):
    model(torch.randn(8, 1, 64, 64)).sum().backward()
print(all(parameter.grad.isfinite().all() for parameter in model.parameters()))
"""
    assert shell("python", "-c", script).stdout.strip() == "True"


@pytest.mark.parametrize(("width", "batch"), [(3, 4), (16, 2), (16, 5), (16, 6), (64, 4)])
def test_each_stage_gives_torchs_outputs_gradients_and_statistics(width, batch):
    model = resnet(width)
    maps = torch.randn(batch, 1, 64, 64)
    for stage in model[:4]:
        assert_trains_alike(stage, maps)
        maps = stage(maps).detach()


def test_the_reference_is_torchs_own_layers_and_the_step_can_be_left_off():
    kinds = {type(layer) for stage in resnet18(3, 8) for layer in stage.modules()}
    assert {kind.__name__ for kind in kinds if "torch" not in kind.__module__} == {
        "Residual",
        "Mean",
    }
    plain, quick = (
        Blueprint(build({"speedup": speedup, "device": "cpu"}), ("a", "b"), 128).build()
        for speedup in ("none", "layouts")
    )
    assert [LaidOut in map(type, model) for model in (plain, quick)] == [False, True]
    images = torch.randn(6, 1, 64, 64)
    (values, gradients), exact = trained_once(quick, images), trained_once(plain, images)
    assert_near(values, exact[0], 1e-4)
    assert_near(gradients, exact[1], 5e-2)


@torch.no_grad()
@pytest.mark.parametrize(("width", "batch"), [(3, 1), (16, 40)])
def test_scoring_with_batchnorm_folded_away_gives_torchs_logits(width, batch):
    model, images = resnet(width), torch.randn(batch, 1, 64, 64)
    model(torch.randn(8, 1, 64, 64))  # statistics to fold
    exact = in_plain_layers(model).eval().double()(images.double())
    assert_near([model.eval()(images)], [exact], 1e-5)


@pytest.mark.skipif(not CPU.startswith("AVX"), reason="the layouts are for x86")
@one_plain_pass()
def test_the_quick_layouts_are_in_use():
    first, _, third, *_ = resnet(16)
    assert "Regroup" in third(torch.randn(2, 32, 8, 8)).grad_fn.name()
    assert ("ToDense" in first(torch.randn(2, 1, 64, 64)).grad_fn.name()) == (CPU == "AVX512")


CHANGES = {
    "swap": lambda body: body.__setitem__(1, nn.GroupNorm(2, body[1].num_features)),
    "insert": lambda body: body.append(nn.MaxPool2d(3, 1, 1)),
    "freeze": lambda body: body[1].eval(),
    "untrack": torch.func.replace_all_batch_norm_modules_,
    "dilate": lambda body: vars(body[0]).update(dilation=(2, 2), padding=(2, 2)),
    "wrap round": lambda body: setattr(body[0], "padding_mode", "circular"),
    "prune": torch.no_grad()(lambda body: prune.l1_unstructured(body[1], "weight", 0.5)),
    "hook": lambda body: body[1].register_forward_hook(lambda _, __, maps: maps + maps.flip(0)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("number", "shape"), [(0, (4, 1, 64, 64)), (2, (4, 32, 8, 8))])
def test_a_layer_that_a_plug_in_changes_trains_as_in_torch(change, number, shape):
    stage = resnet(16)[number]
    CHANGES[change](stage[-1].body)
    assert_trains_alike(stage, torch.randn(shape))


def test_the_memory_estimate_does_not_depend_on_the_layout():
    plan = Blueprint(build({"model.width": 32, "device": "cpu"}), ("a", "b"), 128)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        plain = plan.check()
    assert plan.check() == pytest.approx(plain, rel=0.05)


def test_second_derivatives_are_torchs():
    def curvature(model):
        torch.manual_seed(0)
        loss = model(torch.randn(4, 1, 64, 64)).square().sum()
        gradients = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
        sum(gradient.square().sum() for gradient in gradients).backward()
        return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])

    model = resnet(16)
    theirs = curvature(in_plain_layers(model))
    assert (curvature(model) - theirs).norm() < 5e-2 * theirs.norm()


@one_plain_pass()
@pytest.mark.parametrize("name", ["0.0.weight", "0.5.body.3.weight", "0.5.body.4.bias"])
def test_a_weight_that_is_not_finite_shows_in_the_loss(name):
    model = resnet(16)
    nn.init.constant_(model.get_parameter(name)[:1], torch.nan)
    assert model(torch.randn(4, 1, 64, 64)).isnan().all()
