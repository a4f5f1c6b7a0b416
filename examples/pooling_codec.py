"""A codec of your own: maps go as the means of blocks, and other tensors as they are."""

from torch.nn.functional import adaptive_avg_pool2d, interpolate

from flower_amc.link import Code, Codec
from flower_amc.settings import Section, setting


class Pooled(Codec):
    class Options(Section):
        side: int = setting(4, "blocks along each side of a map", ge=1)

    def encode(self, tensor, rng):
        return Code(adaptive_avg_pool2d(tensor, self.options.side) if tensor.dim() == 4 else tensor)

    def decode(self, code, shape):
        return interpolate(code.values, shape[2:]) if len(shape) == 4 else code.values
