"""Reads certificate files, which may come from anyone. docs/certificate.md gives the format."""

import itertools
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from certify.kernel.certificate import Certificate
from certify.kernel.domains import Ball, Box, Domain, LayerNormRange, RMSNormRange
from certify.kernel.errors import InputError, Rejected
from certify.kernel.evidence import Evidence, Refutation, Witness, WitnessBlock
from certify.kernel.floats import Indices, finite_number, positive_number
from certify.kernel.statement import Statement

FORMAT, VERSION = "certify", 1
MAX_FILE_BYTES = 2**33
MAX_JSON_BYTES = 2**24
MAX_NESTING = 8
MAX_CLASSES = 2**24
MAX_FEATURES = 2**20
MAX_INTEGER_BYTES = 2**17
MAX_INTEGERS = 2**26

_DTYPES = {"U8": "u1", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_FLOATS = "F16 F32 F64"
_ARRAY_FIELDS = {"dtype": str, "shape": list, "data_offsets": list}
_MANIFEST_FIELDS = {
    "format": str,
    "version": int,
    "sha256": str,
    "rows": int,
    "features": int,
    "domain": str,
    "reasons": list,
    "hints": dict,
}


def read_certificate(path: str | os.PathLike[str]) -> Certificate:
    """Parse a certificate. This checks its form only, and none of its claims."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError("it is not a file")
        _require(Path(path).stat().st_size <= MAX_FILE_BYTES, "it is over the limit of 8 GiB")
        return parse_certificate(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the certificate {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot read the certificate {path}: {error}") from error


def parse_certificate(data: bytes) -> Certificate:
    arrays = _Arrays(data)
    manifest = _manifest(arrays.take("manifest", "U8", None).tobytes())
    statement = _statement(manifest, arrays)
    d = statement.shape[1]
    evidence = Evidence(_blocks(arrays, d), _witnesses(arrays, d), _refutations(arrays))
    listed = _undecided(arrays, manifest["reasons"])
    _require(not arrays.left, f"it has an unknown array, {next(iter(arrays.left), '')[:40]!r}")
    # A mapping would hide a repeat from the rule on coverage.
    undecided: dict[int, str] = {}
    for k, reason in listed:
        if k in undecided:
            raise Rejected(f"class {k}: it is listed more than once")
        undecided[k] = reason
    return Certificate(statement, evidence, undecided, manifest["hints"])


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(problem)


class _Arrays:
    """The file's arrays. Each is taken once, so that none can be overlooked."""

    def __init__(self, data: bytes) -> None:
        length = int.from_bytes(data[:8], "little")
        _require(data[8:9] == b"{", "it is not a certificate")
        _require(length <= MAX_JSON_BYTES, "its header is over the limit of 16 MiB")
        _require(8 + length <= len(data), "it is cut off")
        # The library lets repeated names and unknown fields pass, which two readers might take
        # differently.
        header = _json(data[8 : 8 + length])
        _require("__metadata__" not in header, "it is not a certificate")
        described = all(_field_types(entry) == _ARRAY_FIELDS for entry in header.values())
        _require(described, "an array's entry has a missing, unknown or mistyped field")
        try:
            self.left = dict(safetensors.deserialize(data))
        except safetensors.SafetensorError as error:
            raise InputError(f"it is cut off or damaged ({str(error)[:200]!r})") from error

    def take(self, name: str, dtypes: str, *shape: int | None) -> Any:
        _require(name in self.left, f"it has no array {name!r}, so it is not a whole certificate")
        array = self.left.pop(name)
        _require(array["dtype"] in dtypes.split(), f"its array {name!r} has the wrong type")
        found = array["shape"]
        fits = len(found) == len(shape) and all(
            actual <= MAX_FILE_BYTES and wanted in (None, actual)
            for actual, wanted in zip(found, shape, strict=True)
        )
        _require(fits, f"its array {name!r} has the wrong shape")
        return np.frombuffer(array["data"], _DTYPES[array["dtype"]]).reshape(found)

    def take_integers(self, name: str, count: int) -> list[int]:
        _require(count <= MAX_INTEGERS, f"{name!r} is over the limit of 2^26 integers")
        lengths = self.take(f"{name}.lengths", "I64", count)
        _require((lengths >= 1).all(), f"{name!r} has an integer without bytes")
        _require((lengths <= MAX_INTEGER_BYTES).all(), "an integer is over the limit of 128 KiB")
        data = self.take(f"{name}.bytes", "U8", int(lengths.sum())).tobytes()
        return [int.from_bytes(data[part], "little", signed=True) for part in _runs(lengths)]


def _runs(lengths: Indices) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *lengths.cumsum().tolist()])))


def _json(data: bytes) -> dict[str, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _require(len(dict(pairs)) == len(pairs), "a name is repeated")
        return dict(pairs)

    # With escapes gone, the text between every second pair of quotes is outside strings.
    outside = b"".join(re.sub(rb"(?s)\\.", b"", data).split(b'"')[::2])
    marks = np.frombuffer(outside, np.uint8)
    depth = np.cumsum(np.isin(marks, list(b"[{")).astype(np.int32) - np.isin(marks, list(b"]}")))
    _require(depth.max(initial=0) <= MAX_NESTING, "its JSON is nested over the limit of 8 levels")
    try:
        value = json.loads(data.decode(), object_pairs_hook=unique, parse_int=_short_integer)
    except ValueError as error:
        raise InputError(f"its JSON is damaged ({error})") from error
    _require(isinstance(value, dict), "its JSON is not an object")
    return value


def _short_integer(text: str) -> int:
    _require(len(text) <= 20, "a number is over the limit of 20 digits")
    return int(text)


def _field_types(value: object) -> dict[str, type] | None:
    return {name: type(x) for name, x in value.items()} if isinstance(value, dict) else None


def _manifest(data: bytes) -> dict[str, Any]:
    _require(len(data) <= MAX_JSON_BYTES, "its manifest is over the limit of 16 MiB")
    manifest = _json(data)
    _require(manifest.get("format") == FORMAT, "it is not a certificate")
    version = repr(manifest.get("version"))[:20]
    _require(version == str(VERSION), f"its version is {version}, and this release reads {VERSION}")
    described = _field_types(manifest) == _MANIFEST_FIELDS
    _require(described, "its manifest has a missing, unknown or mistyped field")
    _require(re.fullmatch("[0-9a-f]{64}", manifest["sha256"]), "its hash is not 64 hex digits")
    texts = [*manifest["reasons"], *manifest["hints"].values()]
    _require(all(isinstance(text, str) for text in texts), "a reason or a hint is not text")
    return manifest


def _statement(manifest: dict[str, Any], arrays: _Arrays) -> Statement:
    n, d = manifest["rows"], manifest["features"]
    _require(2 <= n <= MAX_CLASSES, "its number of classes is outside the limits, 2 to 2^24")
    _require(1 <= d <= MAX_FEATURES, "its number of features is outside the limits, 1 to 2^20")

    def class_set(name: str) -> Indices:
        classes = arrays.take(name, "I64", None)
        _require(((classes >= 0) & (classes < n)).all(), f"{name!r} names a class out of range")
        _require((np.diff(classes) > 0).all(), f"{name!r} is not in strictly increasing order")
        return classes

    return Statement(
        sha256=manifest["sha256"],
        shape=(n, d),
        domain=_domain(manifest["domain"], arrays, d),
        scale=positive_number(arrays.take("scale", "F64", 1), "the logit scale"),
        margin=finite_number(arrays.take("margin", "F64", 1), "the margin"),
        classes=class_set("classes"),
        excluded=class_set("excluded"),
    ).validated()


def _domain(kind: str, arrays: _Arrays, d: int) -> Domain:
    if kind == Ball.kind:
        return Ball(arrays.take("domain.radius", "F64", 1))
    if kind == Box.kind:
        return Box(arrays.take("domain.lower", "F64", d), arrays.take("domain.upper", "F64", d))
    _require(kind in (RMSNormRange.kind, LayerNormRange.kind), f"unknown domain {kind[:40]!r}")
    norm = RMSNormRange if kind == RMSNormRange.kind else LayerNormRange
    return norm(arrays.take("domain.gain", "F64", d), arrays.take("domain.shift", "F64", d))


def _blocks(arrays: _Arrays, d: int) -> tuple[WitnessBlock, ...]:
    blocks: list[WitnessBlock] = []
    while f"{(name := f'block.{len(blocks)}')}.classes" in arrays.left:
        classes = arrays.take(f"{name}.classes", "I64", None)
        _require(len(classes), f"{name!r} is empty")
        basis, width = None, d
        if f"{name}.basis" in arrays.left:
            basis = arrays.take(f"{name}.basis", _FLOATS, None, d)
            width = len(basis)
            _require(1 <= width <= d, f"the basis of {name!r} does not have 1 to {d} vectors")
        coordinates = arrays.take(f"{name}.coordinates", _FLOATS, len(classes), width)
        blocks.append(WitnessBlock(classes, coordinates, basis))
    return tuple(blocks)


def _witnesses(arrays: _Arrays, d: int) -> tuple[Witness, ...]:
    classes = arrays.take("witness.classes", "I64", None).tolist()
    numerators = arrays.take_integers("witness.numerators", len(classes) * d)
    denominators = arrays.take_integers("witness.denominators", len(classes))
    return tuple(
        Witness(k, tuple(numerators[row * d : (row + 1) * d]), denominators[row])
        for row, k in enumerate(classes)
    )


def _refutations(arrays: _Arrays) -> tuple[Refutation, ...]:
    classes = arrays.take("refutation.classes", "I64", None).tolist()
    sizes = arrays.take("refutation.sizes", "I64", len(classes))
    _require(((sizes >= 0) & (sizes <= MAX_CLASSES)).all(), "a refutation's size is out of range")
    rivals = arrays.take("refutation.rivals", "I64", int(sizes.sum()))
    weights = arrays.take_integers("refutation.weights", len(rivals))
    return tuple(
        Refutation(k, tuple(rivals[part].tolist()), tuple(weights[part]))
        for k, part in zip(classes, _runs(sizes), strict=True)
    )


def _undecided(arrays: _Arrays, reasons: list[str]) -> list[tuple[int, str]]:
    classes = arrays.take("undecided.classes", "I64", None)
    chosen = arrays.take("undecided.reasons", "I64", len(classes))
    _require(((chosen >= 0) & (chosen < len(reasons))).all(), "a reason's number is out of range")
    return [(k, reasons[i]) for k, i in zip(classes.tolist(), chosen.tolist(), strict=True)]
