"""One record to several clients: one code and one airtime, but each receiver's own noise."""

import itertools
import weakref
from dataclasses import dataclass, field

from flwr.app import ArrayRecord

from flower_amc.channel.arrays import record_like, tensors_of
from flower_amc.link import Event, Transmission, Usage
from flower_amc.link.coding import Tensors, fed_back


@dataclass
class Broadcast:
    key: str  # of its codec's draws
    with_feedback: ArrayRecord | None = None  # sent in place of the strategy's record
    booked: Usage = field(default_factory=Usage)

    def share_of(self, event: Event) -> Event:
        """What one more receiver adds to the ledger."""
        usage, measures = event.usage.beyond(self.booked), event.measures
        if self.booked.values:
            measures = [each.without_energy() for each in measures]
        self.booked = self.booked.plus(usage._replace(levels=None))
        return event._replace(usage=usage, measures=measures)


class Broadcasts:
    """A round's broadcasts, each for as long as the strategy holds its record."""

    def __init__(self, number: int, residuals: dict[str, Tensors]) -> None:
        self._keys = (f"broadcast/{number}.{count}" for count in itertools.count())
        self._residuals = residuals
        self._by_id: dict[int, tuple[Broadcast, weakref.ref]] = {}

    def forget(self) -> None:
        """A record that is sent after this is sent anew."""
        self._by_id.clear()

    def of(self, record: ArrayRecord, transmission: Transmission) -> Broadcast:
        known, identity = self._by_id, id(record)
        if identity not in known:
            broadcast, name = Broadcast(next(self._keys)), transmission.name
            if transmission.hop.error_feedback:
                owed, self._residuals[name] = fed_back(
                    tensors_of(record),
                    self._residuals.get(name, {}),
                    transmission._replace(shared_key=broadcast.key),
                )
                broadcast.with_feedback = record_like(record, owed)
            known[identity] = broadcast, weakref.ref(record, lambda _: known.pop(identity, None))
        return known[identity][0]
