import numpy as np
import pytest
import torch
from scipy import stats

from flower_amc.metrics.intervals import mean_interval
from flower_amc.metrics.privacy import distance_correlation, fit_decoder


def test_the_interval_is_scipys():
    values = [81.0, 84.5, 79.9]
    mean, half = mean_interval(values)
    assert (mean - half, mean + half) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert mean_interval([3.0]) == (3.0, None)


def test_distance_correlation_is_one_for_a_copy_and_near_zero_for_independence():
    torch.manual_seed(0)
    x, other = torch.randn(2, 400, 500)
    assert distance_correlation(x, 3 * x + 1) == pytest.approx(1)
    assert distance_correlation(x, other) < 0.1


def test_the_decoder_reaches_the_least_error_that_theory_allows():
    torch.manual_seed(0)
    frames, noise = torch.randn(2, 600, 1, 8, 8)
    decoder = fit_decoder((frames + noise)[:500], frames[:500], 300)
    error = (decoder((frames + noise)[500:]) - frames[500:]).square().mean()
    assert np.isclose(error, 0.5, atol=0.04)  # Wiener's, at 0 dB
