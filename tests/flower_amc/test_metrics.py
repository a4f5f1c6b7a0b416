import numpy as np
import pytest
import torch
from scipy import stats

from flower_amc.metrics.intervals import mean_interval
from flower_amc.metrics.privacy import Known, class_means, distance_correlation, rebuilt


def test_the_interval_is_scipys():
    values = [81.0, 84.5, 79.9]
    mean, half = mean_interval(values)
    assert (mean - half, mean + half) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert mean_interval([3.0]) == (3.0, None)


@pytest.fixture
def frames():
    """Classes that lie far apart, and unit noise."""
    torch.manual_seed(0)
    labels, (own, noise) = torch.arange(600) % 3, torch.randn(2, 600, 1, 8, 8)
    return 5 * torch.randn(3, 1, 8, 8)[labels] + own, labels, noise


def test_distance_correlation_is_one_for_a_copy_and_none_for_the_label_or_noise(frames):
    x, labels, noise = frames
    label = torch.eye(3)[labels]
    assert distance_correlation(x, 3 * x + 1, labels) == pytest.approx(1)
    assert distance_correlation(x, label, labels) == 0
    assert distance_correlation(x, noise + 9 * labels.view(-1, 1, 1, 1), labels) < 0.1
    assert distance_correlation(x, label, 0 * labels) > 0.9  # were the class not known


@pytest.mark.parametrize(
    ("sent", "least"), [("all", 0), ("all, at 0 dB", 0.5), ("label", 1), ("noise", 1)]
)
def test_the_decoder_reaches_the_least_error_that_theory_allows(frames, sent, least):
    x, labels, noise = frames
    label = class_means(x, labels, 3)[labels]
    received = {"all": x, "all, at 0 dB": x + noise, "label": label, "noise": noise}[sent]
    known = Known(x[:500], received[:500], labels[:500])
    error = (rebuilt(known, received[500:], labels[500:], 150) - x[500:]).square().mean()
    assert np.isclose(error, least, atol=0.04)
