"""A Flower app that only sends every node an empty message, and prints the seconds a round."""

import time

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client, server = ClientApp(), ServerApp()


@client.query()
def nothing(message, context):
    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid, context):
    nodes, ends = list(grid.get_node_ids()), []
    for _ in range(context.run_config["rounds"]):
        replies = grid.send_and_receive([Message(RecordDict(), node, "query") for node in nodes])
        assert sum(reply.has_content() for reply in replies) == len(nodes)
        ends.append(time.perf_counter())
    print((ends[-1] - ends[0]) / (len(ends) - 1))
