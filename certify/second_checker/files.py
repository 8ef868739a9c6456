"""Reading safetensors and npz files."""

import ast
import io
import json
import math
import re
import struct
import zipfile
from collections.abc import Callable
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

from .arithmetic import split
from .tensors import CODES, Tensor, Vector, denominator, numerators
from .verdicts import form

Source = bytes | Path  # A file's contents, or where they are.


def opened(source: Source) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def parse_json(text: bytes) -> dict[str, Any]:
    """Nesting needs no count here: the callers accept only shapes that are three levels deep."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        form(len(dict(pairs)) == len(pairs), "a JSON object repeats a name")
        return dict(pairs)

    def integer(digits: str) -> int:
        form(len(digits) <= 20 and digits != "-0", "a JSON integer is too long, or is -0")
        return int(digits)

    form(len(text) <= 2**24, "a JSON text is too long")
    parsed = json.loads(text.decode(), object_pairs_hook=unique, parse_int=integer)
    form(type(parsed) is dict, "a JSON text is not an object")
    return parsed


def read_safetensors(
    source: Source, wanted: Callable[[str], bool] | None = None
) -> dict[str, Tensor]:
    """The wanted arrays of a model, or all those of a certificate."""
    with opened(source) as file:
        length = int.from_bytes(file.read(8), "little")
        text = file.read(min(length, 2**24 + 1))
        form(len(text) == length and text.startswith(b"{"), "not a safetensors header")
        header = parse_json(text)
        if wanted is not None:
            header.pop("__metadata__", None)
        for name, entry in header.items():
            kinds = {key: type(x) for key, x in entry.items()} if type(entry) is dict else None
            form(kinds == {"dtype": str, "shape": list, "data_offsets": list}, f"bad entry {name}")
            numbers = entry["shape"] + entry["data_offsets"]
            form(all(type(x) is int and x >= 0 for x in numbers), f"bad entry {name}")
        position = 0
        for begin, end in sorted(entry["data_offsets"] for entry in header.values()):
            form(position == begin <= end, "the arrays overlap or leave a gap")
            position = end
        form(8 + length + position == size_of(source), "the arrays do not fill the file")
        tensors = {}
        for name, entry in header.items():
            if wanted is None or wanted(name):
                begin, end = entry["data_offsets"]
                file.seek(8 + length + begin)
                tensors[name] = Tensor(entry["dtype"], entry["shape"], file.read(end - begin))
        return tensors


def read_npy(archive: zipfile.ZipFile, name: str) -> Tensor:
    with archive.open(f"{name}.npy") as file:
        magic = file.read(8)
        form(magic[:7] in (b"\x93NUMPY\1", b"\x93NUMPY\2", b"\x93NUMPY\3"), f"{name} is not npy")
        length = int.from_bytes(file.read(2 if magic[6] == 1 else 4), "little")
        form(length < 2**16, f"the header of {name} is too long")
        header = ast.literal_eval(file.read(length).decode())
        match = re.fullmatch(r"([<>|])([fiubU])(\d+)", str(header["descr"]))
        if not match:
            raise ValueError(f"the type of {name} is not supported")
        order, kind, size = match.groups()
        dtype = "text" if kind == "U" else f"{kind.replace('b', 'u').upper()}{8 * int(size)}"
        byteorder = "big" if order == ">" else "little"
        return Tensor(dtype, list(header["shape"]), file.read(), byteorder, header["fortran_order"])


def read_model(source: Source, wanted: Callable[[str], bool]) -> dict[str, Tensor]:
    with opened(source) as file:
        if file.read(4) != b"PK\3\4":
            return read_safetensors(source, wanted)
    with opened(source) as file, zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        return {name: read_npy(archive, name) for name in filter(wanted, names)}


class Arrays:
    """A certificate's arrays. Each is taken once, so that unknown ones are left over."""

    def __init__(self, source: Source) -> None:
        form(size_of(source) <= 2**33, "the certificate is too large")
        self.unread = read_safetensors(source)

    def has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self.unread)

    def numbered(self, group: str) -> list[str]:
        """The names group.0, group.1 and so on, up to the first gap."""
        names = (f"{group}.{j}" for j in range(len(self.unread)))
        return list(takewhile(lambda name: f"{name}.classes" in self.unread, names))

    def take(self, name: str, dtypes: str, *shape: int | None) -> Tensor:
        form(name in self.unread, f"{name} is missing")
        tensor = self.unread.pop(name)
        form(tensor.dtype in dtypes.split(), f"{name} has the wrong type")
        form(len(tensor.shape) == len(shape), f"{name} has the wrong shape")
        fits = all(want in (None, size) for want, size in zip(shape, tensor.shape, strict=True))
        size = math.prod(tensor.shape) * struct.calcsize(CODES[tensor.dtype])
        form(fits and size == len(tensor.data), f"{name} has the wrong shape")
        return tensor

    def reals(self, name: str, count: int | None) -> Vector:
        return self.take(name, "F64", count).values()

    def indices(self, name: str, count: int | None = None, dtypes: str = "I64") -> list[int]:
        return self.take(name, dtypes, count).words()

    def strings(self, name: str, count: int, length_types: str = "I64") -> list[bytes]:
        form(count <= 2**26, f"{name} holds too many integers")
        lengths = self.indices(f"{name}.lengths", count, length_types)
        form(all(1 <= length <= 2**17 for length in lengths), f"{name} has a bad length")
        return split(self.take(f"{name}.bytes", "U8", sum(lengths)).data, lengths)

    def integers(self, name: str, count: int, length_types: str = "I64") -> list[int]:
        parts = self.strings(name, count, length_types)
        return [int.from_bytes(part, "little", signed=True) for part in parts]

    def ends(self, name: str, count: int, infinity: int) -> list[Fraction | None]:
        """One side of a box, with None for the one infinity that this side may hold."""
        words, unit = self.take(name, "F64", count).words(), denominator("F64")
        return [None if w == infinity else Fraction(numerators([w], "F64")[0], unit) for w in words]
