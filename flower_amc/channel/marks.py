"""Marks: all that a strategy may tell the channel about a record."""

from enum import StrEnum

from flwr.app import ConfigRecord, RecordDict

MARKS = "channel.marks"


class Mark(StrEnum):
    RELAY = "relay"  # client to client: disturbed on its way to the server, not on its way on
    BROADCAST = "broadcast"  # one record to several clients, at one airtime
    AIR_SUM = "air-sum"  # replies that add up in the air
    BLOCKS = "blocks"  # a transmission, and so a fade, for each `batch-size` rows
    SCORING = "scoring"  # the experimenter's eye: neither disturbed nor booked


def mark(content: RecordDict, name: str, kind: Mark) -> None:
    """Mark the ArrayRecord `content[name]`."""
    content[MARKS] = ConfigRecord({**marks_of(content), name: kind.value})


def marks_of(content: RecordDict) -> dict[str, str]:
    return {name: str(kind) for name, kind in content.get(MARKS, {}).items()}
