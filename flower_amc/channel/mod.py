"""The client's half of the channel wrapper."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict

from flower_amc.channel.arrays import array_records, record_holding, values_of
from flower_amc.channel.marks import Mark, marks_of
from flower_amc.channel.transmission import transmit, transmit_in_blocks
from flower_amc.errors import RunError
from flower_amc.link import open_link
from flower_amc.randomness import generator
from flower_amc.settings import Settings

STAMP = "channel.stamp"
LEDGER = "channel.ledger"

# The hop that a record takes, by its mark; None leaves it alone.
_TO_CLIENT: dict[str, str | None] = {Mark.SCORING: None, Mark.RELAY: None}
_TO_SERVER: dict[str, str | None] = {Mark.SCORING: None, Mark.AIR_SUM: None, Mark.RELAY: "relay"}

parse_settings = lru_cache(maxsize=8)(Settings.model_validate_json)


def channel_mod(
    message: Message, context: Context, call_next: Callable[[Message, Context], Message]
) -> Message:
    """Pass every array of a message and of its reply over the link that ChannelGrid names."""
    if STAMP not in message.content:
        raise RunError("channel_mod got a message that did not come through a ChannelGrid.")
    stamp: Any = message.content[STAMP]
    settings = parse_settings(stamp["settings"])
    client = stamp.get("client", context.node_config.get("partition-id", context.node_id))
    ledger = ConfigRecord({"client": client})

    def carried(content: RecordDict, usual_hop: str, hops: dict[str, str | None]) -> RecordDict:
        marks = marks_of(content)
        arrived = RecordDict({name: record for name, record in content.items() if name != STAMP})
        for name, record in array_records(content).items():
            hop = hops.get(marks.get(name, ""), usual_hop)
            if hop is None:
                continue
            link = open_link(settings.hops[hop], client)
            rng = generator(settings.seed, hop, stamp["moment"], client, name)
            sent = values_of(record)
            if marks.get(name) == Mark.BLOCKS:
                received, usage = transmit_in_blocks(sent, link, rng, settings.batch_size)
            else:
                received, usage = transmit(sent, link, rng)
            arrived[name] = record_holding(received)
            ledger[f"{hop}:{name}"] = [float(amount) for amount in usage]
        return arrived

    message.content = carried(message.content, "downlink", _TO_CLIENT)
    reply = call_next(message, context)
    if reply.has_content():
        reply.content = carried(reply.content, "uplink", _TO_SERVER)
        reply.content[LEDGER] = ledger
    return reply
