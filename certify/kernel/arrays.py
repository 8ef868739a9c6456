"""The container of a certificate, which may come from anyone: named arrays, and its limits."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, ClassVar

import numpy as np
import safetensors

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Indices, canonical_bytes

MAX_FILE_BYTES = 2**33
MAX_JSON_BYTES = 2**24
MAX_NESTING = 8
MAX_CLASSES = 2**24
MAX_FEATURES = 2**20
MAX_INTEGER_BYTES = 2**17
MAX_INTEGERS = 2**26

_DTYPES = {"U8": "u1", "U16": "<u2", "I32": "<i4", "I64": "<i8"}
_DTYPES |= {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
FLOAT_TYPES = "F16 F32 F64"
_ARRAY_FIELDS = {"dtype": str, "shape": list, "data_offsets": list}


class Arrays:
    """The file's arrays. Each is taken once, so that none can be overlooked."""

    def __init__(self, data: bytes) -> None:
        require(len(data) <= MAX_FILE_BYTES, "it is over the limit of 8 GiB")
        length = int.from_bytes(data[:8], "little")
        require(data[8:9] == b"{", "it is not a certificate")
        require(length <= MAX_JSON_BYTES, "its header is over the limit of 16 MiB")
        require(8 + length <= len(data), "it is cut off")
        # The library lets repeated names and unknown fields pass, which two readers might take
        # differently.
        header = parse_json(data[8 : 8 + length])
        require("__metadata__" not in header, "it is not a certificate")
        described = all(field_types(entry) == _ARRAY_FIELDS for entry in header.values())
        require(described, "an array's entry has a missing, unknown or mistyped field")
        try:
            self.left = dict(safetensors.deserialize(data))
        except safetensors.SafetensorError as error:
            raise InputError(f"it is cut off or damaged ({str(error)[:200]!r})") from error

    def take(self, name: str, dtypes: str, *shape: int | None) -> Any:
        require(name in self.left, f"it has no array {name!r}, so it is not a whole certificate")
        array = self.left.pop(name)
        require(array["dtype"] in dtypes.split(), f"its array {name!r} has the wrong type")
        found = array["shape"]
        fits = len(found) == len(shape) and all(
            actual <= MAX_FILE_BYTES and wanted in (None, actual)
            for actual, wanted in zip(found, shape, strict=True)
        )
        require(fits, f"its array {name!r} has the wrong shape")
        return np.frombuffer(array["data"], _DTYPES[array["dtype"]]).reshape(found)

    @contextmanager
    def section(self, prefix: str) -> Iterator["Arrays"]:
        """The arrays whose names begin with `prefix`, under the rest of their names."""
        section, names = copy(self), [name for name in self.left if name.startswith(prefix)]
        section.left = {name.removeprefix(prefix): self.left.pop(name) for name in names}
        yield section
        self.left |= {prefix + name: array for name, array in section.left.items()}

    def take_indices(self, name: str, dtypes: str, count: int) -> Indices:
        """As int64, in which their sums and differences cannot wrap."""
        return self.take(name, dtypes, count).astype(np.int64, copy=False)

    def _take_bytes(self, name: str, count: int, length_types: str) -> tuple[Indices, Any]:
        require(count <= MAX_INTEGERS, f"{name!r} is over the limit of 2^26 integers")
        lengths = self.take_indices(f"{name}.lengths", length_types, count)
        require((lengths >= 1).all(), f"{name!r} has an integer without bytes")
        require((lengths <= MAX_INTEGER_BYTES).all(), "an integer is over the limit of 128 KiB")
        return lengths, self.take(f"{name}.bytes", "U8", int(lengths.sum()))

    def take_strings(self, name: str, count: int, length_types: str) -> list[bytes]:
        return _strings(*self._take_bytes(name, count, length_types))

    def take_integers(self, name: str, count: int) -> list[int]:
        return self.take_integer_array(name, count, "I64").tolist()

    def take_integer_array(self, name: str, count: int, length_types: str) -> Any:
        """Of int64 if none has more than its 8 bytes, and else of Python's integers."""
        lengths, data = self._take_bytes(name, count, length_types)
        if lengths.max(initial=0) > 8:
            strings = _strings(lengths, data)
            return np.array([int.from_bytes(x, "little", signed=True) for x in strings], object)
        # Each fills the high end of its word, so that the shift extends its sign.
        words = np.zeros((count, 8), np.uint8)
        words[np.arange(8) >= 8 - lengths[:, None]] = data
        return words.view("<i8").ravel() >> 8 * (8 - lengths)


def _strings(lengths: Indices, data: Any) -> list[bytes]:
    whole = data.tobytes()
    return [whole[run] for run in runs(lengths)]


def runs(lengths: Indices) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *lengths.cumsum().tolist()])))


def parse_json(data: bytes) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        require(len(dict(pairs)) == len(pairs), "a name is repeated")
        return dict(pairs)

    require(len(data) <= MAX_JSON_BYTES, "its manifest is over the limit of 16 MiB")
    # With escapes gone, the text between every second pair of quotes is outside strings.
    outside = b"".join(re.sub(rb"(?s)\\.", b"", data).split(b'"')[::2])
    marks = np.frombuffer(outside, np.uint8)
    depth = np.cumsum(np.isin(marks, list(b"[{")).astype(np.int32) - np.isin(marks, list(b"]}")))
    require(depth.max(initial=0) <= MAX_NESTING, "its JSON is nested over the limit of 8 levels")
    try:
        value = json.loads(data.decode(), object_pairs_hook=unique, parse_int=_short_integer)
    except ValueError as error:
        raise InputError(f"its JSON is damaged ({error})") from error
    require(isinstance(value, dict), "its JSON is not an object")
    return value


def _short_integer(text: str) -> int:
    require(len(text) <= 20, "a number is over the limit of 20 digits")
    return int(text)


def field_types(value: object) -> dict[str, type] | None:
    return {name: type(x) for name, x in value.items()} if isinstance(value, dict) else None


class Value:
    """A part of a statement, equal to another when their kinds and all their arrays are."""

    kind: ClassVar[str]

    def arrays(self) -> dict[str, Any]:
        """All the numbers that define it, under their names in a certificate."""
        raise NotImplementedError

    def _key(self) -> tuple[object, ...]:
        contents = {name: canonical_bytes(array) for name, array in self.arrays().items()}
        return (self.kind, *contents.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())
