"""The client's half of the channel wrapper."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict

from flower_amc.channel.arrays import entries_of, unchecked
from flower_amc.channel.marks import OWN, SHARES_GPU
from flower_amc.channel.passage import Passage
from flower_amc.clock.operations import Work
from flower_amc.errors import RunError
from flower_amc.link import Event, Usage
from flower_amc.settings import Settings

STAMP = f"{OWN}stamp"
EVENTS = f"{OWN}events"

parse_settings = lru_cache(maxsize=8)(Settings.model_validate_json)


def channel_mod(
    message: Message, context: Context, call_next: Callable[[Message, Context], Message]
) -> Message:
    """Pass every array of a message and of its reply over the link that ChannelGrid names."""
    if STAMP not in message.content:
        raise RunError("channel_mod got a message that did not come through a ChannelGrid.")
    stamp = entries_of(message.content[STAMP])
    client = stamp.get("client", context.node_config.get("partition-id", context.node_id))
    passage = Passage(parse_settings(stamp["settings"]), client, context.state, stamp)
    message.content = passage.carried(message.content, "downlink")
    del message.content[STAMP]
    with Work() as work:
        reply = call_next(message, context)
    if reply.has_content():
        reply.content = passage.carried(reply.content, "uplink")
        known = [client, (work.flops, work.frames), [event[:-1] for event in passage.events]]
        told: dict[str, Any] = {"json": json.dumps(known, default=float)}
        if stamp.get(SHARES_GPU):
            told["measures"] = [event.measures for event in passage.events]
        reply.content[EVENTS] = unchecked(ConfigRecord, told)
    return reply


def take_events(content: RecordDict) -> tuple[int, Sequence[float], list[Event]]:
    """Remove them from a reply. Returns its client and its operations and frames too."""
    if EVENTS not in content:
        raise RunError("A reply went round the link: add channel_mod to the ClientApp's mods.")
    told, events = entries_of(content.pop(EVENTS)), []
    client, work, listed = json.loads(told["json"])
    measures = iter(told.get("measures", ()))
    for hop, _, exchange, name, (*sums, levels), idle_s in listed:
        usage = Usage._make([*sums, {int(level): size for level, size in (levels or {}).items()}])
        events.append(Event(hop, client, exchange, name, usage, idle_s, next(measures, ())))
    return client, work, events
