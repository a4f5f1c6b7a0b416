"""One message and its reply on their way over the link."""

from collections.abc import Mapping
from typing import Any

from flwr.app import ArrayRecord, RecordDict

from flower_amc.channel import gradients
from flower_amc.channel.arrays import (
    array_records,
    entries_of,
    record_holding,
    record_like,
    tensors_of,
    unchecked,
)
from flower_amc.channel.marks import LABELS, LONE_TENSOR, OWN, SHARES_GPU, Mark, marks_of
from flower_amc.channel.numbers import numbers_to_book
from flower_amc.link import Event, Transmission, send
from flower_amc.link.coding import fed_back, without_noise
from flower_amc.settings import Settings


def with_marks(transmission: Transmission, record: ArrayRecord, kinds: Any) -> Transmission:
    blocks = Mark.BLOCKS in kinds
    batch = blocks or tensors_of(record).keys() == {LONE_TENSOR}
    return transmission._replace(batch=batch, in_blocks=blocks, digital=Mark.DIGITAL in kinds)


class Passage:
    """Both ways are simulated beside the client, so what a path remembers is in its `state`."""

    def __init__(
        self, settings: Settings, client: int, state: RecordDict, stamp: Mapping[str, Any]
    ) -> None:
        self.settings, self.client, self.state, self.stamp = settings, client, state, stamp
        self.events: list[Event] = []
        self._at_s: dict[str, float] = {}  # by hop: later records go once an outage is over

    def carried(self, content: RecordDict, direction: str) -> RecordDict:
        """What arrives of a message on the "downlink", or of its reply on the "uplink"."""
        marks, arrived = marks_of(content), dict(entries_of(content))
        for name, record in array_records(content).items():
            kinds = marks.get(name, ())
            if hop := self.hop_for(kinds, direction):
                transmission = with_marks(self.transmission(hop, name), record, kinds)
                arrived[name] = self._crossed(record, transmission, kinds)
        numbers, count = numbers_to_book(content, self.settings.local_steps or 1)
        if numbers:
            event = send(numbers, self.transmission(direction, f"{OWN}numbers"))[1]
            self.events.append(event._replace(usage=event.usage._replace(values=count)))
        if direction == "uplink":
            gradients.end_message(self.state)
        return unchecked(RecordDict, arrived)

    def hop_for(self, kinds: Any, direction: str) -> str | None:
        if Mark.RELAY in kinds:
            return "relay" if direction == "uplink" and Mark.SCORING not in kinds else None
        return None if Mark.SCORING in kinds else direction

    def transmission(self, hop: str, name: str) -> Transmission:
        return Transmission(
            self.settings,
            hop,
            self.client,
            self.stamp["exchange"],
            name,
            classes=self.stamp.get("classes", 0) if name == LABELS else None,
            shared_key=self.stamp.get(f"broadcast:{name}") if hop == "downlink" else None,
            at_s=self._at_s.get(hop, self.stamp.get("at-s", 0.0)),
            power_mw=self.stamp.get("power-mw") if hop == "uplink" else None,
        )

    def _crossed(self, record: ArrayRecord, transmission: Transmission, kinds: Any) -> ArrayRecord:
        tensors, hop = tensors_of(record), transmission.hop_name
        is_gradient = gradients.answers(transmission.name) is not None
        if is_gradient and hop != "relay" and tensors.keys() == {LONE_TENSOR}:
            lone = gradients.before_sending(tensors[LONE_TENSOR], self.state, transmission)
            tensors = {LONE_TENSOR: lone}
        # The server feeds back a broadcast's error, and rows in blocks are sent but once.
        once = transmission.shared_key or transmission.in_blocks
        if transmission.hop.error_feedback and not once:
            key = f"{OWN}residual.{hop}.{transmission.name}"
            before = tensors_of(self.state[key]) if key in self.state else {}
            tensors, residuals = fed_back(tensors, before, transmission)
            if residuals:
                self.state[key] = record_holding(residuals)
        if Mark.AIR_SUM in kinds and hop == "uplink":  # the grid sends the sum
            return record_like(record, without_noise(tensors, transmission))
        link = transmission.open_link()
        link.measures = [] if self.stamp.get(SHARES_GPU) else None
        received, event = send(tensors, transmission, link)
        self.events.append(event)
        self._at_s[hop] = link.channel_state.at_s
        if not is_gradient and hop != "relay":
            gradients.take_note(self.state, tensors, transmission, link)
        return record_like(record, received)
