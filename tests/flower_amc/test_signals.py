import komm
import numpy as np
import pytest
from scipy import signal, special, stats

from flower_amc.data import render
from flower_amc.data.frames import unit_rms
from flower_amc.data.synthetic import generate
from flower_amc.randomness import generator, standard_normal
from flower_amc.settings import DataSettings
from flower_amc.signals.ceiling import most_likely
from flower_amc.signals.constellations import CONSTELLATIONS, MODULATIONS
from flower_amc.signals.generator import arriving, receive
from flower_amc.signals.pulses import root_raised_cosine


def power(x):
    return np.mean(np.abs(x) ** 2)


def sent_and_received(name="QPSK", snr_db=200.0, shape=(200, 1000), **keys):
    data, rng = DataSettings(**keys), generator("test")
    sent, rates = arriving(name, shape, data, rng)
    return sent, *receive(sent, rates, np.full(shape[0], snr_db), data, rng)


def test_our_normal_values_are_normal_and_independent():
    values = standard_normal(generator(1), 10_000_001)
    assert stats.kstest(values[:1_000_000], "norm").pvalue > 0.01
    assert np.mean(np.abs(values) > 4) == pytest.approx(2 * stats.norm.sf(4), rel=0.15)
    cosines, sines = values[:32768], values[32768:65536]  # pairs that share a radius
    assert abs(np.corrcoef(cosines**2, sines**2)[0, 1]) < 0.02


@pytest.mark.parametrize("name", MODULATIONS)
@pytest.mark.parametrize("samples_per_symbol", [1, 8])
def test_every_modulation_has_unit_power_and_the_snr_asked_for(name, samples_per_symbol):
    sent, received, _ = sent_and_received(name, 10.0, samples_per_symbol=samples_per_symbol)
    assert power(sent) == pytest.approx(1, abs=0.02)
    assert 10 * np.log10(power(sent) / power(received - sent)) == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("16QAM", komm.QAMConstellation(16)),
        ("256QAM", komm.QAMConstellation(256)),
        ("8PSK", komm.PSKConstellation(8)),
        ("PAM4", komm.PAMConstellation(4)),
    ],
)
def test_constellations_equal_komms(name, theirs):
    points = theirs.matrix.ravel() / np.sqrt(power(theirs.matrix))
    distances = np.abs(CONSTELLATIONS[name][:, None] - points)
    assert max(distances.min(0).max(), distances.min(1).max()) < 1e-6


def test_shaped_16qam_has_16_points_after_the_matched_filter():
    sent = sent_and_received("16QAM", shape=(1, 8000), samples_per_symbol=8, start="on-symbol")[0][
        0
    ]
    symbols = np.convolve(sent, root_raised_cosine(8, 0.35) / 8, "same")[160:-160:8]
    distances = np.abs(symbols[:, None] - CONSTELLATIONS["16QAM"])
    assert distances.min(1).max() < 0.02
    assert len(set(distances.argmin(1))) == 16


@pytest.mark.parametrize("fading", ["frame", "symbol"])
def test_fading_is_rayleigh(fading):
    sent, received, snr_db = sent_and_received(shape=(2000, 8), fading=fading)
    gains = np.abs(received / sent) ** 2
    assert stats.kstest(gains[:, 0], "expon").pvalue > 0.01
    assert np.allclose(gains[:, 0], gains[:, 1], rtol=1e-3) == (fading == "frame")
    if fading == "frame":
        assert snr_db == pytest.approx(200 + 10 * np.log10(gains[:, 0]), abs=0.51)


def test_offset_and_phase_noise_turn_the_carrier_as_set():
    def steps(**keys):
        sent, received, _ = sent_and_received(**keys)
        return np.diff(np.unwrap(np.angle(received / sent)))

    cycles = steps(carrier_offset=0.01).mean(1) / (2 * np.pi)
    assert stats.kstest(cycles, "uniform", (-0.01, 0.02)).pvalue > 0.01
    assert np.degrees(steps(phase_noise_deg=2).std()) == pytest.approx(2, rel=0.02)


def test_an_image_is_numpys_histogram():
    frame = unit_rms(sent_and_received("16QAM", 0.0, (1, 1000))[1])
    counts = np.histogram2d(frame[0].imag, frame[0].real, 64, [[-2, 2], [-2, 2]])[0]
    assert render(frame, "image")[0, 0].numpy() == pytest.approx(
        2 * counts / counts.max() - 1, abs=1e-6
    )


def test_samples_at_or_beyond_the_edge_and_silence_make_a_finite_image():
    frames = np.array([[2 + 2j, -2 - 2j, 1e9, -1e9j], [0, 0, 0, 0], [9, 9, 9, 9]], np.complex64)
    images = render(np.concatenate([frames, unit_rms(frames)]), "image")
    assert images.isfinite().all()
    assert images.abs().max() == 1


def test_the_ceiling_agrees_with_the_exact_likelihood_and_with_its_known_value():
    names = ("QPSK", "16QAM", "64QAM")
    _, frames, snr_db = sent_and_received("16QAM", 5.0, (150, 1000))
    exact = [
        special.logsumexp(
            -(np.abs(frames[..., None] - points) ** 2) * 10**0.5, -1, 1 / len(points)
        ).sum(1)
        for points in map(CONSTELLATIONS.get, names)
    ]
    assert np.mean(most_likely(frames, snr_db, names) == np.argmax(exact, 0)) > 0.97
    data = DataSettings(snr_db=5, frames_per_class=3, test_frames=9000)
    assert generate(data, 0, 1).ceiling == pytest.approx(85.4, abs=1.2)
    assert generate(DataSettings(frames_per_class=3, random_phase=True), 0, 1).ceiling is None


def symbol_clock(sent, rate):
    """Where in a symbol each frame's power peaks, as an angle, and how clearly."""
    line = np.mean(np.abs(sent) ** 2 * np.exp(-2j * np.pi * np.arange(sent.shape[1]) / rate), 1)
    return np.angle(line), np.abs(line)


def test_frames_with_pulses_start_anywhere_unless_told():
    keys = {"shape": (200, 4000), "samples_per_symbol": 4, "roll_off": 0.9}
    angles = symbol_clock(sent_and_received(**keys)[0], 4)[0]
    assert stats.kstest(angles, "uniform", (-np.pi, 2 * np.pi)).pvalue > 0.01
    assert abs(symbol_clock(sent_and_received(**keys, start="on-symbol")[0], 4)[0]).max() < 0.2


def test_each_frame_has_the_symbol_rate_that_was_drawn_for_it():
    data = DataSettings(
        samples_per_symbol=3, samples_per_symbol_max=9, roll_off=0.5, roll_off_max=1
    )
    sent, rates = arriving("QPSK", (80, 8192), data, generator("test"))
    lines = np.abs(np.fft.rfft(np.abs(sent) ** 2))[:, 100:].argmax(1) + 100
    assert 8192 / lines == pytest.approx(rates, rel=0.002)
    assert 3 <= rates.min() < 4.5 and 7.5 < rates.max() <= 9


def test_oqpsks_q_lags_by_half_a_symbol_and_gmsk_has_gsms_bandwidth():
    keys = {"shape": (8, 16384), "samples_per_symbol": 8}
    sent = sent_and_received("OQPSK", **keys, roll_off=0.9)[0]
    lag = symbol_clock(sent.real, 8)[0] - symbol_clock(sent.imag, 8)[0]
    assert np.cos(lag) == pytest.approx(-1, abs=0.02)
    for name, published in (("2FSK", 1.2), ("GMSK", 0.91)):  # 99 % of the power, over the bit rate
        sent = sent_and_received(name, **keys)[0]
        frequencies, density = signal.welch(
            sent, 8, nperseg=1024, detrend=False, return_onesided=False
        )
        order = np.argsort(abs(frequencies))
        within = np.searchsorted(np.cumsum(density.sum(0)[order]) / density.sum(), 0.99)
        assert 2 * abs(frequencies[order][within]) == pytest.approx(published, abs=0.03)


def test_multipath_spreads_a_symbol_as_far_as_asked_and_keeps_the_power():
    def neighbours(**keys):
        sent = sent_and_received(shape=(400, 2000), **keys)[0]
        assert power(sent) == pytest.approx(1, abs=0.01)
        return [power(np.mean(sent[:, lag:] * sent[:, :-lag].conj(), 1)) for lag in (1, 12)]

    (near, far), (direct, _) = neighbours(multipath=2), neighbours()
    assert near > 0.08 > 0.002 > max(far, direct)
