"""Small cases for 20 nodes. The ServerApp writes what it sees of each to seen.json."""

import json
import os
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp

client, server, CASES = ClientApp(), ServerApp(), []


def wait_as_told(order):
    while "until" in order and not Path(order["until"]).exists():
        time.sleep(0.02)


@client.query()
def obey(message, context):
    order = message.content["order"]
    wait_as_told(order)
    count = context.state.setdefault("count", ConfigRecord({"calls": 0}))
    count["calls"] += "counts" in order
    if "raises" in order:
        raise ValueError("as asked")
    if "dies" in order:
        os._exit(1)
    if "edits" in order:
        message.content["arrays"].clear()
    about = {"calls": count["calls"], "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", "all")}
    about |= {"arrays": len(message.content.get("arrays", ())), **context.node_config}
    return Message(RecordDict({"about": ConfigRecord(about)}), reply_to=message)


class Constant(NumPyClient):
    def fit(self, parameters, config):
        wait_as_told(config)
        return [parameters[0] + 0.5], 1000, {}


secure = ClientApp(client_fn=lambda context: Constant().to_client(), mods=[secaggplus_mod])
client.train()(lambda message, context: secure(message, context))


def order(node, ttl=None, **keys):
    return Message(RecordDict({"order": ConfigRecord(keys)}), node, "query", ttl=ttl, group_id="g")


def codes(replies):
    return sorted(reply.error.code if reply.has_error() else -1 for reply in replies)


def gate(name):
    return str(Path(name).absolute())


@CASES.append
def who_is_who(grid, nodes, context):
    replies = [r.content["about"] for r in grid.send_and_receive([order(node) for node in nodes])]
    return sorted([r["partition-id"], r["num-partitions"], r["gpus"]] for r in replies)


@CASES.append
def metadata(grid, nodes, context):
    sent = [order(node) for node in nodes]
    replies = [reply.metadata for reply in grid.send_and_receive(sent)]
    asked = {message.metadata.message_id: message.metadata.dst_node_id for message in sent}
    return {
        "new ids": len({reply.message_id for reply in replies} - {"", *asked}),
        "answer their own": all(asked[r.reply_to_message_id] == r.src_node_id for r in replies),
        "rest": sorted({f"{r.group_id} {r.message_type} {r.dst_node_id}" for r in replies}),
    }


@CASES.append
def a_slow_client_after_quick_rounds(grid, nodes, context):
    for _ in range(3):
        grid.send_and_receive([order(node) for node in nodes])
    slow = order(nodes[1], until=gate("slow"))
    ids = set(grid.push_messages([slow if node == nodes[1] else order(node) for node in nodes]))
    replies, end = [], time.time() + 60
    while len(replies) < len(nodes) - 1 and time.time() < end:
        replies += grid.pull_messages(ids - {r.metadata.reply_to_message_id for r in replies})
        time.sleep(0.02)
    Path("slow").touch()
    while not (last := list(grid.pull_messages([slow.metadata.message_id]))):
        time.sleep(0.02)
    return codes(replies), codes(last)


@CASES.append
def a_ttl_runs_out(grid, nodes, context):
    replies = grid.send_and_receive([order(nodes[3], ttl=1.0, until=gate("ttl"))])
    Path("ttl").touch()
    return codes(replies)


@CASES.append
def an_unknown_node_or_message(grid, nodes, context):
    replies = grid.send_and_receive([order(123456789), order(nodes[4])])
    return codes(replies), codes(grid.pull_messages(["never sent"]))


@CASES.append
def state_outlasts_a_message_but_not_an_exception(grid, nodes, context):
    def call(**keys):
        (reply,) = grid.send_and_receive([order(nodes[5], counts=True, **keys)])
        return f"error {reply.error.code}" if reply.has_error() else reply.content["about"]["calls"]

    return [call(), call(raises=True), call()]


@CASES.append
def a_client_edits_what_it_got(grid, nodes, context):
    arrays, sent = ArrayRecord([np.ones(3)]), [order(nodes[6], edits=True), order(nodes[7])]
    for message in sent:
        message.content["arrays"] = arrays
    return sorted(r.content["about"]["arrays"] for r in grid.send_and_receive(sent)), len(arrays)


class WithADropout(SecAggPlusWorkflow):
    """As in Flower's example, the first client is too slow with its masked vector."""

    def collect_masked_vectors_stage(self, grid, context, state):
        slow = next(iter(state.active_node_ids))
        state.nid_to_fitins[slow]["fitins.config"]["until"], self.timeout = gate("dropout"), 4
        went_on = super().collect_masked_vectors_stage(grid, context, state)
        self.survivors, self.timeout = len(state.active_node_ids), 60
        Path("dropout").touch()
        return went_on


@CASES.append
def secure_aggregation(grid, nodes, context):
    models = []
    strategy = FedAvg(
        fraction_fit=5 / len(nodes),
        fraction_evaluate=0,
        initial_parameters=ndarrays_to_parameters([np.zeros(4, np.float32)]),
        evaluate_fn=lambda number, arrays, config: models.append(round(float(arrays[0][0]), 2)),
    )
    fit = WithADropout(3, 2, timeout=60)
    DefaultWorkflow(fit)(grid, LegacyContext(context, ServerConfig(num_rounds=1), strategy))
    return models, fit.survivors


@CASES.append
def a_process_dies(grid, nodes, context):
    """Last: Flower's engine goes on using the dead worker."""
    return codes(grid.send_and_receive([order(nodes[8], dies=True)]))


@server.main()
def main(grid, context):
    while len(nodes := sorted(grid.get_node_ids())) < 20:
        time.sleep(0.02)
    seen = {case.__name__: case(grid, nodes, context) for case in CASES}
    Path("seen.json").write_text(json.dumps(seen))
