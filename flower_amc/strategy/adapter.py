"""Run any of Flower's strategies, or a user's subclass of one, as a Method."""

import inspect
import json
import math
from typing import Any, ClassVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from flower_amc import plugins
from flower_amc.channel.arrays import array_records, record_holding, tensors_of
from flower_amc.channel.grid import ChannelGrid
from flower_amc.errors import InputError, RunError, nearest
from flower_amc.link.coding import real_floats
from flower_amc.models import Blueprint
from flower_amc.models.weights import is_variance
from flower_amc.settings import Settings
from flower_amc.strategy.averaging import Average
from flower_amc.strategy.client import Client, handler
from flower_amc.strategy.method import Method, undeclared_state
from flower_amc.strategy.payloads import Received, Weights, broadcast, peek, to_record
from flower_amc.strategy.rounds import Round

_MECHANISMS = (
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyServerSideAdaptiveClipping,
    flower.DifferentialPrivacyServerSideFixedClipping,
)
_NODE_MINIMA = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")
# What Flower's own classes carry from round to round. The rest of them carry nothing.
_FLOWER_STATE = {
    "FedOpt": ("m_t", "v_t"),
    "FedAvgM": ("current_arrays", "momentum_vector"),
}


class ConventionalClient(Client):
    """Honours the config keys of Flower's strategies: lr, proximal-mu and clipping_norm."""

    @handler
    def train(self, weights: Weights, config: str, private: bool = False) -> dict[str, Any]:
        asked, learner = json.loads(config), self.learner()
        learner.load(weights)
        learner.lr, mu = asked.get("lr", learner.lr), asked.get("proximal-mu")
        losses = self.train_locally(
            learner, lambda: learner.pull_towards(weights, mu) if mu else None
        )
        trained, clipped = learner.weights(), None
        if "clipping_norm" in asked:
            start = peek(weights)
            shown = real_floats(trained) if private else learner.parameters
            moves = {name: trained[name].cpu() - start[name] for name in shown}
            norm = math.hypot(*(float(move.norm()) for move in moves.values()))
            clipped = int(norm > asked["clipping_norm"])
            if clipped:
                scale = asked["clipping_norm"] / norm
                trained |= {name: start[name] + scale * move for name, move in moves.items()}
        losses = [0.0] * len(losses) if private else losses
        return {"weights": trained, "losses": losses, "clipped": clipped}


def _arguments(flower_class: type) -> dict[str, inspect.Parameter]:
    """Its constructor's named arguments, with its bases' where it passes **kwargs on."""
    found: dict[str, inspect.Parameter] = {}
    for base in flower_class.__mro__[:-1]:
        if "__init__" in vars(base):
            _, *own = inspect.signature(vars(base)["__init__"]).parameters.values()
            found = {
                p.name: p for p in own if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            } | found
            if all(p.kind != p.VAR_KEYWORD for p in own):
                break
    return found


def _construct(flower_class: type, settings: Settings, given: dict[str, Any]) -> Strategy:
    accepted = _arguments(flower_class)
    ours: dict[str, Any] = dict.fromkeys(_NODE_MINIMA, 1)
    ours |= {"client_learning_rate": settings.lr, "num_sampled_clients": settings.participants}
    arguments = {name: value for name, value in ours.items() if name in accepted} | given
    if "strategy" in accepted:  # a wrapper, such as Flower's differential privacy
        inner = plugins.load(given.get("strategy", "flwr.serverapp.strategy:FedAvg"))
        arguments["strategy"] = _construct(inner, settings, {})
    for name, parameter in accepted.items():
        key, value = "strategy." + name.replace("_", "-"), arguments.get(name, parameter.default)
        if value is parameter.empty:
            raise InputError(f"{flower_class.__name__} needs the setting '{key}'.")
        if isinstance(parameter.default, int | float) and not isinstance(value, int | float):
            raise InputError(f"Bad value {value!r} for '{key}': it should be a number.")
    try:
        strategy = flower_class(**arguments)
    except Exception as error:
        raise InputError(
            f"Cannot build {flower_class.__name__}: {plugins.explain(error)}"
        ) from error
    # Flower waits for ever for more nodes than there are, also if a subclass hides these.
    vars(strategy).update({name: 1 for name in _NODE_MINIMA if hasattr(strategy, name)})
    if not 0 < getattr(strategy, "fraction_train", 1) <= 1:
        raise InputError("strategy.fraction-train must be above 0 and at most 1.")
    return strategy


def _unwrapped(strategy: Strategy) -> list[Any]:
    """It, and all that it holds, however deep."""
    found = [strategy]
    for each in found:
        found += [v for v in vars(each).values() if isinstance(v, Strategy) and v not in found]
    return found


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
        self.flower: Strategy = self.options
        learner = self.learner()
        weights = learner.weights()
        self.dtypes = {name: tensor.dtype for name, tensor in weights.items()}
        self.private = self.is_private(self.settings)
        shown = real_floats(weights) if self.private else learner.parameters
        self.parameters = to_record({k: v for k, v in weights.items() if k in shown})
        self.statistics = to_record({k: v for k, v in weights.items() if k not in shown})
        self.config: dict[str, Any] = {"lr": self.settings.lr}

    @classmethod
    def option_keys(cls) -> list[str]:
        return [name.replace("_", "-") for name in _arguments(cls.flower_class)]

    @classmethod
    def read_options(cls, settings: Settings) -> Strategy:
        keys = cls.option_keys()
        for key, value in settings.strategy.items():
            if key not in keys:
                raise InputError(f"Unknown setting 'strategy.{key}'.{nearest(key, keys)}")
            if key.replace("-", "_") in _NODE_MINIMA and value != 1:
                raise InputError(f"Flower would wait for ever on '{key}': use clients-per-round.")
        given = {key.replace("-", "_"): value for key, value in settings.strategy.items()}
        return _construct(cls.flower_class, settings, given)

    @classmethod
    def is_private(cls, settings: Settings) -> bool:
        held = _unwrapped(cls.read_options(settings))
        inner = [each.strategy for each in held if isinstance(each, _MECHANISMS)]
        for base in (base for each in inner for base in type(each).__mro__):
            if (
                base.__module__.startswith("flwr.")
                and base not in (flower.FedAvg, Strategy)
                and "aggregate_train" in vars(base)
            ):
                raise InputError(
                    f"{base.__name__} would go round the privacy mechanism, whose noise covers "
                    "FedAvg's plain mean alone."
                )
        return bool(inner)

    @classmethod
    def own_local_steps(cls, settings: Settings) -> int:
        return settings.fedavg_local_steps

    def play_round(self, round: Round) -> list[float]:
        if not round.clients:
            return []
        grid, config = _PresentClients(round), ConfigRecord(self.config)
        messages = list(self.flower.configure_train(round.number, self.parameters, config, grid))
        self.config = dict(config)
        messages.sort(key=lambda message: grid.by_node[message.metadata.dst_node_id])
        sent: dict[int, Any] = {}  # one broadcast for the messages that share a record
        requests = []
        for message in messages:
            records = list(array_records(message.content).values())
            if len(records) != 1:
                raise RunError(
                    "A Flower strategy must send exactly one ArrayRecord, as FedAvg does."
                )
            if id(records[0]) not in sent:
                sent[id(records[0])] = broadcast(self._joined(records[0]))
            asked = {k: v for r in message.content.config_records.values() for k, v in r.items()}
            payload = {"weights": sent[id(records[0])], "config": json.dumps(asked, default=str)}
            payload |= {"private": True} if self.private else {}
            requests.append((grid.by_node[message.metadata.dst_node_id], payload))

        replies, losses, statistics = [], list[Any](), Average()
        unanswered = zip(messages, requests, strict=True)
        for reply in round.ask_each(requests, "train"):
            message = next(each for each, (to, _) in unanswered if to == reply["client"])
            arrays = dict(peek(reply["weights"]))
            own = record_holding({name: arrays.pop(name) for name in tensors_of(self.statistics)})
            statistics.add(Received(self.statistics if self.private else own), reply["frames"])
            losses += [None] * len(reply["losses"]) if self.private else reply["losses"]
            replies.append(self._as_flower_reply(message, record_holding(arrays), reply))
        for each in _unwrapped(self.flower):
            if isinstance(each, _MECHANISMS) and replies:  # a mean of fewer needs more noise
                each.num_sampled_clients = len(replies)
        aggregated, _ = self.flower.aggregate_train(round.number, replies)
        all_came = len(round.clients) == self.settings.participants and len(replies) == len(
            messages
        )
        if aggregated is None and replies and all_came:
            raise RunError(
                f"{self.flower_class.__name__} gave no model for {len(replies)} replies. "
                "Its settings may need more clients."
            )
        if aggregated is None:
            return []
        typed = {k: t.to(self.dtypes[k]) for k, t in tensors_of(aggregated).items()}
        self.parameters = record_holding(
            {k: t.abs() if is_variance(k) else t for k, t in typed.items()}
        )
        self.statistics = to_record(statistics.result())
        return losses

    def _joined(self, parameters: ArrayRecord) -> Received:
        arrays = {**tensors_of(parameters), **tensors_of(self.statistics)}
        return Received(record_holding({name: arrays[name] for name in self.dtypes}))

    def _as_flower_reply(self, to: Message, arrays: ArrayRecord, reply: dict[str, Any]) -> Message:
        # A mechanism's noise is for a mean in which each client weighs the same.
        weight = 1 if self.private else reply["frames"]
        metrics = {
            getattr(self.flower, "weighted_by_key", "num-examples"): weight,
            getattr(self.flower, "train_loss_key", "train_loss"): float(np.mean(reply["losses"])),
        }
        if "clipped" in reply:
            metrics["norm_bit"] = reply["clipped"]
        (name,) = array_records(to.content)
        return Message(RecordDict({name: arrays, "metrics": MetricRecord(metrics)}), reply_to=to)

    def whole_model(self, round: Round, client: int) -> Weights:
        return self._joined(self.parameters)

    def held_bytes(self, input_bytes: int) -> int:
        return 2 * self.settings.participants * self.parameters.count_bytes()  # all replies at once

    @classmethod
    def why_not_resumable(cls) -> str | None:
        if "strategy" in _arguments(cls.flower_class):
            return f"{cls.flower_class.__name__} does not give the state of the strategy it wraps"
        bases = [base for base in cls.flower_class.__mro__ if issubclass(base, Strategy)]
        return undeclared_state([base for base in bases if not base.__module__.startswith("flwr.")])

    def state(self) -> dict[str, Any]:
        names = [
            name
            for base in self.flower_class.__mro__
            for name in vars(base).get("remembers", _FLOWER_STATE.get(base.__name__, ()))
        ]
        return super().state() | {"flower": {name: getattr(self.flower, name) for name in names}}

    def load_state(self, state: dict[str, Any]) -> None:
        vars(self.flower).update(state.pop("flower"))
        super().load_state(state)


def adapt(flower_class: type) -> type[Method]:
    return type(flower_class.__name__, (Adapter,), {"flower_class": flower_class})
