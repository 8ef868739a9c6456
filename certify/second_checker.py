"""Check a certificate by docs/certificate.md, with nothing but the standard library.

Every verdict comes from integers and fractions: floats are decoded from their bits. The file shares
no code with the rest of the package, and can be copied anywhere and run on its own.
"""

import argparse
import ast
import hashlib
import json
import math
import re
import struct
import sys
import zipfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, partial
from itertools import accumulate, groupby, pairwise
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

# Bits of exponent and of fraction.
FLOATS = {"F16": (5, 10), "BF16": (8, 7), "F32": (8, 23), "F64": (11, 52)}
# How memoryview reads each type. Floats are read as their bits.
CODES = {"F16": "H", "BF16": "H", "F32": "I", "F64": "Q", "I8": "b", "I16": "h", "I32": "i"}
CODES |= {"I64": "q", "U8": "B", "U16": "H", "U32": "I", "U64": "Q"}
NORMS = ("rmsnorm", "layernorm")
MANIFEST = {"format": str, "version": int, "rows": int, "features": int, "sha256": str}
MANIFEST |= {"domain": str, "reasons": list, "hints": dict}
INFINITY = 0x7FF << 52
WITH_THRESHOLDS = ("each-label", "label-sets")
WITH_LISTS = ("label-sets", "top-sets", "rankings")
# The manifest's optional fields, and the values that each may have.
OPTIONS: dict[str, list[object]] = {"question": ["each-label", *WITH_LISTS]}
OPTIONS |= {"argmin": [True], "duplicates": ["first"]}
LOGITS_IN_MEMORY = 2**20
HOLDS, ALWAYS_LOSES, MAY_TIE, UNDECIDED = "holds", "always loses", "may tie", "undecided"

Vector = list[Fraction]


class Rejected(Exception):
    """The certificate breaks an acceptance rule."""


def form(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def rule(holds: object, number: int, problem: str) -> None:
    if not holds:
        raise Rejected(f"rule {number}: {problem}")


# Numbers and arrays


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes
    byteorder: str = "little"
    fortran: bool = False

    def words(self, row: int | None = None) -> list[int]:
        """The stored integers, or bit patterns, of one row or of a whole vector."""
        form(self.dtype in CODES, f"the type {self.dtype} is not supported")
        code: Any = CODES[self.dtype]
        size = math.prod(self.shape) * struct.calcsize(code)
        form(len(self.data) == size, "an array's bytes do not fit its shape")
        view = memoryview(self.data).cast(code)
        if row is not None:
            height, width = self.shape
            view = view[row::height] if self.fortran else view[row * width : (row + 1) * width]
        words = array(code, view.tobytes())
        if self.byteorder != sys.byteorder:
            words.byteswap()
        return words.tolist()

    def values(self, row: int | None = None) -> Vector:
        unit = denominator(self.dtype)
        return [Fraction(x, unit) for x in numerators(self.words(row), self.dtype)]


def denominator(dtype: str) -> int:
    """Every value of a type is a whole multiple of one over this."""
    if dtype not in FLOATS:
        return 1
    exponent_bits, fraction_bits = FLOATS[dtype]
    return 1 << (2 ** (exponent_bits - 1) - 2 + fraction_bits)


@cache
def binades(dtype: str) -> list[tuple[int, int]]:
    """For each sign and exponent: the numerator at fraction 0, and what each step adds to it."""
    exponent_bits, fraction_bits = FLOATS[dtype]
    steps = [1 << e for e in range(2**exponent_bits - 1)]
    positive = [(0, 1)] + [(step << fraction_bits, step) for step in steps]
    return positive + [(-start, -step) for start, step in positive]


def finite(words: list[int], dtype: str) -> bool:
    if dtype not in FLOATS:
        return True
    exponent_bits, fraction_bits = FLOATS[dtype]
    ones = (2**exponent_bits - 1) << fraction_bits
    return ones not in map(ones.__and__, words)


def numerators(words: list[int], dtype: str) -> list[int]:
    """The exact values times denominator(dtype)."""
    if dtype not in FLOATS:
        return words
    form(finite(words, dtype), "an array holds NaN or infinity")
    table, bits = binades(dtype), FLOATS[dtype][1]
    mask = 2**bits - 1
    return [start + step * (w & mask) for w in words for start, step in [table[w >> bits]]]


def float64_bytes(words: list[int], dtype: str) -> bytes:
    """The same values as little-endian float64, with zero unsigned."""
    patterns, bias = [], 1023 - denominator(dtype).bit_length()
    for x in numerators(words, dtype):
        length = x.bit_length()
        if dtype not in FLOATS and length > 53:
            form(x % 2 ** (length - 53) == 0, "the head holds an integer that float64 does not")
        if x and length + bias > 0:
            # The leading bit of the 53 carries into the exponent.
            bits = ((length + bias - 1) << 52) + (abs(x) << 53 >> length)
        else:
            bits = abs(x)  # Zero, or a subnormal float64, whose numerator is its fraction.
        patterns.append(bits | 1 << 63 if x < 0 else bits)
    return struct.pack(f"<{len(patterns)}Q", *patterns)


def dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return sum(map(mul, a, b))


def centred(x: Vector) -> Vector:
    mean = Fraction(sum(x), len(x))
    return [value - mean for value in x]


def increasing(numbers: list[int], end: int) -> bool:
    """Whether they increase strictly, from 0 to end - 1."""
    return all(a < b for a, b in pairwise([-1, *numbers, end]))


def split(items: Any, sizes: list[int]) -> list[Any]:
    return [items[a:b] for a, b in pairwise(accumulate(sizes, initial=0))]


# Files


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


def read_safetensors(path: Path, wanted: set[str] | None = None) -> dict[str, Tensor]:
    """The wanted arrays of a model, or all those of a certificate."""
    with path.open("rb") as file:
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
        form(8 + length + position == path.stat().st_size, "the arrays do not fill the file")
        tensors = {}
        for name, entry in header.items():
            if wanted is None or name in wanted:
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


class Head:
    """The head that the user names. Rows of W stay packed, and are decoded one at a time."""

    def __init__(self, flags: argparse.Namespace) -> None:
        named = {"W": flags.weight, "b": flags.bias}
        named |= {"gain": flags.norm_gain, "shift": flags.norm_shift, "range": None, "scale": None}
        wanted = {name or role for role, name in named.items()}
        with flags.head.open("rb") as file:
            is_npz = file.read(4) == b"PK\3\4"
        if is_npz:
            with zipfile.ZipFile(flags.head) as archive:
                present = [name for name in wanted if f"{name}.npy" in archive.namelist()]
                stored = {name: read_npy(archive, name) for name in present}
        else:
            stored = read_safetensors(flags.head, wanted)
        for name in [flags.weight or "W", *filter(None, named.values())]:
            form(name in stored, f"the head has no array {name}; see --help")
        found = {
            role: stored[key] for role, name in named.items() if (key := name or role) in stored
        }

        self.weight = found["W"]
        form(len(self.weight.shape) == 2, "W is not a matrix")
        self.n, self.d = self.weight.shape
        form(1 <= self.n <= 2**24 and 1 <= self.d <= 2**20, "the head's shape is out of bounds")
        for role, size in (("b", self.n), ("gain", self.d), ("shift", self.d)):
            form(role not in found or found[role].shape == [size], f"{role} has the wrong shape")
        self.bias = found.get("b", Tensor("U8", [self.n], bytes(self.n)))
        self.b = self.bias.values()
        self.gain = found["gain"].values() if "gain" in found else None
        self.shift = found["shift"].values() if "shift" in found else [Fraction(0)] * self.d
        self.norm = flags.norm_kind
        if self.norm is None and "range" in found:
            encoding = "utf-32-be" if found["range"].byteorder == "big" else "utf-32-le"
            self.norm = found["range"].data.decode(encoding).rstrip("\0")
        if flags.scale is not None:
            found["scale"] = Tensor("F64", [1], struct.pack("<d", flags.scale))
        self.scale = found["scale"].values() if "scale" in found else [Fraction(1)]

    def row(self, i: int) -> list[int]:
        """Row i times the denominator of W's type."""
        return numerators(self.weight.words(i), self.weight.dtype)

    def sha256(self) -> str:
        digest = hashlib.sha256(struct.pack("<QQ", self.n, self.d))
        for i in range(self.n):
            digest.update(float64_bytes(self.weight.words(i), self.weight.dtype))
        digest.update(float64_bytes(self.bias.words(), self.bias.dtype))
        return digest.hexdigest()

    @cached_property
    def fingerprints(self) -> list[tuple[bytes, Fraction]]:
        """Equal for two classes just when they are twins."""
        rows = (float64_bytes(self.weight.words(i), self.weight.dtype) for i in range(self.n))
        return [(hashlib.sha256(row).digest(), b) for row, b in zip(rows, self.b, strict=True)]


class Arrays:
    """A certificate's arrays. Each is taken once, so that unknown ones are left over."""

    def __init__(self, path: Path) -> None:
        form(path.stat().st_size <= 2**33, "the certificate is too large")
        self.unread = read_safetensors(path)

    def take(self, name: str, dtypes: str, *shape: int | None) -> Tensor:
        form(name in self.unread, f"{name} is missing")
        tensor = self.unread.pop(name)
        form(tensor.dtype in dtypes.split(), f"{name} has the wrong type")
        form(len(tensor.shape) == len(shape), f"{name} has the wrong shape")
        fits = all(want in (None, size) for want, size in zip(shape, tensor.shape, strict=True))
        size = math.prod(tensor.shape) * struct.calcsize(CODES[tensor.dtype])
        form(fits and size == len(tensor.data), f"{name} has the wrong shape")
        return tensor

    def reals(self, name: str, count: int) -> Vector:
        return self.take(name, "F64", count).values()

    def indices(self, name: str, count: int | None = None) -> list[int]:
        return self.take(name, "I64", count).words()

    def integers(self, name: str, count: int) -> list[int]:
        form(count <= 2**26, f"{name} holds too many integers")
        lengths = self.indices(f"{name}.lengths", count)
        form(all(1 <= length <= 2**17 for length in lengths), f"{name} has a bad length")
        data = self.take(f"{name}.bytes", "U8", sum(lengths)).data
        return [int.from_bytes(part, "little", signed=True) for part in split(data, lengths)]

    def ends(self, name: str, count: int, infinity: int) -> list[Fraction | None]:
        """One side of a box, with None for the one infinity that this side may hold."""
        words, unit = self.take(name, "F64", count).words(), denominator("F64")
        return [None if w == infinity else Fraction(numerators([w], "F64")[0], unit) for w in words]


# The statement


def read_manifest(arrays: Arrays) -> dict[str, Any]:
    manifest = parse_json(arrays.take("manifest", "U8", None).data)
    known = manifest.get("format") == "certify" and manifest.get("version") in (1, 2)
    form(known, "not format 1 or 2")
    required = {key: type(x) for key, x in manifest.items() if key not in OPTIONS}
    form(required == MANIFEST, "bad manifest fields")
    for key in OPTIONS.keys() & manifest.keys():
        value = manifest[key]
        form(type(value) in (str, bool) and value in OPTIONS[key], f"{key} has a bad value")
    texts = [*manifest["reasons"], *manifest["hints"].values()]
    form(all(type(text) is str for text in texts), "a reason or a hint is not a string")
    form(re.fullmatch("[0-9a-f]{64}", manifest["sha256"]), "sha256 is not a hash")
    fewest = 1 if manifest.get("question") in WITH_THRESHOLDS else 2
    form(fewest <= manifest["rows"] <= 2**24, "n is out of bounds")
    form(1 <= manifest["features"] <= 2**20, "d is out of bounds")
    return manifest


class Domain:
    def __init__(self, arrays: Arrays, kind: str, d: int) -> None:
        form(kind in ("ball", "box", *NORMS), "unknown domain")
        self.kind, self.radius, self.radius_squared = kind, None, Fraction(d)
        self.gain, self.shift = [Fraction(1)] * d, [Fraction(0)] * d
        if kind == "box":
            lower = arrays.ends("domain.lower", d, INFINITY | 1 << 63)
            self.box = list(zip(lower, arrays.ends("domain.upper", d, INFINITY), strict=True))
            form(all(a is None or b is None or a <= b for a, b in self.box), "the box is empty")
        if kind in NORMS:
            self.gain, self.shift = arrays.reals("domain.gain", d), arrays.reals("domain.shift", d)
        if kind == "ball" or (kind in NORMS and "domain.radius" in arrays.unread):
            [self.radius] = arrays.reals("domain.radius", 1)
            form(self.radius > 0, "the radius is not positive")
            self.radius_squared = self.radius**2

    def features(self, point: Vector) -> Vector | None:
        """The z that a point stands for, or None if it lies outside."""
        if self.kind == "layernorm":
            point = centred(point)
        if self.kind == "box":
            ranges = zip(self.box, point, strict=True)
            inside = all((a is None or a <= x) and (b is None or x <= b) for (a, b), x in ranges)
        else:
            inside = dot(point, point) <= self.radius_squared
        z = [g * x + c for g, x, c in zip(self.gain, point, self.shift, strict=True)]
        return z if inside else None

    def supremum(self, v: Vector) -> tuple[Fraction, Fraction] | None:
        """s(v) as (linear, square), which stands for linear + sqrt(square). None if infinite."""
        if self.kind == "box":
            terms = [(x, b if x > 0 else a) for x, (a, b) in zip(v, self.box, strict=True) if x]
            if any(end is None for _, end in terms):
                return None
            return Fraction(sum(mul(*term) for term in terms)), Fraction(0)
        scaled = list(map(mul, self.gain, v))
        if self.kind == "layernorm":
            scaled = centred(scaled)
        return dot(v, self.shift), self.radius_squared * dot(scaled, scaled)


class Row(NamedTuple):
    """The sum of sign * logit over the classes in `signs`, plus a constant."""

    signs: dict[int, int]
    constant: Fraction = Fraction(0)


class Question:
    """The claims, and the rows of each."""

    def __init__(self, arrays: Arrays, manifest: dict[str, Any]) -> None:
        self.kind: str = manifest.get("question", "argmax")
        self.n: int = manifest["rows"]
        self.argmin, self.duplicates = "argmin" in manifest, "duplicates" in manifest
        form(not (self.argmin and self.kind in WITH_THRESHOLDS), "argmin with thresholds")
        form(not self.duplicates or self.kind == "argmax", "duplicates outside the argmax")
        excluded = arrays.indices("excluded")
        form(increasing(excluded, self.n), "excluded must increase strictly, from 0 to n - 1")
        form(not (excluded and self.kind == "each-label"), "each-label excludes nothing")
        self.excluded = set(excluded)
        self.claim_count = 2 * self.n if self.kind == "each-label" else self.n
        if self.kind in WITH_THRESHOLDS:
            self.thresholds = arrays.reals("question.thresholds", self.n)
        if self.kind in WITH_LISTS:
            self.lists = self.read_lists(arrays)
            self.places = [{c: i for i, c in enumerate(members)} for members in self.lists]
            self.claim_count = len(self.lists)

    def read_lists(self, arrays: Arrays) -> list[list[int]]:
        n, sizes = self.n, arrays.indices("question.sizes")
        form(1 <= len(sizes) <= 2**24, "the number of lists is out of bounds")
        least, most = {"label-sets": (0, n), "top-sets": (1, n - 1), "rankings": (1, n)}[self.kind]
        form(all(least <= size <= most for size in sizes), "a list's size is out of bounds")
        if self.kind == "top-sets":
            form(all(size * (n - size) <= 2**24 for size in sizes), "a top set has too many rows")
        lists = split(arrays.indices("question.members", sum(sizes)), sizes)
        for members in lists:
            ordered = sorted(members) if self.kind == "rankings" else members
            form(increasing(ordered, n), "a list's members are not distinct classes in order")
        return lists

    def competes(self, i: int) -> bool:
        return 0 <= i < self.n and i not in self.excluded

    def label_row(self, i: int, on: bool) -> Row:
        sign = 1 if on else -1
        return Row({i: sign}, -sign * self.thresholds[i])

    def row(self, head: Head, k: int, number: int) -> Row | None:
        """Claim k's row of this number, if it has one: the table under "Questions"."""
        if self.kind == "argmax":
            if number == k or not self.competes(number):
                return None
            twin = self.duplicates and head.fingerprints[number] == head.fingerprints[k]
            return None if twin and number > k else Row({k: 1, number: -1})
        if self.kind == "each-label":
            return self.label_row(number, on=k < self.n) if number == k % self.n else None
        members, place = self.lists[k], self.places[k]
        if self.kind == "label-sets":
            on = number in place
            return self.label_row(number, on) if on or self.competes(number) else None
        if self.kind == "top-sets":
            a, c = divmod(number, self.n)
            return (
                Row({a: 1, c: -1}) if a in place and c not in place and self.competes(c) else None
            )
        if number in place:
            return Row({members[place[number] - 1]: 1, number: -1}) if place[number] else None
        return Row({members[-1]: 1, number: -1}) if self.competes(number) else None

    def rows(self, head: Head, k: int) -> Iterable[tuple[int, Row]]:
        """Every row of claim k, with its number."""
        numbers: Iterable[int] = range(self.n)
        if self.kind == "top-sets":
            numbers = (a * self.n + c for a in self.lists[k] for c in range(self.n))
        return ((number, row) for number in numbers if (row := self.row(head, k, number)))


class Statement:
    def __init__(self, arrays: Arrays) -> None:
        self.manifest = manifest = read_manifest(arrays)
        self.n, self.d, self.sha256 = manifest["rows"], manifest["features"], manifest["sha256"]
        [self.scale], [self.margin] = arrays.reals("scale", 1), arrays.reals("margin", 1)
        form(self.scale > 0, "the scale is not positive")
        self.domain = Domain(arrays, manifest["domain"], self.d)
        self.question = question = Question(arrays, manifest)
        # A logit is this times W z + b, for the head as it is stored.
        self.signed_scale = -self.scale if question.argmin else self.scale
        self.covered = arrays.indices("classes")
        form(self.covered, "nothing is covered")
        form(increasing(self.covered, question.claim_count), "classes are not claims in order")
        if question.kind == "argmax":
            competing = self.n - len(question.excluded)
            form(
                all(competing > question.competes(k) for k in self.covered), "a class has no rival"
            )
        own_radius = self.domain.kind in NORMS and self.domain.radius is not None
        format_2 = own_radius or self.margin < 0 or OPTIONS.keys() & manifest.keys()
        form(manifest["version"] == (2 if format_2 else 1), "the version does not fit the contents")


# Evidence. Each kind has a reader, which holds its arrays to their form and pairs each claim with
# its item, and a rule, which turns the chosen claims' items into verdicts. EVIDENCE lists them.

Witness = Callable[[], Vector]  # Decoded on demand, since only the chosen ones must be finite.
Refutation = tuple[list[int], list[int]]  # Row numbers and their weights.


@dataclass(frozen=True)
class Block:
    coordinates: Tensor
    basis: Tensor | None

    @cached_property
    def columns(self) -> list[tuple[int, ...]]:
        """The basis's columns, times the denominator of its type."""
        assert self.basis is not None
        rows = [self.basis.words(j) for j in range(self.basis.shape[0])]
        rule(all(finite(row, self.basis.dtype) for row in rows), 4, "a basis is not finite")
        return list(zip(*(numerators(row, self.basis.dtype) for row in rows), strict=True))

    def point(self, i: int, k: int) -> Vector:
        words, dtype = self.coordinates.words(i), self.coordinates.dtype
        rule(finite(words, dtype), 4, f"class {k}: the point is not finite")
        point, unit = numerators(words, dtype), denominator(dtype)
        if self.basis is not None:
            point = [dot(point, column) for column in self.columns]
            unit *= denominator(self.basis.dtype)
        return [Fraction(x, unit) for x in point]


def rational_point(whole: list[int], unit: int, k: int) -> Vector:
    rule(unit > 0, 4, f"class {k}: the denominator is not positive")
    return [Fraction(x, unit) for x in whole]


def read_witnesses(arrays: Arrays, statement: Statement) -> list[tuple[int, Witness]]:
    d = statement.d
    witnesses: list[tuple[int, Witness]] = []
    for j in range(len(arrays.unread)):
        if f"block.{j}.classes" not in arrays.unread:
            break
        claims, basis, m = arrays.indices(f"block.{j}.classes"), None, d
        if f"block.{j}.basis" in arrays.unread:
            basis = arrays.take(f"block.{j}.basis", "F16 F32 F64", None, d)
            m = basis.shape[0]
        form(claims and 1 <= m <= d, f"block.{j} is empty, or wider than d")
        block = Block(arrays.take(f"block.{j}.coordinates", "F16 F32 F64", len(claims), m), basis)
        witnesses += [(k, partial(block.point, i, k)) for i, k in enumerate(claims)]
    claims = arrays.indices("witness.classes")
    wholes = split(arrays.integers("witness.numerators", len(claims) * d), [d] * len(claims))
    units = arrays.integers("witness.denominators", len(claims))
    for k, whole, unit in zip(claims, wholes, units, strict=True):
        witnesses.append((k, partial(rational_point, whole, unit, k)))
    return witnesses


def logits_at(statement: Statement, head: Head, points: list[Vector]) -> list[Vector]:
    """The logits at each z, from one pass over W."""
    commons = [math.lcm(*(x.denominator for x in z)) for z in points]
    wholes = [[int(x * common) for x in z] for z, common in zip(points, commons, strict=True)]
    units = [common * denominator(head.weight.dtype) for common in commons]
    logits: list[Vector] = [[] for _ in points]
    for i, b in enumerate(head.b):
        row = head.row(i)
        for found, whole, unit in zip(logits, wholes, units, strict=True):
            found.append(statement.signed_scale * (Fraction(dot(row, whole), unit) + b))
    return logits


def point_rule(statement: Statement, head: Head, witnesses: dict[int, Witness]) -> dict[int, str]:
    """Rule 4."""
    claims, step = list(witnesses), max(1, LOGITS_IN_MEMORY // head.n)
    for start in range(0, len(claims), step):
        points = {}
        for k in claims[start : start + step]:
            if (z := statement.domain.features(witnesses[k]())) is None:
                raise Rejected(f"rule 4: class {k}: the point lies outside the domain")
            points[k] = z
        for k, logits in zip(points, logits_at(statement, head, [*points.values()]), strict=True):
            for number, row in statement.question.rows(head, k):
                value = sum(sign * logits[i] for i, sign in row.signs.items()) + row.constant
                rule(value > statement.margin, 4, f"class {k}: row {number} fails at its witness")
    return dict.fromkeys(claims, HOLDS)


def read_refutations(arrays: Arrays, statement: Statement) -> list[tuple[int, Refutation]]:
    claims = arrays.indices("refutation.classes")
    sizes = arrays.indices("refutation.sizes", len(claims))
    form(all(0 <= size <= 2**24 for size in sizes), "a refutation's size is out of bounds")
    numbers = split(arrays.indices("refutation.rivals", sum(sizes)), sizes)
    weights = split(arrays.integers("refutation.weights", sum(sizes)), sizes)
    return list(zip(claims, zip(numbers, weights, strict=True), strict=True))


def combined(
    statement: Statement, head: Head, rows: list[Row], weights: list[int]
) -> tuple[Vector, Fraction]:
    """The weighted sum of the rows, as v and a constant. Both include the scale."""
    whole, bias = [0] * head.d, Fraction(0)
    shares: Counter[int] = Counter()
    for row, weight in zip(rows, weights, strict=True):
        shares.update({i: sign * weight for i, sign in row.signs.items()})
    for i, share in shares.items():
        whole = [x + share * w for x, w in zip(whole, head.row(i), strict=True)]
        bias += share * head.b[i]
    scale, unit = statement.signed_scale, denominator(head.weight.dtype)
    constant = scale * bias + dot(weights, [row.constant for row in rows])
    return [scale * Fraction(x, unit) for x in whole], constant


def combination_rule(
    statement: Statement, head: Head, refutations: dict[int, Refutation]
) -> dict[int, str]:
    """Rule 5."""
    verdicts, margin = {}, statement.margin
    for k, (numbers, weights) in refutations.items():
        rows = [row for number in numbers if (row := statement.question.row(head, k, number))]
        genuine = len(rows) == len(numbers) == len(set(numbers))
        rule(genuine, 5, f"class {k}: not distinct rows of its claim")
        total = sum(weights)
        rule(total > 0 and min(weights) >= 0, 5, f"class {k}: a weight is < 0, or none is > 0")
        v, constant = combined(statement, head, rows, weights)
        if (supremum := statement.domain.supremum(v)) is None:
            raise Rejected(f"rule 5: class {k}: s(v) is infinite")
        linear, square = supremum
        room = margin * total - constant - linear
        rule(room >= 0 and square <= room**2, 5, f"class {k}: the weights do not refute it")
        strict = square < room**2
        verdicts[k] = ALWAYS_LOSES if margin < 0 or (margin == 0 and strict) else MAY_TIE
    return verdicts


def read_undecided(arrays: Arrays, statement: Statement) -> list[tuple[int, int]]:
    claims = arrays.indices("undecided.classes")
    positions = arrays.indices("undecided.reasons", len(claims))
    reasons = statement.manifest["reasons"]
    form(all(0 <= i < len(reasons) for i in positions), "an undecided class has no reason")
    return list(zip(claims, positions, strict=True))


def no_rule(statement: Statement, head: Head, reasons: dict[int, int]) -> dict[int, str]:
    return dict.fromkeys(reasons, UNDECIDED)


Reader = Callable[[Arrays, Statement], list[tuple[int, Any]]]
Rule = Callable[[Statement, Head, dict[int, Any]], dict[int, str]]
EVIDENCE: dict[Reader, Rule] = {
    read_refutations: combination_rule,
    read_witnesses: point_rule,
    read_undecided: no_rule,
}


# The whole certificate


class Certificate:
    """A file of the right form. None of its claims is checked yet."""

    def __init__(self, path: Path) -> None:
        arrays = Arrays(path)
        self.statement = Statement(arrays)
        self.evidence = [(check, read(arrays, self.statement)) for read, check in EVIDENCE.items()]
        form(not arrays.unread, f"unknown arrays: {sorted(arrays.unread)[:3]}")


def head_rule(statement: Statement, head: Head) -> None:
    """Rule 1."""
    same = (statement.n, statement.d) == (head.n, head.d) and statement.sha256 == head.sha256()
    rule(same, 1, "the certificate is about another head")
    rule([statement.scale] == head.scale, 1, "the certificate has another logit scale; see --scale")


def norm_rule(domain: Domain, head: Head) -> None:
    """Rule 2."""
    if domain.kind in NORMS:
        same = (domain.kind, domain.gain, domain.shift) == (head.norm, head.gain, head.shift)
        rule(same, 2, "the certificate is about another norm layer; see --norm-kind")


def coverage_rule(cert: Certificate, chosen: set[int]) -> None:
    """Rule 3."""
    listed = Counter(k for _, items in cert.evidence for k, _ in items)
    for k in cert.statement.covered:
        times = listed.pop(k, 0)
        rule(times == 1, 3, f"class {k} is listed {times} times")
    rule(not listed, 3, f"class {min(listed, default=None)} is listed but not covered")
    uncovered = chosen.difference(cert.statement.covered)
    rule(not uncovered, 3, f"class {min(uncovered, default=None)} is not covered")


def verify(cert: Certificate, head: Head, chosen: set[int]) -> dict[str, Any]:
    head_rule(cert.statement, head)
    norm_rule(cert.statement.domain, head)
    coverage_rule(cert, chosen)
    verdicts: dict[int, str] = {}
    for check, items in cert.evidence:
        verdicts |= check(cert.statement, head, {k: item for k, item in items if k in chosen})

    def having(*wanted: str) -> list[int]:
        return [k for k in sorted(chosen) if verdicts[k] in wanted]

    return {
        "statement": describe(cert.statement, chosen),
        "argmaxable": len(having(HOLDS)),
        "unargmaxable": having(ALWAYS_LOSES, MAY_TIE),
        "always_loses": having(ALWAYS_LOSES),
        "undecided": having(UNDECIDED),
    }


# Command line


def one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values


def as_ranges(numbers: Iterable[int]) -> str:
    """As --classes takes them."""
    places = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([k for _, k in run] for _, run in places)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def describe_domain(domain: Domain) -> str:
    if domain.kind == "box":
        lower = [-math.inf if a is None else float(a) for a, _ in domain.box]
        upper = [math.inf if b is None else float(b) for _, b in domain.box]
        return f"box from {one_or_all(lower)} to {one_or_all(upper)}"
    radius = "" if domain.radius is None else f"radius {float(domain.radius)}"
    if domain.kind == "ball":
        return f"ball of {radius}"
    layer = f"range of the {domain.kind} layer that came with the head"
    return f"{layer}, but with {radius}" if radius else layer


def describe_question(question: Question) -> dict[str, str]:
    n, words = question.n, {"question": question.kind}
    if question.kind == "each-label":
        words["claims"] = f"i says that label i can be on, and {n} + i that it can be off"
    if question.kind in WITH_LISTS:
        words["claims"] = "; ".join(f"{k} is {members}" for k, members in enumerate(question.lists))
    if question.kind in WITH_THRESHOLDS:
        words["logit thresholds"] = str(one_or_all([float(t) for t in question.thresholds]))
    if question.argmin:
        words["argmin"] = "the logits are negated, so the lowest wins"
    if question.duplicates:
        words["duplicates"] = "a later twin is no rival"
    return words


def describe(statement: Statement, chosen: set[int]) -> dict[str, str]:
    """The whole statement in words. It holds no free text from the certificate."""
    question, covered = statement.question, statement.covered
    return {
        "head": f"{statement.n} classes by {statement.d} features, sha256 {statement.sha256}",
        **describe_question(question),
        "domain": describe_domain(statement.domain),
        "scale": str(float(statement.scale)),
        "margin": str(float(statement.margin)),
        "excluded as rivals": str(sorted(question.excluded) or "none"),
        "classes": f"{len(covered)} of {question.claim_count} covered, {len(chosen)} checked",
        "covered": as_ranges(covered),
        "checked": as_ranges(chosen),
    }


def class_list(text: str) -> set[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        ends = [int(end) for end in part.split("-", 1)]
        form(0 <= ends[0] <= ends[-1] < 2**25, "bad range")
        chosen.update(range(ends[0], ends[-1] + 1))
    return chosen


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Check a certificate in exact arithmetic.")
    parser.add_argument("certificate", type=Path)
    parser.add_argument("head", type=Path, help="an npz or safetensors file")
    parser.add_argument("--classes", type=class_list, help="check only these, as in 4,7-9")
    parser.add_argument("--weight", help="name of the classes-by-features matrix (default: W)")
    parser.add_argument("--bias", help="name of the bias (default: b, if present)")
    parser.add_argument("--norm-kind", choices=NORMS, help="default: the array range, if present")
    parser.add_argument("--norm-gain", help="name of its gain (default: gain, if present)")
    parser.add_argument("--norm-shift", help="name of its shift (default: shift, if present)")
    parser.add_argument("--scale", type=float, help="logit scale (default: the array scale, or 1)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    try:
        flags = parser.parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        cert = Certificate(flags.certificate)
        report = verify(cert, Head(flags), flags.classes or set(cert.statement.covered))
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # Python's own exit code for a crash would read as "rejected".
        outcome, code = ("rejected", 1) if isinstance(error, Rejected) else ("unreadable", 2)
        message = (str(error) or type(error).__name__)[:300]
        print(f"{outcome}: {message.encode('unicode_escape').decode()}", file=sys.stderr)
        if flags.json:
            print(json.dumps({outcome: message}))
        return code
    if flags.json:
        print(json.dumps(report))
    else:
        print("Valid, for this statement:")
        for name, text in report.pop("statement").items():
            print(f"  {name}: {text}")
        for name, found in report.items():
            counted = found if name == "argmaxable" else f"{len(found)} {found or ''}"
            print(f"{name.replace('_', ' ')}: {counted}".rstrip())
    return 3 if report["undecided"] else 0


if __name__ == "__main__":
    sys.exit(main())
