"""From a hop's settings to its link model."""

from flower_amc import plugins
from flower_amc.errors import InputError, nearest
from flower_amc.link.analog import AnalogLink
from flower_amc.link.base import IdealLink, Link
from flower_amc.link.digital import DigitalLink
from flower_amc.settings import Hop

KINDS: dict[str, type[Link]] = {"analog": AnalogLink, "digital": DigitalLink, "ideal": IdealLink}


def open_link(hop: Hop, client: int = 0) -> Link:
    if hop.kind in KINDS:
        return KINDS[hop.kind](hop, client)
    if not plugins.is_reference(hop.kind):
        raise InputError(
            f"Unknown link kind '{hop.kind}'.{nearest(hop.kind, KINDS)} "
            f"Choose from {', '.join(KINDS)}, or give FILE.py:Class."
        )
    kind = plugins.load(hop.kind)
    if not (isinstance(kind, type) and issubclass(kind, Link)):
        raise InputError(f"{hop.kind} is not a subclass of flower_amc.link.Link.")
    return kind(hop, client)
