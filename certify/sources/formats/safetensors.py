"""Safetensors files."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from certify.kernel.errors import InputError
from certify.sources.guards import first_bytes, parsing
from certify.sources.tensors import Tensor, Tensors

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I64": "int64",
    "I32": "int32",
    "U32": "uint32",
    "I8": "int8",
    "U8": "uint8",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E5M2": "float8_e5m2",
}


def open_tensors(path: Path) -> Tensors:
    start = first_bytes(path)
    try:
        with parsing(path, "safetensors"), safe_open(path, "numpy") as file:
            library = (file.metadata() or {}).get("format")
            names = list(file.keys())
            return {name: _tensor(path, name, file.get_slice(name), library) for name in names}
    except InputError as error:
        if start[8:9] == b"{" and ("incomplete" in str(error) or _header_overruns(path, start)):
            raise InputError(
                f"{path} is cut off: its size is not what its header says; download it again"
            ) from error
        raise


def _header_overruns(path: Path, start: bytes) -> bool:
    return 8 + int.from_bytes(start[:8], "little") > path.stat().st_size


def _tensor(path: Path, name: str, part: Any, library: str | None) -> Tensor:
    dtype = part.get_dtype()
    read = partial(_read, path, name, dtype)
    shape = tuple(part.get_shape())
    return Tensor(name, shape, _DTYPES.get(dtype, dtype), read, read, library=library)


def _read(path: Path, name: str, dtype: str, rows: slice | None = None) -> NDArray[Any]:
    if dtype == "F8_E8M0":
        return _read_powers_of_two(path, name)[rows or ...]
    if dtype == "BF16":
        import ml_dtypes  # noqa: F401  (slow to load; gives NumPy the type that it lacks)
    # The library cannot give FP8 as a NumPy array.
    framework = "torch" if dtype.startswith("F8") else "numpy"
    # Each block opens the file anew, since mapped pages count as memory until it is closed.
    with parsing(path, "safetensors"), safe_open(path, framework) as file:
        values = file.get_tensor(name) if rows is None else file.get_slice(name)[rows]
        return values if framework == "numpy" else values.float().numpy()


def _read_powers_of_two(path: Path, name: str) -> NDArray[Any]:
    """Before 2.7, torch lacks this type too. The library has already checked the header."""
    import ml_dtypes

    with parsing(path, "safetensors"), path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start, stop = entry["data_offsets"]
        values = np.fromfile(file, np.uint8, stop - start, offset=start)
        return values.view(ml_dtypes.float8_e8m0fnu).astype(np.float32).reshape(entry["shape"])
