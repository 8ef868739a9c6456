"""The sets of features z that a head is asked about."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.errors import InputError
from certify.kernel.floats import (
    Floats,
    canonical_bytes,
    frozen_vector,
    ordinals,
    positive_number,
)


class _Domain:
    """Domains are equal when their kinds and exact values are."""

    kind: ClassVar[str]

    def arrays(self) -> dict[str, Floats]:
        """The numbers that define the domain, under its constructor's names."""
        raise NotImplementedError

    def _key(self) -> tuple[object, ...]:
        return (self.kind, *map(canonical_bytes, self.arrays().values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Domain) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, eq=False)
class Ball(_Domain):
    """Every z with ‖z‖₂ ≤ radius."""

    kind = "ball"
    radius: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", positive_number(self.radius, "the radius"))

    def arrays(self) -> dict[str, Floats]:
        return {"radius": np.array([self.radius])}

    def sized(self, features: int) -> "Ball":
        return self

    def __str__(self) -> str:
        return f"ball of radius {_short(self.radius)}"


@dataclass(frozen=True, eq=False, init=False)
class Box(_Domain):
    """Every z with lower ≤ z ≤ upper. An end is a number or d numbers. `Box()` is unbounded."""

    kind = "box"
    lower: Floats
    upper: Floats

    def __init__(self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> None:
        low = frozen_vector(lower, "the lower bound", infinite=True)
        high = frozen_vector(upper, "the upper bound", infinite=True)
        if len(low) != len(high) and 1 not in (len(low), len(high)):
            raise InputError(f"there are {len(low)} lower bounds but {len(high)} upper bounds")
        size = len(high) if len(low) == 1 else len(low)
        low, high = np.broadcast_to(low, size), np.broadcast_to(high, size)
        empty = (ordinals(low) > ordinals(high)) | (low == np.inf) | (high == -np.inf)
        if empty.any():
            j = int(empty.argmax())
            where = f" for feature {j}" if size > 1 else ""
            raise InputError(
                f"the box is empty{where}: no number is at least the lower bound "
                f"{_short(low[j])} and at most the upper bound {_short(high[j])}"
            )
        object.__setattr__(self, "lower", low)
        object.__setattr__(self, "upper", high)

    def arrays(self) -> dict[str, Floats]:
        return {"lower": self.lower, "upper": self.upper}

    def sized(self, features: int) -> "Box":
        """The same box with both ends written out for every feature."""
        if len(self.lower) not in (1, features):
            raise InputError(f"there are {len(self.lower)} bounds for {features} features")
        return Box(np.broadcast_to(self.lower, features), np.broadcast_to(self.upper, features))

    def __str__(self) -> str:
        if np.isinf(self.lower).all() and np.isinf(self.upper).all():
            return "unbounded"
        return f"box from {_span(self.lower)} to {_span(self.upper)}"


@dataclass(frozen=True, eq=False, init=False)
class NormRange(_Domain):
    """Every z = gain ⊙ u + shift that a normalising layer can put out."""

    centred: ClassVar[bool]
    gain: Floats
    shift: Floats
    # Replaces √d as the bound on ‖u‖ while the critical radius is sought. Never certified.
    trial_radius: float | None = field(default=None, repr=False)

    def __init__(self, gain: ArrayLike, shift: ArrayLike | None = None) -> None:
        gains = frozen_vector(gain, "the norm's gain")
        shifts = frozen_vector(np.zeros(len(gains)) if shift is None else shift, "the norm's shift")
        if len(shifts) != len(gains):
            raise InputError(f"the norm has {len(gains)} gains but {len(shifts)} shifts")
        object.__setattr__(self, "gain", gains)
        object.__setattr__(self, "shift", shifts)

    def arrays(self) -> dict[str, Floats]:
        return {"gain": self.gain, "shift": self.shift}

    def sized(self, features: int) -> "NormRange":
        if len(self.gain) != features:
            raise InputError(f"the norm has {len(self.gain)} gains for {features} features")
        return self

    def __str__(self) -> str:
        name = "LayerNorm" if self.centred else "RMSNorm"
        return f"{name} range, ‖u‖ ≤ √{len(self.gain)} ≈ {len(self.gain) ** 0.5:.4g}"


class RMSNormRange(NormRange):
    """Every z = gain ⊙ u + shift with ‖u‖² ≤ d."""

    kind = "rmsnorm"
    centred = False


class LayerNormRange(NormRange):
    """Every z = gain ⊙ (u - mean u) + shift with ‖u - mean u‖² ≤ d."""

    kind = "layernorm"
    centred = True


Domain = Ball | Box | NormRange


def with_radius(domain: Ball | NormRange, radius: float) -> Ball | NormRange:
    """The same domain with another bound on the norm of its points."""
    if isinstance(domain, Ball):
        return Ball(radius)
    trial = type(domain)(domain.gain, domain.shift)
    object.__setattr__(trial, "trial_radius", positive_number(radius, "the radius"))
    return trial


def _short(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _span(ends: Floats) -> str:
    low, high = _short(ends.min()), _short(ends.max())
    if low == high:
        return low
    return (
        f"({', '.join(map(_short, ends))})" if len(ends) <= 4 else f"[{low} … {high}, by feature]"
    )
