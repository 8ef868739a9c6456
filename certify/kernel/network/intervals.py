"""Interval arithmetic on parts of the box, and the noise of each step, which depends on it.

In floats every end that may be rounded is moved outwards by more than that, so these intervals
contain the exact ones, and this noise is at least the exact noise.
"""

from typing import NamedTuple

import numpy as np

from certify.kernel.floats import EPSILON_64, Floats, same_number, size
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import LOWER, UPPER, Bend, Ends, Rectifier
from certify.kernel.network.curves import Curve
from certify.kernel.network.gathering import Gather
from certify.kernel.network.graph import Network, Step
from certify.kernel.network.linear import Linear
from certify.kernel.network.numbers import Numbers, is_exact, joined, like

# What one operation in float32 may add to an error, as a share of the terms: 9/8 of its unit.
ROUNDING = 9 * 2.0**-27
# Operations that any step may take besides its sum: a bias, a folded BatchNorm, a rounded weight.
SPARE_OPERATIONS = 8
# How far a runtime's curve may be off, as a share of 1 + |z|.
CURVE_ERROR = 2.0**-18
# Makes a flush to zero a relative error.
LEAST_TERM = 2.0**-100
# Past these, float32 could overflow, or its errors compound.
MOST_TERMS, MOST_OPERATIONS = 2.0**126, 2**20


class Sums(NamedTuple):
    """Since the last bend: the size of a value's terms, and the operations that they passed."""

    terms: Numbers
    operations: int


class Intervals:
    """Values are worked out in order, as far as they are asked for."""

    def __init__(self, network: Network, box: Numbers, ranges: Floats) -> None:
        self.network, self.ranges, self._box = network, ranges, box
        self._ends: list[Ends] = [self._outwards((box[..., LOWER], box[..., UPPER]))]
        self._noise: list[Numbers | None] = [None]
        self._largest = like(box, np.zeros((len(box), 1)))
        self.sums = [self._afresh(self._ends[0])] if network.float32 else []

    def ends(self, value: int) -> Ends:
        for k in range(len(self._ends), value + 1):
            self._follow(k, self.network.step(k))
        return self._ends[value]

    def unit_ends(self, bend: int) -> Ends:
        """A zero is exact here. Keeping it decides the many maxima of ReLUs that are off."""
        low, high = ends = self.network.bend(bend).unit_ends(self._read(self.network.step(bend)))
        lower, higher = self._outwards(ends)
        return np.where(low == 0, low, lower), np.where(high == 0, high, higher)

    def noise(self, value: int) -> Numbers | None:
        """How far each entry may be from what its step should give. None stands for 0."""
        if not self.network.float32:
            return self._grid_noise(self.network.step(value))
        self.ends(value)
        return self._noise[value]

    def _grid_noise(self, step: Step) -> Numbers | None:
        if not isinstance(step.operator, Round):
            return None
        return like(self._box, np.full((1, step.size), step.operator.step))

    def _read(self, step: Step) -> Ends:
        lows, highs = zip(*map(self.ends, step.reads), strict=True)
        return joined(lows), joined(highs)

    def _follow(self, k: int, step: Step) -> None:
        operator, noise = step.operator, self._grid_noise(step)
        if isinstance(operator, Bend):
            units = self._within(self.unit_ends(k), self.ranges[:, self.network.units[k]])
            ends = operator.output_ends(self._read(step), units)
            only_selects = isinstance(operator, Rectifier) and same_number(operator.leak, 0)
            ends = ends if only_selects else self._outwards(ends)
            if self.network.float32:
                noise = self._bend_noise(step, units)
        else:
            assert isinstance(operator, Linear)
            ends = self._image(operator, *self._read(step))
            if self.network.float32:
                noise = self._linear_noise(step, operator, noise)
        if noise is not None:
            ends = self._outwards((ends[LOWER] - noise, ends[UPPER] + noise))
        if self.network.float32 and isinstance(operator, Bend):
            self.sums.append(self._afresh(ends))
        self._ends.append(ends)
        self._noise.append(noise)

    def _image(self, operator: Linear, low: Numbers, high: Numbers) -> Ends:
        if isinstance(operator, Gather) and operator.only_selects:
            return operator.times(low), operator.times(high)
        middle = operator.times((low + high) / 2) + like(low, operator.bias)
        radius = operator.magnitudes.times((high - low) / 2)
        if not is_exact(low):
            terms = size(operator.magnitudes.times(size(low) + size(high)) + np.abs(operator.bias))
            radius = radius + _share(operator.fan_in) * terms
        return middle - radius, middle + radius

    def _within(self, ends: Ends, ranges: Floats) -> Ends:
        """Cut to the ranges, whose ends may be infinite."""
        finite = np.isfinite(ranges)
        limits = like(self._box, np.where(finite, ranges, 0))
        low = np.where(finite[..., LOWER], np.maximum(ends[LOWER], limits[..., LOWER]), ends[LOWER])
        high = np.where(
            finite[..., UPPER], np.minimum(ends[UPPER], limits[..., UPPER]), ends[UPPER]
        )
        return low, high

    def _outwards(self, ends: Ends) -> Ends:
        low, high = ends
        if is_exact(low):
            return ends
        return low - _share(0) * size(low), high + _share(0) * size(high)

    def _upwards(self, positive: Numbers, terms: int = 0) -> Numbers:
        return positive if is_exact(positive) else size(positive) * (1 + _share(terms))

    def _bend_noise(self, step: Step, units: Ends) -> Numbers | None:
        rounding, error, least = like(self._box, [ROUNDING, CURVE_ERROR, LEAST_TERM])
        if isinstance(step.operator, Curve):
            return self._upwards(error * (1 + _magnitude(units)))
        if step.rounds and isinstance(step.operator, Rectifier):
            return self._upwards(SPARE_OPERATIONS * rounding * (_magnitude(units) + least))
        return None

    def _linear_noise(
        self, step: Step, operator: Linear, on_grid: Numbers | None
    ) -> Numbers | None:
        """Linear steps in a row may be computed in any order, and be multiplied out."""
        rounding, least = like(self._box, [ROUNDING, LEAST_TERM])
        read = [self.sums[value] for value in step.reads]
        shifts = operator.magnitudes.bias if step.bias_terms is None else step.bias_terms
        terms = operator.magnitudes.times(joined([sums.terms for sums in read])) + like(
            self._box, shifts
        )
        terms = self._upwards(terms + least * (1 + self._largest), operator.fan_in)
        operations, noise = max(sums.operations for sums in read), on_grid
        if step.rounds:
            operations += operator.fan_in + SPARE_OPERATIONS
            noise = self._upwards(operations * rounding * terms + (0 if noise is None else noise))
        self.sums.append(
            self._noted(terms if noise is None else self._upwards(terms + noise), operations)
        )
        return noise

    def _afresh(self, ends: Ends) -> Sums:
        return self._noted(self._upwards(_magnitude(ends) + like(self._box, [LEAST_TERM])), 0)

    def _noted(self, terms: Numbers, operations: int) -> Sums:
        self._largest = np.maximum(self._largest, terms.max(axis=1, keepdims=True))
        return Sums(terms, operations)

    def fit_float32(self) -> bool:
        self.ends(self.network.output)
        few = max(sums.operations for sums in self.sums) <= MOST_OPERATIONS
        return few and bool((self._largest <= like(self._box, [MOST_TERMS])).all())


def _magnitude(ends: Ends) -> Numbers:
    return np.maximum(np.maximum(-ends[LOWER], ends[UPPER]), 0)


def _share(terms: int) -> float:
    """Twice the relative error in float64 of a sum of so many terms, and of a few steps more."""
    return 2 * (terms + 16) * EPSILON_64
