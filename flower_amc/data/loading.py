"""From settings to a data set."""

from flower_amc.data.frames import Dataset
from flower_amc.data.synthetic import generate
from flower_amc.errors import InputError
from flower_amc.settings import Settings


def dataset_key(settings: Settings) -> str:
    """Equal for two runs that have the same frames, however they are viewed and shared out."""
    frames = settings.data.model_dump_json(exclude={"view", "partition", "alpha"})
    return f"{frames} {settings.seed} {settings.data.frames_per_client and settings.clients}"


def load_dataset(settings: Settings, least_classes: int = 2) -> Dataset:
    if settings.data.source == "nodes":
        raise InputError(
            "data.source=nodes stands for files on SuperNodes, which are not here. "
            "Set data.source to a file."
        )
    if settings.data.source == "synthetic":
        dataset = generate(settings.data, settings.seed, settings.clients)
    else:
        from flower_amc.data.selection import read_dataset  # its readers are slow to import

        dataset = read_dataset(settings.data, settings.seed)
    if len(dataset.classes) < least_classes:
        raise InputError(f"A classifier needs two classes or more, not {dataset.classes[0]} alone.")
    return dataset
