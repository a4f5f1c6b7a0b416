"""Over-the-air computation: clients send at once, and the server receives their sum."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flower_amc.errors import InputError
from flower_amc.gpu import floats_of
from flower_amc.link.analog import AnalogLink, power_of, widened
from flower_amc.link.base import Link
from flower_amc.link.coding import Tensors, real_floats
from flower_amc.link.digital import DigitalLink
from flower_amc.link.fading import mean_inversion
from flower_amc.link.ledger import Event, Usage
from flower_amc.link.path import send
from flower_amc.link.placement import weakest_client
from flower_amc.link.transmission import Transmission
from flower_amc.randomness import generator
from flower_amc.settings import Settings
from flower_amc.threads import computing


def _summable(tensor: Tensor) -> Tensor:
    return widened(tensor) if tensor.is_floating_point() or tensor.is_complex() else tensor.float()


class AirSum:
    """Truncated channel inversion: a client whose gain is under the floor stays silent.

    The others invert their gain, so all arrive aligned at the level of the weakest client.
    At equal power they share each tensor's scale, the largest of theirs, and back off by
    the mean cost of inverting, so that their mean power stays within the budget.
    """

    def __init__(self, weakest: Link) -> None:
        if isinstance(weakest, DigitalLink):
            raise InputError("Summing in the air needs an analog or ideal uplink.kind.")
        self.link, hop = weakest, weakest.hop
        self.analog = isinstance(weakest, AnalogLink)
        self.equal = self.analog and hop.power == "equal"
        if self.analog and (hop.antennas > 1 or hop.fading.startswith("tdl")):
            raise InputError("Summing in the air needs flat fading and one antenna on the uplink.")
        self.back_off = mean_inversion(hop) if self.equal and hop.fading != "none" else 1.0
        self.total: dict[str, Tensor] = {}
        self.powers: list[Any] = []  # of each tensor of each client, about its mean
        self.inversions: list[float] = []  # per client: transmit power over received power
        self.side = Usage()

    @np.errstate(all="ignore")  # a diverging run sends infinities, which is a result
    def add(self, tensors: Tensors, link: Link, rng: np.random.Generator) -> bool:
        """One client's tensors. Returns whether it was heard."""
        gain = abs(link.channel_state.draw(link, rng)[0]) if self.analog else 1.0
        if gain != 1 and gain < link.hop.gain_floor:
            return False
        tensors = {name: _summable(tensor) for name, tensor in tensors.items()}
        self.total = self.total or {name: torch.zeros_like(t) for name, t in tensors.items()}
        for name, total in self.total.items():
            total += tensors[name]
        floats = list(real_floats({name: tensors[name] for name in self.total}).values())
        if self.inversions:  # the first one's scale factors go with the sum
            self.side = self.side.plus(link.side_usage(2 * len(floats) * self.equal))
        self.powers += [power_of(tensor, self.equal) for tensor in floats]
        power_gain = gain if self.equal else gain**2
        self.inversions.append(self.link.snr / link.snr / power_gain / self.back_off)
        return True

    @np.errstate(all="ignore")
    def receive(self, transmission: Transmission) -> tuple[dict[str, Tensor], Event]:
        """The sum with one draw of noise, and one airtime with every sender's energy."""
        link, senders = self.link, len(self.inversions)
        sizes = np.array([tensor.numel() for tensor in real_floats(self.total).values()])
        vars(link)["draw_gain"] = lambda rng: 1.0  # the senders have inverted theirs
        powers = np.reshape(floats_of(self.powers), (senders, len(sizes)))
        variances = np.ones(len(sizes))
        if isinstance(link, AnalogLink) and self.equal and senders:
            variances = powers.max(0)
            link.scales = np.sqrt(variances * self.back_off).tolist()
        # Codes do not add up, so each sender has applied its codec, and sends every position.
        plain = {"uplink": link.hop.model_copy(update={"codec": "none"})}
        settings = transmission.settings.model_copy(update=plain)
        total, event = send(self.total, transmission._replace(settings=settings), link)
        joules, count = event.usage.joules * senders, int(sizes.sum())
        if self.analog and count:
            weights = np.divide(1, variances, out=np.zeros(len(sizes)), where=variances > 0)
            energy = float(np.array(self.inversions) @ (powers * sizes) @ weights)
            joules = link.analog_usage(count * link.hop.spread, energy / count).joules
            joules += link.side_usage(2 * len(sizes) * self.equal).joules
        return total, event._replace(usage=event.usage._replace(joules=joules).plus(self.side))


class AirSums(dict[str, tuple[AirSum, list[int]]]):
    """The sums of one call by their payload's name, each with its senders."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def add(self, tensors: Tensors, own: Transmission) -> bool:
        if own.name not in self:
            client = weakest_client(self.settings, own.hop)
            self[own.name] = AirSum(own._replace(client=client).open_link()), []
        air, senders = self[own.name]
        senders.append(own.client)
        rng = generator(self.settings.seed, "air", own.exchange, own.client)
        with computing(1):  # the other cores are training the clients still to come
            return air.add(tensors, own.open_link(), rng)

    def received(self, exchange: str) -> Iterator[tuple[dict[str, Tensor], Event, list[int]]]:
        for name, (air, senders) in self.items():
            key = f"air/{exchange}/{name}"
            joint = Transmission(self.settings, "uplink", senders[0], exchange, name, own_key=key)
            yield *air.receive(joint), senders
