"""Marks and names: all that a strategy may tell the channel about a record."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from flwr.app import ConfigRecord, RecordDict

from flower_amc.channel.arrays import entries_of, unchecked

OWN = "channel."  # records whose names begin so are the simulation's own, and cross no link
MARKS = f"{OWN}marks"
LABELS = "labels"  # a record of this name costs the bits that the classes need, and no values
LOSSES = "losses"  # a list of this name is a measurement, free up to one number a local step
LONE_TENSOR = "tensor"  # the name of the one array in a record that stands for a batch
SHARES_GPU = "shares-gpu"  # with the server's process, so a reply need not wait for its numbers


class Mark(StrEnum):
    RELAY = "relay"  # client to client: disturbed on its way to the server, not on its way on
    BROADCAST = "broadcast"  # one record to several clients, at one airtime
    AIR_SUM = "air-sum"  # replies that add up in the air
    BLOCKS = "blocks"  # a transmission, and so a fade, for each `batch-size` rows
    DIGITAL = "digital"  # as bits, also on an analog hop
    SCORING = "scoring"  # the experimenter's eye: neither disturbed nor booked


def mark(content: RecordDict, name: str, *kinds: Mark) -> None:
    """Add marks to the record `content[name]`."""
    marks = marks_of(content)
    own = [*marks.get(name, ()), *(kind.value for kind in kinds)]
    content[MARKS] = unchecked(ConfigRecord, {**marks, name: list(dict.fromkeys(own))})


def marks_of(content: RecordDict) -> Mapping[str, Any]:
    """The list of marks on each marked record."""
    record = entries_of(content).get(MARKS)
    return {} if record is None else entries_of(record)


def marked(content: RecordDict, kind: Mark) -> list[str]:
    return [name for name, kinds in marks_of(content).items() if kind in kinds]
