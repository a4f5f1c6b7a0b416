"""Orders exchanges in time. It sees only their costs, so no engine can change it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from flower_amc.clock.band import Band, Slot
from flower_amc.clock.medium import Medium
from flower_amc.clock.operations import Work
from flower_amc.clock.timeline import SERVER, Timeline
from flower_amc.settings import HOPS, Settings


class Departure(NamedTuple):
    """A message, as the server lets it go."""

    at_s: float  # the moment whose channel it and its reply meet
    start_s: float | None  # None if that depends on whether it carries anything new
    slot: Slot
    awaited: bool  # the server does nothing until the reply, or the deadline
    alone: bool  # it waits for no other


class Leg(NamedTuple):
    """One transmission of an exchange."""

    hop: str
    seconds: float
    broadcast: str | None = None  # its key
    added_s: float = 0.0  # to that broadcast, for this receiver


class Clock:
    """The server may serve clients in turn in its code, while in time they work side by side.

    An answer to the client just heard leaves at once. A message that holds nothing new, only
    numbers or a broadcast already made, did not have to wait for other clients. Any other does.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.server_work = settings, Work()
        self.is_whole = True  # it has run since the first round
        self.late_replies, self.timeline = 0, Timeline()
        self.computing = {"device_flops": 0.0, "device_s": 0.0, "server_s": 0.0, "joules": 0.0}
        self._latest_s = 0.0
        self._media = {name: Medium() for name in (*HOPS, "server")}
        self._free_s: dict[int, float] = {}  # when each client is done
        self.begin_round()

    @property
    def now(self) -> float:
        return self._latest_s + self._server_seconds()

    def begin_round(self) -> None:
        self.band, self._together_s = Band(self.settings.uplink.access), self._latest_s
        self._deadline_s = self._latest_s + (self.settings.deadline_s or math.inf)
        self._broadcasts_s: dict[str, float] = {}  # when each began
        self._just_heard: int | None = None
        self._has_late = False

    def end_round(self) -> None:
        self._latest_s = now = self._serve(self._latest_s)
        for medium in self._media.values():  # late senders give up
            medium.forget_before(math.inf if self._has_late else now)
        self._free_s = {client: at_s for client, at_s in self._free_s.items() if at_s > now}
        self.timeline.end_round(now)

    def _server_seconds(self) -> float:
        return self.server_work.flops / (1e9 * (self.settings.server.gflops or math.inf))

    def _serve(self, at_s: float) -> float:
        """Place what the server has computed since it was last asked. Returns its end."""
        seconds, self.server_work.flops = self._server_seconds(), 0.0
        self.computing["server_s"] += seconds
        self.computing["joules"] += seconds * self.settings.server.watts
        return self._take("server", at_s, seconds, SERVER, "computes")

    def _take(self, medium: str, at_s: float, seconds: float, who: int, what: str) -> float:
        if not seconds:
            return at_s
        stretches = self._media[medium].take(at_s, seconds)
        for stretch in stretches:
            self.timeline.add(who, what, *stretch)
        return stretches[-1][1]

    def departures(self, clients: Sequence[int], senders: int, awaited: bool) -> list[Departure]:
        """Of one call, in which `senders` share the band."""
        at_s, alone = self.now, awaited and len(clients) == 1
        start_s: float | None
        if alone and clients[0] == self._just_heard:
            start_s = self._serve(self._free_s[clients[0]])
            self._latest_s = max(self._latest_s, start_s)
        else:
            self._latest_s = self._serve(self._latest_s)
            start_s = None if alone else self._latest_s
        slots = (self.band.slot(client, senders) for client in clients)
        return [Departure(at_s, start_s, slot, awaited, alone) for slot in slots]

    def exchange(
        self, departure: Departure, client: int, legs: Sequence[Leg], flops: float, has_news: bool
    ) -> float:
        """When the reply arrives, or infinity if it is late. `has_news` leaves broadcasts aside."""
        start_s, free_s = departure.start_s, self._free_s.get(client, 0.0)
        if start_s is None:
            has_news |= any(g.broadcast and g.broadcast not in self._broadcasts_s for g in legs)
            start_s = self._latest_s if has_news else max(self._together_s, free_s)
        at_s = start_s
        for leg in legs:
            if leg.hop == "downlink":
                at_s = self._receive(at_s, leg, client)
        at_s = self._compute(max(at_s, free_s), flops, client)
        for leg in legs:
            if leg.hop != "downlink":
                at_s = self._send(at_s, leg, departure.slot, client)
        self.timeline.add(client, "waits", start_s, at_s)
        self._free_s[client] = at_s
        if not departure.awaited:
            return at_s
        self._reach(at_s, client if departure.alone else None)
        if at_s <= self._deadline_s:
            return at_s
        self._free_s[client], self._has_late = self._deadline_s, True
        self.late_replies += 1
        return math.inf

    def _receive(self, at_s: float, leg: Leg, client: int) -> float:
        if leg.broadcast not in self._broadcasts_s:
            end_s = self._take("downlink", at_s, leg.seconds, client, "receives")
            if leg.broadcast:
                self._broadcasts_s[leg.broadcast] = end_s - leg.seconds
            return end_s
        end_s = self._broadcasts_s[leg.broadcast] + leg.seconds
        self.timeline.add(client, "receives", end_s - leg.seconds, end_s)
        if leg.added_s:
            self._media["downlink"].take(end_s - leg.added_s, leg.added_s)
        return max(at_s, end_s)

    def _compute(self, at_s: float, flops: float, client: int) -> float:
        speeds, watts = self.settings.devices.gflops, self.settings.devices.watts
        seconds = flops / (1e9 * speeds[client % len(speeds)])
        self.computing["device_flops"] += flops
        self.computing["device_s"] += seconds
        self.computing["joules"] += seconds * watts[client % len(watts)]
        self.timeline.add(client, "computes", at_s, at_s + seconds)
        return at_s + seconds

    def _send(self, at_s: float, leg: Leg, slot: Slot, client: int) -> float:
        seconds = leg.seconds / slot.share if leg.hop == "uplink" else leg.seconds
        if slot.takes_turns or leg.hop != "uplink":
            return self._take(leg.hop, at_s, seconds, client, "sends")
        self.timeline.add(client, "sends", at_s, at_s + seconds)
        return at_s + seconds

    def _reach(self, at_s: float, heard_alone: int | None) -> None:
        self._latest_s = max(self._latest_s, min(at_s, self._deadline_s))
        self._just_heard = heard_alone
        if heard_alone is None:
            self._together_s = self._latest_s

    def send_together(self, clients: Sequence[int], seconds: float) -> None:
        """Once all are ready, over the whole band."""
        end_s = self._media["uplink"].take(self._latest_s, seconds)[-1][1]
        for client in clients:
            self.timeline.add(client, "sends", end_s - seconds, end_s)
        self._latest_s = end_s
        self._reach(end_s, None)

    def wait_until(self, at_s: float) -> bool:
        """False if the deadline came first."""
        self._latest_s = self._serve(self._latest_s)
        self._reach(at_s, None)
        return at_s <= self._deadline_s

    def state(self) -> dict[str, Any]:
        """Between rounds."""
        plain = ("is_whole", "late_replies", "computing", "_latest_s", "_free_s")
        return {
            "plain": {name: getattr(self, name) for name in plain},
            "media": {name: medium.edges for name, medium in self._media.items()},
            "timeline": asdict(self.timeline),
        }

    def load_state(self, state: Mapping[str, Any] | None) -> None:
        """None is of a run that began without a clock."""
        self.is_whole = False
        if state:
            vars(self).update(state["plain"], timeline=Timeline(**state["timeline"]))
            for name, edges in state["media"].items():
                self._media[name].edges = edges
