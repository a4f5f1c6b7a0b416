"""Pairs a gradient with the transmission that it answers, so that it passes back through it.

Whichever way a batch went, the note of its transmission waits in the client's Context.
"""

import json
from typing import Any

import torch
from flwr.app import RecordDict

from flower_amc.channel.arrays import record_holding, tensors_of
from flower_amc.channel.marks import OWN
from flower_amc.errors import RunError
from flower_amc.link import Link, Transmission
from flower_amc.link.kinds import KINDS
from flower_amc.link.path import back_through
from flower_amc.settings import Settings

_NOTE = f"{OWN}sent."


def answers(name: str) -> str | None:
    """The payload that a gradient of this name answers, or "" if its shape is to tell."""
    answered, _, last = name.rpartition("_")
    return answered if last == "gradient" else None


def take_note(state: RecordDict, sent: torch.Tensor, of: Transmission, link: Link) -> None:
    key, hop = f"{_NOTE}{of.hop_name}.{of.name}", of.hop
    has_codec = hop.gradient == "codec" and hop.codec != "none"
    wanted = hop.gradient != "straight" and not of.in_blocks and sent.is_floating_point()
    if not (wanted and (has_codec or link.gain != 1 or type(link) not in KINDS.values())):
        state.pop(key, None)
        return
    about = json.dumps([list(sent.shape), link.gain, *of[1:]]).encode()
    note = {"about": torch.frombuffer(bytearray(about), dtype=torch.uint8)}
    state[key] = record_holding(note | ({"sent": sent} if has_codec else {}))


def through_link(
    gradient: torch.Tensor, state: RecordDict, settings: Settings, hop: str, answered: str = ""
) -> torch.Tensor:
    """The gradient at the batch that last took `hop`, as sent, from that at what arrived."""
    found: list[Any] = []
    for key in [key for key in state if key.startswith(f"{_NOTE}{hop}.")]:
        note = tensors_of(state[key])
        shape, gain, *fields = json.loads(note["about"].numpy().tobytes())
        if shape == list(gradient.shape):
            found.append((Transmission(settings, *fields), gain, note.get("sent")))
    found = [each for each in found if each[0].name == answered] or found
    if not found:
        return gradient
    if len(found) > 1:
        names = [transmission.name for transmission, *_ in found]
        raise RunError(
            f"A gradient could answer {' or '.join(names)}, which have the same shape. "
            f"Name it after one, as in {names[0]}_gradient."
        )
    del state[f"{_NOTE}{hop}.{found[0][0].name}"]
    return back_through(gradient.cpu(), *found[0])
