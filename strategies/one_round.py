"""A classifier from one upload: linear discriminant analysis on sums of fixed features."""

from typing import Any

import numpy as np
import torch
from torch import nn

from flower_amc.errors import InputError
from flower_amc.gpu import in_double, moved
from flower_amc.models import Blueprint
from flower_amc.settings import Settings
from flower_amc.strategy import Client, Method, Round, Section, Weights, handler, in_air, setting


class OneRoundOptions(Section):
    in_air: bool = setting(False, "the sums add up in the air")
    ridge: float = setting(1e-4, "added to the covariance, as a share of its mean variance", ge=0)


class SummingClient(Client):
    @handler
    @torch.no_grad()
    def sums(self, classes: int) -> dict[str, Any]:
        learner, size = self.learner(slice(-1)), self.settings.batch_size
        learner.load(self.initial_weights(slice(-1)))
        learner.module.eval()
        sums: dict[str, Any] = dict.fromkeys(["counts", "features", "products"], 0)
        for rows in np.split(np.arange(self.frames), range(size, self.frames, size)):
            inputs, labels = self.examples(rows)
            features = in_double(learner.forward(inputs))
            hot = moved(torch.eye(classes)[labels].double(), features.device)
            sums["counts"] += hot.sum(0)
            sums["features"] += hot.T @ features
            sums["products"] += features.T @ features
        upper = torch.triu_indices(*sums["products"].shape, device=features.device)
        sums["products"] = sums["products"][tuple(upper)]
        sums = {name: total.float() for name, total in sums.items()}
        return {"sums": in_air(sums) if self.options.in_air else sums}


class OneRound(Method):
    """Clients send sums of fixed features once, and the server solves for the classifier."""

    client = SummingClient
    Options = OneRoundOptions
    remembers = ("model", "sums", "heard")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.model, self.sums, self.heard = self.learner(), dict[str, torch.Tensor](), set[int]()
        self.last: Any = list(self.model.module.children())[-1]
        if not isinstance(self.last, nn.Linear) or self.last.bias is None or self.model.batch_norms:
            raise InputError("one-round needs a model without BatchNorm that ends in an nn.Linear.")

    @classmethod
    def own_model(cls, settings: Settings) -> str:
        if settings.model.name == "mlp" or ":" in settings.model.name:
            return settings.model.name
        return "mlp" if settings.data.view == "raw" else "cosines"

    @classmethod
    def schedule(cls, settings: Settings) -> tuple[int, int]:
        return settings.rounds or 1, 1

    def play_round(self, round: Round) -> list[Any]:
        asked = {"classes": len(self.blueprint.classes)}
        requests, before = (
            [(c, asked) for c in round.clients if c not in self.heard],
            len(self.heard),
        )
        for reply in round.ask_each(requests, "sums"):
            self.heard |= {reply["client"]} if reply.get("heard", True) else set()
            for name, values in reply.get("sums", {}).items():
                self.sums[name] = self.sums.get(name, 0) + in_double(values)
        if len(self.heard) == before:
            return []
        self.solve(**{name: total.cpu() for name, total in self.sums.items()})
        return [None]  # one step, which has no loss

    @torch.no_grad()
    def solve(self, counts: torch.Tensor, features: torch.Tensor, products: torch.Tensor) -> None:
        counts, width = counts.clamp(min=1e-9), features.shape[1]
        means, second = features / counts.clamp(min=1)[:, None], features.new_zeros(width, width)
        second[tuple(torch.triu_indices(width, width))] = products
        within = (second + second.triu(1).T - features.T @ means) / counts.sum()
        variances, axes = torch.linalg.eigh(within)
        # A negative variance shows how large the link's noise is.
        floor = max(self.options.ridge * variances.abs().mean(), -2 * variances[0], 1e-30)
        weight = means @ axes / (variances.clamp(min=0) + floor) @ axes.T
        self.last.weight.copy_(weight)
        self.last.bias.copy_((counts / counts.sum()).log() - (weight * means).sum(1) / 2)

    def whole_model(self, round: Round, client: int) -> Weights:
        return self.model.weights()

    def delivered_stages(self) -> slice:
        return slice(-1, None)
