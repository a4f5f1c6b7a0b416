"""From a method's name to its class, and from given settings to complete ones."""

import inspect
from collections.abc import Collection
from importlib.metadata import entry_points

from flower_amc import plugins
from flower_amc.data.synthetic import require_different, with_defaults
from flower_amc.errors import InputError, nearest
from flower_amc.link import open_link
from flower_amc.link.standard import needs_sionna, require_sionna
from flower_amc.machine import core_count
from flower_amc.settings import Section, Settings
from flower_amc.settings.schema import Threads
from flower_amc.settings.sources import flatten
from flower_amc.strategy import Method
from flower_amc.strategy.adapter import FLOWER_BASES, adapt
from sim.catalog.options import with_own_options
from strategies import BUILT_IN

ENTRY_POINTS = "flower_amc.strategies"


def named_methods() -> dict[str, str]:
    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    return BUILT_IN | {name: value for name, value in installed.items() if name not in BUILT_IN}


def find_method(name: str) -> type[Method]:
    reference = name if plugins.is_reference(name) else BUILT_IN.get(name)
    reference = reference or named_methods().get(name)
    if reference is None:
        raise InputError(
            f"Unknown method '{name}'.{nearest(name, named_methods())} "
            "`flower-amc methods` lists them; a plug-in is FILE.py:Class."
        )
    found = plugins.load(reference)
    if not (isinstance(found, type) and issubclass(found, FLOWER_BASES)):
        raise InputError(
            f"{plugins.place_of(reference)} is no strategy: subclass flower_amc.strategy.Method "
            "or a Strategy of flwr.serverapp.strategy or flwr.server.strategy."
        )
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"{plugins.place_of(reference)} must define {missing}.")
    return found if issubclass(found, Method) else adapt(found)


def is_all_built_in(settings: Settings) -> bool:
    return settings.method in BUILT_IN and not any(map(plugins.is_reference, settings.plugin_names))


def _for_its_method(settings: Settings) -> Settings:
    """Without the keys that only the method which it replaced has."""
    foreign: set[str] = set()
    if settings.replaced_method and settings.strategy:
        foreign = set(find_method(settings.replaced_method).option_keys())
        foreign -= set(find_method(settings.method).option_keys())
    own = {key: value for key, value in settings.strategy.items() if key not in foreign}
    return settings.model_copy(update={"strategy": own, "replaced_method": None})


def complete(
    settings: Settings, cores: int | None = None, options_elsewhere: Collection[str] = ()
) -> Settings:
    """Check the method and the plug-ins, and write out all that was left to them or the machine."""
    given, method = flatten(settings.as_dict()), find_method(settings.method)
    if (model := method.own_model(settings)) != settings.model.name:
        del given["model.name"]
        settings = settings.model_copy(
            update={"model": settings.model.model_copy(update={"name": model})}
        )
    settings = with_own_options(_for_its_method(settings), options_elsewhere)
    if settings.speedup == "graphs" and not is_all_built_in(settings):
        raise InputError("speedup=graphs replays no Python, so it is not for runs with plug-ins.")
    cores = cores or core_count()
    options = method.read_options(settings)
    for hop in settings.hops.values():
        open_link(hop)
        if needs_sionna(hop):
            require_sionna()
    at_once = min(cores, settings.participants) if method.parallel else 1
    recalibrate, data, private = settings.recalibrate, settings.data, method.is_private(settings)
    if recalibrate and private and "recalibrate" not in settings.filled_in:
        raise InputError(
            "recalibrate=true would take statistics from the frames, round the privacy mechanism."
        )
    whole = settings.model_copy(
        update={
            "local_steps": settings.local_steps or method.own_local_steps(settings),
            "recalibrate": not private and recalibrate is not False,
            "threads": Threads(
                client=settings.threads.client or cores // at_once,
                server=settings.threads.server or cores,
            ),
            "data": with_defaults(data) if data.source == "synthetic" else data,
            "strategy": options.model_dump(mode="json", by_alias=True, exclude_none=True)
            if isinstance(options, Section)
            else settings.strategy,
        }
    )
    added = [key for key in flatten(whole.as_dict()) if key not in given]
    if added and data.source == "synthetic":  # a stored run may go on, whatever its classes
        require_different(whole.data)
    filled_in = (*settings.filled_in, *(key for key in added if not key.startswith("data.")))
    return whole.model_copy(update={"filled_in": filled_in})
