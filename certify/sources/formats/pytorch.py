"""PyTorch checkpoints, and dictionaries of tensors in memory."""

import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import as_floats
from certify.sources.guards import first_bytes, parsing
from certify.sources.tensors import Tensor, Tensors

_DEEPEST = 16


def open_tensors(path: Path) -> Tensors:
    is_archive = first_bytes(path).startswith(b"PK")
    import torch

    with parsing(path, "PyTorch"):
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)
        except (pickle.UnpicklingError, RuntimeError) as error:
            code = re.search(r"GLOBAL ([\w.]+)|TorchScript", str(error))
            if code is None:
                raise ValueError("torch.load cannot read it") from error
            raise InputError(
                f"{path} holds Python objects ({code[1] or code[0]}), and loading them could run "
                "code: save only the model's state_dict(), or use safetensors"
            ) from error
    return flatten(saved)


def flatten(saved: object) -> Tensors:
    """Every array in nested dictionaries and lists, under its keys joined by dots."""
    tensors = {}
    for tensor in _walk(saved, ()):
        if tensor.name in tensors:
            raise InputError(f"two tensors are both named {tensor.name}")
        tensors[tensor.name] = tensor
    return tensors


def _walk(value: object, keys: tuple[str, ...]) -> Iterator[Tensor]:
    if len(keys) > _DEEPEST:
        raise InputError(f"the checkpoint is nested more than {_DEEPEST} levels deep")
    if isinstance(value, np.ndarray) or hasattr(value, "detach"):
        yield _tensor(".".join(keys) or "tensor", value)
    # An optimiser's moments have the shapes of the weights, and are never the head.
    elif isinstance(value, Mapping) and "param_groups" not in value:
        for key, item in value.items():
            yield from _walk(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _walk(item, (*keys, str(position)))


def _tensor(name: str, value: Any) -> Tensor:
    return Tensor(
        name,
        tuple(value.shape),
        str(value.dtype).removeprefix("torch."),
        read=lambda: as_floats(value, name).copy(),
        read_rows=lambda rows: as_floats(value[rows], name),
    )
