"""Split learning on batches that are drawn from several clients."""

from typing import Any

import torch
from torch import Tensor

from flower_amc.models import Blueprint
from flower_amc.strategy import Client, Late, Method, Round, Weights, broadcast, digital, handler
from flower_amc.strategy.joint import JointPass, pooled_moments


class PooledClient(Client):
    def run(self, step: int, size: int, replay: bool) -> tuple[Any, JointPass, Tensor]:
        """On what this step has brought so far."""
        learner, (inputs, labels) = (
            self.learner(slice(self.settings.model.cut)),
            self.batch(step, size),
        )
        learner.load(self.recall("lower"))
        return learner, JointPass(learner, inputs, self.added("moments", None), replay), labels

    def added(self, name: str, tensor: Tensor | None) -> list[Tensor]:
        held = list((self.recall(name) or {}).values()) + ([] if tensor is None else [tensor])
        if tensor is not None:
            self.keep(name, {str(at): each for at, each in enumerate(held)})
        return held

    def forget(self) -> None:
        for name in ("lower", "moments", "slopes"):
            self.keep(name, None)

    @handler
    def forward(
        self, step: int, size: int, lower: Weights | None = None, moments: Any = None
    ) -> Any:
        if lower is not None:
            self.forget()
            self.keep("lower", lower)
        self.added("moments", moments and moments["pooled"])
        _, joint, labels = self.run(step, size, replay=False)
        if joint.outputs is None:
            return {"moments": digital({"own": joint.own[-1]})}
        return {"smashed": joint.outputs, "labels": labels}

    @handler
    def backward(self, step: int, size: int, gradient: Any = None, slope: Any = None) -> Any:
        slopes = self.added("slopes", slope["own"] if slope else gradient)
        learner, joint, _ = self.run(step, size, replay=True)
        if (at_pooled := joint.backward(slopes[0], slopes[1:])) is not None:
            return {"slope": digital({"pooled": at_pooled})}
        self.forget()
        return {"update": {k: p.grad for k, p in learner.parameters.items() if p.grad is not None}}

    @handler
    def features(self) -> dict[str, Tensor]:
        inputs, labels = self.batch(0)
        learner = self.learner(slice(self.settings.model.cut))
        return {"smashed": learner.forward(inputs), "labels": labels}


class PooledSplit(Method):
    """Each step joins a few frames of many clients into one batch, with one lower segment."""

    client = PooledClient
    remembers = ("lower", "upper")
    training_only = remembers

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        cut = self.settings.model.cut
        self.lower, self.upper = self.learner(slice(cut)), self.learner(slice(cut, None))

    @classmethod
    def trainers(cls, settings: Any) -> int:
        return 1

    def play_round(self, round: Round) -> list[float]:
        batch = self.settings.batch_size
        clients = round.draw(min(batch, self.settings.participants))
        sizes = {c: (batch + at) // len(clients) for at, c in enumerate(clients)}
        return [self.step(round, step, sizes) for step in range(round.steps if clients else 0)]

    def step(self, round: Round, step: int, sizes: dict[int, int]) -> float:
        def ask(handler: str, name: str, values: list[Any]) -> list[dict[str, Any]]:
            each = zip(sizes.items(), values, strict=True)
            asked = [(c, {"step": step, "size": size, name: value}) for (c, size), value in each]
            if len(replies := list(round.ask_each(asked, handler))) < len(asked):
                raise Late("a batch needs all of its clients")
            return replies

        frames, layers = torch.tensor(list(sizes.values())), []
        replies = ask("forward", "lower", [broadcast(self.lower.weights())] * len(sizes))
        while "moments" in replies[0]:
            own = torch.stack([reply["moments"]["own"] for reply in replies]).requires_grad_()
            layers.append((own, pooled := pooled_moments(own, frames)))
            replies = ask(
                "forward", "moments", [broadcast(digital({"pooled": pooled}))] * len(sizes)
            )
        smashed, labels = (
            torch.cat([reply[k] for reply in replies]) for k in ("smashed", "labels")
        )
        self.upper.module.zero_grad()  # of a step that came to nothing
        loss, gradient = self.upper.backward_loss(smashed, labels)
        assert gradient is not None
        replies = ask("backward", "gradient", list(gradient.split(frames.tolist())))
        for own, pooled in reversed(layers):
            pooled.backward(sum(reply["slope"]["pooled"] for reply in replies))
            assert own.grad is not None
            replies = ask("backward", "slope", [digital({"own": slope}) for slope in own.grad])
        for name in replies[0].get("update", ()):
            parameter, parts = self.lower.parameters[name], [r["update"][name] for r in replies]
            parameter.grad = torch.empty_like(parameter).copy_(torch.stack(parts).sum(0))
        self.lower.track([pooled.detach() for _, pooled in layers])
        for learner in (self.lower, self.upper):
            learner.step(round.progress(step))
        return loss

    def whole_model(self, round: Round, client: int) -> Weights:
        return {**self.lower.weights(), **self.upper.weights()}

    def crossings(self) -> list[str]:
        return [f"uplink:{self.settings.model.cut}"]

    def infer(self, round: Round) -> None:
        (sent,) = round.ask_all("features")
        self.upper.forward(sent["smashed"])
