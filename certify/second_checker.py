"""Check a certificate by docs/certificate.md and the pages it links, with the standard library.

Every verdict comes from integers and fractions: floats are decoded from their bits. The file shares
no code with the rest of the package, and can be copied anywhere and run on its own.
"""

import argparse
import ast
import copy
import hashlib
import json
import math
import re
import struct
import sys
import zipfile
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, partial
from itertools import accumulate, groupby, pairwise, takewhile
from operator import add, le, mul, sub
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
WITH_OWN_REFUTATIONS = ("top-k", "probability")
# Each precision's type, and its lambda.
PRECISIONS = {"fp32": ("F32", Fraction(1, 2**100)), "bf16": ("BF16", Fraction(1, 2**100))}
PRECISIONS |= {"fp16": ("F16", Fraction(1, 2**14))}
# The manifest's optional fields, and the values that each may have.
OPTIONS: dict[str, list[object]] = {"question": ["each-label", *WITH_LISTS, *WITH_OWN_REFUTATIONS]}
OPTIONS |= {"argmin": [True], "duplicates": ["first"], "precision": [*PRECISIONS]}
FORMAT_2_EVIDENCE = ("span.", "tree.", "branching.", "entropy.")
LOGITS_IN_MEMORY = 2**20
# exp and ln are enclosed by this many squarings or square roots, each rounded up at twice as many
# bits. That is within 2^-140, for an exponent or a logarithm of a size below 2^21.
STEPS = 162
HOLDS, ALWAYS_LOSES, MAY_TIE, UNDECIDED = "holds", "always loses", "may tie", "undecided"
WITHIN_ROUNDING = "within rounding"
WRONG_KIND = "this kind of refutation does not answer the question"

Vector = list[Fraction]


class Rejected(Exception):
    """The certificate breaks an acceptance rule."""


def form(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def rule(holds: object, name: int | str, problem: str) -> None:
    if not holds:
        raise Rejected(f"rule {name}: {problem}")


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


def over_common_unit(x: Vector) -> tuple[list[int], int]:
    unit = math.lcm(*(value.denominator for value in x))
    return [value.numerator * (unit // value.denominator) for value in x], unit


def binary_floor(x: Fraction) -> Fraction:
    """The largest power of two that is at most x > 0."""
    power = Fraction(2) ** (x.numerator.bit_length() - x.denominator.bit_length())
    return power if power <= x else power / 2


def exp_above(x: Fraction) -> Fraction:
    """From exp x <= (1 - x/N)^-N, with N = 2^STEPS."""
    bits = 2 * STEPS
    mantissa, exponent = math.ceil(2**bits / (1 - x / 2**STEPS)), -bits
    for _ in range(STEPS):
        square = mantissa**2
        dropped = square.bit_length() - bits
        mantissa, exponent = (square >> dropped) + 1, 2 * exponent + dropped
    return mantissa * Fraction(2) ** exponent


def ln_above(x: Fraction) -> Fraction:
    """From ln x <= N (x^(1/N) - 1), with N = 2^STEPS. It is 0 at 1."""
    one = 1 << (2 * STEPS + math.floor(1 / x).bit_length())
    root = math.ceil(x * one)
    for _ in range(STEPS):
        root = math.isqrt(root * one - 1) + 1
    return Fraction(root - one, one) * (1 << STEPS)


def positive_definite(matrix: list[list[int]]) -> bool:
    """By "Condition 4 in integers". Row i holds the entries up to the diagonal."""
    order, trace = len(matrix), sum(row[-1] for row in matrix)

    def pivots_are_positive(factor: int) -> bool:
        rest = [[factor * x for x in row] for row in matrix]
        for row in rest:
            row[-1] -= order**2
        while rest and (pivot := rest[0][0]) > 0:
            column = [row[0] for row in rest[1:]]
            rest = [
                [entry - row[0] * x // pivot for entry, x in zip(row[1:], column, strict=False)]
                for row in rest[1:]
            ]
        return not rest

    quick = 4 * order**2
    return pivots_are_positive(quick) or pivots_are_positive(quick * abs(trace) ** order)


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


def read_safetensors(path: Path, wanted: Callable[[str], bool] | None = None) -> dict[str, Tensor]:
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


def read_model(path: Path, wanted: Callable[[str], bool]) -> dict[str, Tensor]:
    with path.open("rb") as file:
        if file.read(4) != b"PK\3\4":
            return read_safetensors(path, wanted)
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        return {name: read_npy(archive, name) for name in filter(wanted, names)}


class Layer:
    """z = A x + c, and then max(z, leak * z). Its units are the variables from `first` on."""

    def __init__(self, stored: dict[str, Tensor], name: str, inputs: int, first: int) -> None:
        names = [f"{name}.{part}" for part in ("weights", "bias", "leak")]
        form(all(name in stored for name in names), f"{name} lacks its bias or its leak")
        weights, bias, leak = (stored[name] for name in names)
        self.inputs, self.bias, [self.leak] = inputs, bias.values(), leak.values()
        self.width, self.diagonal = len(self.bias), len(weights.shape) == 1
        shape = [inputs] if self.diagonal else [self.width, inputs]
        form(weights.shape == shape and bias.shape == shape[:1], f"{name} has the wrong shape")
        form(self.width and 0 <= self.leak <= 1, f"{name} is empty, or has a leak outside 0 to 1")
        self.variables = range(first, first + self.width * (self.leak < 1))
        rows = [None] if self.diagonal else range(self.width)
        self.entries, self.unit = over_common_unit([x for i in rows for x in weights.values(i)])
        self.hashed = struct.pack("<QQ", self.width, len(shape))
        self.hashed += b"".join(float64_bytes(weights.words(i), weights.dtype) for i in rows)
        self.hashed += b"".join(float64_bytes(x.words(), x.dtype) for x in (bias, leak))

    def times(self, x: Vector, transposed: bool = False) -> Vector:
        """A x, or the same with A transposed."""
        (whole, unit), entries, step = over_common_unit(x), self.entries, self.inputs
        if self.diagonal:
            products = list(map(mul, entries, whole))
        elif transposed:
            products = [dot(entries[j::step], whole) for j in range(step)]
        else:
            products = [dot(row, whole) for row in split(entries, [step] * self.width)]
        return [Fraction(product, unit * self.unit) for product in products]

    def row(self, j: int) -> Vector:
        if self.diagonal:
            return self.times([Fraction(i == j) for i in range(self.width)])
        row = self.entries[j * self.inputs : (j + 1) * self.inputs]
        return [Fraction(x, self.unit) for x in row]


class Network:
    """The layers before the head."""

    def __init__(self, stored: dict[str, Tensor], d: int) -> None:
        form(stored["network.inputs"].dtype not in FLOATS, "network.inputs is not an integer")
        [self.inputs] = stored["network.inputs"].words()
        self.layers: list[Layer] = []
        width = self.variable_count = self.inputs
        while f"{(name := f'network.{len(self.layers)}')}.weights" in stored:
            self.layers.append(layer := Layer(stored, name, width, self.variable_count))
            width, self.variable_count = layer.width, layer.variables.stop
        form(width == d, "the network's last layer does not fit its head")

    def features(self, x: Vector) -> Vector:
        for layer in self.layers:
            sums = map(add, layer.times(x), layer.bias)
            x = [max(z, layer.leak * z) for z in sums]
        return x


class Head:
    """The head that the user names. Rows of W stay packed, and are decoded one at a time."""

    def __init__(self, flags: argparse.Namespace, whole_network: bool) -> None:
        named = {"W": flags.weight, "b": flags.bias}
        named |= {"gain": flags.norm_gain, "shift": flags.norm_shift, "range": None, "scale": None}
        wanted = {name or role for role, name in named.items()}
        stored = read_model(
            flags.head, lambda name: name in wanted or (whole_network and "network." in name)
        )
        if has_network := whole_network and "network.inputs" in stored:
            for role in ("W", "b", "scale"):
                form(f"network.{role}" in stored, f"the head has no array network.{role}")
                stored[role] = stored[f"network.{role}"]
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
        self.network = Network(stored, self.d) if has_network else None
        self.unit = denominator(self.weight.dtype)
        self.rounding: Callable[[int], int] | None = None

    def row(self, i: int) -> list[int]:
        """Row i times `unit`."""
        row = numerators(self.weight.words(i), self.weight.dtype)
        return list(map(self.rounding, row)) if self.rounding else row

    def sum_of_rows(self, shares: dict[int, int]) -> list[int]:
        whole = [0] * self.d
        for i, share in shares.items():
            whole = [x + share * w for x, w in zip(whole, self.row(i), strict=True)]
        return whole

    def sha256(self) -> str:
        digest = hashlib.sha256(struct.pack("<QQ", self.n, self.d))
        for i in range(self.n):
            digest.update(float64_bytes(self.weight.words(i), self.weight.dtype))
        digest.update(float64_bytes(self.bias.words(), self.bias.dtype))
        if self.network:
            digest.update(struct.pack("<QQ", self.network.inputs, len(self.network.layers)))
            digest.update(b"".join(layer.hashed for layer in self.network.layers))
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
        form(kind in ("ball", "box", "inputs", *NORMS), "unknown domain")
        self.kind, self.radius, self.radius_squared = kind, None, Fraction(d)
        self.gain, self.shift = [Fraction(1)] * d, [Fraction(0)] * d
        self.dimension = d  # Of a point.
        if kind == "inputs":
            self.lower = arrays.reals("domain.lower", None)
            self.dimension = len(self.lower)
            self.upper = arrays.reals("domain.upper", self.dimension)
            form(1 <= self.dimension <= 2**20, "the number of inputs is out of bounds")
            form(all(map(le, self.lower, self.upper)), "the box is empty")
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

    def features(self, point: Vector, network: Network | None) -> Vector | None:
        """The z that a point stands for, or None if it lies outside."""
        if network:
            inside = all(map(le, self.lower, point)) and all(map(le, point, self.upper))
            return network.features(point) if inside else None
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
        if self.kind == "inputs":
            return None if any(v) else (Fraction(0), Fraction(0))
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

    def at(self, logits: Vector | dict[int, Fraction]) -> Fraction:
        return sum(sign * logits[i] for i, sign in self.signs.items()) + self.constant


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
        self.has_rivals = self.kind in ("argmax", *WITH_OWN_REFUTATIONS)
        if self.kind == "top-k":
            [self.top] = arrays.indices("question.k", 1)
            form(2 <= self.top <= 2**24, "K is out of bounds")
        if self.kind == "probability":
            [self.probability] = arrays.reals("question.probability", 1)
            [self.temperature] = arrays.reals("question.temperature", 1)
            form(0 < self.probability < 1 and self.temperature > 0, "P or T is out of bounds")
            self.odds_against = (1 - self.probability) / self.probability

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
        if self.has_rivals:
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

    def shortfall(self, leads: dict[int, Fraction]) -> str | None:
        """Why a claim is not shown to hold where its rows exceed the margin by these amounts."""
        if self.kind == "probability":
            exponents = [max(-lead / self.temperature, Fraction(-1000)) for lead in leads.values()]
            if any(x > 1000 for x in exponents):
                return "the probability is far too low"
            enough = sum(map(exp_above, exponents)) < self.odds_against
            return None if enough else "the probability is too low"
        failing = [number for number, lead in leads.items() if lead <= 0]
        spared = self.top - 1 if self.kind == "top-k" else 0
        return f"row {failing[spared]} fails" if len(failing) > spared else None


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
        if question.has_rivals:
            competing = self.n - len(question.excluded)
            form(
                all(competing > question.competes(k) for k in self.covered), "a class has no rival"
            )
        self.precision: str | None = manifest.get("precision")
        self.shift = Fraction(0)  # What a precision adds to the margin: E or -E.
        form(not (self.precision and question.duplicates), "duplicates with a precision")
        form(question.kind != "probability" or self.margin == 0, "a probability with a margin")
        if self.domain.kind == "inputs":
            form(not self.precision, "a precision with a whole network")
            form(question.kind not in WITH_OWN_REFUTATIONS, f"{question.kind} with a whole network")
        own_radius = self.domain.kind in NORMS and self.domain.radius is not None
        new_parts = self.domain.kind == "inputs" or any(map(arrays.has, FORMAT_2_EVIDENCE))
        format_2 = own_radius or new_parts or self.margin < 0 or OPTIONS.keys() & manifest.keys()
        form(manifest["version"] == (2 if format_2 else 1), "the version does not fit the contents")

    @property
    def bar(self) -> Fraction:
        """What the evidence's rows must exceed."""
        return self.margin + self.shift

    def refuted(self, strict: bool) -> str:
        return ALWAYS_LOSES if self.margin < 0 or (self.margin == 0 and strict) else MAY_TIE


# Evidence. Each kind has a reader, which holds its arrays to their form and pairs each claim with
# its item, and a rule, which turns the chosen claims' items into verdicts. EVIDENCE lists them.

Witness = Callable[[], Vector]  # Decoded on demand, since only the chosen ones must be finite.
Refutation = tuple[list[int], list[int]]  # Row numbers and their weights.


@dataclass(frozen=True)
class Block:
    coordinates: Tensor
    basis: Tensor | None
    allowed: bool

    @cached_property
    def columns(self) -> list[tuple[int, ...]]:
        """The basis's columns, times the denominator of its type."""
        assert self.basis is not None
        rows = [self.basis.words(j) for j in range(self.basis.shape[0])]
        rule(all(finite(row, self.basis.dtype) for row in rows), 4, "a basis is not finite")
        return list(zip(*(numerators(row, self.basis.dtype) for row in rows), strict=True))

    def point(self, i: int, k: int) -> Vector:
        rule(self.allowed, 4, f"class {k}: a block of witnesses for a whole network")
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
    for name in arrays.numbered("block"):
        claims, basis, m = arrays.indices(f"{name}.classes"), None, d
        if f"{name}.basis" in arrays.unread:
            basis = arrays.take(f"{name}.basis", "F16 F32 F64", None, d)
            m = basis.shape[0]
        form(claims and 1 <= m <= d, f"{name} is empty, or wider than d")
        coordinates = arrays.take(f"{name}.coordinates", "F16 F32 F64", len(claims), m)
        block = Block(coordinates, basis, allowed=statement.domain.kind != "inputs")
        witnesses += [(k, partial(block.point, i, k)) for i, k in enumerate(claims)]
    claims = arrays.indices("witness.classes")
    sizes = [statement.domain.dimension] * len(claims)
    wholes = split(arrays.integers("witness.numerators", sum(sizes)), sizes)
    units = arrays.integers("witness.denominators", len(claims))
    for k, whole, unit in zip(claims, wholes, units, strict=True):
        witnesses.append((k, partial(rational_point, whole, unit, k)))
    return witnesses


def logits_at(statement: Statement, head: Head, points: list[Vector]) -> list[Vector]:
    """The logits at each z, from one pass over W."""
    wholes = list(map(over_common_unit, points))
    logits: list[Vector] = [[] for _ in points]
    for i, b in enumerate(head.b):
        row = head.row(i)
        for found, (whole, unit) in zip(logits, wholes, strict=True):
            found.append(statement.signed_scale * (Fraction(dot(row, whole), unit * head.unit) + b))
    return logits


def point_rule(statement: Statement, head: Head, witnesses: dict[int, Witness]) -> dict[int, str]:
    """Rule 4."""
    claims, step = list(witnesses), max(1, LOGITS_IN_MEMORY // head.n)
    for start in range(0, len(claims), step):
        points = {}
        for k in claims[start : start + step]:
            if (z := statement.domain.features(witnesses[k](), head.network)) is None:
                raise Rejected(f"rule 4: class {k}: the point lies outside the domain")
            points[k] = z
        for k, logits in zip(points, logits_at(statement, head, [*points.values()]), strict=True):
            leads = {
                number: row.at(logits) - statement.bar
                for number, row in statement.question.rows(head, k)
            }
            shortfall = statement.question.shortfall(leads)
            rule(not shortfall, 4, f"class {k}: {shortfall} at its witness")
    return dict.fromkeys(claims, HOLDS)


def read_refutations(
    arrays: Arrays, statement: Statement, name: str = "refutation"
) -> list[tuple[int, Refutation]]:
    claims = arrays.indices(f"{name}.classes")
    sizes = arrays.indices(f"{name}.sizes", len(claims))
    form(all(0 <= size <= 2**24 for size in sizes), "a refutation's size is out of bounds")
    numbers = split(arrays.indices(f"{name}.rivals", sum(sizes)), sizes)
    weights = split(arrays.integers(f"{name}.weights", sum(sizes)), sizes)
    return list(zip(claims, zip(numbers, weights, strict=True), strict=True))


def rows_of(
    statement: Statement, head: Head, k: int, numbers: list[int], name: int | str
) -> list[Row]:
    rows = [row for number in numbers if (row := statement.question.row(head, k, number))]
    genuine = len(rows) == len(numbers) == len(set(numbers))
    rule(genuine, name, f"class {k}: not distinct rows of its claim")
    return rows


def combined(
    statement: Statement, head: Head, rows: list[Row], weights: list[int]
) -> tuple[Vector, Fraction]:
    """The weighted sum of the rows, as v and a constant. Both include the scale."""
    shares: Counter[int] = Counter()
    for row, weight in zip(rows, weights, strict=True):
        shares.update({i: sign * weight for i, sign in row.signs.items()})
    scale = statement.signed_scale
    constant = scale * sum(share * head.b[i] for i, share in shares.items())
    constant += dot(weights, [row.constant for row in rows])
    return [scale * Fraction(x, head.unit) for x in head.sum_of_rows(shares)], constant


def room_and_square(
    statement: Statement, head: Head, k: int, refutation: Refutation
) -> tuple[Fraction, Fraction]:
    """Those of rule 5, times the scale and its square."""
    numbers, weights = refutation
    rows, total = rows_of(statement, head, k, numbers, 5), sum(weights)
    rule(total > 0 and min(weights) >= 0, 5, f"class {k}: a weight is < 0, or none is > 0")
    v, constant = combined(statement, head, rows, weights)
    if (supremum := statement.domain.supremum(v)) is None:
        raise Rejected(f"rule 5: class {k}: s(v) is infinite")
    linear, square = supremum
    return statement.bar * total - constant - linear, square


def fits_strictly(room: Fraction, square: Fraction, name: int | str, k: int) -> bool:
    """Rejects if the root of the square does not fit in the room at all."""
    rule(room >= 0 and square <= room**2, name, f"class {k}: the weights do not refute it")
    return square < room**2


def combination_rule(statement: Statement, head: Head, k: int, refutation: Refutation) -> str:
    """Rule 5."""
    rule(statement.question.kind not in WITH_OWN_REFUTATIONS, 5, f"class {k}: {WRONG_KIND}")
    return statement.refuted(fits_strictly(*room_and_square(statement, head, k, refutation), 5, k))


# Spanning refutations: docs/refutations.md


class Span:
    def __init__(self, arrays: Arrays, name: str) -> None:
        self.claims = arrays.indices(f"{name}.classes")
        self.numbers = arrays.indices(f"{name}.rivals")
        count, m = len(self.claims), len(self.numbers)
        form(count and 1 <= m <= 2**24, f"{name} is empty, or has too many rows")
        self.weights = arrays.take(f"{name}.weights", "I32 I64", count, m)
        self.corrections = arrays.indices(f"{name}.corrections", count)
        [self.sigma] = arrays.reals(f"{name}.sigma", 1)
        [self.constant] = arrays.reals(f"{name}.constant", 1)
        form(self.sigma > 0 and self.constant > 0, f"{name} has a sigma or constant that is <= 0")
        self.last_spanning: list[dict[int, int]] = []  # Claims often share their B.

    def spans(self, head: Head, rows: list[Row]) -> bool:
        """Condition 4. Argmin would negate d columns of B, which changes no singular value."""
        terms = [row.signs for row in rows]
        leaders = {i for signs in terms for i, sign in signs.items() if sign > 0}
        if len(leaders) == 1 and all(len(signs) == 2 for signs in terms):
            terms = [{i: sign for i, sign in signs.items() if sign < 0} for signs in terms]
        if len(terms) <= head.d:
            return False
        if terms != self.last_spanning:
            (step, c, sigma), _ = over_common_unit(
                [Fraction(1, head.unit), self.constant, self.sigma]
            )
            matrix = [[*(step * x for x in head.sum_of_rows(signs)), c] for signs in terms]
            common = math.gcd(sigma, *(math.gcd(*row) for row in matrix))
            columns = [[x // common for x in column] for column in zip(*matrix, strict=True)]
            gram = [[dot(a, b) for b in columns[: i + 1]] for i, a in enumerate(columns)]
            for row in gram:
                row[-1] -= (sigma // common) ** 2
            if not positive_definite(gram):
                return False
            self.last_spanning = terms
        return True


def read_spans(arrays: Arrays, statement: Statement) -> list[tuple[int, tuple[Span, int]]]:
    spans = [Span(arrays, name) for name in arrays.numbered("span")]
    return [(k, (span, place)) for span in spans for place, k in enumerate(span.claims)]


def spanning_rule(statement: Statement, head: Head, k: int, item: tuple[Span, int]) -> str:
    """Rule 6. Here v, each beta and the room include the scale."""
    rule(statement.question.kind not in WITH_OWN_REFUTATIONS, 6, f"class {k}: {WRONG_KIND}")
    span, place = item
    weights, correction = span.weights.words(place), span.corrections[place]
    rows = rows_of(statement, head, k, span.numbers, 6)
    rule(0 <= correction < min(weights), 6, f"class {k}: the correction is < 0, or too large")
    v, constant = combined(statement, head, rows, weights)
    reach = statement.scale * span.sigma * correction
    rule(dot(v, v) <= reach**2, 6, f"class {k}: the correction is too small to cancel v")
    logits_at_zero = {i: statement.signed_scale * head.b[i] for row in rows for i in row.signs}
    betas = centred([row.at(logits_at_zero) for row in rows])
    room = statement.bar * sum(weights) - constant
    strict = fits_strictly(room, correction**2 * dot(betas, betas), 6, k)
    rule(span.spans(head, rows), 6, f"class {k}: a singular value is not above sigma")
    return statement.refuted(strict)


# Trees for whole networks: docs/network-certificate.md

# The ranges of all variables: l of v at 2v, and u at 2v + 1. Only an infinite end is a float.
Ends = list[Any]
Entries = list[tuple[int, int]]  # Ids and their values.


class Node(NamedTuple):
    """The cut and the bounds' values are bit patterns."""

    variable: int
    cut: int
    bounds: Entries
    weights: Entries
    multipliers: Entries


def read_trees(arrays: Arrays, statement: Statement) -> list[tuple[int, list[Node]]]:
    if not arrays.has("tree."):
        return []
    claims = arrays.indices("tree.classes")
    sizes = arrays.indices("tree.sizes", len(claims))
    form(claims and min(sizes) >= 1 and sum(sizes) <= 2**26, "a tree's size is out of bounds")

    def entries(name: str) -> list[Entries]:
        counts = arrays.indices(f"{name}.counts", sum(sizes))
        form(min(counts) >= 0 and sum(counts) <= 2**26, f"{name} has a bad count")
        ids = arrays.indices(f"{name}.ids", sum(counts))
        if name == "tree.bounds":
            values = arrays.take(f"{name}.values", "F32", len(ids)).words()
        else:
            values = arrays.integers(f"{name}.values", len(ids))
        return split(list(zip(ids, values, strict=True)), counts)

    variables = arrays.indices("tree.splits", sum(sizes))
    cuts = arrays.take("tree.cuts", "F32", sum(sizes)).words()
    lists = map(entries, ("tree.bounds", "tree.weights", "tree.multipliers"))
    nodes = list(map(Node, variables, cuts, *lists))
    return list(zip(claims, split(nodes, sizes), strict=True))


def normal_float32(word: int, k: int) -> Fraction:
    exponent, magnitude = word >> 23 & 0xFF, word & 0x7FFFFFFF
    rule(0 < exponent < 0xFF or magnitude == 0, "S1", f"class {k}: an end is not a normal float32")
    return Fraction(numerators([word], "F32")[0], denominator("F32"))


def check_shape(network: Network, k: int, nodes: list[Node]) -> None:
    """S1, but for the rows of the weights and the kinds of the floats."""
    inner = [place for place, node in enumerate(nodes) if node.variable != -1]
    whole = len(nodes) == 2 * len(inner) + 1 and all(at <= 2 * i for i, at in enumerate(inner))
    rule(whole, "S1", f"class {k}: the nodes do not form a tree")
    for node in nodes:
        rule(-1 <= node.variable < network.variable_count, "S1", f"class {k}: no such variable")
        for entries in (node.bounds, node.multipliers):
            ids = [2 * network.inputs - 1, *(i for i, _ in entries), 2 * network.variable_count]
            rule(all(a < b for a, b in pairwise(ids)), "S1", f"class {k}: not units in order")
        in_order = all(a < b for (a, _), (b, _) in pairwise(node.weights))
        rule(in_order, "S1", f"class {k}: not rows in order")
        factors = [value for _, value in node.weights + node.multipliers]
        rule(node.variable == -1 or not factors, "S1", f"class {k}: an inner node has weights")
        rule(min(factors, default=0) >= 0, "S1", f"class {k}: a weight or a multiplier is < 0")


Lines = tuple[Fraction, Fraction, Fraction]  # p, q and r.


def lines_of(lower: Any, upper: Any, leak: Fraction, k: int) -> Lines:
    if lower >= 0 or upper <= 0:
        slope = Fraction(1) if lower >= 0 else leak
        return slope, slope, Fraction(0)
    rule(-math.inf < lower and upper < math.inf, "S2", f"class {k}: a unit has no lines")
    chord = (upper - leak * lower) / (upper - lower)
    return Fraction(1) if upper > -lower else leak, chord, (1 - chord) * upper


class Relaxation:
    """The network as one node's ranges enclose it."""

    def __init__(self, network: Network, ends: Ends, k: int) -> None:
        self.layers, self.ends = network.layers, ends
        self.lines = {
            v: lines_of(ends[2 * v], ends[2 * v + 1], layer.leak, k)
            for layer in network.layers
            for v in layer.variables
        }

    def ceiling(self, depth: int, g: Vector, e: Fraction, multipliers: dict[int, int]) -> Fraction:
        """Of g h + e, where h is what the first `depth` layers put out."""
        g = list(g)
        for layer in reversed(self.layers[:depth]):
            for j, v in enumerate(layer.variables):
                p, q, r = self.lines[v]
                mu, nu = multipliers.get(2 * v, 0), multipliers.get(2 * v + 1, 0)
                s = g[j] + mu + nu
                if s > 0:
                    e += s * r
                g[j] = s * (q if s > 0 else p) - (layer.leak * mu + nu)
            e += dot(g, layer.bias)
            g = layer.times(g, transposed=True)
        return e + sum(max(x * self.ends[2 * j], x * self.ends[2 * j + 1]) for j, x in enumerate(g))

    def proves(self, end: int) -> bool:
        """S3, for the end with this id."""
        v, sign = end // 2, 1 if end % 2 else -1
        depth, layer = next((i, x) for i, x in enumerate(self.layers) if v in x.variables)
        j = layer.variables.index(v)
        g, e = [sign * x for x in layer.row(j)], sign * (layer.bias[j] - self.ends[end])
        return self.ceiling(depth, g, e, {}) <= 0


def split_rule(statement: Statement, head: Head, k: int, nodes: list[Node]) -> str:
    if (network := head.network) is None:
        raise Rejected(f"rule S1: class {k}: a tree needs the domain inputs")
    check_shape(network, k, nodes)
    box = zip(statement.domain.lower, statement.domain.upper, strict=True)
    root: Ends = [end for pair in box for end in pair]
    root += [-math.inf, math.inf] * (network.variable_count - network.inputs)
    inherited, strict = deque([root]), True
    for node in nodes:
        ends, cut = inherited.popleft(), normal_float32(node.cut, k)
        for end, word in node.bounds:
            ends[end] = normal_float32(word, k)
        relaxation = Relaxation(network, ends, k)
        for end, _ in node.bounds:
            rule(relaxation.proves(end), "S3", f"class {k}: bound {end} is not proved")
        if node.variable != -1:
            below, above = list(ends), list(ends)
            below[2 * node.variable + 1] = above[2 * node.variable] = cut
            inherited += [below, above]
            continue
        weights = [weight for _, weight in node.weights]
        rows = rows_of(statement, head, k, [number for number, _ in node.weights], "S1")
        v, constant = combined(statement, head, rows, weights)
        g = [x / statement.scale for x in v]
        e = (constant - statement.bar * sum(weights)) / statement.scale
        ceiling = relaxation.ceiling(len(network.layers), g, e, dict(node.multipliers))
        rule(ceiling < 0 or (ceiling == 0 and any(weights)), "S4", f"class {k}: a leaf fails")
        strict &= ceiling < 0
    return statement.refuted(strict)


# Top-k and probability: docs/certificate-deployment.md

Branching = tuple[list[list[int]], list[Refutation]]  # Each node's entries, and the pool.


def grouped(pairs: Iterable[tuple[int, Any]]) -> dict[int, list[Any]]:
    groups: dict[int, list[Any]] = {}
    for k, item in pairs:
        groups.setdefault(k, []).append(item)
    return groups


def read_branchings(arrays: Arrays, statement: Statement) -> list[tuple[int, Branching]]:
    if not arrays.has("branching."):
        return []
    owners = arrays.indices("branching.owners")
    sizes = arrays.indices("branching.sizes", len(owners))
    form(owners and all(1 <= size <= 2**26 for size in sizes), "a node's size is out of bounds")
    nodes = split(arrays.indices("branching.entries", sum(sizes)), sizes)
    trees = grouped(zip(owners, nodes, strict=True))
    pools = grouped(read_refutations(arrays, statement, "branching.refutation"))
    form(trees.keys() == pools.keys(), "the claims with nodes are not those with a pool")
    return [(k, (tree, pools[k])) for k, tree in trees.items()]


def branching_rule(statement: Statement, head: Head, k: int, branching: Branching) -> str:
    def require(holds: object, problem: str) -> None:
        rule(holds, "of branching", f"class {k}: {problem}")

    require(statement.question.kind == "top-k", WRONG_KIND)
    nodes, pool = branching
    for refutation in pool:
        fits_strictly(*room_and_square(statement, head, k, refutation), 5, k)
    waiting: list[tuple[set[int], set[int]]] = [(set(), set())]
    for entries in nodes:
        require(waiting, "a node is left over")
        let_off, kept = waiting.pop()
        budget = statement.question.top - 1 - len(let_off)
        if len(entries) == 1 and entries[0] < 0:
            rival = -1 - entries[0]
            require(budget > 0 and rival not in let_off | kept, "a split is not allowed")
            waiting += [(let_off, kept | {rival}), (let_off | {rival}, kept)]
            continue
        require(all(0 <= entry < len(pool) for entry in entries), "an entry is not in the pool")
        counts = Counter(i for entry in entries for i in pool[entry][0] if i not in kept)
        require(let_off.isdisjoint(counts), "a leaf uses a rival that was let off")
        met = sum(count for _, count in counts.most_common(budget))
        require(met < len(entries), "a few rivals can meet all of a leaf's refutations")
    require(not waiting, "a node is missing")
    return MAY_TIE


def read_entropies(arrays: Arrays, statement: Statement) -> list[tuple[int, Refutation]]:
    if not arrays.has("entropy."):
        return []
    refutations = read_refutations(arrays, statement, "entropy.refutation")
    form(refutations, "entropy.refutation is empty")
    return refutations


def entropy_rule(statement: Statement, head: Head, k: int, refutation: Refutation) -> str:
    question, (_, weights) = statement.question, refutation
    rule(question.kind == "probability", "of entropy", f"class {k}: {WRONG_KIND}")
    room, square = room_and_square(statement, head, k, refutation)
    per_weight = question.odds_against / sum(weights)
    room -= question.temperature * sum(x * ln_above(x * per_weight) for x in weights if x)
    fits_strictly(room, square, "of entropy", k)
    return MAY_TIE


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


def each(check: Callable[[Statement, Head, int, Any], str]) -> Rule:
    return lambda statement, head, items: {k: check(statement, head, k, items[k]) for k in items}


REFUTATIONS: dict[Reader, Rule] = {
    read_refutations: each(combination_rule),
    read_spans: each(spanning_rule),
    read_trees: each(split_rule),
    read_branchings: each(branching_rule),
    read_entropies: each(entropy_rule),
}
DECIDING = REFUTATIONS | {read_witnesses: point_rule}
EVIDENCE = DECIDING | {read_undecided: no_rule}


# Precision: docs/certificate-deployment.md


def nearest(dtype: str, unit: int, x: int) -> int:
    """x / unit as the rounded head has it, times unit. Overflow is left to the caller."""
    step = max(2 ** x.bit_length() >> (FLOATS[dtype][1] + 1), unit // denominator(dtype), 1)
    rounded = round(Fraction(x, step)) * step
    return 0 if abs(rounded) << 126 < unit else rounded


def rounded_head(head: Head, dtype: str) -> Head:
    rounded, unit = copy.copy(head), denominator(head.bias.dtype)
    rounded.rounding = partial(nearest, dtype, head.unit)
    rounded.b = [Fraction(nearest(dtype, unit, int(b * unit)), unit) for b in head.b]
    return rounded


def up(x: Fraction) -> Fraction:
    step = binary_floor(x) / 2**11
    return (x // step + 1) * step


def spreads_and_offsets(domain: Domain, tiny: Fraction) -> tuple[Vector, Vector]:
    if domain.kind == "box":
        offsets = [up(max(-a, b) + tiny) for a, b in domain.box if a is not None and b is not None]
        form(len(offsets) == len(domain.box), "rounding has no bound in an unbounded box")
        return [Fraction(0)] * len(offsets), offsets
    above, below = domain.radius_squared.as_integer_ratio()
    radius = Fraction(math.isqrt(above * below << 24) + 1, below << 12)
    gains = list(map(abs, domain.gain))
    offsets = [up(abs(c) + tiny * (1 + g)) for g, c in zip(gains, domain.shift, strict=True)]
    return [up(radius * (g + tiny) + tiny) for g in gains], offsets


def term_sizes(spread: list[int], offset: list[int]) -> int:
    """N, for one class's row of S and of O."""
    root = math.isqrt(sum((abs(x) + 1) ** 2 for x in spread))
    return root + 1 + sum(abs(x) + 1 for x in offset)


def rounding_bound(statement: Statement, head: Head, dtype: str, tiny: Fraction) -> Fraction:
    """E, from the rounded head. The numbered steps are those of the page."""
    (exponent_bits, fraction_bits), d, tau = FLOATS[dtype], head.d, statement.scale
    largest = (2 - Fraction(1, 2**fraction_bits)) * 2 ** (2 ** (exponent_bits - 1) - 1)
    top = binary_floor(largest)
    form(2 / top <= tau <= top, "the scale can underflow or overflow in this precision")
    spreads, offsets = spreads_and_offsets(statement.domain, tiny)  # 1
    highest = lowest = head.row(0)
    for row in map(head.row, range(head.n)):
        highest, lowest = list(map(max, highest, row)), list(map(min, lowest, row))
    peaks = [Fraction(max(a, -b), head.unit) for a, b in zip(highest, lowest, strict=True)]
    form(max(*peaks, *map(abs, head.b)) <= largest, "the head overflows in this precision")
    x = max(*map(mul, peaks, spreads), *map(mul, peaks, offsets), *map(abs, head.b))
    q = binary_floor(x) / 2**19 if x else Fraction(1, 2**20)  # 2
    factors, unit = over_common_unit([x / (q * head.unit) for x in spreads + offsets])

    def in_units(row: list[int]) -> list[int]:  # 3: a row of S, and then that of O.
        return [w * factor // unit for w, factor in zip(row * 2, factors, strict=True)]

    middles = [(a + b) // 2 for a, b in zip(in_units(highest), in_units(lowest), strict=True)]
    size_units = centred_units = 0
    for i, b in enumerate(head.b):  # 4
        row = in_units(head.row(i))
        size_units = max(size_units, term_sizes(row[:d], row[d:]) + math.ceil(abs(b) / q))
        row = list(map(sub, row, middles))
        centred_units = max(centred_units, term_sizes(row[:d], row[d:]))
    size = q * size_units + tiny * (4 + 1 / tau + sum(spreads + offsets))  # A
    centred_size = q * centred_units  # B
    roundoff, summing = Fraction(1, 2 ** (fraction_bits + 1)), Fraction(d + 8, 2**23)
    t1, t2 = 3 * roundoff + summing, (1 if tau == 1 else 3) * roundoff + summing  # 5
    reach = max(max(spreads) + max(offsets), size, size * tau)
    form(reach < largest * (1 - t1 - t2), "a feature or a logit can overflow in this precision")
    return up(tau * (t1 * max(2 * centred_size, size) + t2 * 2 * size) / (1 - t1 - t2))  # 6


# The whole certificate

Part = dict[Reader, list[tuple[int, Any]]]  # What each reader found.


class Certificate:
    """A file of the right form. None of its claims is checked yet."""

    def __init__(self, path: Path) -> None:
        arrays = Arrays(path)
        self.statement = statement = Statement(arrays)
        self.first: Part = {read: read(arrays, statement) for read in EVIDENCE}
        self.second: Part = {}
        if statement.precision and all(name.startswith("second.") for name in arrays.unread):
            arrays.unread = {name.removeprefix("second."): x for name, x in arrays.unread.items()}
            self.second = {read: read(arrays, statement) for read in DECIDING}
        form(not arrays.unread, f"unknown arrays: {sorted(arrays.unread)[:3]}")


def head_rule(statement: Statement, head: Head) -> None:
    """Rule 1."""
    if statement.domain.kind == "inputs":
        fits = head.network and head.network.inputs == statement.domain.dimension
        rule(fits, 1, "the model is not a network with these inputs")
    same = (statement.n, statement.d) == (head.n, head.d) and statement.sha256 == head.sha256()
    rule(same, 1, "the certificate is about another head")
    rule([statement.scale] == head.scale, 1, "the certificate has another logit scale; see --scale")


def norm_rule(domain: Domain, head: Head) -> None:
    """Rule 2."""
    if domain.kind in NORMS:
        same = (domain.kind, domain.gain, domain.shift) == (head.norm, head.gain, head.shift)
        rule(same, 2, "the certificate is about another norm layer; see --norm-kind")


def list_once(part: Part, claims: list[int]) -> None:
    listed = Counter(k for items in part.values() for k, _ in items)
    for k in claims:
        times = listed.pop(k, 0)
        rule(times == 1, 3, f"class {k} is listed {times} times")
    rule(not listed, 3, f"class {min(listed, default=None)} is listed but not covered")


def coverage_rule(cert: Certificate, chosen: set[int]) -> None:
    """Rule 3."""
    list_once(cert.first, cert.statement.covered)
    if cert.statement.precision:
        list_once(cert.second, [k for read in REFUTATIONS for k, _ in cert.first[read]])
    uncovered = chosen.difference(cert.statement.covered)
    rule(not uncovered, 3, f"class {min(uncovered, default=None)} is not covered")


def judge(part: Part, statement: Statement, head: Head, chosen: set[int]) -> dict[int, str]:
    verdicts: dict[int, str] = {}
    for read, items in part.items():
        verdicts |= EVIDENCE[read](statement, head, {k: item for k, item in items if k in chosen})
    return verdicts


def verify(cert: Certificate, head: Head, chosen: set[int]) -> dict[str, Any]:
    raised, lowered = copy.copy(cert.statement), copy.copy(cert.statement)
    head_rule(cert.statement, head)
    norm_rule(cert.statement.domain, head)
    coverage_rule(cert, chosen)
    if precision := cert.statement.precision:
        dtype, tiny = PRECISIONS[precision]
        head = rounded_head(head, dtype)
        raised.shift = rounding_bound(cert.statement, head, dtype, tiny)
        lowered.shift = -raised.shift
    verdicts = judge(cert.first, raised, head, chosen)
    for k, verdict in judge(cert.second, lowered, head, chosen).items():
        verdicts[k] = WITHIN_ROUNDING if verdict == HOLDS else verdict

    def having(*wanted: str) -> list[int]:
        return [k for k in sorted(chosen) if verdicts[k] in wanted]

    return {
        "statement": describe(raised, head, chosen),
        "argmaxable": len(having(HOLDS)),
        "unargmaxable": having(ALWAYS_LOSES, MAY_TIE),
        "always_loses": having(ALWAYS_LOSES),
        "undecided": having(UNDECIDED),
        **({"within_rounding": having(WITHIN_ROUNDING)} if precision else {}),
    }


# Command line


def one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values


def as_ranges(numbers: Iterable[int]) -> str:
    """As --classes takes them."""
    places = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([k for _, k in run] for _, run in places)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def describe_domain(domain: Domain, network: Network | None) -> str:
    if network:
        least, most = (one_or_all(list(map(float, x))) for x in (domain.lower, domain.upper))
        layers = f"through {len(network.layers)} layers, which the hash covers"
        return f"{network.inputs} inputs from {least} to {most}, {layers}"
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
    if question.kind == "top-k":
        words["claims"] = f"k says that class k can be among the top {question.top}"
    if question.kind == "probability":
        words["claims"] = f"k says that class k can get more than {float(question.probability)}"
        words["temperature"] = str(float(question.temperature))
    if question.argmin:
        words["argmin"] = "the logits are negated, so the lowest wins"
    if question.duplicates:
        words["duplicates"] = "a later twin is no rival"
    return words


def describe(statement: Statement, head: Head, chosen: set[int]) -> dict[str, str]:
    """The whole statement in words. It holds no free text from the certificate."""
    question, covered = statement.question, statement.covered
    rounding = f"{statement.precision}, in which a row moves by less than {float(statement.shift)}"
    return {
        "head": f"{statement.n} classes by {statement.d} features, sha256 {statement.sha256}",
        **describe_question(question),
        "domain": describe_domain(statement.domain, head.network),
        "scale": str(float(statement.scale)),
        "margin": str(float(statement.margin)),
        **({"precision": rounding} if statement.precision else {}),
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
        head = Head(flags, whole_network=cert.statement.domain.kind == "inputs")
        report = verify(cert, head, flags.classes or set(cert.statement.covered))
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
