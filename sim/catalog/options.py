"""The settings that plug-in links, codecs and models declare, under `options.`."""

from collections.abc import Collection, Iterator

from flower_amc.errors import InputError, nearest
from flower_amc.link.kinds import codec_class, link_class
from flower_amc.models.blueprint import find_model, options_class
from flower_amc.settings import HOPS, Section, Settings


def _classes(settings: Settings) -> Iterator[tuple[str, type[Section]]]:
    """Each section, with the Options of each thing that it names."""
    declared = [("model", settings.model.name, options_class(find_model(settings.model.name)[0]))]
    for section, hop in settings.hops.items():
        declared.append((section, hop.kind, link_class(hop).Options))
        if codec := codec_class(hop):
            declared.append((section, hop.codec, codec.Options))
    for section, name, options in declared:
        if not (isinstance(options, type) and issubclass(options, Section)):
            raise InputError(f"The Options of {name} must subclass flower_amc.settings.Section.")
        yield section, options


def declared_options(settings: Settings) -> set[str]:
    return {
        key
        for section, options in _classes(settings)
        for key, _ in options.declared(f"{section}.options.")
    }


def given_options(settings: Settings) -> set[str]:
    sections = ("model", *HOPS)
    return {f"{each}.options.{key}" for each in sections for key in getattr(settings, each).options}


def with_own_options(settings: Settings, elsewhere: Collection[str] = ()) -> Settings:
    """Each section with the keys that it declares, checked and with their defaults.

    Any other must be one of `elsewhere`, or have come to all hops for the sake of one.
    """
    given, known = given_options(settings), {*declared_options(settings), *elsewhere}
    for key in sorted(given - known):
        section, _, rest = key.partition(".")
        on_each_hop = {f"{hop}.{rest}" for hop in HOPS}
        shared = section in HOPS and on_each_hop <= given
        if not (shared and on_each_hop & known):
            shown = f"link.{rest}" if shared else key
            hint = nearest(key, known) or " No plug-in that these settings name declares it."
            raise InputError(f"Unknown setting '{shown}'.{hint}")
    own: dict[str, dict] = {}
    for section, options in _classes(settings):
        chosen = options.picked(getattr(settings, section).options, f"{section}.options.")
        values = chosen.model_dump(mode="json", by_alias=True, exclude_none=True)
        own.setdefault(section, {}).update(values)
    return settings.model_copy(
        update={k: getattr(settings, k).model_copy(update={"options": v}) for k, v in own.items()}
    )
