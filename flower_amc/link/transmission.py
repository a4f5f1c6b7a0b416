"""Who sends what, to whom and when."""

from typing import NamedTuple

from flower_amc.link.base import IdealLink, Link
from flower_amc.link.digital import DigitalLink, digital_twin
from flower_amc.link.kinds import open_link
from flower_amc.settings import Hop, Settings


class Transmission(NamedTuple):
    settings: Settings
    hop_name: str
    client: int  # the end that is not the server; of a relay, the sender
    time: str = ""  # the round, and the client's exchange within it
    name: str = ""  # of the payload
    batch: bool = False  # the tensors' first axis is frames
    digital: bool = False  # whatever the hop is
    in_blocks: bool = False  # each `batch-size` rows go on their own
    fade_each_frame: bool = False  # for a score, which must not rest on a few fades
    classes: int | None = None  # if the tensors are labels, of this many classes
    own_key: str | None = None  # for draws outside the clients' exchanges
    shared_key: str | None = None  # for the codec's draws, which all who hear a broadcast share

    @property
    def hop(self) -> Hop:
        return getattr(self.settings, self.hop_name)

    @property
    def key(self) -> str:
        """Of the channel's draws."""
        place = self.own_key or f"{self.hop_name}/{self.time}/{self.client}/{self.name}"
        return f"{self.settings.seed}/{place}"

    @property
    def codec_key(self) -> str:
        return f"{self.settings.seed}/{self.shared_key}" if self.shared_key else self.key

    def open_link(self) -> Link:
        link = open_link(self.hop, self.client)
        if not self.digital or isinstance(link, DigitalLink | IdealLink):
            return link
        return digital_twin(link)
