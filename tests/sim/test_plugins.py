import importlib.metadata

import flwr.server.strategy as old_flower
import flwr.serverapp.strategy as flower
import pytest
import torch
from flwr.app import ArrayRecord

import sim
from flower_amc.errors import InputError, RunError
from sim.catalog import methods
from sim.runs import watch
from strategies.fedavg import FedeAMC

NEEDS = {
    "serverapp.Bulyan": {"strategy.num-malicious-nodes": 1, "clients": 7},
    "server.Bulyan": {"strategy.num-malicious-clients": 1, "clients": 7},
    "FedAvgM": {"strategy.server-momentum": 0.9},
    "FedProx": {"strategy.proximal-mu": 0.1},
    "DPFedAvgFixed": {"strategy.noise-multiplier": 0.01, "strategy.clip-norm": 0.01},
    "DPFedAvgAdaptive": {"strategy.noise-multiplier": 0.01, "strategy.clip-count-stddev": 1.0},
}
ADAPTIVE = {"strategy.noise-multiplier": 0.01, "strategy.clipped-count-stddev": 1.0}
FIXED = {"strategy.noise-multiplier": 0.01, "strategy.clipping-norm": 0.01}
FOR_NETWORKS = [
    (api, name)
    for api, module in (("serverapp", flower), ("server", old_flower))
    for name in module.__all__
    if name not in ("Result", "Strategy") and "Xgb" not in name
]


@pytest.mark.parametrize(("api", "name"), FOR_NETWORKS)
def test_each_of_flowers_strategies_trains_and_repeats(train, weights, api, name):
    keys = {"link.kind": "ideal", "model.name": "deepset", "clients": 4}
    by_kind = ADAPTIVE if "Adaptive" in name else FIXED if "Fixed" in name else {}
    keys |= NEEDS.get(f"{api}.{name}") or NEEDS.get(name) or by_kind
    runs = [train(f"flwr.{api}.strategy:{name}", keys, rounds=n) for n in (2, 2, 1)]
    once, again, shorter = map(weights, runs)
    torch.testing.assert_close(once, again, rtol=0, atol=0)
    assert not torch.equal(once["1.0.weight"], shorter["1.0.weight"])
    assert all(t.dtype == torch.float32 and t.isfinite().all() for t in once.values())
    assert all((t >= 0).all() for key, t in once.items() if "running_var" in key)
    assert (runs[0].history[-1]["loss"] is None) == ("Privacy" in name or "DP" in name)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("FedProx", {"strategy.proximal-mu": 50}),
        ("FedAdagrad", {"strategy.eta": 0.01, "strategy.tau": 0.01}),
        ("DifferentialPrivacyClientSideFixedClipping", FIXED | {"strategy.noise-multiplier": 0}),
    ],
)
def test_an_old_strategy_gives_the_model_of_its_new_namesake(train, weights, name, keys):
    keys = keys | {"link.kind": "ideal", "model.name": "deepset"}
    old, new = (train(f"flwr.{api}.strategy:{name}", keys) for api in ("server", "serverapp"))
    torch.testing.assert_close(weights(old), weights(new), rtol=1e-4, atol=1e-4)


def test_a_strategy_may_return_a_list_of_arrays_but_not_the_wrong_one(train, weights):
    class Unnamed(flower.FedAvg):
        keep = slice(None)

        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            return ArrayRecord(arrays.to_numpy_ndarrays()[self.keep]), metrics

    torch.testing.assert_close(weights(train(Unnamed)), weights(train(flower.FedAvg)))
    for keep, message in (
        (slice(1, None), "no list of the model's"),
        (slice(None, None, -1), "shape"),
    ):
        Unnamed.keep = keep
        with pytest.raises(RunError, match=message):
            train(Unnamed)


@pytest.mark.parametrize("base", [flower.FedAvg, FedeAMC])
def test_a_start_of_its_own_is_never_skipped(train, base):
    class Looping(base):
        def start(self, *args, **kwargs):
            return super().start(*args, **kwargs)

    with pytest.raises(InputError, match=r"Looping overrides start\(\)"):
        train(Looping)


def test_an_old_strategy_keeps_its_least_clients_and_takes_a_function(train, caplog):
    class AsInBaselines(old_flower.FedAvg):
        def __init__(self, min_fit_clients=3, **rest):
            super().__init__(fraction_fit=1e-5, min_fit_clients=min_fit_clients, **rest)

    def config(number):
        return {"learning_rate": 0.0, "epochs": 5}

    run = train(AsInBaselines, {"strategy.on-fit-config-fn": config}, clients=9, rounds=1)
    assert run.result["clients_trained"] == 3 and caplog.text.count("ignore 'epochs'") == 1
    assert train(AsInBaselines, clients=2, rounds=1).result["clients_trained"] == 2


def test_two_classes_of_one_name_stay_apart(tiny_file, tmp_path):
    def with_steps(steps):
        return type("M", (FedeAMC,), {"own_local_steps": classmethod(lambda *_: steps)})

    methods = [with_steps(1), with_steps(2)]
    study = sim.compare(tiny_file, methods=methods, engine="inline", out=tmp_path / "s")
    assert [row["steps"] for row in study.rows] == [6, 12]


def test_client_side_clipping_equals_flowers_server_side(train, weights):
    keys = {"link.kind": "ideal", "strategy.noise-multiplier": 0, "strategy.clipping-norm": 0.01}
    sides = (
        f"flwr.serverapp.strategy:DifferentialPrivacy{side}SideFixedClipping"
        for side in ("Client", "Server")
    )
    torch.testing.assert_close(*(weights(train(name, keys, rounds=1)) for name in sides))


def test_a_users_flower_subclass_gets_its_arguments_and_its_sampling(train, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from flwr.serverapp.strategy import FedAvg\n"
        "class Mine(FedAvg):\n"
        "    def __init__(self, half=False, **rest):\n"
        "        super().__init__(fraction_train=0.5 if half else 1, arrayrecord_key='w', **rest)\n"
    )
    run = train(f"{tmp_path}/mine.py:Mine", {"strategy.half": True}, clients=4, rounds=1)
    assert run.result["clients_trained"] == 2


@pytest.mark.parametrize(
    "reference", ["sign_majority.py:SignMajority", "sparse_split.py:SparseSplit"]
)
def test_the_example_methods_are_short_and_learn(train, root, reference):
    assert len((root / "examples" / reference.split(":")[0]).read_text().splitlines()) < 50
    keys = {"link.kind": "ideal", "data.classes": "BPSK,16QAM", "model.name": "deepset", "lr": 0.05}
    assert train(f"{root}/examples/{reference}", keys, rounds=80, recalibrate=True).accuracy > 85


def test_the_examples_savings_are_booked(train, root):
    def bits(method):
        run = train(method, {"link.kind": "digital"}, rounds=1)
        return [run.result["link"][hop]["bits"] for hop in ("uplink", "downlink")]

    smashed, labels, (up, down) = 8 * 4 * 16 * 16, 8 * 2, bits("fedavg")
    assert bits(f"{root}/examples/sign_majority.py:SignMajority") == [up / 32, down]
    assert bits("split") == [32 * smashed + labels, 32 * smashed]
    assert bits(f"{root}/examples/sparse_split.py:SparseSplit") == [
        17 * smashed + labels,
        16 * smashed,
    ]


def test_the_sparse_example_that_keeps_everything_is_split(train, weights, root):
    sparse = train(f"{root}/examples/sparse_split.py:SparseSplit", {"strategy.keep": 1})
    torch.testing.assert_close(weights(sparse), weights(train()))


def test_an_entry_point_names_a_method(train, monkeypatch):
    point = importlib.metadata.EntryPoint("mine", "strategies.local:Local", methods.ENTRY_POINTS)
    monkeypatch.setattr(methods, "entry_points", lambda group: [point] * (group == point.group))
    assert train("mine").result["personal"]


BROKEN_CLIENT = """from strategies.fedavg import *
class C(FedAvgClient):
    def prepare(self, upload):
        return 1 / self.index and upload
class M(FedeAMC):
    client = C
"""


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ("\nimport absent", InputError, "m.py, line 2: ModuleNotFoundError"),
        ("\n\nclass M(:", InputError, "m.py, line 3: SyntaxError"),
        ("\nclass M: pass", InputError, "m.py, line 2: M is no strategy"),
        ("class Mm: pass", InputError, "defines no 'M'"),
        (
            "from flower_amc.strategy import *\nclass M(Method): pass",
            InputError,
            "must define play_round",
        ),
        (BROKEN_CLIENT, RunError, r"Client 0 failed: .*m.py, line 4: ZeroDivisionError"),
        (
            "from strategies.fedavg import *\nclass M(FedeAMC):\n  combine = lambda s, r: {}[1]",
            RunError,
            "m.py, line 3: KeyError",
        ),
    ],
)
def test_a_faulty_plugin_is_traced_to_its_own_line(train, tmp_path, source, kind, message):
    (tmp_path / "m.py").write_text(source)
    with pytest.raises(kind, match=message):
        train(f"{tmp_path}/m.py:M")


def test_flowers_strategies_neither_wait_for_ever_nor_pass_off_an_untrained_model(train, tmp_path):
    (tmp_path / "m.py").write_text(
        "from flwr.serverapp.strategy import *\n"
        "class M(FedAvg):\n"
        "    def __init__(self): super().__init__()"
    )
    assert train(f"{tmp_path}/m.py:M", clients=1).result["steps"] == 6
    with pytest.raises(InputError, match="at most 1"):
        train("flwr.serverapp.strategy:FedAvg", {"strategy.fraction-train": 50})
    with pytest.raises(RunError, match="gave no model"):
        train("flwr.serverapp.strategy:Bulyan", dropout=0.1)


def test_a_model_too_large_for_the_machine_is_refused_before_it_is_built(train, tmp_path):
    (tmp_path / "m.py").write_text("import torch\nnet = lambda: [torch.nn.Linear(10**6, 10**6)]")
    with pytest.raises(InputError, match=r"would need about 16,000\.0 GB"):
        train(changes={"model.name": f"{tmp_path}/m.py:net"})


def test_a_handler_that_hangs_is_named_with_its_client(train, tmp_path, monkeypatch, capsys):
    """The second client waits until its name has been printed."""
    (tmp_path / "m.py").write_text(
        "import sys, time\n"
        "from strategies.fedavg import *\n"
        "class C(FedAvgClient):\n"
        "    def prepare(self, upload):\n"
        "        for _ in range(3000 * self.index):\n"
        "            if 'Client 1' in sys.stderr.getvalue(): break\n"
        "            time.sleep(0.01)\n"
        "        return upload\n"
        "class M(FedeAMC): client = C"
    )
    monkeypatch.setattr(watch, "PATIENCE_SECONDS", 0.2)
    train(f"{tmp_path}/m.py:M", rounds=1)
    assert "Client 1 has not answered 'train' for" in capsys.readouterr().err
