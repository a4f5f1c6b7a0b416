"""The strategy base: a Flower Strategy that plays a whole round, and gives and takes its state."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import entry_points
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from flower_amc.errors import InputError
from flower_amc.gpu import all_moved
from flower_amc.models import Blueprint
from flower_amc.settings import Section, Settings
from flower_amc.strategy.client import Client
from flower_amc.strategy.learner import Learner
from flower_amc.strategy.payloads import Weights, peek
from flower_amc.strategy.rounds import Round

_ENDLESS = 10**15  # batches, where a budget of time ends the run


def undeclared_state(classes: list[type]) -> str | None:
    """Why a checkpoint would miss some of these classes' state, if it would."""
    for each in classes:
        if "remembers" not in vars(each):
            return f"{each.__name__} does not give its state: it declares no `remembers`"
    return None


def require_no_loop_of_its_own(strategy: type) -> None:
    for base in strategy.__mro__:
        if "start" in vars(base) and base not in (Method, Strategy):
            raise InputError(
                f"{base.__name__} overrides start(), which a run would not call. Move that logic "
                "into its hooks, or run it as an app: flower-simulation --app DIR --link '...'."
            )


def _is_data(value: Any) -> bool:
    """As opposed to learners, settings and the like, which `__init__` makes again."""
    if isinstance(value, Mapping):
        return _is_data(list(peek(value).items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_data, value))
    return isinstance(value, torch.Tensor | np.ndarray | np.generic | str | Real | None)


class Method(Strategy):
    """Subclass it, name the client's class, and write `play_round` and `whole_model`."""

    client: type[Client] = Client
    Options: type[Section] = Section  # the keys under `strategy.`
    parallel: ClassVar[bool] = True  # several clients compute at once, and so share the cores
    takes_turns: ClassVar[bool] = False  # a round has one trainer, not `clients-per-round`
    personal: ClassVar[bool] = False  # each client ends with a model of its own
    # Attributes that a checkpoint holds. To be resumed, every subclass states its own, or ().
    remembers: tuple[str, ...] = ()
    training_only: tuple[str, ...] = ()  # those of them that `infer` does without

    result: dict[str, Any]  # after `start`: what a run's result.json holds

    def __init__(self, blueprint: Blueprint) -> None:
        if not isinstance(blueprint, Blueprint):
            raise InputError(f"{type(self).__name__} takes a Blueprint, as from sim.blueprint().")
        self.blueprint, self.settings = blueprint, blueprint.settings
        self.options = self.read_options(self.settings)

    @abstractmethod
    def play_round(self, round: Round) -> list[float]:
        """Train for one round. Returns the loss of each batch that reached the model."""

    @abstractmethod
    def whole_model(self, round: Round, client: int) -> Weights:
        """The weights that `client` would classify with now."""

    def crossings(self) -> list[str]:
        """Where inference crosses the link, each as "hop:stages before it"."""
        return []

    def infer(self, round: Round) -> None:
        """Take one client's batch as far as the last stage, where scoring ends the round."""
        self.play_round(round)

    def delivered_stages(self) -> slice | None:
        """What clients must download to classify alone, or None if it is no one broadcast."""
        return None if self.personal else slice(None)

    def held_bytes(self, input_bytes: int) -> int:
        """Memory that grows with the clients, or with the training inputs of that size."""
        return 0

    def learner(self, stages: slice = slice(None)) -> Learner:
        return Learner(self.blueprint, stages)

    @classmethod
    def option_keys(cls) -> list[str]:
        return [key for key, _ in cls.Options.declared()]

    @classmethod
    def read_options(cls, settings: Settings) -> Any:
        """The method's own settings. Raise InputError here for settings that it cannot run with."""
        return cls.Options.checked(settings.strategy, "strategy.")

    @classmethod
    def is_private(cls, settings: Settings) -> bool:
        """Whether its model is all that may be told of the training frames."""
        return False

    @classmethod
    def own_model(cls, settings: Settings) -> str:
        """For a method that cannot train any model."""
        return settings.model.name

    @classmethod
    def own_local_steps(cls, settings: Settings) -> int:
        return 1

    @classmethod
    def trainers(cls, settings: Settings) -> int:
        """How many clients' batches reach the model in a round."""
        return 1 if cls.takes_turns else settings.participants

    @classmethod
    def schedule(cls, settings: Settings) -> tuple[int, int]:
        """The number of rounds, and the local steps of the last, which `steps` may cut short."""
        local_steps = settings.local_steps or cls.own_local_steps(settings)
        if settings.rounds:
            return settings.rounds, local_steps
        each = math.ceil((settings.steps or _ENDLESS) / cls.trainers(settings))
        return math.ceil(each / local_steps), (each - 1) % local_steps + 1

    @classmethod
    def _lineage(cls) -> list[type]:
        return [base for base in cls.__mro__ if issubclass(base, Method)]

    @classmethod
    def why_not_resumable(cls) -> str | None:
        return undeclared_state(cls._lineage())

    def _remembered(self) -> dict[str, Any]:
        names = (name for base in self._lineage() for name in vars(base).get("remembers", ()))
        return {name: getattr(self, name) for name in names}

    def state(self) -> dict[str, Any]:
        return {
            name: [v.module.state_dict(), v.optimizer_state] if isinstance(v, Learner) else v
            for name, v in self._remembered().items()
        }

    def inference_state(self) -> dict[str, Any]:
        """What `infer` may need of the run, beside the model."""
        unused = {name for base in self._lineage() for name in vars(base).get("training_only", ())}
        held = vars(self) if self.why_not_resumable() else self._remembered()
        return {
            k: v for k, v in held.items() if self.crossings() and k not in unused and _is_data(v)
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            current = getattr(self, name)
            if isinstance(current, Learner):
                current.load(*value)
                current.module.load_state_dict(value[0])
            else:
                setattr(self, name, all_moved(value, self.blueprint.device))

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Train in your own ServerApp, on nodes that run `sim.client_app.app`."""
        if evaluate_config:
            raise InputError("Scoring takes no evaluate_config.")
        (loop,) = entry_points(group="flower_amc.loop")  # it belongs to the package above
        changes = {**(train_config or {}), "rounds": num_rounds}
        return loop.load()(self, grid, initial_arrays, changes, timeout, evaluate_fn)

    def summary(self) -> None:
        """Flower logs a strategy's settings here. Ours are in the run's settings.toml."""

    def _no_single_exchange(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{type(self).__name__} plays whole rounds: call start.")

    # Flower's hooks allow one exchange a round, and split learning needs two.
    configure_train = aggregate_train = _no_single_exchange

    def configure_evaluate(self, *args: Any, **kwargs: Any) -> Iterable[Message]:
        return []

    def aggregate_evaluate(self, *args: Any, **kwargs: Any) -> None:
        return None
