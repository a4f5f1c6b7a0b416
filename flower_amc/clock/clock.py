"""Orders exchanges in time. It sees only their costs, so no engine can change it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from enum import Enum
from typing import Any, NamedTuple

from flower_amc.clock.band import Band, Slot
from flower_amc.clock.medium import Medium
from flower_amc.clock.operations import Work
from flower_amc.clock.timeline import SERVER, Timeline
from flower_amc.settings import HOPS, Settings


class Waiting(Enum):
    """What the server does until the reply comes."""

    ALONE = "waits for it, and for no other"
    TOGETHER = "waits for all of the call's"
    NOT = "goes on"


class Departure(NamedTuple):
    """A message, as the server lets it go."""

    client: int
    start_s: float | None  # None while that depends on whether it carries anything new
    slot: Slot
    waiting: Waiting


class Leg(NamedTuple):
    """One transmission of an exchange."""

    hop: str
    seconds: float
    idle_s: float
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
        self.by_client: dict[int, tuple[float, float]] = {}  # frames trained on, and joules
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

    def next_start_s(self, client: int) -> float:
        """Of a message to it alone, with something new."""
        if client == self._just_heard:
            return self._free_s[client] + self._server_seconds()
        return self.now

    def departures(self, clients: Sequence[int], senders: int, waiting: Waiting) -> list[Departure]:
        """Of one call, in which `senders` share the band."""
        start_s: float | None
        if waiting is Waiting.ALONE and clients[0] == self._just_heard:
            start_s = self._serve(self._free_s[clients[0]])
            self._latest_s = max(self._latest_s, start_s)
        else:
            self._latest_s = self._serve(self._latest_s)
            start_s = None if waiting is Waiting.ALONE else self._latest_s
        return [Departure(c, start_s, self.band.slot(c, senders), waiting) for c in clients]

    def start_s(self, departure: Departure, has_news: bool, broadcasts: Iterable[str]) -> float:
        """`has_news` leaves the broadcasts aside."""
        if departure.start_s is not None:
            return departure.start_s
        if has_news or any(key not in self._broadcasts_s for key in broadcasts):
            return self._latest_s
        return max(self._together_s, self._free_s.get(departure.client, 0.0))

    def work(self, start_s: float, client: int, legs: Sequence[Leg], flops: float) -> float:
        """The client receives and computes. Returns when it is ready to send."""
        at_s = start_s
        for leg in legs:
            if leg.hop == "downlink":
                at_s = self._receive(at_s, leg, client) + leg.idle_s
        at_s = max(at_s, self._free_s.get(client, 0.0))
        self._free_s[client] = ready_s = at_s + self._device_seconds(flops, client)
        self.timeline.add(client, "computes", at_s, ready_s)
        return ready_s

    def reply(
        self, departure: Departure, client: int, legs: Sequence[Leg], ready_s: float, joint_s: float
    ) -> float:
        """When it arrives, or infinity if it is late. `joint_s` is for a sum in the air."""
        at_s = ready_s
        for leg in legs:
            if leg.hop != "downlink":
                at_s = self._send(at_s + leg.idle_s, leg, departure.slot, client)
        self.timeline.add(client, "waits", departure.start_s or 0.0, at_s)
        self._free_s[client] = max(at_s, self._free_s[client])
        if departure.waiting is Waiting.NOT:
            return at_s
        if not (legs or joint_s):  # work that needs no link is kept, so its time must count
            self._deadline_s = max(self._deadline_s, at_s)
        is_late = at_s + joint_s > self._deadline_s
        self._reach(
            math.inf if is_late else at_s, client if departure.waiting is Waiting.ALONE else None
        )
        if not is_late:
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

    def _device_seconds(self, flops: float, client: int) -> float:
        speeds = self.settings.devices.gflops
        return flops / (1e9 * speeds[client % len(speeds)])

    def share_in_time(self, client: int, flops: float, ready_s: float) -> float:
        """Of its computing: a client stops at the deadline."""
        seconds, over_s = self._device_seconds(flops, client), ready_s - self._deadline_s
        return max(0.0, 1 - over_s / seconds) if seconds and over_s > 0 else 1.0

    def charge(self, client: int, flops: float, frames: float) -> None:
        seconds, watts = self._device_seconds(flops, client), self.settings.devices.watts
        self.computing["device_flops"] += flops
        self.computing["device_s"] += seconds
        self.computing["joules"] += (joules := seconds * watts[client % len(watts)])
        before = self.by_client.get(client, (0, 0.0))
        self.by_client[client] = before[0] + frames, before[1] + joules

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
        """Over the whole band: once all are ready, or just in time for the deadline."""
        end_s = min(self._media["uplink"].take(self._latest_s, seconds)[-1][1], self._deadline_s)
        for client in clients:
            self.timeline.add(client, "sends", end_s - seconds, end_s)
        self._reach(end_s, None)

    def wait_until(self, at_s: float) -> bool:
        """False if the deadline came first."""
        self._latest_s = self._serve(self._latest_s)
        self._reach(at_s, None)
        return at_s <= self._deadline_s

    def state(self) -> dict[str, Any]:
        """Between rounds."""
        plain = ("is_whole", "late_replies", "computing", "by_client", "_latest_s", "_free_s")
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
