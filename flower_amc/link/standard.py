"""What Sionna knows of 3GPP's standards: TDL channels, and the block errors of 5G NR."""

import importlib.util
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from flower_amc.errors import InputError
from flower_amc.link.fading import doppler_hz
from flower_amc.randomness import drawn_alone
from flower_amc.settings import Hop

SUBCARRIERS = 64  # the band is sampled at so many, evenly
BLOCK_ELEMENTS = 5040  # resource elements a transport block: 30 resource blocks for a slot
LEAST_SNR_DB = -5.0  # of Sionna's tables

_CARRIER_HZ = 3.5e9  # it only turns the Doppler shift into the speed that Sionna asks for
_MCS_TABLE = 1  # up to 64QAM
_SNRS_DB = np.linspace(LEAST_SNR_DB, 30, 351)
_BLOCK_ERROR_TARGET = 0.1
# Neighbours in this order lie far apart, so that a few values already see the whole band.
_INTERLEAVED = np.arange(SUBCARRIERS) * 39 % SUBCARRIERS
_ON_HOST: Any = {"precision": "double", "device": "cpu"}


def needs_sionna(hop: Hop) -> bool:
    return hop.kind == "nr" or hop.fading.startswith("tdl")


def require_sionna() -> None:
    if importlib.util.find_spec("sionna") is None:
        raise InputError(
            'kind=nr and TDL fading need the radio extra: pip install ".[radio]" in the project.'
        )


@cache
def _sionna() -> Any:
    require_sionna()
    with drawn_alone("import"):  # it seeds torch's global generator
        import sionna.phy
        import sionna.sys
    return sionna


@cache
def _tdl(profile: str, delay_spread_s: float, coherence_s: float | None, antennas: int) -> Any:
    phy = _sionna().phy
    speed = doppler_hz(coherence_s) * phy.SPEED_OF_LIGHT / _CARRIER_HZ if coherence_s else 0.0
    return phy.channel.tr38901.TDL(
        profile, delay_spread_s, _CARRIER_HZ, min_speed=speed, num_rx_ant=antennas, **_ON_HOST
    )


def tdl_gains(hop: Hop, rng: np.random.Generator, at_s: float, count: int) -> np.ndarray:
    """The power gains (count, SUBCARRIERS) of paths that `rng` picks, `at_s` into their course."""
    model = _tdl(hop.fading[-1].upper(), hop.delay_spread_s, hop.coherence_s, hop.antennas)
    with drawn_alone("tdl"):  # all threads share Sionna's one generator
        model.torch_rng.manual_seed(int(rng.integers(2**63)))  # config.seed would seed torch's too
        taps, delays = model(count, 2, 1 / at_s) if at_s else model(count, 1, 1.0)
    frequencies = torch.from_numpy((_INTERLEAVED / SUBCARRIERS - 0.5) * hop.bandwidth_hz)
    response = _sionna().phy.channel.cir_to_ofdm_channel(frequencies, taps[..., -1:], delays)
    return response.abs().square().view(count, hop.antennas, SUBCARRIERS).mean(1).numpy()


class Scheme(NamedTuple):
    """A modulation and coding scheme on some channel."""

    bits: int  # of a transport block
    block_error: float


class _Tables(NamedTuple):
    bits: np.ndarray  # (schemes,)
    block_errors: np.ndarray  # (schemes, SNRs)
    indices: torch.Tensor
    effective_snr: Any


@cache
@drawn_alone("tables")
def _tables(downlink: bool) -> _Tables:
    """Kept, since a look-up in Sionna takes milliseconds."""
    sionna = _sionna()
    file = f"bler_tables/{'PDSCH' if downlink else 'PUSCH'}_table{_MCS_TABLE}.json"
    layer = sionna.sys.PHYAbstraction(
        load_bler_tables_from=[f"{sionna.sys.__path__[0]}/{file}"],
        bler_interp_delta=0.5,  # of a table that we do not use, and that is slow to make
        **_ON_HOST,
    )
    indices = torch.arange(layer.bler_table_interp.shape[2], dtype=torch.int32)
    shape = len(indices), len(_SNRS_DB)
    layer.torch_rng.manual_seed(0)
    delivered, _, _, errors, _ = layer(
        indices[:, None].expand(shape),
        sinr_eff=torch.from_numpy(10 ** (_SNRS_DB / 10)).expand(shape),
        num_allocated_re=torch.full(shape, BLOCK_ELEMENTS, dtype=torch.int32),
        mcs_table_index=_MCS_TABLE,
        mcs_category=int(downlink),
        check_mcs_index_validity=False,
    )
    known = errors.isfinite().all(1)
    bits, errors = delivered.amax(1)[known].numpy(), errors[known].clamp(0, 1).numpy()
    return _Tables(bits, errors, indices[known], sionna.sys.EESM(**_ON_HOST))


def nr_scheme(snrs: np.ndarray, downlink: bool) -> Scheme:
    """The fastest one that loses at most a tenth of its blocks, or else the most robust.

    `snrs` are those of the subcarriers, as ratios; one stands for a flat channel.
    """
    bits, errors, indices, effective_snr = _tables(downlink)
    effective = np.broadcast_to(snrs[0], len(bits))
    if len(snrs) > 1:
        grid = torch.from_numpy(snrs).view(1, -1, 1, 1).expand(-1, -1, len(bits), -1)
        effective = effective_snr(grid, indices, _MCS_TABLE).numpy()
    tenths = np.round(100 * np.log10(effective.clip(1e-30)) - 10 * LEAST_SNR_DB).astype(int)
    now = errors[np.arange(len(bits)), tenths.clip(0, len(_SNRS_DB) - 1)]
    now = np.where(tenths < 0, 1.0, now)
    best = max(np.flatnonzero(now <= _BLOCK_ERROR_TARGET), default=0)
    return Scheme(int(bits[best]), float(now[best]))
