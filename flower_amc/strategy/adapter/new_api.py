"""A round's two steps, with a strategy of `flwr.serverapp.strategy`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from flower_amc.channel.arrays import array_records, record_holding
from flower_amc.channel.grid import ChannelGrid
from flower_amc.errors import RunError
from flower_amc.strategy.payloads import Weights
from flower_amc.strategy.rounds import Round


class Order(NamedTuple):
    """What a strategy asks of one client."""

    client: int
    arrays: ArrayRecord
    config: Mapping[str, Any]
    original: Any  # what its reply must name


class Outcome(NamedTuple):
    order: Order
    weights: Weights
    examples: int
    losses: list[float]
    clipped: int | None


class _PresentClients(ChannelGrid):
    """The grid that the strategy samples from: this round's clients, in a fixed order."""

    def __init__(self, round: Round) -> None:
        self.inner = round.federation.grid
        self.by_node = {round.federation.nodes[client]: client for client in round.clients}

    def get_node_ids(self) -> list[int]:
        return list(self.by_node)

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        raise RunError("A Flower strategy must return its messages from configure_train.")

    push_messages = arrivals = stream


class NewApi:
    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy

    def configure(self, round: Round, arrays: ArrayRecord, config: ConfigRecord) -> list[Order]:
        grid, orders = _PresentClients(round), []
        for message in self.strategy.configure_train(round.number, arrays, config, grid):
            records = list(array_records(message.content).values())
            if len(records) != 1:
                raise RunError(
                    "A Flower strategy must send exactly one ArrayRecord, as FedAvg does."
                )
            asked = {k: v for r in message.content.config_records.values() for k, v in r.items()}
            orders.append(
                Order(grid.by_node[message.metadata.dst_node_id], records[0], asked, message)
            )
        return orders

    def aggregate(
        self, number: int, outcomes: Sequence[Outcome], missing: int
    ) -> ArrayRecord | None:
        return self.strategy.aggregate_train(number, list(map(self._reply, outcomes)))[0]

    def _reply(self, outcome: Outcome) -> Message:
        metrics: Any = {
            getattr(self.strategy, "weighted_by_key", "num-examples"): outcome.examples,
            getattr(self.strategy, "train_loss_key", "train_loss"): float(np.mean(outcome.losses)),
        }
        if outcome.clipped is not None:
            metrics["norm_bit"] = outcome.clipped
        message = outcome.order.original
        (name,) = array_records(message.content)
        content: Any = {name: record_holding(outcome.weights), "metrics": MetricRecord(metrics)}
        return Message(RecordDict(content), reply_to=message)
