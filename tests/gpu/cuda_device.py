"""NVIDIA's GPU in the emulated device's place. CUDA reports the waits, but not their sizes."""

import warnings
from contextlib import contextmanager

import torch

DEVICE, HOST = torch.device("cuda"), torch.device("cpu")

torch.backends.cudnn.allow_tf32 = False  # results are compared with the host's

replays, _replay = [], torch.cuda.CUDAGraph.replay
torch.cuda.CUDAGraph.replay = lambda graph: (replays.append(None), _replay(graph))[1]


@contextmanager
def noting_waits():
    waits = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits += [
        (0, each.filename) for each in caught if "called a synchronizing" in str(each.message)
    ]
