"""A Flower strategy from its class and the `strategy.` keys."""

import inspect
from typing import Any

from flwr.server import strategy as old
from flwr.serverapp import strategy as new

from flower_amc import plugins
from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.strategy.adapter.old_api import parameters_for
from flower_amc.strategy.payloads import Weights

FLOWER_BASES = new.Strategy, old.Strategy
MECHANISMS = (
    old.DPFedAvgFixed,
    *(
        getattr(api, f"DifferentialPrivacy{side}Side{norm}Clipping")
        for api in (new, old)
        for side in ("Client", "Server")
        for norm in ("Adaptive", "Fixed")
    ),
)
MINIMA = (
    *("min_train_nodes", "min_evaluate_nodes", "min_available_nodes"),
    *("min_fit_clients", "min_evaluate_clients", "min_available_clients"),
)


def arguments_of(flower_class: type) -> dict[str, inspect.Parameter]:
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


def construct(flower_class: type, settings: Settings, given: dict[str, Any], first: Weights) -> Any:
    """An old one may take the `first` weights."""
    accepted, is_old = arguments_of(flower_class), issubclass(flower_class, old.Strategy)
    own = [base for base in flower_class.__mro__[:-1] if not base.__module__.startswith("flwr.")]
    chosen = {
        name
        for base in own
        if "__init__" in vars(base)
        for name in inspect.signature(base).parameters
    }
    # Flower's own least is two clients, which would overrule a fraction.
    ours: dict[str, Any] = dict.fromkeys(set(MINIMA) - chosen, 1)
    ours |= {"client_learning_rate": settings.lr, "num_sampled_clients": settings.participants}
    if is_old:
        ours["initial_parameters"] = parameters_for(object.__new__(flower_class), first)
    if issubclass(flower_class, old.QFedAvg):
        ours["qffl_learning_rate"] = settings.lr
    if issubclass(flower_class, old.Bulyan):  # Flower's own default lacks it
        accepted["to_keep"] = inspect.Parameter("to_keep", inspect.Parameter.KEYWORD_ONLY)
        ours["to_keep"] = 0
    arguments = {name: value for name, value in ours.items() if name in accepted} | given
    for name, value in given.items():
        if name.endswith("_fn") and isinstance(value, str):
            arguments[name] = plugins.load(value)
    if "strategy" in accepted:  # a wrapper, such as Flower's differential privacy
        api = old if is_old else new
        inner = plugins.load(given["strategy"]) if "strategy" in given else api.FedAvg
        if not (isinstance(inner, type) and issubclass(inner, api.Strategy)):
            raise InputError(f"strategy.strategy must be a Strategy of {api.__name__}.")
        arguments["strategy"] = construct(inner, settings, {}, first)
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
    for fraction in ("fraction-train", "fraction-fit"):
        if not 0 < getattr(strategy, fraction.replace("-", "_"), 1) <= 1:
            raise InputError(f"strategy.{fraction} must be above 0 and at most 1.")
    return strategy


def unwrapped(strategy: Any) -> list[Any]:
    """It, and all that it holds, however deep."""
    found = [strategy]
    for each in found:
        found += [v for v in vars(each).values() if isinstance(v, FLOWER_BASES) and v not in found]
    return found


def require_plain_mean(strategy: Any) -> None:
    """Of what a privacy mechanism wraps."""
    plain = new.FedAvg, old.FedAvg, *FLOWER_BASES
    for base in type(strategy).__mro__:
        aggregates = {"aggregate_train", "aggregate_fit"} & set(vars(base))
        if aggregates and base.__module__.startswith("flwr.") and base not in plain:
            raise InputError(
                f"{base.__name__} would go round the privacy mechanism, whose noise covers "
                "FedAvg's plain mean alone."
            )
