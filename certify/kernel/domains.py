"""The sets of features z that a head is asked about.

A domain is a set of *points* with a map from them to features. It owns its test of membership, that
map, and its support function.
"""

import math
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.arrays import MAX_FEATURES, Arrays, Value
from certify.kernel.errors import InputError, require
from certify.kernel.floats import RANGE_64, Floats, Mask, frozen_vector, ordinals, positive_number
from certify.kernel.integers import Ceiling, Integers, Ratios, fraction, integers


class Domain(Value):
    """By default the points are the features themselves."""

    point_name: ClassVar[str] = "z"
    # Whether a point's mean is subtracted before anything else.
    centred: ClassVar[bool] = False
    # A point's size, if the points are a network's inputs.
    inputs: int | None = None

    @classmethod
    def read(cls, arrays: Arrays, features: int) -> Self:
        raise NotImplementedError

    @property
    def version(self) -> int:
        """The first format that can hold it."""
        return 1

    @property
    def radius_squared(self) -> Fraction | None:
        """The bound on a point's squared norm, if that is what defines the domain."""
        return None

    def ends(self, features: int) -> tuple[Floats, Floats]:
        """The bounds on a point's entries, if those are what define the domain."""
        return np.full(features, -np.inf), np.full(features, np.inf)

    def with_radius(self, radius: float) -> "Domain":
        """The same domain with another bound on the norm of its points."""
        raise InputError(f"the {self} has no radius")

    def sized(self, features: int) -> "Domain":
        """The same domain, written out for a head of this width."""
        return self

    def vouched_for(self, known: Collection["Domain | None"]) -> bool:
        """Whether whatever it claims about the model agrees with one of the `known` domains."""
        return True

    def contains(self, point: Ratios) -> bool:
        raise NotImplementedError

    def surely_contains(self, points: Floats, errors: Floats) -> Mask:
        """The float filter, for centred points whose entries are within a fifth of `errors`."""
        raise NotImplementedError

    def features(self, point: Ratios) -> Ratios:
        """The z that a point stands for."""
        return point

    def gain_and_shift(self, features: int) -> tuple[Floats, Floats]:
        """The same map in floats: z is `gain * centre(point) + shift`."""
        return np.ones(features), np.zeros(features)

    def centre(self, vectors: Floats) -> Floats:
        return vectors - vectors.mean(axis=-1, keepdims=True) if self.centred else vectors

    def pull_back(self, rows: Ratios) -> Ratios:
        """Affine functions `(a, β)` of z, as functions of the point."""
        return rows

    def support(self, direction: Integers) -> Ceiling | None:
        """The supremum over points of the product with a pulled-back a; None if infinite."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, init=False)
class Between(Domain):
    """The points whose entries each lie between two ends."""

    entry_name: ClassVar[str]
    lower: Floats
    upper: Floats
    # The index of ends that came as a pandas Series. It is matched before anything is proved.
    names: tuple[str, ...] | None = None

    def __init__(self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> None:
        names = [tuple(ends.keys()) for ends in (lower, upper) if hasattr(ends, "keys")]
        names = [each for each in names if all(isinstance(name, str) for name in each)]
        require(len(set(names)) < 2, "the two bounds have different names, or another order")
        low = frozen_vector(lower, "the lower bound", infinite=True)
        high = frozen_vector(upper, "the upper bound", infinite=True)
        require(
            len(low) == len(high) or 1 in (len(low), len(high)),
            f"there are {len(low)} lower bounds but {len(high)} upper bounds",
        )
        size = len(high) if len(low) == 1 else len(low)
        low, high = np.broadcast_to(low, size), np.broadcast_to(high, size)
        empty = (ordinals(low) > ordinals(high)) | (low == np.inf) | (high == -np.inf)
        if empty.any():
            j = int(empty.argmax())
            where = f" for {self.entry_name} {j}" if size > 1 else ""
            raise InputError(
                f"the box is empty{where}: no number is at least the lower bound "
                f"{_short(low[j])} and at most the upper bound {_short(high[j])}"
            )
        vars(self).update(lower=low, upper=high, names=names[0] if names else None)

    def arrays(self) -> dict[str, Floats]:
        return {"lower": self.lower, "upper": self.upper}

    def sized(self, features: int) -> Self:
        require(
            len(self.lower) in (1, features),
            f"there are {len(self.lower)} bounds for {features} {self.entry_name}s",
        )
        sized = type(self)(*(np.broadcast_to(x, features) for x in (self.lower, self.upper)))
        vars(sized).update(names=self.names)
        return sized

    def contains(self, point: Ratios) -> bool:
        numerators, q = point
        return _at_most(numerators, q, self.upper) and _at_most(-numerators, q, -self.lower)

    def __str__(self) -> str:
        ends = np.array([self.lower, self.upper])
        with np.errstate(over="ignore"):
            narrow = ends.astype(np.float32)
        wide, short = (
            "box from {} to {}".format(*(_span(side, self.entry_name) for side in both))
            for both in (ends, narrow)
        )
        # Bounds that were taken from float32 data are 4.3, and not 4.300000190734863.
        is_float32 = np.array_equal(ends, narrow) and len(short) < len(wide)
        return f"{short}, in float32" if is_float32 else wide


class Box(Between):
    """Every z with lower ≤ z ≤ upper. An end is a number or d numbers. `Box()` is unbounded."""

    kind, entry_name = "box", "feature"

    @classmethod
    def read(cls, arrays: Arrays, features: int) -> Self:
        return cls(*(arrays.take(f"domain.{end}", "F64", features) for end in ("lower", "upper")))

    def ends(self, features: int) -> tuple[Floats, Floats]:
        return np.broadcast_to(self.lower, features), np.broadcast_to(self.upper, features)

    def surely_contains(self, points: Floats, errors: Floats) -> Mask:
        error = errors[:, None]
        return np.all((points - error > self.lower) & (points + error < self.upper), axis=1)

    def support(self, direction: Integers) -> Ceiling | None:
        moving = direction != 0
        ends = np.where(direction > 0, self.upper, self.lower)[moving]
        if not np.isfinite(ends).all():
            return None
        corner, q = integers(ends)
        return Ceiling(Fraction(sum(direction[moving] * corner), q), Fraction(0))

    def __str__(self) -> str:
        unbounded = np.isinf(self.lower).all() and np.isinf(self.upper).all()
        return "unbounded" if unbounded else super().__str__()


class InputBox(Between):
    """Every flattened input x with lower ≤ x ≤ upper. An end is one finite number, or one each."""

    kind, point_name, entry_name, version = "inputs", "x", "input", 2

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        super().__init__(lower, upper)
        require(np.isfinite([self.lower, self.upper]).all(), "bounds on inputs must be finite")
        require(1 <= len(self.lower) <= MAX_FEATURES, "the number of inputs is not 1 to 2^20")
        vars(self).update(inputs=len(self.lower))

    @classmethod
    def read(cls, arrays: Arrays, features: int) -> Self:
        lower = arrays.take("domain.lower", "F64", None)
        return cls(lower, arrays.take("domain.upper", "F64", len(lower)))

    def features(self, point: Ratios) -> Ratios:
        raise TypeError("an input has features only in a network")

    def support(self, direction: Integers) -> Ceiling | None:
        """Rows that cancel need no layers. All others take the split rule."""
        return None if direction.any() else Ceiling(Fraction(0), Fraction(0))

    def __str__(self) -> str:
        return f"inputs in a {super().__str__()}"


class _Round(Domain):
    """The points whose norm, after centring, is at most a radius."""

    @property
    def radius_squared(self) -> Fraction:
        raise NotImplementedError

    def with_radius(self, radius: float) -> Self:
        other = copy(self)
        vars(other).update(radius=positive_number(radius, "the radius"))
        return other

    def contains(self, point: Ratios) -> bool:
        (centred, q), limit = self._centred(*point), self.radius_squared
        return bool(centred @ centred * limit.denominator <= limit.numerator * q * q)

    def surely_contains(self, points: Floats, errors: Floats) -> Mask:
        limit = float(min(self.radius_squared, Fraction(RANGE_64) ** 4))
        norms = np.sqrt(np.einsum("ij,ij->i", points, points))
        return (norms + math.sqrt(points.shape[1]) * errors) ** 2 < limit

    def support(self, direction: Integers) -> Ceiling:
        return Ceiling(Fraction(0), self.radius_squared * (direction @ direction))

    def _centred(self, vectors: Integers, q: int) -> Ratios:
        if not self.centred:
            return vectors, q
        d = vectors.shape[-1]
        return d * vectors - vectors.sum(axis=-1, keepdims=True), d * q


@dataclass(frozen=True, eq=False)
class Ball(_Round):
    """Every z with ‖z‖₂ ≤ radius."""

    kind = "ball"
    radius: float

    def __post_init__(self) -> None:
        vars(self).update(radius=positive_number(self.radius, "the radius"))

    @classmethod
    def read(cls, arrays: Arrays, features: int) -> Self:
        return cls(arrays.take("domain.radius", "F64", 1))

    def arrays(self) -> dict[str, Floats]:
        return {"radius": np.array([self.radius])}

    @property
    def radius_squared(self) -> Fraction:
        return fraction(self.radius) ** 2

    def __str__(self) -> str:
        return f"ball of radius {_short(self.radius)}"


@dataclass(frozen=True, eq=False, init=False)
class NormRange(_Round):
    """Every z = gain ⊙ u + shift that a normalising layer can put out."""

    point_name = "u"
    gain: Floats
    shift: Floats
    # A bound on ‖u‖ in place of the layer's own, which is √d.
    radius: float | None

    def __init__(self, gain: ArrayLike, shift: ArrayLike | None = None) -> None:
        gains = frozen_vector(gain, "the norm's gain")
        shifts = frozen_vector(np.zeros(len(gains)) if shift is None else shift, "the norm's shift")
        require(
            len(shifts) == len(gains), f"the norm has {len(gains)} gains but {len(shifts)} shifts"
        )
        vars(self).update(gain=gains, shift=shifts, radius=None)

    @classmethod
    def read(cls, arrays: Arrays, features: int) -> Self:
        own = cls(*(arrays.take(f"domain.{name}", "F64", features) for name in ("gain", "shift")))
        if "domain.radius" not in arrays.left:
            return own
        return own.with_radius(arrays.take("domain.radius", "F64", 1))

    def arrays(self) -> dict[str, Floats]:
        bound = {} if self.radius is None else {"radius": np.array([self.radius])}
        return {"gain": self.gain, "shift": self.shift, **bound}

    @property
    def version(self) -> int:
        return 1 if self.radius is None else 2

    @property
    def radius_squared(self) -> Fraction:
        return Fraction(len(self.gain)) if self.radius is None else fraction(self.radius) ** 2

    def sized(self, features: int) -> "NormRange":
        require(
            len(self.gain) == features,
            f"the norm has {len(self.gain)} gains for {features} features",
        )
        return self

    def vouched_for(self, known: Collection[Domain | None]) -> bool:
        return self in known or type(self)(self.gain, self.shift) in known

    def features(self, point: Ratios) -> Ratios:
        u, q = self._centred(*point)
        (gain, shift), denominator = integers([self.gain, self.shift])
        return gain * u + shift * q, denominator * q

    def gain_and_shift(self, features: int) -> tuple[Floats, Floats]:
        return self.gain, self.shift

    def pull_back(self, rows: Ratios) -> Ratios:
        table, denominator = rows
        (gain, shift), q = integers([self.gain, self.shift])
        a, beta = table[:, :-1], table[:, -1]
        slopes, factor = self._centred(a * gain, 1)
        return np.column_stack([slopes, (a @ shift + beta * q) * factor]), denominator * q * factor

    def __str__(self) -> str:
        name, d = "LayerNorm" if self.centred else "RMSNorm", len(self.gain)
        bound = f"√{d} ≈ {d**0.5:.4g}" if self.radius is None else _short(self.radius)
        return f"{name} range, ‖u‖ ≤ {bound}"


class RMSNormRange(NormRange):
    """Every z = gain ⊙ u + shift with ‖u‖² ≤ d."""

    kind = "rmsnorm"


class LayerNormRange(NormRange):
    """Every z = gain ⊙ (u - mean u) + shift with ‖u - mean u‖² ≤ d."""

    kind = "layernorm"
    centred = True


def _at_most(numerators: Integers, q: int, ends: Floats) -> bool:
    finite = np.isfinite(ends)
    limits, denominator = integers(ends[finite])
    return bool((numerators[finite] * denominator <= limits * q).all())


def _short(value: float) -> str:
    return repr(float(str(value))).removesuffix(".0")


def _span(ends: Floats, entry_name: str) -> str:
    low, high = _short(ends.min()), _short(ends.max())
    if low == high:
        return low
    few = len(ends) <= 4
    return f"({', '.join(map(_short, ends))})" if few else f"[{low} … {high}, by {entry_name}]"
