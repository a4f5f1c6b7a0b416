"""Settings: one typed definition, and the sources that fill it."""

from flower_amc.settings.schema import HOPS, DataSettings, Hop, ModelSettings, Settings
from flower_amc.settings.section import Section, setting
from flower_amc.settings.sources import load_settings

__all__ = [
    "HOPS",
    "DataSettings",
    "Hop",
    "ModelSettings",
    "Section",
    "Settings",
    "load_settings",
    "setting",
]
