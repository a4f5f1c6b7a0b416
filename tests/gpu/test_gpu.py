import sys
from pathlib import Path

import pytest
import torch

from flower_amc.errors import InputError
from flower_amc.machine import pick_device


@pytest.mark.skipif(not hasattr(torch._C, "_acc"), reason="this torch has no Python backends")
def test_runs_on_an_emulated_gpu(shell, root):
    cases = Path(__file__).with_name("on_second_device.py")
    shell(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases, cwd=root)


@pytest.mark.parametrize(
    ("cuda", "mps", "picked"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_takes_the_best_device_there_is(monkeypatch, cuda, mps, picked):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert pick_device.__wrapped__("auto").type == picked
    if not mps:
        with pytest.raises(InputError, match="sees none here"):
            pick_device.__wrapped__("mps")
