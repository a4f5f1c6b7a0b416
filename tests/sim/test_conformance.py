"""The same small apps on Flower's own engine and on ours: the ServerApp must see the same."""

import json
from pathlib import Path

APP = Path(__file__).with_name("conformance_app")
ON_FLOWER = f"""import sys
sys.path.insert(0, {str(APP)!r})
from flwr.simulation import run_simulation
from sim.engines.ray_session import RayOptions, ray_session
import cases
with ray_session(RayOptions({{"num_cpus": 2}})):
    resources = {{"client_resources": {{"num_cpus": 1, "num_gpus": 0}}}}
    run_simulation(cases.server, cases.client, 20, backend_config=resources)
"""


def test_a_server_app_sees_what_it_sees_on_flowers_engine(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    stock, ours = tmp_path / "stock", tmp_path / "ours"
    stock.mkdir(), ours.mkdir()
    shell("python", "-c", ON_FLOWER, cwd=stock)
    two = "--backend-config", '{"init_args": {"num_cpus": 2}}'
    done = shell(
        "flower-simulation", "--app", APP, "--num-supernodes", 20, *two, cwd=ours, expect=1
    )
    assert "2 messages failed on clients" in done.stderr and "as asked" in done.stderr
    expected, seen = (json.loads((each / "seen.json").read_text()) for each in (stock, ours))
    assert seen == expected
    assert seen["secure_aggregation"] == [[0, 0.5], 4]
    assert seen["a_slow_client_after_quick_rounds"] == [[-1] * 19, [-1]]
    assert {gpus for _, _, gpus in seen["who_is_who"]} == {""}
