"""The channel wrapper for an app that knows nothing of it, and expects Flower's behaviour."""

import math
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Error, Message, RecordDict

from flower_amc.channel.arrays import array_records, entries_of, held_by, unchecked
from flower_amc.channel.grid import ChannelGrid
from flower_amc.channel.marks import MARKS, Mark, mark, marks_of
from flower_amc.channel.mod import STAMP, channel_mod, parse_settings
from flower_amc.clock.operations import OperationCounter, spend
from flower_amc.randomness import generator, seed_torch

Answer = Callable[[Message, Context], Message]


def seed_globals(*key: object) -> None:
    """As the app itself would, so that its own later seeding gives what it gives without us."""
    seed = int(generator(*key).integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    seed_torch(*key)


def over_the_link(app: Answer, message: Message, context: Context) -> Message:
    """The app's reply, with torch's operations on the clock."""

    def counted(message: Message, context: Context) -> Message:
        message.content.pop(MARKS, None)
        with OperationCounter() as counter:
            reply = app(message, context)
        spend(counter.flops)
        return reply

    stamp = entries_of(message.content[STAMP])
    seed_globals(parse_settings(stamp["settings"]).seed, "client", stamp["client"], stamp["time"])
    return channel_mod(message, context, counted)


def _identity(record: ArrayRecord) -> tuple:
    """The old API makes a record for each client, around the same bytes."""
    return (id(record),) if held_by(record) else tuple((k, id(a.data)) for k, a in record.items())


def _with_broadcasts(messages: list[Message]) -> Iterator[Message]:
    """Arrays that go to several nodes in one call are sent once."""
    records = [array_records(message.content) for message in messages]
    identities = [{name: _identity(record) for name, record in own.items()} for own in records]
    uses = Counter(each for own in identities for each in own.items())
    first: dict[tuple, ArrayRecord] = {}
    for message, own, named in zip(messages, records, identities, strict=True):
        content = message.content = unchecked(RecordDict, dict(entries_of(message.content)))
        for name, identity in named.items():
            if uses[name, identity] > 1 and name not in marks_of(content):
                content[name] = first.setdefault((name, identity), own[name])
                mark(content, name, Mark.BROADCAST)
        yield message


class UnawareGrid(ChannelGrid):
    """Each call is a round. Errors, timeouts and unknown nodes are for the app to deal with."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._alone = threading.RLock()
        self.calls = 0

    def _stamped(self, messages: Iterable[Message]) -> list[tuple[Message, Any]]:
        known = list(_with_broadcasts(list(messages)))
        self.calls += bool(known)
        departures = self._departures(known) if known else []
        return [
            (m, self._stamp(m, departure)) for m, departure in zip(known, departures, strict=True)
        ]

    def _booked(self, replies: Iterable[Message]) -> Iterator[tuple[Message, bool]]:
        """Each reply, and whether it is late."""
        pairs = [(r, self._pushed.pop(r.metadata.reply_to_message_id, None)) for r in replies]
        yield from ((reply, False) for reply, _ in pairs if reply.has_error())
        sound = [(reply, sent) for reply, sent in pairs if sent and reply.has_content()]
        for arrival in self._summed_in_air(self.books.entered(sound)):
            yield arrival.reply, arrival.at_s == math.inf

    def _remember(self, stamped: list[tuple[Message, Any]]) -> None:
        self._pushed.update((message.metadata.message_id, sent) for message, sent in stamped)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        with self._alone:
            stamped = self._stamped(messages)
            replies = self.inner.send_and_receive([m for m, _ in stamped], timeout=timeout)
            self._remember(stamped)
            return [reply for reply, is_late in self._booked(replies) if not is_late]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        with self._alone:
            stamped = self._stamped(messages)
            ids = list(self.inner.push_messages([message for message, _ in stamped]))
            self._remember(stamped)
            return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """A reply that missed the deadline is an error, or the app would wait for it for ever."""
        with self._alone:
            booked = list(self._booked(self.inner.pull_messages(message_ids)))
        late = Error(0, "The reply missed deadline-s.")
        return [
            Message(metadata=reply.metadata, error=late) if is_late else reply  # type: ignore[call-overload]
            for reply, is_late in booked
        ]
