"""Nested state as one safetensors file: tensors, and a JSON skeleton. It holds no pickles."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from flwr.app import ArrayRecord

from flower_amc.errors import InputError
from flower_amc.gpu import Later, now
from flower_amc.strategy.payloads import Received, peek, to_record


def dumps(state: Mapping[str, Any]) -> bytes:
    tensors: dict[str, torch.Tensor] = {}
    storages: set[int] = set()

    def skeleton(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            tensor = value.detach().cpu().contiguous()
            storage = tensor.untyped_storage().data_ptr()
            tensors[str(len(tensors))] = tensor.clone() if storage in storages else tensor
            storages.add(storage)
            return {"tensor": str(len(tensors) - 1)}
        if isinstance(value, np.ndarray | np.generic):
            return {"numpy": skeleton(torch.tensor(value))}
        if isinstance(value, ArrayRecord):
            return {"record": skeleton(peek(Received(value)))}
        if isinstance(value, Mapping):
            return {"dict": [[skeleton(k), skeleton(v)] for k, v in peek(value).items()]}
        for kind in (list, tuple, set):
            if isinstance(value, kind):
                return {kind.__name__: [skeleton(item) for item in value]}
        if value is None or isinstance(value, str | int | float | Later):
            return now(value)
        raise TypeError(
            f"a checkpoint holds tensors, numbers and text, not a {type(value).__name__}"
        )

    # As a tensor, since the header's size is limited.
    text = np.frombuffer(bytearray(json.dumps(skeleton(state)).encode()), np.uint8)
    return safetensors.torch.save({**tensors, "skeleton": torch.from_numpy(text)})


def _state(tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    def rebuilt(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, inner),) = node.items()
        if kind == "tensor":
            return tensors[inner].clone()
        if kind == "numpy":
            return rebuilt(inner).numpy()
        if kind == "record":
            return to_record(rebuilt(inner))
        if kind == "dict":
            return {rebuilt(key): rebuilt(value) for key, value in inner}
        return {"list": list, "tuple": tuple, "set": set}[kind](map(rebuilt, inner))

    return rebuilt(json.loads(tensors["skeleton"].numpy().tobytes()))


def loads(data: bytes) -> dict[str, Any]:
    return _state(safetensors.torch.load(data))


def load(path: Path) -> dict[str, Any]:
    try:
        return _state(safetensors.torch.load_file(path))
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
