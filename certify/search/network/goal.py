"""A target as the search sees it: rows of about one size, in floats."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import Integers, Ratios, integers
from certify.kernel.network.forward import exact_features
from certify.kernel.network.target import Target
from certify.search.network.passes import Passes

# The bits that a leaf's integers keep of the floats that they come from.
BITS = 60

_whole = np.frompyfunc(int, 1, 1)


@dataclass(frozen=True, eq=False)
class Goal:
    target: Target
    passes: Passes
    # The size of the biases that cancel in the rows, which float32 inference rounds all the same.
    bias_size: float = 0.0

    @cached_property
    def exponents(self) -> Integers:
        """The power of two that brings each row's a to about 1. Gradient steps need that."""
        rows = np.abs(self.target.rows)
        largest, offsets = rows[:, :-1].max(axis=1), rows[:, -1]
        sizes = np.where(largest > 0, np.maximum(largest, offsets >> BITS), offsets)
        return np.array([(size or self.target.denominator).bit_length() for size in sizes], object)

    @cached_property
    def rows(self) -> Floats:
        return (self.target.rows / (1 << self.exponents)[:, None]).astype(float)

    def leads(self, points: Floats) -> Floats:
        """The least of the scaled rows, at each point."""
        features = self.target.network.features(points)
        return (features @ self.rows[:, :-1].T + self.rows[:, -1]).min(axis=1)

    def terms(self, point: Floats) -> float:
        """How large the numbers are that a scaled row is the sum of, at one point."""
        features = np.append(self.target.network.features(point[None]), 1)
        scale = 2.0 ** min(self.target.denominator.bit_length() - min(self.exponents), 900)
        return float((np.abs(self.rows) @ np.abs(features)).max()) + self.bias_size * scale

    def is_met(self, point: Ratios) -> bool:
        features, denominator = exact_features(self.target.network, point)
        return bool(
            (self.target.rows @ np.append(features, np.array(denominator, object)) > 0).all()
        )

    def met_at(self, floats: Floats) -> Ratios | None:
        point = integers(floats)
        return point if self.is_met(point) else None

    def raised_by(self, lead: float) -> "Goal":
        """The goal that every scaled row exceeds `lead`."""
        rows, denominator = self.target.rows << BITS, self.target.denominator << BITS
        rows[:, -1] -= int(lead * 2.0**BITS) << self.exponents
        return replace(self, target=replace(self.target, rows=rows, denominator=denominator))

    def whole_weights(self, rows: Indices, weights: Floats, scale: float) -> Integers:
        """Weights on some of the scaled rows, as integers on the exact ones."""
        return _whole(weights * scale) << (self._common_exponent - self.exponents[rows])

    def whole_multipliers(self, multipliers: Floats, scale: float) -> Integers:
        """On the scale of `whole_weights`."""
        return (_whole(multipliers * scale) << self._common_exponent) // self.target.denominator

    @cached_property
    def _common_exponent(self) -> int:
        return max(self.target.denominator.bit_length(), *self.exponents)
