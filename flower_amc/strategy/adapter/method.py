"""The Method that plays a Flower strategy's rounds."""

import json
import logging
from typing import Any, ClassVar

from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp.strategy import Strategy

from flower_amc.channel.arrays import record_holding, tensors_of
from flower_amc.errors import InputError, RunError, nearest
from flower_amc.link.coding import real_floats
from flower_amc.models import Blueprint
from flower_amc.models.weights import is_variance, named_like
from flower_amc.settings import Settings
from flower_amc.strategy.adapter.building import (
    FLOWER_BASES,
    MECHANISMS,
    MINIMA,
    arguments_of,
    construct,
    require_plain_mean,
    unwrapped,
)
from flower_amc.strategy.adapter.client import HONOURED, ConventionalClient
from flower_amc.strategy.adapter.new_api import NewApi, Order, Outcome
from flower_amc.strategy.adapter.old_api import OldApi, parameters_for
from flower_amc.strategy.averaging import Average
from flower_amc.strategy.method import Method, require_no_loop_of_its_own, undeclared_state
from flower_amc.strategy.payloads import Received, Weights, broadcast, peek, to_record
from flower_amc.strategy.rounds import Round

# What Flower's own classes carry from round to round, in either API. The rest carry nothing.
_FLOWER_STATE = {
    "FedOpt": ("m_t", "v_t", "current_weights"),
    "FedAvgM": ("current_arrays", "momentum_vector"),
}


class Adapter(Method):
    """Shows the strategy parameters only, and averages BatchNorm statistics itself.

    Server optimisers such as FedAdam would drive a variance negative. A privacy mechanism is
    shown the statistics too, since nothing of the frames may go round it.
    """

    flower_class: ClassVar[type]
    client = ConventionalClient
    remembers = ("parameters", "statistics", "config")

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        learner = self.learner()
        weights = learner.weights()
        self.names, self.private = list(weights), self.is_private(self.settings)
        shown = real_floats(weights) if self.private else learner.parameters
        self.parameters = to_record({k: v for k, v in weights.items() if k in shown})
        self.statistics = to_record({k: v for k, v in weights.items() if k not in shown})
        self.config: dict[str, Any] = {"lr": self.settings.lr}
        self.flower = self._built(self.settings, tensors_of(self.parameters))
        self._minima = [
            (each, name, vars(each)[name])
            for each in unwrapped(self.flower)
            for name in MINIMA
            if name in vars(each)
        ]
        self._known_keys = set(HONOURED)
        self.api = NewApi(self.flower) if isinstance(self.flower, Strategy) else OldApi(self.flower)
        if isinstance(self.api, OldApi) and (own := self.api.first_weights(self.settings.clients)):
            self.parameters = record_holding(self._as_the_model_has(own))

    @classmethod
    def option_keys(cls) -> list[str]:
        return [name.replace("_", "-") for name in arguments_of(cls.flower_class)]

    @classmethod
    def _built(cls, settings: Settings, first: Weights) -> Any:
        given = {key.replace("-", "_"): value for key, value in settings.strategy.items()}
        return construct(cls.flower_class, settings, given, first)

    @classmethod
    def read_options(cls, settings: Settings) -> Any:
        """The strategy, without weights."""
        keys = cls.option_keys()
        for key in settings.strategy:
            if key not in keys:
                raise InputError(f"Unknown setting 'strategy.{key}'.{nearest(key, keys)}")
        strategy = cls._built(settings, {})
        for each in unwrapped(strategy):
            require_no_loop_of_its_own(type(each))
            if isinstance(each, MECHANISMS):
                require_plain_mean(each.strategy)
        return strategy

    @classmethod
    def is_private(cls, settings: Settings) -> bool:
        return any(isinstance(each, MECHANISMS) for each in unwrapped(cls.read_options(settings)))

    @classmethod
    def own_local_steps(cls, settings: Settings) -> int:
        return settings.fedavg_local_steps

    def play_round(self, round: Round) -> list[float]:
        if not round.clients:
            return []
        for strategy, name, least in self._minima:  # Flower would wait for ever for more
            setattr(strategy, name, min(least, len(round.clients)))
        config = ConfigRecord(self.config)
        orders = self.api.configure(round, self.parameters, config)
        self.config, all_present = dict(config), len(round.clients) == self.settings.participants
        if not orders and all_present and round.number == 1:
            raise RunError(f"{self.flower_class.__name__} chose no client. It may need more.")
        outcomes, statistics = self._train(round, sorted(orders, key=lambda order: order.client))
        for each in unwrapped(self.flower):
            if isinstance(each, MECHANISMS) and outcomes:  # a mean of fewer needs more noise
                each.num_sampled_clients = len(outcomes)
        missing = len(orders) - len(outcomes)
        aggregated = self.api.aggregate(round.number, outcomes, 0 if self.private else missing)
        if aggregated is None and outcomes and all_present and not missing:
            raise RunError(
                f"{self.flower_class.__name__} gave no model for {len(outcomes)} replies. "
                "Its settings may need more clients."
            )
        if aggregated is None:
            return []
        typed = self._as_the_model_has(aggregated)
        self.parameters = record_holding(
            {k: t.abs() if is_variance(k) else t for k, t in typed.items()}
        )
        self.statistics = to_record(statistics.result()) if outcomes else self.statistics
        losses: list[Any] = [loss for outcome in outcomes for loss in outcome.losses]
        return [None] * len(losses) if self.private else losses  # type: ignore[list-item]

    def _train(self, round: Round, orders: list[Order]) -> tuple[list[Outcome], Average]:
        """What came back, and the mean of the statistics."""
        sent: dict[int, Any] = {}  # one broadcast for the orders that share a record
        requests = []
        for client, arrays, config, _ in orders:
            for key in set(config) - self._known_keys:
                self._known_keys.add(key)
                logging.getLogger(__name__).warning("Clients ignore '%s' in the config.", key)
            if id(arrays) not in sent:
                sent[id(arrays)] = broadcast(self._joined(arrays))
            payload = {"weights": sent[id(arrays)], "config": json.dumps(config, default=str)}
            requests.append((client, payload | ({"private": True} if self.private else {})))
        outcomes, statistics, unanswered = [], Average(), iter(orders)
        for reply in round.ask_each(requests, "train"):
            order = next(each for each in unanswered if each.client == reply["client"])
            shown = dict(peek(reply["weights"]))
            own = record_holding({name: shown.pop(name) for name in tensors_of(self.statistics)})
            statistics.add(Received(self.statistics if self.private else own), reply["frames"])
            # A mechanism's noise is for a mean in which each client weighs the same.
            examples = 1 if self.private else reply["frames"]
            outcomes.append(Outcome(order, shown, examples, reply["losses"], reply.get("clipped")))
        return outcomes, statistics

    def _as_the_model_has(self, arrays: ArrayRecord) -> Weights:
        try:
            return named_like(tensors_of(self.parameters), tensors_of(arrays))
        except ValueError as error:
            raise RunError(f"The arrays of {self.flower_class.__name__} {error}.") from error

    def _joined(self, parameters: ArrayRecord) -> Received:
        arrays = {**self._as_the_model_has(parameters), **tensors_of(self.statistics)}
        return Received(record_holding({name: arrays[name] for name in self.names}))

    def whole_model(self, round: Round, client: int) -> Weights:
        return self._joined(self.parameters)

    def held_bytes(self, input_bytes: int) -> int:
        return 2 * self.settings.participants * self.parameters.count_bytes()  # all replies at once

    @classmethod
    def why_not_resumable(cls) -> str | None:
        if "strategy" in arguments_of(cls.flower_class):
            return f"{cls.flower_class.__name__} does not give the state of the strategy it wraps"
        bases = [base for base in cls.flower_class.__mro__ if issubclass(base, FLOWER_BASES)]
        return undeclared_state([base for base in bases if not base.__module__.startswith("flwr.")])

    def state(self) -> dict[str, Any]:
        names = [
            name
            for base in self.flower_class.__mro__
            for name in vars(base).get("remembers", _FLOWER_STATE.get(base.__name__, ()))
        ]
        held = {name: getattr(self.flower, name) for name in names if hasattr(self.flower, name)}
        return super().state() | {"flower": held}

    def load_state(self, state: dict[str, Any]) -> None:
        vars(self.flower).update(state.pop("flower"))
        super().load_state(state)
        if getattr(self.flower, "initial_parameters", None):  # the old FedAvgM's present weights
            self.flower.initial_parameters = parameters_for(
                self.flower, tensors_of(self.parameters)
            )


def adapt(flower_class: type) -> type[Method]:
    return type(flower_class.__name__, (Adapter,), {"flower_class": flower_class})
