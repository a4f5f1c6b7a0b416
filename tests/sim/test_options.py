import json

import pytest

import sim
from flower_amc.errors import InputError


@pytest.fixture
def own(root):
    return root / "examples/own_model_and_link.py"


def test_a_sweep_varies_a_links_and_a_models_own_settings(tiny, tmp_path, own):
    keys = tiny | {"model.name": f"{own}:small_cnn", "uplink.kind": f"{own}:Rician"}
    over = {"link.options.k": [0, 9], "model.options.dropout": [0, 0.5]}
    study = sim.sweep("quick", keys, over=over, engine="inline", out=tmp_path / "s")
    assert len({run.history[-1]["loss"] for run in study.runs.values()}) == 4
    last = study.cells[-1].settings
    assert (last.uplink.options, last.relay.options) == ({"k": 9}, {})


def test_an_option_goes_to_the_cells_that_have_it_and_defaults_are_stored(tiny, tmp_path, own):
    over = {"uplink.kind": ["analog", f"{own}:Rician"]}
    keys = tiny | {"uplink.options.k": 2, "model.name": f"{own}:small_cnn"}
    study = sim.sweep("quick", keys, over=over, engine="inline", out=tmp_path / "s")
    assert [run.settings.uplink.options for run in study.runs.values()] == [{}, {"k": 2}]
    assert study.cells[0].settings.model.options == {"dropout": 0.1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"uplink.options.k": -1}, "Bad value -1 for 'uplink.options.k'"),
        ({"link.options.kk": 1}, "'link.options.kk'. Did you mean 'uplink.options.k'"),
        ({"downlink.options.k": 1}, "'downlink.options.k'. Did you mean 'uplink.options.k'"),
        ({"uplink.options": 1}, "Unknown setting 'uplink.options'"),
    ],
)
def test_a_bad_option_is_named(train, own, changes, message):
    with pytest.raises(InputError, match=message):
        train(changes={"uplink.kind": f"{own}:Rician"} | changes)


def test_evaluate_varies_an_option_or_leaves_the_plugin(cli, train, own):
    run = train(changes={"uplink.kind": f"{own}:Rician"})
    assert (
        len(json.loads(cli("evaluate", run.path, "--over=link.options.k=0,9", "--json").stdout))
        == 2
    )
    assert cli("evaluate", run.path, "--set=uplink.kind=ideal").exit_code == 0
    assert (
        cli("evaluate", run.path, "--set=uplink.kind=ideal", "--set=uplink.options.k=1").exit_code
        == 2
    )


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("codec", "(Codec):\n encode = lambda s: 0\n decode = print", "TypeError"),
        ("codec", "(Codec):\n encode = lambda s, x, r: Code(x)\n decode = print", "decode must"),
        ("kind", "(Link):\n gain = 3", "sets `gain`"),
        ("kind", "(Link):\n carry = lambda s, a, r: 1 + a[0].size", "line 3: TypeError"),
        ("kind", "(Link):\n carry = lambda s, a, r: (a, s.analog_usage(len(a[0])))", "numel"),
    ],
)
def test_a_plugin_that_can_send_nothing_exits_2_before_anything_starts(
    cli, tiny_file, tmp_path, monkeypatch, key, source, message
):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    (tmp_path / "p.py").write_text(f"from flower_amc.link import *\nclass P{source}")
    done = cli("run", tiny_file, "--set", f"uplink.{key}=p.py:P")
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not (tmp_path / "runs").exists()
