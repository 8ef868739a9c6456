"""A target as the search sees it: rows of about one size, in floats."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.integers import Integers, Ratios, integers
from certify.kernel.network.target import Target
from certify.search.network.executions import Execution
from certify.search.network.passes import Passes

# The bits that a leaf's integers keep of the floats that they come from.
BITS = 60
# In a network with more products, an exact pass is left to the checker, which makes it anyway.
PRODUCTS_TO_CONFIRM = 2**20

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

    @cached_property
    def constraints(self) -> Mask:
        """The weak rows on the inputs alone. They may be equations, so no lead is asked of them."""
        target = self.target
        on_inputs = ~target.strict & ~self.rows[:, : target.network.sizes[-1]].any(axis=1)
        return on_inputs & np.isin(target.cases, target.cases[~on_inputs])

    @cached_property
    def _rows_by_case(self) -> Indices:
        """Filled up with -1."""
        cases, count = self.target.cases, self.target.case_count
        order, sizes = np.argsort(cases, kind="stable"), np.bincount(cases, minlength=count)
        table = np.full((count, max(1, sizes.max())), -1)
        table[np.arange(table.shape[1]) < sizes[:, None]] = order
        return table

    def row_values(self, points: Floats, features: Floats) -> Floats:
        """A constraint that holds counts as infinite."""
        on_features, on_inputs = np.split(self.rows[:, :-1], [features.shape[1]], axis=1)
        values = features @ on_features.T + self.rows[:, -1]
        values += points @ on_inputs.T if on_inputs.size else 0
        values = np.nan_to_num(values, nan=-np.inf)
        return np.where(self.constraints & (values >= 0), np.inf, values)

    def case_leads(self, values: Floats) -> Floats:
        """Points by cases: the least of the scaled rows."""
        padded = np.pad(values, ((0, 0), (0, 1)), constant_values=np.inf)
        return padded[:, self._rows_by_case].min(axis=2)

    def leads(self, points: Floats) -> Floats:
        """In the best case."""
        features = Execution(self.passes, points).features
        return self.case_leads(self.row_values(points, features)).max(axis=1)

    def terms(self, point: Floats) -> float:
        """How large the numbers are that a scaled row is the sum of, at one point."""
        (features,) = np.abs(Execution(self.passes, point[None]).features)
        sums = np.abs(self.rows[:, : len(features)]) @ features + np.abs(self.rows[:, -1])
        scale = 2.0 ** min(self.target.denominator.bit_length() - min(self.exponents), 900)
        return float(sums[~self.constraints].max()) + self.bias_size * scale

    def is_met(self, point: Ratios) -> bool:
        return self.target.contains(point) and self.target.failing(point) is None

    def best_of(self, points: Floats, leads: Floats) -> Ratios | None:
        """The point with the greatest lead, if it meets the goal."""
        point, lead = points[leads.argmax()], leads.max()
        if lead < 0 or (lead == 0 and self.target.strict.all()):
            return None
        is_plain = self.passes.products > PRODUCTS_TO_CONFIRM and lead > 2.0**-30 * self.terms(
            point
        )
        exact = self._into_the_box(integers(point))
        return exact if (is_plain and self.target.contains(exact)) or self.is_met(exact) else None

    def _into_the_box(self, point: Ratios) -> Ratios:
        """An input that is fixed at a decimal, such as 0.1, has no float."""
        if not self.target.exact_box or self.target.contains(point):
            return point
        (x, q), (ends, p) = point, self.target.exact_box
        return np.clip(x * p, ends[:, 0] * q, ends[:, 1] * q), p * q

    def raised_by(self, lead: float) -> "Goal":
        """The goal that every scaled row on the features exceeds `lead`."""
        rows, denominator = self.target.rows << BITS, self.target.denominator << BITS
        on_features = self.rows[:, : self.target.network.sizes[-1]].any(axis=1)
        rows[on_features, -1] -= int(lead * 2.0**BITS) << self.exponents[on_features]
        return replace(self, target=replace(self.target, rows=rows, denominator=denominator))

    def whole_weights(self, rows: Indices, weights: Floats, scale: Floats | float) -> Integers:
        """Weights on some of the scaled rows, as integers on the exact ones."""
        return _whole(weights * scale) << (self._common_exponent - self.exponents[rows])

    def whole_multipliers(self, multipliers: Floats, scale: Floats | float) -> Integers:
        """On the scale of `whole_weights`."""
        return (_whole(multipliers * scale) << self._common_exponent) // self.target.denominator

    @cached_property
    def _common_exponent(self) -> int:
        return max([self.target.denominator.bit_length(), *self.exponents])
