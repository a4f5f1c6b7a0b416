"""Fades, places and 5G against theory and against Sionna."""

import importlib.util
import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy import special, stats

from flower_amc.errors import InputError, RunError
from flower_amc.link import Transmission, send, standard
from flower_amc.link.path import back_through
from flower_amc.settings.sources import build
from flower_amc.strategy.selection import Selector

MANY = range(20_000)
ONES = {"x": torch.ones(1000)}


def uplink(keys, client=0, time="1.1", **rest):
    return Transmission(
        build({f"uplink.{k}": v for k, v in keys.items()}), "uplink", client, time, **rest
    )


@pytest.mark.parametrize("coherence", [None, 0.01])
@pytest.mark.parametrize(
    ("keys", "law"),
    [
        ({"fading": "rayleigh"}, stats.expon()),
        ({"fading": "rayleigh", "antennas": 4}, stats.gamma(4)),
        ({"fading": "rician", "k-factor": 5}, stats.ncx2(2, 10, scale=1 / 12)),
    ],
)
def test_gains_have_their_law_and_n_antennas_gain_n(keys, law, coherence):
    path = uplink(keys | {"coherence-s": coherence}, at_s=3.3)
    assert stats.kstest(path.gains(MANY), law.cdf).statistic < 0.012
    link, rng = path.open_link(), np.random.default_rng(0)
    memoryless = [link.draw_gain(rng) * link.snr / 0.1 for _ in range(2000)]
    assert stats.kstest(memoryless, law.cdf).statistic < 0.035


@pytest.mark.parametrize("fading", ["rayleigh", "tdl-c"])
def test_correlation_in_time_is_clarkes(fading):
    keys = {"fading": fading, "coherence-s": 0.1, "delay-spread-s": 1e-12}
    paths, tolerance = (MANY, 0.03) if fading == "rayleigh" else (range(400), 0.12)
    first = uplink(keys, at_s=1000).gains(paths)
    for lag_s in (0.02, 0.05, 0.09, 0.145):
        later = uplink(keys, time="2.1", at_s=1000 + lag_s).gains(paths)
        expected = special.j0(2 * math.pi * 4.23 * lag_s) ** 2
        assert np.corrcoef(first, later)[0, 1] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("coherence", [None, 0.01])
@pytest.mark.parametrize("fading", ["rayleigh", "rician", "tdl-a"])
def test_every_record_of_a_message_meets_the_gain_that_was_foretold(fading, coherence):
    keys = {"fading": fading, "coherence-s": coherence, "snr-db": 200}
    foretold = uplink(keys, at_s=0.5).gains(range(8))[7]
    for name in "ab":
        arrived = send({"x": torch.ones(128)}, uplink(keys, 7, name=name, at_s=0.5))[0]["x"]
        assert float(arrived.mean()) == pytest.approx(foretold, rel=1e-5)
        assert (arrived.std() > 0.01) == (fading == "tdl-a")


def test_the_gradient_passes_back_through_each_subcarrier():
    path = uplink({"fading": "tdl-b", "snr-db": 200}, name="x")
    link = path.open_link()
    arrived = send({"x": torch.ones(4, 50)}, path, link)[0]["x"]
    torch.testing.assert_close(back_through(torch.ones(4, 50), path, link.gain, None), arrived)


@pytest.mark.parametrize("count", [2, 10])
def test_the_best_of_n_rayleigh_clients_gains_the_harmonic_number(count):
    settings = build({"clients": count, "selection": "best-channel", "link.fading": "rayleigh"})
    selector, best = Selector(settings), []
    for number in range(1500):
        gains = Transmission(settings, "uplink", 0, f"{number}.1").gains(range(count))
        best += [gains[c] for c in selector.choose(number, 1, gains.copy, lambda _: True, 1)]
    assert np.mean(best) == pytest.approx(sum(1 / (n + 1) for n in range(count)), rel=0.04)


@pytest.mark.parametrize(
    ("rule", "far_share"),
    [("random", 0.5), ("round-robin", 0.5), ("proportional-fair", 0.5), ("best-channel", 0.01)],
)
def test_only_the_best_channel_starves_a_far_client(rule, far_share):
    keys = {"link.fading": "rayleigh", "link.client-distances-m": [100, 1000]}
    settings = build(keys | {"selection": rule})
    selector, turns, met = Selector(settings), Counter(), []
    for number in range(1, 1001):
        gains = Transmission(settings, "uplink", 0, f"{number}.1").gains(range(2))
        (client,) = selector.choose(number, 1, gains.copy, lambda _: True, 1)
        turns[client] += 1
        met.append(gains[client] * 100**client)
    assert turns[1] / 1000 == pytest.approx(far_share, abs=0.04)
    assert np.mean(met) == pytest.approx(1.5 if rule == "proportional-fair" else 1, abs=0.1)


SCHEDULES = """from strategies.fedavg import *
class M(FedeAMC):
    def play_round(self, round):
        gains = [round.gain(client) for client in range(5)]
        assert round.clients == [gains.index(max(gains))]
        for _ in range(2):
            began, gain = round.now, round.gain(round.clients[0])
            (reply,) = round.ask_all("train", weights=self.weights)
            bits = 32 * sum(tensor.numel() for tensor in reply["upload"].values())
            rate = 1e7 * __import__("math").log2(1 + 0.1 * gain)
            assert abs((round.now - began) * rate / bits - 1) < 1e-4
        return reply["losses"]
"""


@pytest.mark.parametrize("coherence", [None, 0.01])
def test_a_method_sees_the_gain_that_sets_its_next_rate(train, tmp_path, coherence):
    (tmp_path / "m.py").write_text(SCHEDULES)
    keys = {"link.kind": "digital", "uplink.fading": "rayleigh", "uplink.rate": "instant"}
    keys |= {"downlink.bandwidth-hz": 1e12, "devices.gflops": 1e9, "uplink.antennas": 2}
    keys |= {"clients": 5, "clients-per-round": 1, "selection": "best-channel"}
    keys |= {"cell.radius-m": 200, "cell.shadowing-db": 3, "link.coherence-s": coherence}
    assert train(f"{tmp_path}/m.py:M", keys).result["steps"] == 6


def test_a_cell_is_a_disc_with_log_normal_shadowing_and_a_link_budget():
    def gains(keys):
        return Transmission(build(keys), "downlink", 0).gains(MANY)

    distances = 100 * gains({"cell.radius-m": 500, "link.path-loss-exponent": 4}) ** -0.25
    assert stats.kstest((distances / 500) ** 2, "uniform").statistic < 0.012
    shadowing_db = 10 * np.log10(gains({"cell.shadowing-db": 8}))
    assert stats.kstest(shadowing_db, stats.norm(0, 8).cdf).statistic < 0.012
    budget = {"noise-dbm": -90, "power-mw": 200, "client-distances-m": 1000}
    assert uplink(budget | {"path-loss-exponent": 3}).open_link().snr == pytest.approx(200)


def test_a_slow_fade_is_waited_out_as_long_as_theory_says():
    """The mean wait is at least half the mean fade's length, times the chance of being in one."""
    keys = {"kind": "digital", "fading": "rayleigh", "coherence-s": 1, "snr-db": 30}
    events = [send(ONES, uplink(keys, client))[1] for client in range(300)]
    waits = [event.idle_s for event in events]
    assert sum(event.usage.seconds for event in events) < 0.01 * sum(waits)
    out, fade_s = 1 - 1 / math.e, (math.e - 1) / (0.423 * math.sqrt(2 * math.pi))
    assert np.mean(np.array(waits) > 0.1) == pytest.approx(out, abs=0.07)
    assert out * fade_s / 2 < np.mean(waits) < 1.2 * out * fade_s


@pytest.mark.parametrize("hop", ["uplink", "downlink"])
def test_nr_adapts_as_sionna_does_and_resends_what_its_tables_lose(hop):
    sionna, downlink = standard._sionna(), hop == "downlink"
    file = f"{sionna.sys.__path__[0]}/bler_tables/{'PDSCH' if downlink else 'PUSCH'}_table1.json"
    layer = sionna.sys.PHYAbstraction(
        load_bler_tables_from=[file], bler_interp_delta=0.5, device="cpu"
    )
    adapt = sionna.sys.InnerLoopLinkAdaptation(layer, device="cpu")
    for snr_db in (0, 5, 10, 15, 20):
        snrs = 10 ** (snr_db / 10) * np.random.default_rng(snr_db).uniform(0.5, 1.5, 60)
        grid = {"sinr": torch.tensor(snrs).float().repeat(84).view(1, -1, 1, 1)}
        grid |= {"mcs_category": int(downlink)}
        chosen = adapt(**grid)
        theirs = max(int(layer(chosen, **grid)[0]) for _ in range(6))
        assert standard.nr_scheme(snrs, downlink).bits == theirs
        path = Transmission(build({"link.kind": "nr", "link.snr-db": snr_db}), hop, 0)
        usage = send({"x": torch.ones(10**6)}, path)[1].usage
        assert 0.55 < usage.bits / usage.seconds / 1e7 / math.log2(1 + 10 ** (snr_db / 10)) < 0.85
        bits, error = path.open_link().scheme
        lost = usage.bits / bits * error / (1 - error)
        assert usage.retransmissions == pytest.approx(lost, abs=1 + 4 * lost**0.5)


@pytest.mark.parametrize("keys", [{"snr-db": -5}, {"snr-db": -30, "fading": "rayleigh"}])
def test_nr_below_its_tables_is_an_outage_that_is_named(keys):
    with pytest.raises(
        RunError, match=rf"uplink of client 0 is in outage.* {keys['snr-db']}\.0 dB"
    ):
        send(ONES, uplink(keys | {"kind": "nr"}))


def test_a_standard_radio_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    send(ONES, uplink({"kind": "nr", "fading": "tdl-d", "snr-db": 10}))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("keys", [{"relay.kind": "nr"}, {"uplink.fading": "tdl-e"}])
def test_without_the_extra_its_settings_say_what_to_install(train, monkeypatch, keys):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "sionna" else find(n, *a)
    )
    with pytest.raises(InputError, match=r"install ..\[radio\]."):
        train(changes=keys)
