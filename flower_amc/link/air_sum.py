"""Over-the-air computation: clients send at once, and the server receives their sum."""

import numpy as np
import torch
from torch import Tensor

from flower_amc.errors import InputError
from flower_amc.link.analog import AnalogLink, mean_and_energy, native, widened
from flower_amc.link.base import Link
from flower_amc.link.coding import Tensors, real_floats
from flower_amc.link.digital import DigitalLink
from flower_amc.link.ledger import Event, Usage
from flower_amc.link.path import send
from flower_amc.link.transmission import Transmission


def _summable(tensor: Tensor) -> Tensor:
    return widened(tensor) if tensor.is_floating_point() or tensor.is_complex() else tensor.float()


class AirSum:
    """Truncated channel inversion: a client whose gain is under the floor stays silent.

    The others invert their gain, so all arrive aligned at the level of the farthest client.
    At equal power they share each tensor's scale, the largest of theirs, and back off by
    E1(floor), the mean cost of inverting, so that their mean power stays within the budget.
    """

    def __init__(self, farthest: Link) -> None:
        if isinstance(farthest, DigitalLink):
            raise InputError("Summing in the air needs an analog or ideal uplink.kind.")
        self.link, hop = farthest, farthest.hop
        self.analog = isinstance(farthest, AnalogLink)
        self.equal = self.analog and hop.power == "equal"
        self.back_off = 1.0
        if self.equal and hop.fading == "rayleigh":
            from scipy.special import exp1  # slow to import

            self.back_off = float(exp1(hop.gain_floor))
        self.total: dict[str, Tensor] = {}
        self.energies: list[list[float]] = []  # per client: of each tensor, about its mean
        self.inversions: list[float] = []  # per client: transmit power over received power
        self.side = Usage()

    @np.errstate(all="ignore")  # a diverging run sends infinities, which is a result
    def add(self, tensors: Tensors, link: Link, rng: np.random.Generator) -> bool:
        """One client's tensors. Returns whether it was heard."""
        gain = abs(link.draw_gain(rng)) if self.analog else 1.0
        if gain != 1 and gain < link.hop.gain_floor:
            return False
        tensors = {name: _summable(tensor) for name, tensor in tensors.items()}
        self.total = self.total or {name: torch.zeros_like(t) for name, t in tensors.items()}
        for name, total in self.total.items():
            total += tensors[name]
        floats = list(real_floats({name: tensors[name] for name in self.total}).values())
        if self.energies:  # the first one's scale factors go with the sum
            self.side = self.side.plus(link.side_usage(2 * len(floats) * self.equal))
        self.energies.append([mean_and_energy(native(t), self.equal)[1] for t in floats])
        power_gain = gain if self.equal else gain**2
        self.inversions.append(self.link.snr / link.snr / power_gain / self.back_off)
        return True

    @np.errstate(all="ignore")
    def receive(self, transmission: Transmission) -> tuple[dict[str, Tensor], Event]:
        """The sum with one draw of noise, and one airtime with every sender's energy."""
        link, senders = self.link, len(self.inversions)
        sizes = np.array([tensor.numel() for tensor in real_floats(self.total).values()])
        vars(link)["draw_gain"] = lambda rng: 1.0  # the senders have inverted theirs
        variances = np.ones(len(sizes))
        if isinstance(link, AnalogLink) and self.equal and senders:
            variances = np.max(self.energies, axis=0) / sizes
            link.scales = np.sqrt(variances * self.back_off).tolist()
        # Codes do not add up, so each sender has applied its codec, and sends every position.
        plain = {"uplink": link.hop.model_copy(update={"codec": "none"})}
        settings = transmission.settings.model_copy(update=plain)
        total, event = send(self.total, transmission._replace(settings=settings), link)
        joules, count = event.usage.joules * senders, int(sizes.sum())
        if self.analog and count:
            weights = np.divide(1, variances, out=np.zeros(len(sizes)), where=variances > 0)
            energy = float(np.array(self.inversions) @ np.array(self.energies) @ weights)
            joules = link.analog_usage(count * link.hop.spread, energy / count).joules
            joules += link.side_usage(2 * len(sizes) * self.equal).joules
        return total, event._replace(usage=event.usage._replace(joules=joules).plus(self.side))
