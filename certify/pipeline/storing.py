"""Certificate files. Writing needs no trust, since the kernel checks the bytes that result."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from certify.kernel.arrays import MAX_FILE_BYTES, MAX_INTEGER_BYTES, MAX_INTEGERS, MAX_JSON_BYTES
from certify.kernel.certificate import Certificate
from certify.kernel.errors import InputError, require
from certify.kernel.evidence import RULES
from certify.kernel.floats import Indices
from certify.kernel.network.numbers import joined
from certify.kernel.network.tree import LISTS, NEWER_LISTS, narrowed
from certify.kernel.questions import Argmax
from certify.kernel.reader import FORMAT, parse_certificate
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.rules.spanning import Spanning
from certify.kernel.rules.split import TreeRefutation
from certify.machine.files import atomic_write
from certify.machine.outputs import CERTIFICATE


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with naming(path):
        try:
            require(Path(path).is_file() or not Path(path).exists(), "it is not a file")
            require(Path(path).stat().st_size <= MAX_FILE_BYTES, "it is over the limit of 8 GiB")
            return Path(path).read_bytes()
        except OSError as error:
            raise InputError(error.strerror) from error


def read_certificate(path: str | os.PathLike[str]) -> Certificate:
    """Parse a certificate. This checks its form only, and none of its claims."""
    data = read_bytes(path)
    with naming(path):
        return parse_certificate(data)


@contextmanager
def naming(path: str | os.PathLike[str], kind: type[InputError] = InputError) -> Iterator[None]:
    """Say which certificate could not be read."""
    try:
        yield
    except kind as error:
        raise InputError(f"cannot read the certificate {path}: {error}") from error


def write_certificate(certificate: Certificate, path: str | os.PathLike[str]) -> None:
    """Nothing is written that the checker would refuse for its size."""
    try:
        data = serialise(certificate)
    except InputError as error:
        raise InputError(f"cannot write {path}: {error}; prove fewer classes a file") from error
    with atomic_write(path, CERTIFICATE) as file:
        file.write(data)


def require_storable(*items: Item) -> None:
    """Raises InputError if they are past the limits of a certificate."""
    for kind in set(map(type, items)):
        _WRITERS[kind]([item for item in items if type(item) is kind])


def serialise(certificate: Certificate) -> bytes:
    statement, undecided = certificate.statement, certificate.undecided
    reasons = {reason: i for i, reason in enumerate(dict.fromkeys(undecided.values()))}
    optional = {
        "question": statement.question.kind != Argmax.kind and statement.question.kind,
        "argmin": statement.argmin,
        "duplicates": statement.first_duplicate_wins and "first",
        "precision": statement.precision and statement.precision.name,
        "rounding": statement.bounds_each_gap and "each-gap",
    }
    manifest = {
        "format": FORMAT,
        "version": certificate.version,
        "sha256": statement.sha256,
        "rows": statement.shape[0],
        "features": statement.shape[1],
        "domain": statement.domain.kind,
        **{name: value for name, value in optional.items() if value},
        "reasons": list(reasons),
        "hints": dict(certificate.hints),
    }
    arrays: dict[str, Any] = {
        "manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8),
        "scale": np.array([statement.scale], np.float64),
        "margin": np.array([statement.margin], np.float64),
        "classes": statement.claims,
        "excluded": statement.excluded,
        **{f"domain.{name}": array for name, array in statement.domain.arrays().items()},
        **{f"question.{name}": array for name, array in statement.question.arrays().items()},
        "undecided.classes": _indices(undecided),
        "undecided.reasons": _indices(reasons[reason] for reason in undecided.values()),
    }
    for rule in RULES:
        arrays |= _WRITERS[rule]([x for x in certificate.evidence.items if type(x) is rule])
    for rule in RULES if statement.two_parts else ():
        second = [x for x in certificate.second.items if type(x) is rule]
        arrays |= _section("second.", _WRITERS[rule](second))
    data = safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()})
    longest_json = max(int.from_bytes(data[:8], "little"), len(arrays["manifest"]))
    require(longest_json <= MAX_JSON_BYTES, "its JSON is over the limit of 16 MiB")
    require(len(data) <= MAX_FILE_BYTES, "it is over the limit of 8 GiB")
    return data


def _block_arrays(blocks: list[WitnessBlock]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for number, block in enumerate(merged_blocks(blocks)):
        arrays[f"block.{number}.classes"] = _indices(block.claims)
        arrays[f"block.{number}.coordinates"] = block.coordinates
        if block.basis is not None:
            arrays[f"block.{number}.basis"] = block.basis
    return arrays


def _witness_arrays(witnesses: list[Witness]) -> dict[str, Any]:
    return {
        "witness.classes": _indices(w.claim for w in witnesses),
        **_integers("witness.numerators", (p for w in witnesses for p in w.numerators)),
        **_integers("witness.denominators", (w.denominator for w in witnesses)),
    }


def _refutation_arrays(refutations: list[Refutation]) -> dict[str, Any]:
    return {
        "refutation.classes": _indices(r.claim for r in refutations),
        "refutation.sizes": _indices(len(r.rows) for r in refutations),
        "refutation.rivals": _indices(i for r in refutations for i in r.rows),
        **_integers("refutation.weights", (a for r in refutations for a in r.weights)),
    }


def _branching_arrays(trees: list[Branching]) -> dict[str, Any]:
    arrays = {
        "owners": _indices(tree.claim for tree in trees for _ in tree.nodes),
        "sizes": _indices(len(node) for tree in trees for node in tree.nodes),
        "entries": _indices(entry for tree in trees for node in tree.nodes for entry in node),
        **_refutation_arrays([refutation for tree in trees for refutation in tree.pool]),
    }
    return _section("branching.", arrays) if trees else {}


def _entropy_arrays(items: list[Refutation]) -> dict[str, Any]:
    return _section("entropy.", _refutation_arrays(items)) if items else {}


def _section(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: array for name, array in arrays.items()}


def _spanning_arrays(items: list[Spanning]) -> dict[str, Any]:
    groups = defaultdict(list)
    for item in items:
        groups[item.rows, item.sigma, item.constant].append(item)
    arrays: dict[str, Any] = {}
    for number, ((rows, sigma, constant), group) in enumerate(groups.items()):
        weights = np.array([item.weights for item in group], np.int64)
        narrow = (weights.astype(np.int32) == weights).all()
        arrays[f"span.{number}.classes"] = _indices(item.claim for item in group)
        arrays[f"span.{number}.rivals"] = _indices(rows)
        arrays[f"span.{number}.sigma"] = np.array([sigma], np.float64)
        arrays[f"span.{number}.constant"] = np.array([constant], np.float64)
        arrays[f"span.{number}.weights"] = weights.astype(np.int32) if narrow else weights
        arrays[f"span.{number}.corrections"] = _indices(item.correction for item in group)
    return arrays


def _tree_arrays(refutations: list[TreeRefutation]) -> dict[str, Any]:
    if not refutations:
        return {}
    trees = [r.tree for r in refutations]
    arrays = {
        "tree.classes": _indices(r.claim for r in refutations),
        "tree.sizes": _indices(len(tree.splits) for tree in trees),
        "tree.splits": np.concatenate([tree.splits for tree in trees]),
        "tree.cuts": np.concatenate([tree.cuts for tree in trees]),
    }
    for name, kind in LISTS.items():
        lists, label = [getattr(tree, name) for tree in trees], f"tree.{name}.values"
        values = joined([each.values for each in lists])
        if name in NEWER_LISTS and not len(values):
            continue
        arrays[f"tree.{name}.counts"] = np.concatenate([np.diff(each.starts) for each in lists])
        arrays[f"tree.{name}.ids"] = joined([each.ids for each in lists])
        write = _integers if kind is int else _strings
        arrays |= {label: values} if kind is np.float32 else write(label, values)
    # Most of a large tree would be the zeros in these, but format 2 has them only in 64 bits.
    is_newer = any(f"tree.{name}.ids" in arrays for name in NEWER_LISTS)
    for name, array in arrays.items():
        if name.endswith((".counts", ".ids", ".lengths")):
            arrays[name] = narrowed(array) if is_newer else array.astype(np.int64, copy=False)
    return arrays


_WRITERS: dict[type[Item], Callable[[Any], dict[str, Any]]] = {
    WitnessBlock: _block_arrays,
    Witness: _witness_arrays,
    Refutation: _refutation_arrays,
    Entropy: _entropy_arrays,
    Branching: _branching_arrays,
    Spanning: _spanning_arrays,
    TreeRefutation: _tree_arrays,
}


def merged_blocks(blocks: Iterable[WitnessBlock]) -> list[WitnessBlock]:
    """One block for each basis and dtype, so that a basis is stored and projected once."""
    groups = defaultdict(list)
    for block in blocks:
        basis = None if block.basis is None else (block.basis.dtype, block.basis.tobytes())
        groups[basis, block.coordinates.dtype, block.coordinates.shape[1:]].append(block)
    return [
        WitnessBlock(
            np.concatenate([block.claims for block in group]),
            np.concatenate([block.coordinates for block in group]),
            group[0].basis,
        )
        for group in groups.values()
    ]


def _indices(values: Iterable[int]) -> Indices:
    return np.fromiter(values, np.int64)


def _integers(name: str, values: Iterable[int]) -> dict[str, Any]:
    if isinstance(values, np.ndarray) and values.dtype == np.int64:
        return _words(name, values)
    return _strings(
        name, [x.to_bytes(x.bit_length() // 8 + 1, "little", signed=True) for x in values]
    )


def _words(name: str, values: Indices) -> dict[str, Any]:
    """A large tree has millions, and is saved again and again."""
    require(len(values) <= MAX_INTEGERS, f"{name!r} is over the limit of 2^26 integers")
    lengths = 1 + (2 ** np.arange(7, 63, 8)).searchsorted(np.maximum(values, ~values), "right")
    data = values.astype("<i8").view(np.uint8).reshape(-1, 8)[np.arange(8) < lengths[:, None]]
    return {f"{name}.lengths": lengths, f"{name}.bytes": data}


def _strings(name: str, values: Iterable[bytes]) -> dict[str, Any]:
    parts = list(values)
    lengths = _indices(map(len, parts))
    require(len(parts) <= MAX_INTEGERS, f"{name!r} is over the limit of 2^26 integers")
    require(lengths.max(initial=0) <= MAX_INTEGER_BYTES, "an integer is over the limit of 128 KiB")
    return {
        f"{name}.lengths": lengths,
        f"{name}.bytes": np.frombuffer(b"".join(parts), np.uint8),
    }
