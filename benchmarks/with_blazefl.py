"""FedAvg on BlazeFL's thread pool, with the same model, batches and link noise."""

import os
import queue
import threading

import plain
import torch
from blazefl.contrib.fedavg import FedAvgBaseServerHandler
from blazefl.core import ThreadPoolClientTrainer, deserialize_model, serialize_model


class Trainer(ThreadPoolClientTrainer):
    """Its own FedAvg builds a model for each client. Resident ones are quicker."""

    def __init__(self, work):
        self.work, self.num_parallels, self.device = work, os.cpu_count(), "cpu"
        self.cache, self.stop_event, self.models = [], threading.Event(), queue.Queue()
        for _ in range(self.num_parallels):
            self.models.put(plain.resnet18(work.width))

    def worker(self, cid, device, payload, stop_event):
        model = self.models.get()
        deserialize_model(model, plain.at_40_db(payload))
        optimizer = torch.optim.SGD(model.parameters(), plain.LR)
        plain.step(model, optimizer, *plain.batch(self.work.batch))
        trained = plain.uplink(serialize_model(model))
        self.models.put(model)
        return trained

    def uplink_package(self):
        package, self.cache = self.cache, []
        return package


def measure(work):
    torch.set_num_threads(1)
    model, trainer = plain.resnet18(work.width), Trainer(work)

    def play():
        trainer.local_process(serialize_model(model), list(range(work.clients)))
        mean = FedAvgBaseServerHandler.aggregate(trainer.uplink_package(), [1] * work.clients)
        deserialize_model(model, mean)

    return plain.seconds_per_round(play, work.rounds)
