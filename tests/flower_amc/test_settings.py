import contextlib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from flower_amc.errors import InputError
from flower_amc.settings import Settings, load_settings
from flower_amc.settings.sources import PRESETS, build
from flower_amc.settings.syntax import parse_list, parse_pairs, parse_value

CLEAN = 'rounds = 1000\n[uplink]\nsnr-db = -5\n[data]\nclasses = ["QPSK", "16QAM"]\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("snr-db", "snr_db"),
        CLEAN.replace(" = ", " =\xa0"),
        CLEAN.replace("1000", "1e3"),
        CLEAN.replace("-5", "−5"),
        CLEAN.replace("-5", '"-5"'),
        CLEAN.replace('["QPSK", "16QAM"]', '"QPSK, 16QAM"'),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, text):
    (tmp_path / "a.toml").write_bytes(text.encode())
    expected = {"rounds": 1000, "uplink.snr-db": -5, "data.classes": ["QPSK", "16QAM"]}
    assert load_settings(tmp_path / "a.toml") == build(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"uplink.snr": 3}, "Did you mean 'uplink.snr-db'"),
        ({"width": 3}, "Did you mean 'model.width'"),
        ({"clients": 0}, "'clients'.*greater than or equal to 1"),
        ({"rounds": 2.5}, "'rounds'"),
        ({"rounds": True}, "'rounds'"),
        ({"lr": float("nan")}, "'lr'"),
        ({"clients-per-round": 3}, "above clients"),
        ({"data.snr-db": 1, "data.snr_db": 2}, "given twice"),
        ({"data.source": "a.npz", "data.fading": "frame"}, "does not apply"),
    ],
)
def test_a_bad_setting_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        build(changes)


def test_link_is_expanded_within_its_own_source():
    same = build({"uplink.snr-db": 1, "link.snr-db": 2})
    later = build({"uplink.snr-db": 1}, {"link.snr-db": 2})
    assert [hop.snr_db for hop in same.hops.values()] == [1, 2, 2]
    assert [hop.snr_db for hop in later.hops.values()] == [2, 2, 2]


def test_later_steps_displace_earlier_rounds():
    assert build({"rounds": 5}, {"steps": 9}).rounds is None
    assert build({"rounds": 5, "steps": 9}).rounds == 5


def test_a_path_in_a_file_is_relative_to_that_file(tmp_path):
    (tmp_path / "a.toml").write_text('method = "m.py:M"\ndata.source = "x –1.npz"')
    settings = load_settings(tmp_path / "a.toml")
    assert (settings.method, settings.data.source) == (f"{tmp_path}/m.py:M", f"{tmp_path}/x –1.npz")


@pytest.mark.parametrize("preset", PRESETS)
def test_settings_survive_being_written_out(tmp_path, preset):
    (tmp_path / "a.toml").write_text(tomli_w.dumps(load_settings(preset).as_dict()))
    assert load_settings(tmp_path / "a.toml") == load_settings(preset)


def test_typed_values_lists_and_pairs():
    assert parse_list('−10, 1e1,iid,"a,b",[1, 2]') == [-10, 10.0, "iid", "a,b", [1, 2]]
    assert parse_pairs("a=1 b=\"x y\" c='z' d=true") == {"a": 1, "b": "x y", "c": "z", "d": True}
    assert parse_value("runs/a#1 b.npz") == "runs/a#1 b.npz"


@given(st.sampled_from([key for key, _ in Settings.declared()]) | st.text(), st.text())
def test_any_typed_text_gives_settings_or_an_input_error(key, text):
    with contextlib.suppress(InputError):
        assert isinstance(build({key: parse_value(text)}), Settings)
    with contextlib.suppress(InputError):
        assert isinstance(build(parse_pairs(f"{key}={text}")), Settings)
