"""SplitAMC as a strategy in your own ServerApp: `flwr run examples/own_server_app`."""

import torch
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp

import sim.client_app
from strategies.split import SplitAMC

client = sim.client_app.app
server = ServerApp()


@server.main()
def main(grid, context):
    blueprint = sim.blueprint(context.run_config["settings"], {"uplink.snr-db": 0})
    model, strategy = blueprint.build(), SplitAMC(blueprint)
    result = strategy.start(grid, ArrayRecord(model.state_dict()), context.run_config["rounds"])
    torch.save(result.arrays.to_torch_state_dict(), context.run_config["model-file"])
    print(f"Test accuracy: {strategy.result['accuracy']:.1f} %")
