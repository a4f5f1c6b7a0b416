import math
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flower_amc.errors import RunError
from flower_amc.link import Code, Transmission, send
from flower_amc.link.bits import choice_bits
from flower_amc.link.coding import Coded, fed_back
from flower_amc.link.kinds import codec_class
from flower_amc.randomness import generator
from flower_amc.settings.sources import build


def over(codec, time=0, **hop):
    keys = {"kind": "digital", "codec": codec, **hop}
    settings = build({f"uplink.{key}": value for key, value in keys.items()})
    return Transmission(settings, "uplink", 0, str(time), batch=True)


def normal(*shape, seed=0):
    return torch.from_numpy(generator(seed).standard_normal(shape, np.float32))


def field(number, width):
    assert 0 <= number < 2**width
    return format(number, "b").zfill(width) if width else ""


def words(tensor):
    return "".join(field(word, 32) for (word,) in struct.iter_unpack("I", tensor.numpy().tobytes()))


def position_bits(size, chosen):
    return (math.comb(size, chosen) - 1).bit_length()


def written(code, size, bits):
    """A code as a real string of bits, and its format, which holds no float and no position."""
    text, low = "", 0
    if code.values is not None and bits == 32:
        text += words(code.values)
    elif code.values is not None:
        least, most = code.values.min(), code.values.max()
        step = (most.item() - least.item()) / (2**bits - 1) or 1
        levels = ((code.values - least) / step).round().flatten().tolist()
        text += words(torch.stack([least, most])) + "".join(field(int(n), bits) for n in levels)
    width = 0
    if code.integers is not None:
        numbers = code.integers.long().flatten().tolist()
        low = min(0, *numbers)
        width = max(1, math.ceil(math.log2(max(0, *numbers) - low + 1)))
        text += "".join(field(number - low, width) for number in numbers)
    for row in [] if code.positions is None else code.positions.tolist():
        rank = sum(math.comb(position, at + 1) for at, position in enumerate(row))
        text += field(rank, position_bits(size, len(row)))
    text += "" if code.scales is None else words(code.scales)
    return text, ([None if part is None else (part.shape, part.dtype) for part in code], low, width)


def read(text, form, size, bits):
    (values, integers, positions, scales), low, width = form
    digits, parts = iter(text), {}

    def take(count):
        return int("0" + "".join(next(digits) for _ in range(count)), 2)

    def take_words(shape, dtype):
        raw = b"".join(struct.pack("I", take(32)) for _ in range(math.prod(shape)))
        return torch.frombuffer(bytearray(raw), dtype=dtype).view(shape)

    if values and bits == 32:
        parts["values"] = take_words(*values)
    elif values:
        least, most = take_words((2,), torch.float32).tolist()
        levels = torch.tensor([take(bits) for _ in range(values[0].numel())]).view(values[0])
        parts["values"] = least + levels * ((most - least) / (2**bits - 1))
    if integers:
        numbers = [take(width) + low for _ in range(integers[0].numel())]
        parts["integers"] = torch.tensor(numbers).view(integers[0]).to(integers[1])
    if positions:
        rows, (frames, chosen) = [], positions[0]
        for _ in range(frames):
            rank, row = take(position_bits(size, chosen)), []
            for place in range(chosen, 0, -1):
                row.insert(0, max(n for n in range(size) if math.comb(n, place) <= rank))
                rank -= math.comb(row[0], place)
            rows.append(row)
        parts["positions"] = torch.tensor(rows)
    if scales:
        parts["scales"] = take_words(*scales)
    assert not list(digits)
    return Code(**parts)


@pytest.mark.parametrize("codec", ["none", "topk", "randk", "sign", "pooling_codec.py:Pooled"])
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(1, 6), st.integers(1, 6)),
    bits=st.sampled_from([1, 2, 4, 8, 32]),
    keep=st.floats(0.01, 1),
    seed=st.integers(0, 99),
)
def test_what_arrives_is_decoded_from_exactly_the_bits_booked(root, codec, shape, bits, keep, seed):
    codec = f"{root}/examples/{codec}" if ":" in codec else codec
    sent, size = normal(*shape, seed=seed), math.prod(shape[1:])
    transmission = over(codec, seed, bits=bits, keep=keep)
    arrived, event = send({"x": sent}, transmission)
    code = Code(sent) if codec == "none" else Coded([sent], transmission).codes[0][0]
    text, form = written(code, size, bits)
    assert len(text) == event.usage.bits
    code, decoder = read(text, form, size, bits), codec_class(transmission.hop)
    decoded = decoder(transmission.hop).decode(code, sent.shape) if decoder else code.values
    torch.testing.assert_close(decoded.reshape(shape), arrived["x"])


@pytest.mark.parametrize("size", [1, 2, 7, 64, 4096, 36_864])
def test_positions_cost_the_logarithm_of_their_choices(size):
    for chosen in {1, max(1, size // 50), max(1, size // 2), size}:
        assert choice_bits(size, chosen) == position_bits(size, chosen)


def test_topk_keeps_each_frames_largest_and_a_weight_tensors_largest():
    sent, transmission = torch.tensor([[1.0, -5, 2, 0], [9, 8, -7, 6]]), over("topk", keep=0.5)
    assert send({"x": sent}, transmission)[0]["x"].tolist() == [[0, -5, 2, 0], [9, 8, 0, 0]]
    as_weights = send({"x": sent}, transmission._replace(batch=False))[0]["x"]
    assert as_weights.tolist() == [[0, 0, 0, 0], [9, 8, -7, 6]]


def test_randk_keeps_every_position_equally_often():
    kept = [send({"x": torch.ones(1, 20)}, over("randk", n, keep=0.25))[0]["x"] for n in range(600)]
    assert torch.cat(kept).mean(0).tolist() == pytest.approx([0.25] * 20, abs=0.06)


def test_on_an_analog_hop_kept_values_take_noise_and_positions_take_bits():
    sent = normal(4, 4096)
    arrived, event = send({"x": sent}, over("topk", kind="analog", power="paper"))
    kept = arrived["x"] != 0
    assert (arrived["x"] - sent)[kept].var() == pytest.approx(0.1, rel=0.1)
    assert event.usage.values == kept.sum() == 4 * 410
    assert event.usage.bits == 4 * position_bits(4096, 410)


@pytest.mark.parametrize(("codec", "bits"), [("topk", 32), ("randk", 4), ("sign", 32), ("none", 2)])
def test_under_error_feedback_nothing_is_lost_but_the_last_residual(codec, bits):
    residuals, total = {}, 0
    for time in range(30):
        sent, transmission = normal(2, 50, seed=time), over(codec, time, bits=bits, keep=0.3)
        owed, residuals = fed_back({"x": sent}, residuals, transmission)
        total += sent - send(owed, transmission)[0]["x"]
    assert residuals["x"].any()
    torch.testing.assert_close(total, residuals["x"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x", "must return a Code"),
        ("Code(x.numpy())", "must return a Code"),
        ("Code(integers=x)", "integer type"),
        ("Code(x, positions=x.argsort())", "ascending"),
        ("Code(x, positions=x.argsort().sort().values * 9)", "within a frame"),
    ],
)
def test_a_code_that_would_carry_more_than_it_costs_is_refused(tmp_path, code, message):
    (tmp_path / "c.py").write_text(
        "from flower_amc.link import *\n"
        f"class C(Codec):\n  encode = lambda s, x, rng: {code}\n  decode = print"
    )
    with pytest.raises(RunError, match=message):
        send({"x": normal(2, 9)}, over(f"{tmp_path}/c.py:C"))


def test_the_example_codec_is_short(root):
    assert len((root / "examples/pooling_codec.py").read_text().splitlines()) < 20
