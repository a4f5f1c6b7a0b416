"""Our methods as Flower strategies, in a ServerApp of the user's."""

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp.strategy import Result

import sim
from flower_amc.errors import InputError, RunError
from flower_amc.models import weights_of
from sim import client_app, server_app
from sim.engines.grid import EventGrid, serve
from sim.engines.host import Simulation
from sim.engines.inline import Inline
from strategies.central import CentAMC
from strategies.fedavg import FedeAMC
from strategies.fedbn import FedBN
from strategies.split import SplitAMC


class AnyGrid:
    """Only what Flower's own grids offer."""

    def __init__(self, nodes):
        simulation = Simulation(lambda: client_app.app, nodes, {})
        grid = EventGrid(Inline(simulation), simulation)
        self.get_node_ids, self.send_and_receive = grid.get_node_ids, grid.send_and_receive


@pytest.mark.parametrize("kind", [SplitAMC, FedeAMC, CentAMC])
def test_start_gives_a_runs_model_and_flowers_result(train, weights, tiny, kind):
    blueprint, seen = sim.blueprint("quick", tiny | {"recalibrate": True}), {}

    def evaluate(number, arrays):
        seen[number] = arrays.to_torch_state_dict()
        return MetricRecord({"number": number})

    strategy, model = kind(blueprint), blueprint.build()
    config = ConfigRecord({"lr": 0.01})
    result = strategy.start(
        AnyGrid(3), ArrayRecord(model.state_dict()), 2, 60, config, None, evaluate
    )
    run = train(kind, clients=3, rounds=2, lr=0.01, recalibrate=True, eval_every=1)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    for state in (model.state_dict(), seen[2]):
        torch.testing.assert_close(
            weights_of(state), weights(run), rtol=0, atol=0, check_stride=False
        )
    assert isinstance(result, Result) and strategy.result["link"] == run.result["link"]
    assert {n: m["number"] for n, m in result.evaluate_metrics_serverapp.items()} == {
        0: 0,
        1: 1,
        2: 2,
    }
    for row in run.history:
        assert result.train_metrics_clientapp[row["round"]]["train_loss"] == row["loss"]
        assert result.evaluate_metrics_clientapp[row["round"]]["accuracy"] == row["accuracy"]


@pytest.mark.parametrize("kind", [SplitAMC, FedeAMC, CentAMC])
def test_training_begins_from_the_arrays_given(tiny, kind):
    blueprint = sim.blueprint("quick", tiny | {"lr": 1e-9, "link.kind": "ideal"})
    other = sim.blueprint("quick", tiny, seed=5).build().state_dict()
    unnamed = ArrayRecord([tensor.numpy() for tensor in other.values()])
    trained = kind(blueprint).start(AnyGrid(2), unnamed, 1).arrays.to_torch_state_dict()
    for name, _ in blueprint.build().named_parameters():
        torch.testing.assert_close(trained[name], other[name], check_stride=False)


def test_a_second_start_inherits_nothing_on_the_nodes(tiny):
    strategy, grid = SplitAMC(sim.blueprint("quick", tiny, optimizer="adam")), AnyGrid(2)
    first, second = (strategy.start(grid, ArrayRecord()).arrays.to_torch_state_dict() for _ in "12")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_what_start_cannot_honour_is_refused(tiny):
    blueprint, grid = sim.blueprint("quick", tiny), AnyGrid(2)
    other, wider = (
        ArrayRecord(sim.blueprint("quick", tiny | keys).build().state_dict())
        for keys in ({"seed": 5}, {"model.width": 5})
    )
    with pytest.raises(InputError, match="initial_arrays have the shape"):
        FedeAMC(blueprint).start(grid, wider)
    with pytest.raises(RunError, match="first weights from the seed"):
        FedBN(blueprint).start(grid, other)
    with pytest.raises(InputError, match="Unknown setting 'epochs'"):
        FedeAMC(blueprint).start(grid, ArrayRecord(), train_config=ConfigRecord({"epochs": 1}))
    with pytest.raises(InputError, match=r"sim\.blueprint"):
        FedeAMC("quick")


def test_our_server_app_takes_its_settings_from_the_run_config(train, weights, tiny_file, tmp_path):
    config = {"settings": str(tiny_file), "rounds": 2, "out": str(tmp_path / "out"), "method": ""}
    simulation = Simulation(lambda: client_app.app, 3, config | {"set": "uplink.snr-db=0 seed=4"})
    serve(server_app.app, Inline(simulation), simulation)
    expected = weights(train(changes={"uplink.snr-db": 0}, seed=4, rounds=2, clients=3))
    torch.testing.assert_close(weights(tmp_path / "out"), expected, rtol=0, atol=0)
