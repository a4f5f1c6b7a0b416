"""The channel wrapper for an app that knows nothing of it, and expects Flower's behaviour."""

import math
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict

from flower_amc.channel.arrays import array_records, entries_of, held_by, unchecked
from flower_amc.channel.grid import ChannelGrid
from flower_amc.channel.marks import MARKS, Mark, mark, marks_of
from flower_amc.channel.mod import STAMP, channel_mod, parse_settings
from flower_amc.clock.operations import OperationCounter, spend
from flower_amc.errors import RunError
from flower_amc.randomness import generator, seed_torch, seeded_globals

Answer = Callable[[Message, Context], Message]


def seed_globals(*key: object) -> None:
    """As the app itself would, so that its own later seeding gives what it gives without us."""
    seed = int(generator(*key).integers(2**32))
    random.seed(seed)
    np.random.set_bit_generator(np.random.MT19937(seed))  # type: ignore[attr-defined]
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
    key = parse_settings(stamp["settings"]).seed, "client", stamp["client"], stamp["exchange"]
    with seeded_globals(*key):  # which puts back those of a server in this process
        seed_globals(*key)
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
        self._own_thread, self.calls = threading.get_ident(), 0
        self.has_one_order = True  # or else threads called, and the clock put them in turn

    def _stamped(self, messages: Iterable[Message]) -> list[tuple[Message, Any]]:
        known = list(_with_broadcasts(list(messages)))
        self.calls += bool(known)
        self.has_one_order &= threading.get_ident() == self._own_thread
        departures = self._departures(known) if known else []
        return [
            (m, self._stamp(m, departure)) for m, departure in zip(known, departures, strict=True)
        ]

    def _booked(self, replies: Iterable[Message]) -> list[Message]:
        """Without those that are late."""
        pairs = [(r, self._pushed.pop(r.metadata.reply_to_message_id, None)) for r in replies]
        sound = [(reply, sent) for reply, sent in pairs if sent and reply.has_content()]
        arrivals = self._summed_in_air(self.books.entered(sound))
        failed = [reply for reply, _ in pairs if reply.has_error()]
        return [arrival.reply for arrival in arrivals if arrival.at_s < math.inf] + failed

    def _remember(self, stamped: list[tuple[Message, Any]]) -> None:
        self._pushed.update((message.metadata.message_id, sent) for message, sent in stamped)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        with self._alone:
            stamped = self._stamped(messages)
            replies = self.inner.send_and_receive([m for m, _ in stamped], timeout=timeout)
            self._remember(stamped)
            return self._booked(replies)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        if self.settings.deadline_s:  # who is late would turn on when the app happens to pull
            raise RunError("deadline-s needs an app that waits with send_and_receive.")
        with self._alone:
            stamped = self._stamped(messages)
            ids = list(self.inner.push_messages([message for message, _ in stamped]))
            self._remember(stamped)
            return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._alone:
            return self._booked(self.inner.pull_messages(message_ids))
