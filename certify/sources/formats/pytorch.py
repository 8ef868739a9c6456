"""PyTorch checkpoints, and dictionaries of tensors in memory."""

import pickle
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, as_floats
from certify.sources.guards import first_bytes, parsing
from certify.sources.tensors import QUANTISED, Tensor, Tensors

_DEEPEST = 16
# Plain numbers are left out, except where they are saved as a calibration of the logits.
_CALIBRATION = re.compile(r"(?i)(^|_)(temperature|temp|logit_scale|priors?)$")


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
        require(tensor.name not in tensors, f"two tensors are both named {tensor.name}")
        tensors[tensor.name] = tensor
    return tensors


def _walk(value: object, keys: tuple[str, ...]) -> Iterator[Tensor]:
    require(len(keys) <= _DEEPEST, f"the checkpoint is nested more than {_DEEPEST} levels deep")
    if isinstance(value, np.ndarray) or hasattr(value, "detach"):
        yield _tensor(".".join(keys) or "tensor", value)
    elif keys and _CALIBRATION.search(keys[-1]) and _is_plain_numbers(value):
        yield _tensor(".".join(keys), np.array(value, dtype=float))
    # An optimiser's moments have the shapes of the weights, and are never the head.
    elif isinstance(value, Mapping) and "param_groups" not in value:
        for key, item in value.items():
            yield from _walk(item, (*keys, str(key)))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _walk(item, (*keys, str(position)))


def _is_plain_numbers(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return all(
        isinstance(item, float) or (type(item) is int and abs(item) < 2**53) for item in items
    )


def _tensor(name: str, value: Any) -> Tensor:
    shape, dtype = tuple(value.shape), str(value.dtype).removeprefix("torch.")
    if getattr(value, "is_quantized", False):
        read = partial(_dequantised, name, value)
        return Tensor(name, shape, dtype, read, decoded=True, warnings=(QUANTISED,))
    # as_floats takes neither, since they are no head by themselves.
    is_byte = dtype == "bool" or dtype.startswith("float8")

    def numbers(part: Any) -> Floats:
        if is_byte:
            part = part.astype(np.float32) if isinstance(part, np.ndarray) else part.float()
        return as_floats(part, name)

    return Tensor(name, shape, dtype, lambda: numbers(value).copy(), lambda r: numbers(value[r]))


def _dequantised(name: str, value: Any) -> Floats:
    """In float64, where torch's own `dequantize` would round to float32."""
    codes = as_floats(value.int_repr(), name)
    if codes.shape != tuple(value.shape):
        raise InputError(f"{name} is quantised to less than a byte: use the unquantised model")
    if "per_tensor" in str(value.qscheme()):
        return (codes - value.q_zero_point()) * value.q_scale()
    along = [-1 if axis == value.q_per_channel_axis() else 1 for axis in range(codes.ndim)]
    zeros, scales = value.q_per_channel_zero_points(), value.q_per_channel_scales()
    return (codes - as_floats(zeros, name).reshape(along)) * as_floats(scales, name).reshape(along)
