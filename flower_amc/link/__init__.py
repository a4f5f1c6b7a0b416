"""One path for every tensor: a codec, the physics of a hop (eq. 4 and 6), and the ledger."""

from flower_amc.link.analog import AnalogLink
from flower_amc.link.base import Link
from flower_amc.link.codecs import Code, Codec
from flower_amc.link.digital import DigitalLink
from flower_amc.link.kinds import open_link
from flower_amc.link.ledger import Event, Ledger, Usage
from flower_amc.link.path import send
from flower_amc.link.transmission import Transmission

__all__ = [
    "AnalogLink",
    "Code",
    "Codec",
    "DigitalLink",
    "Event",
    "Ledger",
    "Link",
    "Transmission",
    "Usage",
    "open_link",
    "send",
]
