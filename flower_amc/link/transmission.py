"""Who sends what, to whom and when."""

from typing import NamedTuple

import numpy as np

from flower_amc.link.base import IdealLink, Link
from flower_amc.link.digital import DigitalLink, digital_twin
from flower_amc.link.kinds import open_link
from flower_amc.link.placement import cell_gains, mean_gains
from flower_amc.link.state import ChannelState
from flower_amc.randomness import generator
from flower_amc.settings import Hop, Settings


class Transmission(NamedTuple):
    settings: Settings
    hop_name: str
    client: int  # the end that is not the server; of a relay, the sender
    exchange: str = ""  # the round, and the number of the client's message within it
    name: str = ""  # of the payload
    batch: bool = False  # the tensors' first axis is frames
    digital: bool = False  # whatever the hop is
    in_blocks: bool = False  # each `batch-size` rows go on their own
    fade_each_frame: bool = False  # for a score, which must not rest on a few fades
    classes: int | None = None  # if the tensors are labels, of this many classes
    own_key: str | None = None  # for draws outside the clients' exchanges
    shared_key: str | None = None  # for the codec's draws, which all who hear a broadcast share
    at_s: float = 0.0  # on the clock
    power_mw: float | None = None  # in place of the hop's

    @property
    def hop(self) -> Hop:
        return getattr(self.settings, self.hop_name)

    @property
    def key(self) -> str:
        """Of the noise, and of fades that have no memory."""
        place = self.own_key or f"{self.hop_name}/{self.exchange}/{self.client}/{self.name}"
        return f"{self.settings.seed}/{place}"

    @property
    def codec_key(self) -> str:
        return f"{self.settings.seed}/{self.shared_key}" if self.shared_key else self.key

    def open_link(self) -> Link:
        settings, hop, name = self.settings, self.hop, self.hop_name
        # No beam points at all who hear a broadcast, and a relay passes no antenna of the server.
        if hop.antennas > 1 and (name == "relay" or (name == "downlink" and self.shared_key)):
            hop = hop.model_copy(update={"antennas": 1})
        link = open_link(hop, self.client)
        seed = None if self.own_key or hop.coherence_s == 0 else settings.seed
        link.channel_state = ChannelState(name, seed, self.exchange, self.at_s)
        if settings.cell.radius_m or settings.cell.shadowing_db:
            link.snr *= cell_gains(settings, hop, range(self.client, self.client + 1)).item()
        if self.power_mw:
            link.snr, link.transmit_mw = link.snr * self.power_mw / hop.power_mw, self.power_mw
        if not self.digital or isinstance(link, DigitalLink | IdealLink):
            return link
        return digital_twin(link)

    def gains(self, clients: range) -> np.ndarray:
        """What it would meet if it were each of these clients': the SNR over that at `distance-m`.

        A fade that nobody can know beforehand counts as its mean.
        """
        link = self.open_link()
        hop = link.hop
        if isinstance(link, IdealLink):
            return np.ones(len(clients))
        means, state = mean_gains(self.settings, hop, clients), link.channel_state
        if state.seed is None or not (link.draws_its_own or hop.fading != "none"):
            return means
        if not (link.draws_its_own or hop.fading.startswith("tdl")):
            return means * state.flat_fades(hop, clients)
        links, unused = (open_link(hop, client) for client in clients), generator("unused")
        return means * np.abs([state.draw(each, unused)[0] for each in links])
