"""A new federated method: clients vote on each weight's direction with one sign.

flower-amc compare --method fedavg --method examples/sign_majority.py:SignMajority
"""

from flower_amc.strategy import Weights, setting
from strategies.fedavg import FedAvgClient, FedAvgOptions, FedeAMC


class VoteOptions(FedAvgOptions):
    send: str = setting("updates", "votes are about updates", pattern="^updates$")
    step: float = setting(0.002, "how far a weight moves in a round", gt=0)


class VotingClient(FedAvgClient):
    def prepare(self, upload: Weights) -> Weights:
        return {name: change.sign() for name, change in upload.items()}


class SignMajority(FedeAMC):
    """Each weight moves one step in the direction that most clients sent."""

    client = VotingClient
    Options = VoteOptions
    remembers = ()  # nothing beyond FedAvg's state, so its runs can be resumed

    def combine(self, replies):
        votes = super().combine(replies)
        return {name: self.options.step * vote.sign() for name, vote in votes.items()}
