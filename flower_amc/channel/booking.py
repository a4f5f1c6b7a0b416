"""From a reply to the ledger and the clock."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

from flwr.app import Message

from flower_amc.channel.arrays import tensors_of
from flower_amc.channel.broadcasts import Broadcast
from flower_amc.channel.marks import Mark, marked
from flower_amc.channel.mod import take_events
from flower_amc.clock import Clock, Departure, Leg, Waiting
from flower_amc.link import Event, Ledger, Link, Usage
from flower_amc.link.coding import real_floats
from flower_amc.link.kinds import DIGITAL_KINDS
from flower_amc.settings import Hop

Costs = tuple[int, Sequence[float], list[Event]]  # a client, its work and its transmissions


class Sent(NamedTuple):
    exchange: str
    broadcasts: dict[str, Broadcast]  # by the name of their record
    departure: Departure | None  # None outside the experiment


class Arrival(NamedTuple):
    reply: Message
    sent: Sent
    client: int
    at_s: float  # infinite if it missed the deadline
    owed: Costs | None  # of a reply that nobody waits for: to settle when it is taken


def _veiled(event: Event, hop: Hop) -> Event:
    """Values that go as they are show their size in both."""
    if hop.power == "equal" or hop.kind in DIGITAL_KINDS or not event.usage.signal:
        return event
    return event._replace(usage=event.usage._replace(joules=math.nan, signal=0.0, levels=None))


class Books:
    def __init__(self, clock: Clock) -> None:
        self.ledger, self.clock = Ledger(), clock
        self.is_secret = False  # what an analog upload's energy and SNR tell of its values

    @property
    def energy_j(self) -> float:
        """Of sending and of computing."""
        return self.ledger.total.joules + self.clock.computing["joules"]

    def settle(self, costs: Costs) -> None:
        client, work, events = costs
        self.clock.charge(client, *work)
        for event in starmap(Event, events):  # a checkpoint gives plain tuples
            self.ledger.book(event._replace(usage=Usage(*event.usage)))

    def entered(self, replies: Iterable[tuple[Message, Sent]]) -> Iterator[Arrival]:
        """In the order given. Where their times decide anything, those first ready send first.

        Otherwise they stream, since the last ends at the same time in any order.
        """
        held: list[tuple[Arrival, list[Leg]]] = []
        for reply, sent in replies:
            ready, legs = self._ready(reply, sent)
            if sent.departure and (ready.owed or self.clock.settings.deadline_s):
                held.append((ready, legs))
            else:
                yield self._arrived(ready, legs)
        order = sorted(range(len(held)), key=lambda at: held[at][0].at_s)
        arrivals = {at: self._arrived(*held[at]) for at in order}
        yield from (arrivals[at] for at in range(len(held)))

    def _ready(self, reply: Message, sent: Sent) -> tuple[Arrival, list[Leg]]:
        (client, work, events), legs = take_events(reply.content), []
        later: list[Event] = []
        defers = sent.departure is not None and sent.departure.waiting is Waiting.NOT
        for event in events:
            if self.is_secret and event.hop == "uplink":
                event = _veiled(event.completed(), self.clock.settings.uplink)
            leg = Leg(event.hop, event.usage.seconds, event.idle_s)
            if shared := event.hop == "downlink" and sent.broadcasts.get(event.name):
                event = shared.share_of(event)
                leg = leg._replace(broadcast=shared.key, added_s=event.usage.seconds)
            (later.append if defers and event.hop != "downlink" else self.ledger.book)(event)
            legs.append(leg)
        if not sent.departure:
            return Arrival(reply, sent, client, 0.0, None), legs
        ready_s = self.clock.work(sent.departure.start_s or 0.0, client, legs, work[0])
        if not defers:
            done = self.clock.share_in_time(client, work[0], ready_s) if legs else 1.0
            self.clock.charge(client, *(done * amount for amount in work))
        return Arrival(
            reply, sent, client, ready_s, (client, work, later) if defers else None
        ), legs

    def _arrived(self, ready: Arrival, legs: list[Leg]) -> Arrival:
        reply, (_, _, departure), client, ready_s, _ = ready
        if not departure:
            return ready
        joint_s, hop = 0.0, self.clock.settings.uplink
        for name in marked(reply.content, Mark.AIR_SUM):
            values = sum(t.numel() for t in real_floats(tensors_of(reply.content[name])).values())
            joint_s += (
                Link(hop).analog_usage(values * (1 if hop.kind == "ideal" else hop.spread)).seconds
            )
        return ready._replace(at_s=self.clock.reply(departure, client, legs, ready_s, joint_s))
