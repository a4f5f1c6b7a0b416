import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flower_amc import link as links
from flower_amc.link import Event, Ledger, Link, Transmission, Usage, open_link
from flower_amc.link.air_sum import AirSum
from flower_amc.link.digital import quantise
from flower_amc.randomness import generator
from flower_amc.settings import Hop, Settings

X = 3 + 2 * generator("x").standard_normal(200_000, np.float32)
TENSOR = torch.from_numpy(X)


def over(key=0, client=0, batch_size=64, **hop):
    settings = Settings(downlink=Hop(**hop), batch_size=batch_size)
    return Transmission(settings, "downlink", client, str(key))


def send(values=X, **keys):
    received, event = links.send({"x": torch.as_tensor(values)}, over(**keys))
    return received["x"].numpy(), event.usage


@pytest.mark.parametrize(
    ("power", "snr_db", "variance"),
    [("paper", -10, 0.1), ("paper", 10, 0.001), ("paper-watts", -10, 0.0001)],
)
def test_paper_power_adds_noise_of_a_fixed_variance(power, snr_db, variance):
    received, usage = send(power=power, snr_db=snr_db)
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
            np.array([send(np.float32([-1, 1]), key=key, **hop)[0][1] for key in range(1500)])
            ** exponent
        )

    faded = gains()
    assert stats.kstest(faded, "expon").pvalue > 0.01
    assert gains(equalise=True) == pytest.approx(np.minimum(1, faded / 0.1), abs=1e-4)


def test_each_block_has_a_fade_of_its_own():
    blocks = over(power="paper", fading="rayleigh", snr_db=200, batch_size=4)
    received, event = links.send({"x": torch.ones(10, 3)}, blocks._replace(in_blocks=True))
    assert np.unique(received["x"].numpy().round(5), return_counts=True)[1].tolist().count(12) == 2
    assert event.usage.values == 30


@pytest.mark.parametrize("power", ["paper-watts", "equal"])
@pytest.mark.parametrize("better", [{"power_mw": 1000}, {"distance_m": 10}])
def test_more_power_or_less_distance_never_adds_noise(power, better):
    assert np.var(send(power=power, **better)[0] - X) <= np.var(send(power=power)[0] - X)


def test_the_median_snr_is_not_swayed_by_a_few_large_values():
    tensors = {"weights": torch.full((90_000,), 0.01), "variances": torch.full((99,), 100.0)}
    usage = links.send(tensors, over(power="paper-watts", snr_db=-10))[1].usage
    assert usage.median_snr_db == pytest.approx(0, abs=0.11)  # 0.01² over 0.0001
    assert usage.snr_db > 50


def test_the_median_snr_under_fading_is_that_of_the_median_fade():
    ledger = Ledger()
    for key in range(2000):
        ledger.book(links.send({"x": TENSOR[:999]}, over(key, snr_db=0, fading="rayleigh"))[1])
    assert ledger["downlink"].median_snr_db == pytest.approx(10 * math.log10(math.log(2)), abs=0.4)


def test_the_ledger_sums_by_hop_by_client_and_by_round():
    ledger = Ledger()
    for hop, client, bits in [("uplink", 0, 1), ("downlink", 0, 2), ("uplink", 7, 4)]:
        ledger.begin_round()
        ledger.book(Event(hop, client, "", "x", Usage(bits=bits)))
    assert [usage.bits for usage in ledger.values()] == [5, 2, 0]
    assert {client: usage.bits for client, usage in ledger.by_client.items()} == {0: 1, 7: 4}
    assert [usage.bits for usage in ledger.this_round.values()] == [4, 0, 0]


def test_a_client_twice_as_far_loses_6_db():
    snrs = [send(client=c, snr_db=10, client_distances_m="100,200")[1].snr_db for c in range(3)]
    assert snrs == pytest.approx([10, 3.98, 10], abs=0.05)


def test_integers_arrive_intact_and_variances_stay_positive():
    tensors = {"indices": torch.arange(64), "bn.running_var": torch.zeros(99)}
    tensors["iq"] = torch.ones(9, dtype=torch.complex64)
    received, event = links.send(tensors, over(power="paper", snr_db=0))
    assert torch.equal(received["indices"], torch.arange(64))
    assert (received["bn.running_var"] > 0).all()
    assert received["iq"].imag.all()
    assert event.usage.seconds == pytest.approx(117 / 2e7 + 64 * 6 / 1e7)


@pytest.mark.parametrize("kind", ["analog", "digital", "ideal"])
@pytest.mark.parametrize(
    ("values", "bits"),
    [([True, False], 1), ([0, 1, 2], 2), ([-1, 1], 2), ([0, 255], 8), ([256, 256], 9), ([0, 0], 1)],
)
def test_integers_cost_the_bits_that_their_range_needs(kind, values, bits):
    received, usage = send(values, kind=kind)
    assert (received.tolist(), usage.values) == (values, len(values))
    assert usage.bits == bits * len(values)


@pytest.mark.parametrize(("side_bits", "each"), [(None, 2), (32, 32)])
def test_a_label_of_three_classes_costs_two_bits_even_in_a_batch_of_one_class(side_bits, each):
    labels = over(side_bits=side_bits)._replace(classes=3)
    usage = links.send({"x": torch.zeros(64, dtype=torch.int64)}, labels)[1].usage
    assert (usage.values, usage.bits) == (0, 64 * each)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.complex64])
def test_a_tensor_keeps_its_shape_and_type_and_costs_its_width(dtype):
    sent = TENSOR[:24].view(2, 3, 4).to(dtype).transpose(0, 2)
    for hop in ({}, {"kind": "digital", "bits": 12}, {"codec": "topk", "keep": 1}):
        torch.testing.assert_close(
            links.send({"x": sent}, over(**hop))[0]["x"], sent, atol=0.1, rtol=0
        )
    assert send(sent, kind="digital")[1].bits == 8 * sent.nbytes


def test_signs_wait_out_outages_as_floats_do():
    for key in range(20):
        floats, signs = (
            send(values, key=key, kind="digital", fading="rayleigh")[1]
            for values in (X[:2], X[:64] > 3)
        )
        assert signs.seconds == pytest.approx(floats.seconds)


def test_integers_meet_a_plugins_fades_and_leave_the_analog_snr_alone():
    class Halved(links.AnalogLink):
        def draw_gain(self, rng):
            return 0.5

    class Coin(links.AnalogLink):
        def draw_gain(self, rng):
            return rng.choice([0.1, 1.9])

    def usage(kind, key=0):
        return links.send({"x": TENSOR[:1000] > 3}, over(key), kind(Hop(snr_db=0)))[1].usage

    assert usage(Halved).seconds == pytest.approx(1000 / (1e7 * math.log2(1.5)))
    assert np.mean([usage(Coin, key).retransmissions for key in range(400)]) == pytest.approx(
        1, abs=0.2
    )
    assert usage(Coin).median_snr_db is None


def test_a_link_that_writes_to_its_input_and_reuses_its_buffer_changes_nothing_else():
    class Reusing(Link):
        buffer = torch.zeros(3)

        def carry(self, tensors, rng):
            return [self.buffer.copy_(tensors[0].add_(1))], Usage()

    sent = [torch.full((3,), 0.0), torch.full((3,), 5.0)]
    arrived = [links.send({"x": tensor}, over(), Reusing(Hop()))[0]["x"] for tensor in sent]
    assert [tensor[0] for tensor in (*sent, *arrived)] == [0, 5, 1, 6]


def test_digital_takes_the_shannon_time_and_retries_e_times_under_fading():
    received, usage = send(kind="digital", snr_db=10)
    assert np.array_equal(received, X)
    assert usage.seconds == pytest.approx(200_000 * 32 / (1e7 * math.log2(11)))
    faded = [
        send(X[:2], key=key, kind="digital", snr_db=10, fading="rayleigh")[1] for key in range(2000)
    ]
    assert np.mean([u.retransmissions + 1 for u in faded]) == pytest.approx(math.e, rel=0.06)
    assert all(
        u.seconds == pytest.approx(usage.seconds / 1e5 * (u.retransmissions + 1)) for u in faded
    )


@given(st.integers(1, 12), st.integers(0, 99))
def test_quantising_errs_by_half_a_step_at_most(bits, seed):
    values = generator(seed).standard_normal(500)
    rounded = quantise(torch.from_numpy(values), bits).numpy()
    assert len(np.unique(rounded)) <= 2**bits
    assert np.abs(rounded - values).max() <= np.ptp(values) / (2**bits - 1) / 2 + 1e-9


def test_a_sum_in_the_air_has_one_noise_draw_one_airtime_and_everyones_energy():
    link = open_link(Hop(power="paper", snr_db=-10))
    air = AirSum(link)
    assert all(air.add({"x": TENSOR}, link, generator(client)) for client in range(5))
    total, event = air.receive(over())
    usage = event.usage
    assert np.var(total["x"].numpy() - 5 * X) == pytest.approx(0.1, rel=0.02)
    assert (usage.values, usage.seconds) == (200_000, 0.01)
    assert usage.joules == pytest.approx(5 * 0.1 * 0.01 * 13, rel=0.02)


def test_truncated_inversion_silences_deep_fades_and_keeps_the_power_budget():
    link = open_link(Hop(fading="rayleigh", snr_db=100, side_bits=1))
    air = AirSum(open_link(link.hop))
    heard = [air.add({"x": TENSOR[:2000]}, link, generator(client)) for client in range(4000)]
    assert np.mean(heard) == pytest.approx(math.exp(-0.1), abs=0.015)
    assert air.receive(over())[1].usage.joules == pytest.approx(4000 * 0.1 * 1e-4, rel=0.06)


def test_a_broadcast_costs_what_its_slowest_receiver_does():
    booked = Usage()
    for seconds in (2, 5, 3):
        booked = booked.plus(Usage(10, seconds, signal=1, noise=1, bits=80).beyond(booked))
    assert booked == Usage(10, 5, signal=3, noise=3, bits=80)
