"""The domains of docs/specification/certificate.md."""

from fractions import Fraction
from operator import le, mul

from .arithmetic import centred, dot
from .files import Arrays
from .tensors import Vector
from .verdicts import form

NORMS = ("rmsnorm", "layernorm")

INFINITY = 0x7FF << 52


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

    def features(self, point: Vector) -> Vector | None:
        """The z that a point stands for, or None if it lies outside. Not for inputs."""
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
