"""FedProx (Li et al., MLSys 2020)."""

from flower_amc.strategy import Learner, Weights, setting
from strategies.fedavg import FedAvgClient, FedAvgOptions, FedeAMC


class FedProxOptions(FedAvgOptions):
    mu: float = setting(0.01, "weight of the proximal term", ge=0)


class FedProxClient(FedAvgClient):
    def adjust_gradients(self, learner: Learner, received: Weights) -> None:
        learner.pull_towards(received, self.options.mu)


class FedProx(FedeAMC):
    """FedAvg whose clients add (mu / 2)·‖w − w_received‖² to their loss."""

    client = FedProxClient
    Options = FedProxOptions
    remembers = ()
