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
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import accumulate, pairwise
from operator import mul
from pathlib import Path
from typing import Any

# Bits of exponent and of fraction.
FLOATS = {"F16": (5, 10), "BF16": (8, 7), "F32": (8, 23), "F64": (11, 52)}
# How memoryview reads each type. Floats are read as their bits.
CODES = {"F16": "H", "BF16": "H", "F32": "I", "F64": "Q", "I8": "b", "I16": "h", "I32": "i"}
CODES |= {"I64": "q", "U8": "B", "U16": "H", "U32": "I", "U64": "Q"}
NORMS = ("rmsnorm", "layernorm")
MANIFEST = {"format": str, "version": int, "rows": int, "features": int, "sha256": str}
MANIFEST |= {"domain": str, "reasons": list, "hints": dict}
INFINITY = 0x7FF << 52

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
        form(2 <= self.n <= 2**24 and 1 <= self.d <= 2**20, "the head's shape is out of bounds")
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


class Certificate:
    """A file of the right form. None of its claims is checked yet."""

    def __init__(self, path: Path) -> None:
        form(path.stat().st_size <= 2**33, "the certificate is too large")
        self.unread = read_safetensors(path)
        manifest = parse_json(self.take("manifest", "U8", None).data)
        form((manifest.get("format"), manifest.get("version")) == ("certify", 1), "not format 1")
        form({key: type(x) for key, x in manifest.items()} == MANIFEST, "bad manifest fields")
        texts = [*manifest["reasons"], *manifest["hints"].values()]
        form(all(type(text) is str for text in texts), "a reason or a hint is not a string")
        self.n, self.d = manifest["rows"], manifest["features"]
        form(2 <= self.n <= 2**24 and 1 <= self.d <= 2**20, "n or d is out of bounds")
        self.sha256, self.domain = manifest["sha256"], manifest["domain"]
        form(re.fullmatch("[0-9a-f]{64}", self.sha256), "sha256 is not a hash")
        [self.scale], [self.margin] = self.reals("scale", 1), self.reals("margin", 1)
        form(self.scale > 0 and self.margin >= 0, "the scale or the margin is out of range")
        self.classes, excluded = self.indices("classes"), self.indices("excluded")
        for listed in (self.classes, excluded):
            increasing = all(a < b for a, b in pairwise([-1, *listed, self.n]))
            form(increasing, "classes must increase strictly, from 0 to n - 1")
        form(self.classes, "no class is covered")
        self.excluded, kept = set(excluded), self.n - len(excluded)
        form(all(kept > (k not in self.excluded) for k in self.classes), "a class has no rival")
        self.read_domain()
        self.read_evidence(manifest["reasons"])
        form(not self.unread, f"unknown arrays: {sorted(self.unread)[:3]}")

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
        spans = pairwise(accumulate(lengths, initial=0))
        return [int.from_bytes(data[a:b], "little", signed=True) for a, b in spans]

    def ends(self, name: str, infinity: int) -> list[Fraction | None]:
        """One side of a box, with None for the one infinity that this side may hold."""
        words, unit = self.take(name, "F64", self.d).words(), denominator("F64")
        return [None if w == infinity else Fraction(numerators([w], "F64")[0], unit) for w in words]

    def read_domain(self) -> None:
        self.gain, self.shift = [Fraction(1)] * self.d, [Fraction(0)] * self.d
        if self.domain == "box":
            lower = self.ends("domain.lower", INFINITY | 1 << 63)
            self.box = list(zip(lower, self.ends("domain.upper", INFINITY), strict=True))
            form(all(a is None or b is None or a <= b for a, b in self.box), "the box is empty")
        elif self.domain == "ball":
            [self.radius] = self.reals("domain.radius", 1)
            form(self.radius > 0, "the radius is not positive")
            self.radius_squared = self.radius**2
        else:
            form(self.domain in NORMS, "unknown domain")
            self.gain = self.reals("domain.gain", self.d)
            self.shift = self.reals("domain.shift", self.d)
            self.radius_squared = Fraction(self.d)

    def read_evidence(self, reasons: list[str]) -> None:
        self.blocks: list[tuple[list[int], Tensor, Tensor | None]] = []
        while f"{(name := f'block.{len(self.blocks)}')}.classes" in self.unread:
            classes, basis, m = self.indices(f"{name}.classes"), None, self.d
            if f"{name}.basis" in self.unread:
                basis = self.take(f"{name}.basis", "F16 F32 F64", None, self.d)
                m = basis.shape[0]
            form(classes and 1 <= m <= self.d, f"{name} is empty, or wider than d")
            coordinates = self.take(f"{name}.coordinates", "F16 F32 F64", len(classes), m)
            self.blocks.append((classes, coordinates, basis))
        self.witnessed = self.indices("witness.classes")
        self.numerators = self.integers("witness.numerators", len(self.witnessed) * self.d)
        self.denominators = self.integers("witness.denominators", len(self.witnessed))
        self.refuted = self.indices("refutation.classes")
        sizes = self.indices("refutation.sizes", len(self.refuted))
        form(all(0 <= size <= 2**24 for size in sizes), "a refutation's size is out of bounds")
        self.spans = [slice(a, b) for a, b in pairwise(accumulate(sizes, initial=0))]
        self.rivals = self.indices("refutation.rivals", sum(sizes))
        self.weights = self.integers("refutation.weights", sum(sizes))
        self.undecided = self.indices("undecided.classes")
        positions = self.indices("undecided.reasons", len(self.undecided))
        form(all(0 <= i < len(reasons) for i in positions), "an undecided class has no reason")


# Acceptance rules


def check_statement(cert: Certificate, head: Head) -> None:
    """Rules 1 to 3."""
    same_head = (cert.n, cert.d) == (head.n, head.d) and cert.sha256 == head.sha256()
    rule(same_head, 1, "the certificate is about another head")
    rule([cert.scale] == head.scale, 1, "the certificate has another logit scale; see --scale")
    if cert.domain in NORMS:
        same_norm = (cert.domain, cert.gain, cert.shift) == (head.norm, head.gain, head.shift)
        rule(same_norm, 2, "the certificate is about another norm layer; see --norm-kind")
    listed = Counter(k for classes, _, _ in cert.blocks for k in classes)
    listed.update(cert.witnessed + cert.refuted + cert.undecided)
    for k in cert.classes:
        count = listed.pop(k, 0)
        rule(count == 1, 3, f"class {k} is listed {count} times")
    rule(not listed, 3, f"class {min(listed, default=None)} is listed but not covered")


def witness_points(cert: Certificate, chosen: set[int]) -> dict[int, Vector]:
    points = {}
    for classes, coordinates, basis in cert.blocks:
        columns: list[tuple[int, ...]] = []
        for i, k in enumerate(classes):
            if k not in chosen:
                continue
            words, unit = coordinates.words(i), denominator(coordinates.dtype)
            rule(finite(words, coordinates.dtype), 4, f"class {k}: the point is not finite")
            point = numerators(words, coordinates.dtype)
            if basis is not None:
                if not columns:
                    rule(finite(basis.words(), basis.dtype), 4, f"class {k}: basis not finite")
                    rows = [numerators(basis.words(j), basis.dtype) for j in range(len(point))]
                    columns = list(zip(*rows, strict=True))
                point = [dot(point, column) for column in columns]
                unit *= denominator(basis.dtype)
            points[k] = [Fraction(x, unit) for x in point]
    for i, (k, unit) in enumerate(zip(cert.witnessed, cert.denominators, strict=True)):
        if k in chosen:
            rule(unit > 0, 4, f"class {k}: the denominator is not positive")
            points[k] = [Fraction(x, unit) for x in cert.numerators[i * cert.d : (i + 1) * cert.d]]
    return points


def features(cert: Certificate, k: int, point: Vector) -> Vector:
    """The z that a point stands for, once it is known to lie in the domain."""
    if cert.domain == "layernorm":
        point = centred(point)
    if cert.domain == "box":
        ranges = zip(cert.box, point, strict=True)
        inside = all((a is None or a <= x) and (b is None or x <= b) for (a, b), x in ranges)
    else:
        inside = dot(point, point) <= cert.radius_squared
    rule(inside, 4, f"class {k}: the point lies outside the domain")
    return [g * x + c for g, x, c in zip(cert.gain, point, cert.shift, strict=True)]


def check_witnesses(cert: Certificate, head: Head, points: dict[int, Vector]) -> None:
    """Rule 4, for all the points in one pass over W."""
    contests = []
    for k, point in points.items():
        z = features(cert, k, point)
        common = math.lcm(*(x.denominator for x in z))
        whole = [int(x * common) for x in z]
        unit = common * denominator(head.weight.dtype)
        own = Fraction(dot(head.row(k), whole), unit) + head.b[k]
        contests.append((k, whole, unit, own - cert.margin / cert.scale))
    for i in range(head.n if contests else 0):
        if i not in cert.excluded:
            row = head.row(i)
            for k, whole, unit, bar in contests:
                beaten = i == k or Fraction(dot(row, whole), unit) + head.b[i] < bar
                rule(beaten, 4, f"class {k} does not beat class {i} at its witness")


def check_refutation(cert: Certificate, head: Head, k: int, span: slice) -> bool:
    """Rule 5. Returns whether the inequality is strict."""
    rivals, weights = cert.rivals[span], cert.weights[span]
    genuine = all(0 <= i < head.n and i != k and i not in cert.excluded for i in rivals)
    rule(genuine and len(set(rivals)) == len(rivals), 5, f"class {k}: not distinct rivals")
    total = sum(weights)
    rule(total > 0 and min(weights) >= 0, 5, f"class {k}: a weight is negative, or none positive")
    whole, beta = [total * x for x in head.row(k)], total * head.b[k]
    for i, weight in zip(rivals, weights, strict=True):
        whole = [x - weight * w for x, w in zip(whole, head.row(i), strict=True)]
        beta -= weight * head.b[i]
    unit = denominator(head.weight.dtype)
    v = [Fraction(x, unit) for x in whole]
    if cert.domain == "box":
        ends = [upper if x > 0 else lower for x, (lower, upper) in zip(v, cert.box, strict=True)]
        terms = [(x, end) for x, end in zip(v, ends, strict=True) if x != 0]
        rule(all(end is not None for _, end in terms), 5, f"class {k}: s(v) is infinite")
        linear, square = sum(mul(*term) for term in terms), Fraction(0)
    else:
        scaled = list(map(mul, cert.gain, v))
        if cert.domain == "layernorm":
            scaled = centred(scaled)
        linear, square = dot(v, cert.shift), cert.radius_squared * dot(scaled, scaled)
    room = cert.margin * total / cert.scale - beta - linear
    rule(room >= 0 and square <= room**2, 5, f"class {k}: the weights do not refute it")
    return square < room**2


def verify(cert: Certificate, head: Head, chosen: set[int]) -> dict[str, Any]:
    check_statement(cert, head)
    uncovered = chosen.difference(cert.classes)
    rule(not uncovered, 3, f"class {min(uncovered, default=None)} is not covered")
    refutations = zip(cert.refuted, cert.spans, strict=True)
    strict = {k: check_refutation(cert, head, k, span) for k, span in refutations if k in chosen}
    points = witness_points(cert, chosen)
    check_witnesses(cert, head, points)
    return {
        "statement": describe(cert, chosen),
        "argmaxable": len(points),
        "unargmaxable": sorted(strict),
        "always_loses": sorted(k for k in strict if strict[k] and cert.margin == 0),
        "undecided": sorted(chosen.intersection(cert.undecided)),
    }


# Command line


def describe(cert: Certificate, chosen: set[int]) -> dict[str, str]:
    """The statement in words. It holds no free text from the certificate."""
    if cert.domain == "box":
        lower = [-math.inf if a is None else float(a) for a, _ in cert.box]
        upper = [math.inf if b is None else float(b) for _, b in cert.box]
        sides = [side[0] if len(set(side)) == 1 else side for side in (lower, upper)]
        domain = f"box from {sides[0]} to {sides[1]}"
    elif cert.domain == "ball":
        domain = f"ball of radius {float(cert.radius)}"
    else:
        domain = f"range of the {cert.domain} layer that came with the head"
    return {
        "head": f"{cert.n} classes by {cert.d} features, sha256 {cert.sha256}",
        "domain": domain,
        "scale": str(float(cert.scale)),
        "margin": str(float(cert.margin)),
        "excluded as rivals": str(sorted(cert.excluded) or "none"),
        "classes": f"{len(cert.classes)} of {cert.n} covered, {len(chosen)} checked",
    }


def class_list(text: str) -> set[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        ends = [int(end) for end in part.split("-", 1)]
        form(0 <= ends[0] <= ends[-1] < 2**24, "bad range")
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
        report = verify(cert, Head(flags), flags.classes or set(cert.classes))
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
