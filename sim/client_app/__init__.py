"""The one ClientApp: it finds the client's frames, and calls the handler that a message names."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from flower_amc import plugins
from flower_amc.channel import channel_mod
from flower_amc.channel.arrays import entries_of, move_arrays, unchecked
from flower_amc.channel.marks import LABELS, SHARES_GPU
from flower_amc.channel.mod import parse_settings
from flower_amc.data import Dataset, load_dataset, shared_out
from flower_amc.data.frames import FrameSize
from flower_amc.data.loading import dataset_key
from flower_amc.data.names import relabelled
from flower_amc.machine import pick_device
from flower_amc.models import Blueprint
from flower_amc.randomness import seeded_globals
from flower_amc.run_state import run_state
from flower_amc.settings import Settings, load_settings
from flower_amc.strategy import Client
from flower_amc.strategy.calls import answer, handlers_of
from flower_amc.strategy.federation import CALL
from flower_amc.strategy.payloads import unpack
from flower_amc.strategy.workspace import Workspace
from flower_amc.threads import computing
from sim.catalog.methods import find_method
from sim.client_app.checkpoints import CheckpointClient
from sim.client_app.scoring import ScoringClient

NODE_DATA = "data"  # the key in a SuperNode's config that names its own file


@dataclass(frozen=True)
class WorkerInputs:
    """What an engine hands its workers, so that no path need exist where they run."""

    datasets: dict[str, Dataset]
    sources: dict[str, Any]

    def install(self) -> None:
        run_state().datasets = self.datasets
        plugins.hand_over(self.sources)


@dataclass(frozen=True)
class NodeFrames:
    """What a SuperNode with a file of its own tells the server about it."""

    classes: list[str]
    frame_length: FrameSize
    frames: int


def report_errors(message: Message, context: Context, call_next: Any) -> Message:
    """Explain an exception where its traceback is, so that every engine tells the same."""
    try:
        return call_next(message, context)
    except (Exception, SystemExit) as error:
        return Message(Error(code=0, reason=plugins.explain(error)), reply_to=message)


app = ClientApp(mods=[report_errors])


def _own_dataset(settings: Settings, context: Context) -> Dataset:
    own = load_settings(settings, {"data.source": str(context.node_config[NODE_DATA])})
    return run_state().resident(dataset_key(own), lambda: load_dataset(own, least_classes=1))


@app.query()
def introduce(message: Message, context: Context) -> Message:
    config = context.node_config
    context.state.clear()  # a run begins
    about: dict[str, Any] = {key: config.get(key) for key in ("partition-id", "num-partitions")}
    if NODE_DATA in config:
        dataset = _own_dataset(parse_settings(str(message.content[CALL]["settings"])), context)
        holding = NodeFrames(list(dataset.classes), dataset.frame_length, len(dataset.train))
        about["holding"] = asdict(holding)
    return Message(RecordDict({CALL: ConfigRecord({"about": json.dumps(about)})}), reply_to=message)


def _settle_in(call: Any, context: Context) -> tuple[type[Client], Workspace]:
    settings = parse_settings(call["settings"])
    method = find_method(settings.method)
    blueprint = Blueprint(settings, tuple(call["classes"]), call["frame-length"])
    if settings.data.source == "nodes":
        own = relabelled(_own_dataset(settings, context), blueprint.classes)
        dataset = shared_out(own, settings, call["client"])
    else:
        dataset = run_state().datasets.get(dataset_key(settings)) or load_dataset(settings)
        dataset = shared_out(dataset, settings)
    workspace = Workspace(blueprint, method.read_options(settings), dataset, call["mean-frames"])
    return method.client, workspace


def _around_the_link(message: Message, context: Context, call_next: Any) -> Message:
    """The link computes on the client's threads too, and may leave something in its Context."""
    settings = parse_settings(str(message.content[CALL]["settings"]))
    move_arrays(message.content, pick_device(settings.device))
    with computing(settings.threads.client or 1):
        reply = call_next(message, context)
    reply.content[CALL]["stateful"] = bool(context.state)
    return reply


@app.train(mods=[_around_the_link, channel_mod])
def call_handler(message: Message, context: Context) -> Message:
    call = entries_of(message.content[CALL])
    own = NODE_DATA in context.node_config and (context.node_config[NODE_DATA], call["client"])
    key = "workspace", call["settings"], own
    client_class, workspace = run_state().resident(key, lambda: _settle_in(call, context))
    name, payload = call["handler"], unpack(message.content)
    for own_class in (ScoringClient, CheckpointClient):
        if name in vars(own_class) and name not in handlers_of(client_class):
            client_class = own_class
    rows = (workspace.dataset.shares or [])[call["client"]]
    client = client_class(workspace, rows, call, context.state)
    moment = client.settings.seed, "client", client.round, client.index, name, payload.get("step")
    with seeded_globals(*moment):
        content = answer(client, name, payload, call.get(SHARES_GPU, False))
    move_arrays(content, workspace.blueprint.device, but=LABELS)  # their range is read on the host
    about = {"client": client.index, "frames": client.frames, "relative_size": client.relative_size}
    content[CALL] = unchecked(ConfigRecord, about)
    return Message(content, reply_to=message)
