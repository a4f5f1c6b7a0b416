import numpy as np
import pytest
import torch

from flower_amc.errors import InputError
from flower_amc.metrics.latency import measure
from flower_amc.models import Blueprint
from flower_amc.models.blueprint import MODELS
from flower_amc.settings.sources import build
from flower_amc.strategy.optimizers import rate_factor


def blueprint(changes, classes=3, length=128):
    return Blueprint(build(changes), tuple(map(str, range(classes))), length)


def test_resnet18_has_the_standard_size_and_the_papers_payloads():
    plan = blueprint({"model.width": 64}, 1000)
    two_more_input_channels = 2 * 64 * 49
    assert sum(p.numel() for p in plan.build().parameters()) + two_more_input_channels == 11_689_512
    cuts = measure(blueprint({"model.width": 64})).cuts
    assert cuts[1].smashed_values == 16_384
    assert [cuts[n].client_share for n in (1, 2)] == pytest.approx([0.28, 0.52], abs=0.01)


def test_pet_cgdnn_has_its_published_size():
    model = blueprint({"model.name": "pet-cgdnn"}, 11).build()
    assert sum(p.numel() for p in model.parameters()) == 71_871


@pytest.mark.parametrize("name", MODELS)
def test_every_model_moves_the_same_way_in_bf16_as_in_fp32(train, weights, name):
    def moves(precision):
        run = train(
            changes={"model.name": name, "link.kind": "ideal"}, precision=precision, rounds=1
        )
        start = Blueprint(run.settings, tuple(run.result["classes"]), 128).build()
        return torch.cat([(weights(run)[k] - p).flatten() for k, p in start.named_parameters()])

    exact, rounded = moves("fp32"), moves("bf16")
    assert 0 < (rounded - exact).norm() < 0.7 * exact.norm()


def test_deepset_ignores_order_and_its_invariant_form_ignores_rotation():
    frames = torch.randn(4, 2, 128)
    turned = torch.tensor([[np.cos(1), -np.sin(1)], [np.sin(1), np.cos(1)]]).float() @ frames
    invariant, plain = (
        blueprint({"model.name": n}).build().eval() for n in ("deepset-invariant", "deepset")
    )
    torch.testing.assert_close(invariant(frames), invariant(turned))
    torch.testing.assert_close(plain(frames), plain(frames[..., torch.randperm(128)]))
    assert not torch.allclose(plain(frames), plain(turned))


def test_schedules_follow_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 1000)
    for step in range(999):
        assert rate_factor("one-cycle", step / 1000) == pytest.approx(
            theirs.get_last_lr()[0], abs=0.01
        )
        optimizer.step()
        theirs.step()
    assert [rate_factor("cosine", at) for at in (0, 0.5, 1)] == pytest.approx([1, 0.5, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.cut": 5}, "1 to 4"),
        ({"model.name": "resnet"}, "Did you mean 'resnet18'"),
        ({"data.view": "iq"}, "needs data.view=image"),
        ({"model.width": 4096}, "GB of memory"),
        ({"batch-size": 10**6}, "GB of memory"),
    ],
)
def test_a_model_that_cannot_run_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        blueprint(changes).check()
