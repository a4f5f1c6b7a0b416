"""CentAMC: centralised learning on uploaded frames."""

from typing import Any

import torch

from flower_amc.gpu import moved
from flower_amc.models import Blueprint
from flower_amc.randomness import generator
from flower_amc.strategy import Client, Method, Round, Weights, handler, in_blocks


class CentralClient(Client):
    @handler
    def upload(self) -> dict[str, Any]:
        shuffled = generator(self.settings.seed, "upload", self.index).permutation(self.frames)
        inputs, labels = self.examples(shuffled)
        return {"inputs": in_blocks(inputs), "labels": labels}


class CentAMC(Method):
    """CentAMC: each client uploads its frames once; the server trains the whole model."""

    client = CentralClient
    takes_turns = True
    remembers = ("model", "inputs", "labels", "waiting")
    training_only = remembers

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.model = self.learner()
        self.inputs = torch.empty(0, *blueprint.input_shape, device=blueprint.device)
        self.labels = torch.empty(0, dtype=torch.int64, device=blueprint.device)
        self.waiting = list(range(self.settings.clients))

    def play_round(self, round: Round) -> list[float]:
        if present := [client for client in self.waiting if round.is_in(client)]:
            uploads = list(round.ask_each(((client, {}) for client in present), "upload"))
            self.inputs = torch.cat([self.inputs, *(upload["inputs"] for upload in uploads)])
            self.labels = torch.cat([self.labels, *(upload["labels"] for upload in uploads)])
            self.waiting = sorted(set(self.waiting) - {upload["client"] for upload in uploads})
        frames, size, losses = len(self.labels), self.settings.batch_size, []
        for step in range(round.steps if frames else 0):
            rng = generator(self.settings.seed, "server batch", round.number, step)
            rows = torch.from_numpy(rng.choice(frames, size, replace=frames < size))
            rows = moved(rows, self.blueprint.device)
            inputs = self.blueprint.augmented(self.inputs[rows], rng)
            fit = self.model.fit(inputs, self.labels[rows], round.progress(step))
            losses.append(fit.loss)
        return losses

    def whole_model(self, round: Round, client: int) -> Weights:
        return self.model.weights()

    def held_bytes(self, input_bytes: int) -> int:
        return 4 * input_bytes  # rendered, sent, received and joined

    def crossings(self) -> list[str]:
        return ["uplink:0"]

    def infer(self, round: Round) -> None:
        (upload,) = round.ask_all("upload")
        self.model.forward(upload["inputs"])
