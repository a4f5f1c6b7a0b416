"""The channel wrapper, which puts the link between any ServerApp and ClientApp.

Its two halves: `ClientApp(mods=[channel_mod])` and `ChannelGrid(grid, settings)`.
"""

from flower_amc.channel.grid import ChannelGrid
from flower_amc.channel.marks import Mark, mark
from flower_amc.channel.mod import channel_mod

__all__ = ["ChannelGrid", "Mark", "channel_mod", "mark"]
