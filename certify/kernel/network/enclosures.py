"""Values in integers, exact or to within a radius."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from certify.kernel.integers import Integers

# Digits below this share of the radius are dropped.
KEPT_OF_RADIUS = 256


class Effort(NamedTuple):
    # The binary places to keep; None keeps all.
    places: int | None = None
    # Whether long products may go through the BLAS, as whole numbers that float64 holds.
    use_floats: bool = False


class Enclosure(NamedTuple):
    """No entry of the true value is further than `radius` from `numerators / denominator`."""

    numerators: Integers
    denominator: int
    radius: Fraction = Fraction(0)

    @property
    def reach(self) -> Fraction:
        """At least the size of every true entry."""
        return Fraction(np.abs(self.numerators).max(), self.denominator) + self.radius

    def over(self, denominator: int) -> Integers:
        """The numerators over a multiple of the denominator."""
        factor = denominator // self.denominator
        return self.numerators if factor == 1 else self.numerators * factor

    def plus(self, other: "Enclosure") -> "Enclosure":
        common = math.lcm(self.denominator, other.denominator)
        return Enclosure(self.over(common) + other.over(common), common, self.radius + other.radius)

    def useful_places(self, most: int) -> int:
        if not self.radius:
            return most
        return min(most, math.floor(KEPT_OF_RADIUS / self.radius).bit_length())

    def shortened(self, places: int | None) -> "Enclosure":
        """With at most this many binary places."""
        if places is None or self.denominator <= (short := 1 << self.useful_places(places)):
            return self
        factor, rest = divmod(self.denominator, short)
        numerators = (
            self.numerators * short // self.denominator if rest else self.numerators // factor
        )
        return Enclosure(numerators, short, Fraction(math.ceil(self.radius * short) + 1, short))


def side_by_side(parts: Sequence[Enclosure]) -> Enclosure:
    common = math.lcm(*(part.denominator for part in parts))
    numerators = np.concatenate([part.over(common) for part in parts])
    return Enclosure(numerators, common, max(part.radius for part in parts))
