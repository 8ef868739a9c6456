"""The statement in well-scaled float coordinates, for the search alone.

A search point x stands for the domain's point `origin + stretch ⊙ x`. Balls and norm ranges
become the unit ball ("round"), and boxes stay boxes. Against rival i, class k has the *atom*
`(a, β)` of length 1 for which `a·x + β > 0` means that k wins by the margin.
"""

import math

import numpy as np

from certify.base.head import Head
from certify.kernel import exact
from certify.kernel.domains import Box, NormRange
from certify.kernel.floats import Floats, Indices, row_slices
from certify.kernel.statement import Statement

# Keeps a point on the sphere inside it after rounding.
INSIDE = 1 - 2.0**-32


class Geometry:
    @np.errstate(all="ignore")
    def __init__(self, head: Head, statement: Statement) -> None:
        self.head, self.statement = head, statement
        domain, d = statement.domain, head.shape[1]
        self.round = not isinstance(domain, Box)
        self.centred = isinstance(domain, NormRange) and domain.centred

        high, low = head.weights.max(axis=0), head.weights.min(axis=0)
        exponent = math.frexp(max(high.max(), -low.min()))[1]
        exponent = exponent if abs(exponent) > 30 else 0
        self.rows = np.ldexp(head.weights, -exponent) if exponent else head.weights
        spread = np.ldexp(high, -exponent, dtype=float) - np.ldexp(low, -exponent, dtype=float)
        bias = np.ldexp(head.bias, -exponent)
        need = np.ldexp(np.float64(statement.margin) / statement.scale, -exponent)

        if isinstance(domain, Box):
            self.origin = shift = np.clip(0.0, domain.lower, domain.upper)
        else:
            self.origin = np.zeros(d)
            shift = domain.shift if isinstance(domain, NormRange) else self.origin
        offsets = bias + self.times(shift) if shift.any() else bias
        offset_spread = np.ptp(offsets) + abs(need)

        if isinstance(domain, Box):
            # One unit of x moves the logits about as much as the offsets differ.
            natural = (offset_spread or 1.0) / np.where(spread > 0, spread, spread.max() or 1.0)
            stretch = np.minimum(natural, domain.upper - domain.lower)
            self.stretch = np.where(np.isfinite(stretch) & (stretch > 0), stretch, 1.0)
            self.lower = (domain.lower - self.origin) / self.stretch
            self.upper = (domain.upper - self.origin) / self.stretch
        else:
            square = exact.radius_squared(domain)
            radius = math.sqrt(square) if isinstance(domain, NormRange) else domain.radius
            self.stretch = np.full(d, radius)
            self.lower, self.upper = np.full(d, -np.inf), np.full(d, np.inf)
        gain = self.stretch * domain.gain if isinstance(domain, NormRange) else self.stretch

        # Up to a constant, the logits are `rows @ (gain * centre(x)) + offsets`, in this unit.
        self.unit = max(np.abs(gain * spread).max(), offset_spread) or 1.0
        self.gain, self.shift = gain / self.unit, shift / self.unit
        self.bias, self.need = bias / self.unit, need / self.unit
        self.offsets = (offsets - np.median(offsets)) / self.unit

    def times(self, z: Floats) -> Floats:
        """`rows @ z` in float64, without a float64 copy of the head."""
        parts = row_slices(len(self.rows), len(z), cells=2**16)
        return np.concatenate([self.rows[part].astype(float, copy=False) @ z for part in parts])

    def centre(self, vectors: Floats) -> Floats:
        return vectors - vectors.mean(axis=-1, keepdims=True) if self.centred else vectors

    def atoms(self, k: int, rivals: Indices) -> tuple[Floats, Floats]:
        """The rivals' atoms, and the lengths that they were divided by."""
        # Subtracting first keeps apart rows that differ only in their last bits.
        differences = self.rows[k].astype(float) - self.rows[rivals]
        beta = differences @ self.shift + (self.bias[k] - self.bias[rivals]) - self.need
        atoms = np.column_stack([self.centre(differences * self.gain), beta])
        lengths = np.linalg.norm(atoms, axis=1)
        lengths[lengths == 0] = 1
        return atoms / lengths[:, None], lengths

    def worst_rivals(self, k: int, x: Floats, count: int) -> Indices:
        """Up to `count` rivals of k with the largest logits at x."""
        logits = self.times(self.gain * self.centre(x)) + self.offsets
        rivals = np.flatnonzero(self.statement.competing)
        rivals = rivals[rivals != k]
        count = min(count, len(rivals))
        return rivals[np.argpartition(-logits[rivals], count - 1)[:count]]

    def support(self, v: Floats) -> float:
        """The supremum of v·x."""
        if self.round:
            return float(np.linalg.norm(v))
        return float(v[v != 0] @ np.where(v > 0, self.upper, self.lower)[v != 0])

    def points(self, x: Floats) -> Floats:
        """The domain's points for search points, moved inside if they are not."""
        x = np.nan_to_num(x.astype(float))
        domain = self.statement.domain
        if isinstance(domain, Box):
            return np.clip(
                np.nan_to_num(self.origin + self.stretch * x), domain.lower, domain.upper
            )
        lengths = np.linalg.norm(x, axis=-1, keepdims=True)
        return self.stretch * (x / np.maximum(1, lengths / INSIDE))
