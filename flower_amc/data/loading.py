"""From settings to a data set."""

from collections.abc import Callable

from flower_amc.data.frames import Dataset
from flower_amc.data.synthetic import generate
from flower_amc.errors import InputError
from flower_amc.settings import Settings
from flower_amc.signals.receivers import NOISELESS_DB


def dataset_key(settings: Settings) -> str:
    """Equal for two runs that have the same frames, however they are viewed and shared out."""
    data = settings.data
    frames = data.model_dump_json(exclude={"view", "augment", "partition", "alpha"})
    kind = data.view == "raw", bool(settings.receivers.snr_db)
    return f"{frames} {kind} {settings.seed} {data.frames_per_client and settings.clients}"


def load_dataset(settings: Settings, least_classes: int = 2) -> Dataset:
    if settings.data.source == "nodes":
        raise InputError(
            "data.source=nodes stands for files on SuperNodes, which are not here. "
            "Set data.source to a file."
        )
    if settings.data.source == "synthetic":
        data = settings.data
        if settings.receivers.snr_db:
            clean = {"snr_db": NOISELESS_DB, "snr_min_db": None, "snr_max_db": None}
            data = data.model_copy(update=clean)
        dataset = generate(data, settings.seed, settings.clients)
    else:
        from flower_amc.data.files import read_files  # its readers are slow to import

        dataset = read_files(settings.data, settings.seed)
    if len(dataset.classes) < least_classes:
        raise InputError(f"A classifier needs two classes or more, not {dataset.classes[0]} alone.")
    return dataset


class LatestDataset:
    """Holds one data set at a time, for work that goes through many settings."""

    def __init__(self) -> None:
        self._held: dict[str, Dataset] = {}

    def of(self, settings: Settings, load: Callable[[Settings], Dataset] = load_dataset) -> Dataset:
        if (key := dataset_key(settings)) not in self._held:
            self._held.clear()
            self._held[key] = load(settings)
        return self._held[key]
