"""A new federated method: clients vote on each weight's direction with one bit.

flower-amc compare --method fedavg --method examples/sign_majority.py:SignMajority \
                   --set link.kind=digital
"""

from flower_amc.strategy import Weights, setting
from strategies.fedavg import FedAvgClient, FedAvgOptions, FedeAMC


class VoteOptions(FedAvgOptions):
    send: str = setting("updates", "votes are about updates", pattern="^updates$")
    step: float = setting(0.002, "how far a weight moves in a round", gt=0)


class VotingClient(FedAvgClient):
    def prepare(self, upload: Weights) -> Weights:
        return {name: change > 0 for name, change in upload.items()}  # booleans cost one bit


class SignMajority(FedeAMC):
    """Each weight moves one step in the direction that most clients sent."""

    client = VotingClient
    Options = VoteOptions
    remembers = ()  # nothing beyond FedAvg's state, so its runs can be resumed

    def combine(self, replies):
        ayes = super().combine(replies)  # the share of votes for "up"
        return {name: self.options.step * (share - 0.5).sign() for name, share in ayes.items()}
