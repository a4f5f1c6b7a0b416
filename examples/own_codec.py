"""A codec of your own, after QSGD: each value rounds at random to one of a few levels."""

from flower_amc.link import Code, Codec
from flower_amc.settings import Section, setting


class Dithered(Codec):
    class Options(Section):
        levels: int = setting(7, "on each side of zero", ge=1)

    def encode(self, tensor, rng):
        step = tensor.abs().max().clamp(min=1e-30) / self.options.levels
        dither = tensor.new_tensor(rng.random(tensor.shape))
        return Code(integers=(tensor / step + dither).floor().long(), scales=step)

    def decode(self, code, shape):
        return code.integers * code.scales
