"""Messages and state as plain values: a snapshot that shares array bytes and pickles quickly."""

from collections.abc import Callable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from flower_amc.channel.arrays import (
    Frozen,
    entries_of,
    held_by,
    raw_array,
    record_holding,
    record_of,
    unchecked,
)
from sim.engines.private_names import metadata_fields, metadata_from

Data = Frozen | bytes  # a whole record that was never encoded, or one encoded array
Records = dict[str, tuple[type, dict[str, Any]]]
Wire = tuple[Any, Records | None, Any]  # metadata, content, error


def _unshared(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: list(v) if isinstance(v, list) else v for key, v in entries.items()}


def freeze(records: RecordDict) -> Records:
    frozen: Records = {}
    for name, record in entries_of(records).items():
        if isinstance(record, ArrayRecord) and (held := held_by(record)):
            frozen[name] = Frozen, held
        elif isinstance(record, ArrayRecord):
            frozen[name] = (
                ArrayRecord,
                {k: (a.dtype, a.shape, a.stype, a.data) for k, a in record.items()},
            )
        else:
            kind = MetricRecord if isinstance(record, MetricRecord) else ConfigRecord
            frozen[name] = kind, _unshared(entries_of(record))
    return frozen


def thaw(frozen: Records) -> RecordDict:
    records: dict[str, Any] = {}
    for name, (kind, items) in frozen.items():
        if kind is Frozen:
            records[name] = record_holding(items)
        elif kind is ArrayRecord:
            records[name] = record_of({key: raw_array(*parts) for key, parts in items.items()})
        else:
            records[name] = unchecked(kind, _unshared(items))
    return unchecked(RecordDict, records)


def to_wire(message: Message) -> Wire:
    metadata = metadata_fields(message)
    if message.has_error():
        return metadata, None, message.error
    return metadata, freeze(message.content), None


def from_wire(wire: Wire) -> Message:
    fields, content, error = wire
    metadata = metadata_from(fields)
    records: Any = None if content is None else thaw(content)
    return Message(metadata=metadata, content=records, error=error)  # type: ignore[call-overload]


def with_data(records: Records | None, convert: Callable[[Any], Any]) -> Records | None:
    """The same records, with each piece of Data converted."""
    if records is None:
        return None
    converted = dict(records)
    for name, (kind, items) in records.items():
        if kind is Frozen:
            converted[name] = kind, convert(items)
        elif kind is ArrayRecord:
            converted[name] = kind, {key: (*a[:3], convert(a[3])) for key, a in items.items()}
    return converted


def array_bytes(wire: Wire) -> int:
    total = 0
    for kind, items in (wire[1] or {}).values():
        if kind is Frozen:
            total += sum(array.nbytes for array in items.values())
        elif kind is ArrayRecord:
            total += sum(len(parts[3]) for parts in items.values())
    return total
