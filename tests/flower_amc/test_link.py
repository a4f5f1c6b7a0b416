import math

import numpy as np
import pytest
from flower_amc.channel.transmission import transmit, transmit_in_blocks
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flower_amc.link import Usage, open_link
from flower_amc.link.air_sum import AirSum
from flower_amc.link.digital import quantise
from flower_amc.randomness import generator
from flower_amc.settings import Hop

X = 3 + 2 * generator("x").standard_normal(200_000, np.float32)


def send(values=X, key=0, client=0, **hop):
    received, usage = transmit({"x": values}, open_link(Hop(**hop), client), generator(key))
    return received["x"], usage


@pytest.mark.parametrize(("snr_db", "variance"), [(-10, 0.1), (10, 0.001)])
def test_paper_power_adds_noise_of_a_fixed_variance(snr_db, variance):
    received, usage = send(power="paper", snr_db=snr_db)
    assert np.var(received - X) == pytest.approx(variance, rel=0.02)
    assert usage.snr_db == pytest.approx(10 * math.log10(13 / variance), abs=0.1)
    assert (usage.values, usage.seconds) == (200_000, 0.01)
    assert usage.joules == pytest.approx(0.1 * 0.01 * 13, rel=0.02)


@pytest.mark.parametrize("spread", [1, 100])
def test_equal_power_gives_the_snr_asked_for_and_repeats_buy_it_with_airtime(spread):
    received, usage = send(snr_db=-10, spread=spread)
    assert np.var(X) / np.var(received - X) == pytest.approx(0.1 * spread, rel=0.02)
    assert usage.snr_db == pytest.approx(-10, abs=0.05)
    assert usage.values == 200_000 * spread
    assert usage.seconds == pytest.approx(0.01 * spread + 2 * 32 / (1e7 * math.log2(1.1)))
    assert usage.joules == pytest.approx(0.1 * usage.seconds)


@pytest.mark.parametrize(("power", "exponent"), [("paper", 1), ("equal", 2)])
def test_fading_is_exponential_and_equalising_undoes_it_down_to_the_floor(power, exponent):
    def gains(**more):
        hop = {"power": power, "fading": "rayleigh", "snr_db": 200, **more}
        return (
            np.array([send(np.float32([-1, 1]), key, **hop)[0][1] for key in range(1500)])
            ** exponent
        )

    faded = gains()
    assert stats.kstest(faded, "expon").pvalue > 0.01
    assert gains(equalise=True) == pytest.approx(np.minimum(1, faded / 0.1), abs=1e-4)


def test_each_block_has_a_fade_of_its_own():
    link = open_link(Hop(power="paper", fading="rayleigh", snr_db=200))
    received, usage = transmit_in_blocks({"x": np.ones((10, 3), "f4")}, link, generator(0), 4)
    assert np.unique(received["x"].round(5), return_counts=True)[1].tolist().count(12) == 2
    assert usage.values == 30


def test_a_client_twice_as_far_loses_6_db():
    snrs = [send(client=c, snr_db=10, client_distances_m="100,200")[1].snr_db for c in range(3)]
    assert snrs == pytest.approx([10, 3.98, 10], abs=0.05)


def test_labels_arrive_intact_and_variances_stay_positive():
    arrays = {"labels": np.arange(64), "bn.running_var": np.zeros(99, "f4"), "iq": np.ones(9, "c8")}
    received, usage = transmit(arrays, open_link(Hop(power="paper", snr_db=0)), generator(0))
    assert np.array_equal(received["labels"], np.arange(64))
    assert (received["bn.running_var"] > 0).all()
    assert received["iq"].imag.all()
    assert usage.seconds == pytest.approx(117 / 2e7 + 64 * 32 / 1e7)


def test_digital_takes_the_shannon_time_and_retries_e_times_under_fading():
    received, usage = send(kind="digital", snr_db=10)
    assert np.array_equal(received, X)
    assert usage.seconds == pytest.approx(200_000 * 32 / (1e7 * math.log2(11)))
    faded = [
        send(X[:2], key, kind="digital", snr_db=10, fading="rayleigh")[1] for key in range(2000)
    ]
    assert np.mean([u.retransmissions + 1 for u in faded]) == pytest.approx(math.e, rel=0.06)
    assert all(
        u.seconds == pytest.approx(usage.seconds / 1e5 * (u.retransmissions + 1)) for u in faded
    )


@given(st.integers(1, 12), st.integers(0, 99))
def test_quantising_errs_by_half_a_step_at_most(bits, seed):
    values = generator(seed).standard_normal(500)
    rounded = quantise(values, bits)
    assert len(np.unique(rounded)) <= 2**bits
    assert np.abs(rounded - values).max() <= np.ptp(values) / (2**bits - 1) / 2 + 1e-9


def test_a_sum_in_the_air_has_one_noise_draw_one_airtime_and_everyones_energy():
    link = open_link(Hop(power="paper", snr_db=-10))
    air = AirSum(link)
    assert all(air.add([X], link, generator(client)) for client in range(5))
    (total,), usage = air.receive(generator("noise"))
    assert np.var(total - 5 * X) == pytest.approx(0.1, rel=0.02)
    assert (usage.values, usage.seconds) == (200_000, 0.01)
    assert usage.joules == pytest.approx(5 * 0.1 * 0.01 * 13, rel=0.02)


def test_truncated_inversion_silences_deep_fades_and_keeps_the_power_budget():
    link = open_link(Hop(fading="rayleigh", snr_db=100, side_bits=1))
    air = AirSum(link)
    heard = [air.add([X[:2000]], link, generator(client)) for client in range(4000)]
    assert np.mean(heard) == pytest.approx(math.exp(-0.1), abs=0.015)
    assert air.receive(generator(0))[1].joules == pytest.approx(4000 * 0.1 * 1e-4, rel=0.06)


def test_a_broadcast_costs_what_its_slowest_receiver_does():
    booked = Usage()
    for seconds in (2, 5, 3):
        booked = booked.plus(Usage(10, seconds, signal=1, noise=1).beyond(booked))
    assert booked == Usage(10, 5, signal=3, noise=3)
