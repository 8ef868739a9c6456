"""The settings and tensors of a GGUF model, in one file or split over several."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.kernel.errors import InputError, require
from certify.sources.guards import extra, first_bytes, parsing
from certify.sources.tensors import Tensor, Tensors

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class Contents:
    # The gguf package's reader of the first part, which alone holds the settings.
    reader: Any
    tensors: Tensors

    def setting(self, key: str, default: Any = None) -> Any:
        return _setting(self.reader, key, default)


def is_later_part(file: str) -> bool:
    part = _PART.fullmatch(file)
    return part is not None and int(part[2]) > 1


def open_model(path: Path, fetch: Callable[[str], Path]) -> Contents:
    """The whole model, from any of its parts. `fetch` gets a file that lies beside `path`."""
    named = _open(path)
    count = _setting(named, "split.count", 1)
    paths = [fetch(name) for name in _part_names(path, count)] if count > 1 else [path]
    readers = [named if part.name == path.name else _open(part) for part in paths]
    tensors: dict[str, Tensor] = {}
    for number, (part, reader) in enumerate(zip(paths, readers, strict=True)):
        place = _setting(reader, "split.no", number), _setting(reader, "split.count", 1)
        if count > 1 and place != (number, count):
            raise InputError(f"{part} is not part {number + 1} of {count}, as its name says")
        for stored in reader.tensors:
            if stored.name in tensors:
                raise InputError(f"{part} holds {stored.name}, and so does an earlier part")
            tensors[stored.name] = _tensor(stored, part)
    # With the head missing, the embeddings would pass for it.
    expected = _setting(readers[0], "split.tensors.count", len(tensors))
    if count > 1 and expected != len(tensors):
        raise InputError(f"the parts of {path} hold {len(tensors)} tensors, not {expected}")
    return Contents(readers[0], tensors)


def parts_of(path: Path) -> list[str]:
    count = _setting(_open(path), "split.count", 1)
    return _part_names(path, count) if count > 1 else []


def _part_names(path: Path, count: int) -> list[str]:
    part = _PART.fullmatch(path.name)
    if part is None or int(part[3]) != count:
        raise InputError(
            f"{path} is one part of a model in {count} files: put them in one folder, under names "
            f"that end in -00001-of-{count:05}.gguf and so on"
        )
    return [f"{part[1]}-{number:05}-of-{count:05}.gguf" for number in range(1, count + 1)]


def _open(path: Path) -> Any:
    first_bytes(path)
    with parsing(path, "GGUF"):
        reader = extra("gguf").GGUFReader(path)
    require(reader.byte_order == "I", f"{path} is in the other byte order: convert it first")
    return reader


def _setting(reader: Any, key: str, default: Any) -> Any:
    field = reader.get_field(key)
    return default if field is None else field.contents()


def _tensor(stored: Any, path: Path) -> Tensor:
    kind = stored.tensor_type

    def read(rows: slice = slice(None)) -> NDArray[Any]:
        if kind.name == "F64":
            return np.array(stored.data[rows])
        try:
            return np.array(extra("gguf").dequantize(stored.data[rows], kind))
        except NotImplementedError as error:
            raise InputError(
                f"{stored.name} in {path} is stored as {kind.name}, which cannot be decoded"
            ) from error

    shape = tuple(map(int, reversed(stored.shape)))
    return Tensor(stored.name, shape, kind.name, read, None if kind.name == "F64" else read, True)
