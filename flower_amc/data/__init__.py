"""Labelled frames: generated or read, split three ways, and shared out among clients."""

from flower_amc.data.clients import shared_out
from flower_amc.data.frames import Dataset, Frames, render
from flower_amc.data.loading import load_dataset
from flower_amc.data.partition import partition

__all__ = ["Dataset", "Frames", "load_dataset", "partition", "render", "shared_out"]
