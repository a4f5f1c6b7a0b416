import pytest
import torch

from flower_amc.threads import computing


def test_the_count_holds_inside_and_comes_back_after_an_error():
    before, seen = torch.get_num_threads(), []
    with pytest.raises(KeyError), computing(3):
        with computing(1):
            seen.append(torch.get_num_threads())
        seen.append(torch.get_num_threads())
        raise KeyError
    assert [*seen, torch.get_num_threads()] == [1, 3, before]
