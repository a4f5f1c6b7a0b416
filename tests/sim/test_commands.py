import importlib.util
import json
from pathlib import Path

import pytest
import torch


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --set uplink.snr=3", "uplink.snr-db"),
        ("run --set lr", "KEY=VALUE"),
        ("run --clients 0", "'clients'"),
        ("run --clients 99 --set data.frames-per-class=9", "more clients"),
        ("run qiuck", "Did you mean 'quick'"),
        ("run --method fedavgg", "Did you mean 'fedavg'"),
        ("run --set data.source=absent.npz", "does not exist"),
        ("run --set link.kind=analogue", "Did you mean 'analog'"),
        ("run --method aircomp --set link.kind=digital", "cannot be digital"),
        ("run --method flwr.serverapp.strategy:FedAdam --set strategy.etta=1", "'eta'"),
        ("run --set data.frames-per-class=9 --out /proc/none", "output folder"),
        ("compare --set model.cut=9 --set data.frames-per-class=9", "1 to 4"),
        ("sweep --over lr=0.1,0.1", "different values"),
        ("sweep --over lr=0.1,-1", "'lr'"),
        ("run --set link.codec=top-k", "Did you mean 'topk'"),
        ("run --set uplink.codec=absent.py:C", "Cannot read the plug-in"),
        ("run --set uplink.codec=json:loads", "not a subclass of flower_amc.link.Codec"),
        ("run --set uplink.codec=flower_amc.link:Codec", "must define encode"),
        ("run --set link.keep=0", "'uplink.keep'"),
        ("sweep --over link.keep=0.1,10", "'uplink.keep'"),
        ("run --set link.options.k=1", "Unknown setting 'link.options.k'"),
        ("sweep --over model.options.depth=1,2", "Unknown setting 'model.options.depth'"),
        ("resume .", "no run folder"),
        ("report absent", "no run folder"),
        ("latency --ratio fast", "10:1"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_anything_starts(
    cli, monkeypatch, words, message
):
    monkeypatch.setattr("ray.init", lambda **_: pytest.fail("Ray was started"))
    done = cli(*words.split())
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert not list(Path().iterdir())


def test_compare_shows_the_table_the_hops_the_remarks_and_a_picture(cli, tiny_file):
    done = cli(
        "compare", tiny_file, "--engine", "inline", "--out", "ç d", "--set=uplink.power=paper"
    )
    for part in (
        "ceiling",
        "analog -10 dB, paper power",
        "Held equal",
        "fedavg is at or near chance: its tensors arrived at",
    ):
        assert part in done.stdout
    assert Path("ç d/curves.png").read_bytes().startswith(b"\x89PNG")


def test_json_is_all_that_is_printed_even_for_a_diverged_run(cli, tiny_file):
    done = cli("run", tiny_file, "--engine", "inline", "--set", "lr=1e30", "--json")
    assert (done.exit_code, json.loads(done.stdout, parse_constant=pytest.fail)["diverged"]) == (
        0,
        True,
    )
    assert len(json.loads(cli("methods", "--json").stdout)) == 15


def test_help_imports_nothing_slow(shell):
    script = "import sys, sim.cli.main, sim.cli.simulation; print(*sys.modules)"
    assert not {"torch", "numpy", "flwr", "ray", "pydantic"} & set(
        shell("python", "-c", script).stdout.split()
    )


def test_flower_simulation_runs_the_testbed_with_a_plugin_named_like_our_package(
    shell, tiny_file, tmp_path, train, weights
):
    (tmp_path / "sim.py").write_text("raise SystemExit")
    (tmp_path / "strategies.py").write_text(
        "from strategies.fedavg import *\nclass M(FedeAMC): pass"
    )
    config = f'settings="{tiny_file}" method="strategies.py:M" out="o" uplink.snr-db=20'
    shell(
        "flower-simulation",
        "--num-supernodes",
        3,
        "--run-config",
        config,
        "--backend-config",
        '{"client-resources": {"num-cpus": 1}}',
    )
    expected = weights(train("fedavg", {"uplink.snr-db": 20}, clients=3))
    torch.testing.assert_close(weights(tmp_path / "o"), expected, rtol=0, atol=0)


def test_without_ray_the_message_names_the_engine_that_works(cli, tiny_file, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "ray" else find_spec(n, *a)
    )
    for command in ("run", "compare"):
        done = cli(command, tiny_file)
        assert (done.exit_code, "--engine inline" in done.stderr) == (2, True)
    assert not Path("runs").exists()
