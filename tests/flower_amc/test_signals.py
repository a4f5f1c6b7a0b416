import komm
import numpy as np
import pytest
from scipy import special, stats

from flower_amc.data import render
from flower_amc.data.frames import unit_rms
from flower_amc.data.synthetic import generate
from flower_amc.randomness import generator, standard_normal
from flower_amc.settings import DataSettings
from flower_amc.signals.ceiling import most_likely
from flower_amc.signals.constellations import CONSTELLATIONS, MODULATIONS
from flower_amc.signals.generator import receive, transmit
from flower_amc.signals.pulses import root_raised_cosine


def power(x):
    return np.mean(np.abs(x) ** 2)


def sent_and_received(name="QPSK", snr_db=200.0, shape=(200, 1000), **keys):
    data, rng = DataSettings(**keys), generator("test")
    sent = transmit(name, shape, data, rng)
    return sent, *receive(sent, np.full(shape[0], snr_db), data, rng)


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
    sent = sent_and_received("16QAM", shape=(1, 8000), samples_per_symbol=8)[0][0]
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
