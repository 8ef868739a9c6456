"""Tells a file's format and hands it to that format's reader."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.foreign import refuse_archive, refuse_by_content, refuse_by_suffix
from certify.sources.formats import exported, marian
from certify.sources.formats.numpy import ONLY_ARRAY
from certify.sources.guards import first_bytes
from certify.sources.reading import Reading
from certify.sources.state.reading import as_applied, read_state
from certify.sources.tensors import Tensors


@dataclass(frozen=True)
class Format:
    """A module in `formats`, which is imported only when such a file is met.

    The module has `open_tensors(path)` if its files are only named arrays, and else
    `read_head(path, choices)`.
    """

    module: str
    suffixes: str
    # A pattern for the start of a file, which counts for more than its suffix.
    magic: bytes | None = None
    # Whether a model may be spread over files. Then `read_head` also takes a way to fetch those.
    has_parts: bool = False

    @property
    def reader(self) -> Any:
        return import_module(f"certify.sources.formats.{self.module}")

    @property
    def holds_arrays(self) -> bool:
        return hasattr(self.reader, "open_tensors")


# A zip archive, up to the end of its first member's stem.
_ZIP = rb"PK\x03\x04.{26}[^\0]*"

TABLE = Format("table", ".csv .tsv .txt")
FORMATS = (
    Format("safetensors", ".safetensors", rb'.{4}\0{4}\{"'),
    Format("numpy", ".npz .npy", rb"\x93NUMPY|" + _ZIP + rb"\.npy"),
    Format("pytorch", ".pt .pth .bin .ckpt .tar", _ZIP + rb"\.pkl"),
    Format("onnx", ".onnx .onnx.gz", has_parts=True),
    Format("gguf", ".gguf", rb"GGUF", has_parts=True),
    Format("keras", ".keras .h5 .hdf5", rb"\x89HDF"),
    Format("tflite", ".tflite", rb".{4}TFL3"),
    TABLE,
)
BY_SUFFIX = {suffix: kind for kind in FORMATS for suffix in kind.suffixes.split()}
KERAS_PARTS = ("config.json", "metadata.json", "model.weights.h5")


def is_keras_folder(path: Path) -> bool:
    return all(os.path.isfile(path / name) for name in KERAS_PARTS)  # noqa: PTH113  (never raises)


def format_of(path: Path) -> Format:
    if is_keras_folder(path):
        return BY_SUFFIX[".keras"]
    start = first_bytes(path)
    refuse_by_content(path, start)
    for kind in FORMATS:
        if kind.magic and re.match(kind.magic, start, re.DOTALL):
            return kind
    for suffix, kind in BY_SUFFIX.items():
        if path.name.lower().endswith(suffix):
            return kind
    refuse_by_suffix(path)
    refuse_archive(path, start, tuple(x for x, kind in BY_SUFFIX.items() if kind is not TABLE))
    return TABLE


def open_tensors(path: Path) -> Tensors:
    """The arrays in a safetensors, NumPy or PyTorch file."""
    if not (kind := format_of(path)).holds_arrays:
        raise InputError(f"{path} is not a safetensors, NumPy or PyTorch file")
    return kind.reader.open_tensors(path)


def read_file(path: Path, choices: Choices, fetch: Callable[[str], Path] | None = None) -> Reading:
    """The head in one file. `fetch` gets a file that lies beside it."""
    if (kind := format_of(path)) is not TABLE:
        choices.forbid("header", "label_column", source=f"{path}, which is not a table")
    if kind.holds_arrays:
        return read_tensors(kind.reader.open_tensors(path), choices, str(path))
    beside = [fetch or path.parent.joinpath] if kind.has_parts else []
    return kind.reader.read_head(path, choices, *beside)


def read_tensors(tensors: Tensors, choices: Choices, source: str) -> Reading:
    """The head among arrays that have nothing but their names to describe them."""
    if "manifest" in tensors and "undecided.classes" in tensors:
        raise InputError(f"{source} is a certificate, not a head: the order is CERT SOURCE")
    if "W" in tensors and choices.weight in (None, "W"):
        return exported.read_head(tensors, choices, source)
    if marian.is_marian(tensors):
        return marian.read_head(tensors, choices, source)
    reading = read_state(as_applied(tensors), choices, source)
    n, d = reading.weights.shape
    if list(tensors) == [ONLY_ARRAY]:
        reading.weight_name = None
        if n < d and choices.bias is None and not choices.transpose:
            reading.warnings.append(
                f"read as {n} classes by {d} features; if the classes are the columns, "
                "pass --transpose"
            )
    return reading
