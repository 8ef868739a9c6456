"""Exact numbers. No float is computed with here."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certify.kernel.floats import widen

# An array of Python integers, which neither round nor overflow.
Integers = NDArray[Any]
# Numerators over one positive denominator.
Ratios = tuple[Integers, int]


def integers(values: ArrayLike) -> Ratios:
    """Finite floats as integers over one power of two."""
    odd, shifts, denominator = dyadic(values)
    return odd.astype(object) << shifts.astype(object), denominator


def dyadic(values: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """Finite floats as `(odd << shifts) / denominator`, read from their bits."""
    bits = widen(np.asarray(values)).view(np.int64)
    field = (bits >> 52) & 0x7FF
    if (field == 0x7FF).any():
        raise ValueError("only finite numbers have an exact value")
    significand = (bits & (2**52 - 1)) + np.where(field > 0, 2**52, 0)
    # Dropping trailing zero bits keeps the integers short.
    zeros = np.bitwise_count(~significand & (significand - 1)).astype(np.int64)
    exponent = np.where(significand > 0, np.maximum(field, 1) - 1075 + zeros, 0)
    odd = np.where(bits < 0, -1, 1) * (significand >> zeros)
    lowest = int(exponent.min(initial=0))
    return odd, exponent - lowest, 1 << -lowest


def fraction(value: float) -> Fraction:
    numerators, denominator = integers([value])
    return Fraction(numerators[0], denominator)


def whole(*numbers: object) -> bool:
    """NumPy's integers overflow and floats round, so only Python's own will do."""
    return set(map(type, numbers)) <= {int}


@dataclass(frozen=True)
class Ceiling:
    """The number `linear + √square`."""

    linear: Fraction
    square: Fraction

    def at_most(self, level: Fraction) -> bool:
        return self.linear <= level and self.square <= (level - self.linear) ** 2

    def below(self, level: Fraction) -> bool:
        return self.linear < level and self.square < (level - self.linear) ** 2
