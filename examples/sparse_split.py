"""A new split variant: only each frame's strongest activations go up, and their gradient down.

flower-amc compare --method split --method examples/sparse_split.py:SparseSplit \
                   --set link.kind=digital
"""

import torch

from flower_amc.strategy import Section, handler, setting
from strategies.split import SplitAMC, SplitClient


class SparseOptions(Section):
    keep: float = setting(0.5, "share of each frame's activations that is sent", gt=0, le=1)


class SparseClient(SplitClient):
    @handler
    def forward(self, step, lower=None):
        sent = super().forward(step, lower)
        smashed, rows = sent["smashed"], sent["smashed"].flatten(1)
        strongest = rows.abs().topk(max(1, round(self.options.keep * rows.shape[1]))).indices
        mask = torch.zeros_like(rows).scatter(1, strongest, 1).bool().view(smashed.shape)
        self.keep("mask", mask)  # in the Flower Context, until the next message
        return sent | {"smashed": smashed[mask].view(len(rows), -1), "mask": mask}

    @handler
    def backward(self, step, gradient):
        mask = self.recall("mask")
        self.keep("mask", None)
        return super().backward(step, gradient.new_zeros(mask.shape).masked_scatter(mask, gradient))


class SparseSplit(SplitAMC):
    """SplitAMC with top-k smashed data. The mask costs one bit a position."""

    client = SparseClient
    Options = SparseOptions
    remembers = ()

    def step_on(self, sent, progress):
        mask, values = sent["mask"], sent["smashed"]
        smashed = values.new_zeros(mask.shape).masked_scatter(mask, values)
        loss, gradient = self.upper.fit(smashed, sent["labels"], progress)
        return loss, gradient[mask].view(values.shape)
