"""Pairs a gradient with the transmission that it answers, so that it passes back through it.

Whichever way a batch went, the note of its transmission waits in the client's Context.
"""

import json
from typing import NamedTuple

import torch
from flwr.app import ConfigRecord, RecordDict

from flower_amc.channel.arrays import entries_of, record_holding, tensors_of, unchecked
from flower_amc.channel.marks import OWN
from flower_amc.errors import RunError
from flower_amc.link import Link, Transmission
from flower_amc.link.coding import Tensors
from flower_amc.link.kinds import KINDS
from flower_amc.link.path import back_through
from flower_amc.settings import Settings

_NOTE = f"{OWN}sent."
# These two last for one message.
_OUTPUTS = f"{OWN}outputs"  # a Segment has made a step's outputs, so the reply holds them
_ANSWERED = f"{OWN}answered"  # its gradient has passed back through the uplink already


class _Note(NamedTuple):
    key: str
    transmission: Transmission
    gain: float
    step: int | None
    shapes: list[list[int]]
    sent: torch.Tensor | None


def answers(name: str) -> str | None:
    """The payload that a gradient of this name answers, or "" if its shape is to tell."""
    answered, _, last = name.rpartition("_")
    return answered if last == "gradient" else None


def expect_gradient(state: RecordDict, step: int) -> None:
    state[_OUTPUTS] = unchecked(ConfigRecord, {"step": step})


def end_message(state: RecordDict) -> None:
    for key in {_OUTPUTS, _ANSWERED} & entries_of(state).keys():
        del state[key]


def take_note(state: RecordDict, sent: Tensors, of: Transmission, link: Link) -> None:
    outputs, hop = entries_of(state).get(_OUTPUTS), of.hop
    if hop.gradient == "straight" or of.in_blocks or not (of.batch or outputs):
        return
    floats = [tensor for tensor in sent.values() if tensor.is_floating_point()]
    has_codec = hop.gradient == "codec" and hop.codec != "none" and of.batch
    if not floats or not (has_codec or hop.fading != "none" or type(link) not in KINDS.values()):
        return
    step, gain = outputs["step"] if outputs else None, link.gain if link.gain_was_used else 1.0
    about = json.dumps([gain, step, [list(t.shape) for t in floats], *of[1:]]).encode()
    note = {"about": torch.frombuffer(bytearray(about), dtype=torch.uint8)}
    note |= {"sent": floats[0]} if has_codec else {}
    state[f"{_NOTE}{of.hop_name}.{of.name}.{step}"] = record_holding(note)


def _notes(state: RecordDict, settings: Settings, hop: str) -> list[_Note]:
    notes = []
    for key in [key for key in entries_of(state) if key.startswith(f"{_NOTE}{hop}.")]:
        note = tensors_of(state[key])
        gain, step, shapes, *fields = json.loads(note["about"].numpy().tobytes())
        notes.append(
            _Note(key, Transmission(settings, *fields), gain, step, shapes, note.get("sent"))
        )
    return notes


def _named(notes: list[_Note], name: str) -> list[_Note]:
    return [note for note in notes if note.transmission.name == name]


def _through(gradient: torch.Tensor, state: RecordDict, notes: list[_Note]) -> torch.Tensor:
    if not notes:
        return gradient
    if len(notes) > 1:
        names = sorted(note.transmission.name for note in notes)
        raise RunError(
            f"A gradient could answer {' or '.join(names)}. "
            f"Name it after one, as in {names[0]}_gradient."
        )
    key, transmission, gain, _, shapes, sent = notes[0]
    del state[key]
    fits = list(gradient.shape) in shapes
    return back_through(gradient, transmission, gain, sent if fits else None)


def before_sending(gradient: torch.Tensor, state: RecordDict, of: Transmission) -> torch.Tensor:
    """A payload that is named as a gradient, at the batch that came the other way, as sent."""
    if not gradient.is_floating_point():
        return gradient
    hop = "uplink" if of.hop_name == "downlink" else "downlink"
    notes = [
        note for note in _notes(state, of.settings, hop) if list(gradient.shape) in note.shapes
    ]
    notes = _named(notes, answers(of.name) or "smashed") or notes
    if hop == "uplink" and len(notes) != 1:
        return gradient  # a Segment knows its step
    if hop == "uplink":
        state[_ANSWERED] = ConfigRecord()
    return _through(gradient, state, notes)


def at_segment(
    gradient: torch.Tensor, state: RecordDict, settings: Settings, step: int
) -> torch.Tensor:
    """The gradient at a Segment's outputs, under whatever name and in whatever form it came."""
    if _ANSWERED in entries_of(state):
        return gradient
    notes = [note for note in _notes(state, settings, "uplink") if note.step == step]
    alike = [note for note in notes if list(gradient.shape) in note.shapes]
    return _through(gradient, state, _named(notes, "smashed") or alike or notes)
