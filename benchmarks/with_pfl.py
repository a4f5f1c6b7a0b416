"""FedAvg on Apple's pfl, with the same model, batches and link noise."""

import time

import numpy as np
import plain
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from pfl.postprocessor.base import Postprocessor


class Network(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = plain.resnet18(width)

    def loss(self, images, labels, eval=False):
        return torch.nn.functional.cross_entropy(self.body(images), labels)

    def metrics(self, images, labels, eval=True):
        return {}


class Link(Postprocessor):
    """pfl has no hook on the way down, so both hops' noise is added to the update."""

    def postprocess_one_user(self, *, stats, user_context):
        return stats.apply_elementwise(lambda x: plain.uplink(plain.at_40_db(x))), Metrics()


class Clock(TrainingProcessCallback):
    def __init__(self):
        self.times = []

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.times.append(time.perf_counter())
        return False, Metrics()


def measure(work):
    network, clock = Network(work.width), Clock()
    model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), 1.0))
    users = FederatedDataset(lambda _: Dataset(plain.batch(work.batch)), lambda: 0)
    FederatedAveraging().run(
        NNAlgorithmParams(work.rounds, 10**6, work.clients, 0),
        SimulatedBackend(users, None, [Link()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=plain.LR, local_batch_size=work.batch
        ),
        NNEvalHyperParams(local_batch_size=work.batch),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    return float(np.mean(np.diff(clock.times)))
