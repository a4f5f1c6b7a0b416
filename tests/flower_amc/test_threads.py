import os

import psutil
import pytest
import torch

from flower_amc.threads import computing


def confined():
    masks = [os.sched_getaffinity(thread.id) for thread in psutil.Process().threads()]
    return sorted(cpu for mask in masks if len(mask) == 1 for cpu in mask)


def test_the_count_holds_inside_and_comes_back_after_an_error():
    before, seen = torch.get_num_threads(), []
    with pytest.raises(KeyError), computing(3):
        with computing(1):
            seen.append(torch.get_num_threads())
        seen.append(torch.get_num_threads())
        raise KeyError
    assert [*seen, torch.get_num_threads()] == [1, 3, before]


@pytest.mark.skipif(not psutil.LINUX or os.cpu_count() < 2, reason="needs Linux and two CPUs")
def test_two_threads_on_two_cpus_are_kept_apart_only_while_both_compute():
    allowed = os.sched_getaffinity(0)
    two = sorted(allowed)[:2]
    os.sched_setaffinity(0, two)
    try:
        with computing(2):
            assert confined() == two
            with computing(1):
                assert confined() == []
            assert confined() == two
        assert confined() == []
    finally:
        os.sched_setaffinity(0, allowed)
