"""An ordinary Flower app, put on a noisy link by the five lines marked `link`.

flower-simulation --app examples/foreign_app --num-supernodes 4
"""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from flower_amc.channel import ChannelGrid, channel_mod  # link
from flower_amc.settings import load_settings  # link

client = ClientApp(mods=[channel_mod])  # link
server = ServerApp()


@client.train()
def train(message, context):
    (guess,) = message.content["arrays"].to_numpy_ndarrays()
    closer = (guess + context.node_config["partition-id"]) / 2
    reply = {"arrays": ArrayRecord([closer]), "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid, context):
    grid = ChannelGrid(grid, load_settings(changes={"uplink.snr-db": 10}))  # link
    start = ArrayRecord([np.zeros(1000, np.float32)])
    result = FedAvg(fraction_evaluate=0).start(grid, start, context.run_config["rounds"])
    print(f"mean {result.arrays.to_numpy_ndarrays()[0].mean():.2f}")
    print(f"uplink {grid.ledger['uplink'].values:.0f} values")  # link
