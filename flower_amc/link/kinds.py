"""From a hop's settings to its link model and its codec."""

from collections.abc import Mapping
from typing import Any

from flower_amc import plugins
from flower_amc.errors import InputError, nearest
from flower_amc.link.analog import AnalogLink
from flower_amc.link.base import IdealLink, Link
from flower_amc.link.codecs import Codec, RandK, Sign, TopK
from flower_amc.link.digital import DigitalLink
from flower_amc.link.nr import NrLink
from flower_amc.settings import Hop

KINDS: dict[str, type[Link]] = {
    "analog": AnalogLink,
    "digital": DigitalLink,
    "nr": NrLink,
    "ideal": IdealLink,
}
DIGITAL_KINDS = ("digital", "nr")
CODECS: dict[str, type[Codec] | None] = {"none": None, "topk": TopK, "randk": RandK, "sign": Sign}


def _named(what: str, name: str, built_in: Mapping[str, Any], base: type) -> Any:
    if name in built_in:
        return built_in[name]
    if not plugins.is_reference(name):
        raise InputError(
            f"Unknown {what} '{name}'.{nearest(name, built_in)} "
            f"Choose from {', '.join(built_in)}, or give FILE.py:Class."
        )
    found = plugins.load(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} is not a subclass of flower_amc.link.{base.__name__}.")
    return found


def link_class(hop: Hop) -> type[Link]:
    return _named("link kind", hop.kind, KINDS, Link)


def codec_class(hop: Hop) -> type[Codec] | None:
    found = _named("codec", hop.codec, CODECS, Codec)
    for hook in ("encode", "decode") if found else ():
        if getattr(found, hook) is getattr(Codec, hook):
            raise InputError(f"{plugins.place_of(hop.codec)} must define {hook}.")
    return found


def open_link(hop: Hop, client: int = 0) -> Link:
    link = link_class(hop)(hop, client)
    if hop.kind not in KINDS and ("_gain" in vars(link) or type(link).gain is not Link.gain):
        raise InputError(
            f"{hop.kind} sets `gain`, which is the fade that draw_gain gave. Rename it."
        )
    return link
