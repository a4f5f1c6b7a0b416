"""A new split variant: clients send only their strongest activations, and zero for the rest.

flower-amc compare --method split --method examples/sparse_split.py:SparseSplit
"""

from flower_amc.strategy import Section, handler, setting
from strategies.split import SplitAMC, SplitClient


class SparseOptions(Section):
    keep: float = setting(0.5, "share of each frame's activations that is sent", gt=0, le=1)


class SparseClient(SplitClient):
    @handler
    def forward(self, step, lower=None):
        sent = super().forward(step, lower)
        sizes = sent["smashed"].flatten(1).abs()
        least = sizes.quantile(1 - self.options.keep, dim=1, keepdim=True)
        mask = (sizes >= least).view(sent["smashed"].shape)
        self.keep("mask", mask)  # in the Flower Context, until the next message
        return sent | {"smashed": sent["smashed"] * mask}

    @handler
    def backward(self, step, gradient):
        mask = self.recall("mask")
        self.keep("mask", None)
        return super().backward(step, gradient * mask)


class SparseSplit(SplitAMC):
    """SplitAMC with top-k smashed data in training."""

    client = SparseClient
    Options = SparseOptions
    remembers = ()
