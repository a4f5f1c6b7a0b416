"""The physics of one hop (eq. 4 and 6), and the ledger of what crosses it."""

from flower_amc.link.analog import AnalogLink
from flower_amc.link.base import Link
from flower_amc.link.digital import DigitalLink
from flower_amc.link.kinds import open_link
from flower_amc.link.ledger import Usage

__all__ = ["AnalogLink", "DigitalLink", "Link", "Usage", "open_link"]
