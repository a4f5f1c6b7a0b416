"""The work as Flower's tutorials would write it, on its stock simulation engine."""

import contextlib
import itertools
import os
import time

import plain
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation


def passes(config):
    if not config["our-model"]:
        return contextlib.nullcontext()
    from flower_amc.models.layouts import one_plain_pass

    return one_plain_pass()


def as_the_model_likes(message, context, call_next):
    with passes(message.content.get("config", {"our-model": False})):
        return call_next(message, context)


def build(config, lower_alone=False):
    """Anew for each message, whichever model it is."""
    if not config["our-model"]:
        return (plain.lower_segment if lower_alone else plain.resnet18)(config["width"])
    from flower_amc.models import heap_guard, layouts, resnet

    with torch.device("meta"):
        model = torch.nn.Sequential(*resnet.resnet18(3, config["width"]))
    heap_guard.with_heap_guard(model)
    layouts.with_layouts(model)
    model = (model[0] if lower_alone else model).to_empty(device="cpu")
    for layer in model.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    return model.to(memory_format=torch.channels_last)


client = ClientApp(mods=[as_the_model_likes])


def tensor(message, name):
    return torch.from_numpy(message.content["tensors"][name].numpy())


@client.query()
def nothing(message, context):
    return Message(RecordDict(), reply_to=message)


@client.train()
def train(message, context):
    model, size = build(message.content["config"]), message.content["config"]["batch"]
    received = message.content["arrays"].to_torch_state_dict()
    model.load_state_dict(plain.over(plain.at_40_db, received))
    plain.step(model, torch.optim.SGD(model.parameters(), plain.LR), *plain.batch(size))
    arrays = ArrayRecord(plain.over(plain.uplink, model.state_dict()))
    metrics = MetricRecord({"num-examples": size})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def lower_segment(message, weights):
    lower = build(message.content["config"], lower_alone=True)
    lower.load_state_dict(weights.to_torch_state_dict())
    return lower


@client.train("forward")
def forward(message, context):
    images, labels = plain.batch(message.content["config"]["batch"])
    context.state["lower"] = message.content["lower"]
    context.state["images"] = ArrayRecord({"images": Array(images)})
    with torch.no_grad():
        smashed = plain.uplink(lower_segment(message, context.state["lower"])(images))
    tensors = ArrayRecord({"smashed": Array(smashed), "labels": Array(labels)})
    return Message(RecordDict({"tensors": tensors}), reply_to=message)


@client.train("backward")
def backward(message, context):
    lower = lower_segment(message, context.state.pop("lower"))
    images = torch.from_numpy(context.state.pop("images")["images"].numpy())
    lower(images).backward(plain.at_40_db(tensor(message, "gradient")))
    torch.optim.SGD(lower.parameters(), plain.LR).step()
    relayed = ArrayRecord(plain.over(plain.at_40_db, lower.state_dict()))
    return Message(RecordDict({"lower": relayed}), reply_to=message)


def split_rounds(grid, nodes, model, config):
    lower, upper = ArrayRecord(model[0].state_dict()), model[1:]
    optimizer = torch.optim.SGD(upper.parameters(), plain.LR)
    for node in itertools.cycle(nodes):
        content = RecordDict({"lower": lower, "config": config})
        (reply,) = grid.send_and_receive([Message(content, node, "train.forward")])
        smashed = tensor(reply, "smashed").requires_grad_()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(upper(smashed), tensor(reply, "labels")).backward()
        optimizer.step()
        gradient = ArrayRecord({"gradient": Array(smashed.grad)})
        content = RecordDict({"tensors": gradient, "config": config})
        (reply,) = grid.send_and_receive([Message(content, node, "train.backward")])
        lower = reply.content["lower"]
        yield


def fedavg_rounds(grid, nodes, model, config):
    strategy, arrays = FedAvg(fraction_evaluate=0), ArrayRecord(model.state_dict())
    for number in itertools.count(1):
        replies = grid.send_and_receive(strategy.configure_train(number, arrays, config, grid))
        assert not any(reply.has_error() for reply in replies)
        arrays, _ = strategy.aggregate_train(number, replies)
        yield


def empty_rounds(grid, nodes, *_):
    while True:
        replies = grid.send_and_receive([Message(RecordDict(), node, "query") for node in nodes])
        assert sum(reply.has_content() for reply in replies) == len(nodes)
        yield


def measure(work, client_cpus, our_model):
    server, result = ServerApp(), []

    @server.main()
    def main(grid, context):
        while len(nodes := list(grid.get_node_ids())) < work.clients:
            time.sleep(0.1)
        play = {"split": split_rounds, "fedavg": fedavg_rounds, "empty": empty_rounds}[work.method]
        config = ConfigRecord({"width": work.width, "batch": work.batch, "our-model": our_model})
        rounds = play(grid, nodes, build(config), config)
        if work.method == "split":  # so that every actor has started before the timing
            for _ in range(os.cpu_count()):
                next(rounds)
        with passes(config):
            result.append(plain.seconds_per_round(lambda: next(rounds), work.rounds))

    resources = {"client_resources": {"num_cpus": client_cpus, "num_gpus": 0}}
    config = resources | {"init_args": {"address": "local"}}
    run_simulation(server, client, work.clients, backend_config=config)
    return result[0]
