"""The filter: by how much a ceiling in floats may be off. See docs/specification/split-rule.md."""

import numpy as np

from certify.kernel.floats import EPSILON_64, RANGE_64, Floats, Indices, Mask, size
from certify.kernel.network.ceilings import Functions, Relaxation, of_parts
from certify.kernel.network.graph import Network
from certify.kernel.network.linear import Linear
from certify.kernel.network.numbers import joined


class Slack:
    def __init__(self, relaxation: Relaxation, combined: int) -> None:
        """Each function is a sum of at most `combined` rows."""
        self.relaxation, self.network = relaxation, relaxation.network
        self.tolerance = 2 * (_operations(self.network) + combined) * EPSILON_64
        self._sizes = [size(relaxation.box).max(axis=2)]
        self._in_range = np.isfinite(self._sizes[0]).all(axis=1)

    def sizes(self, value: int) -> Floats:
        """By part: at least the value's size, whichever lines, noise and corner are taken."""
        for k in range(len(self._sizes), value + 1):
            operator, read = self.network.step(k).operator, self._read_by(k)
            if isinstance(operator, Linear):
                of_value = operator.magnitudes.times(read) + operator.magnitudes.bias
            else:
                lines = self.relaxation.lines(k)
                of_value = self.network.bend(k).output_sizes(read, self._ranges(k), lines)
            noise = self.relaxation.intervals.noise(k)
            self._sizes.append(size(of_value if noise is None else of_value + noise))
            self._in_range &= np.isfinite(self._sizes[k]).all(axis=1)
        return self._sizes[value]

    def of_units(self, bend: int) -> Floats:
        return self.network.bend(bend).unit_sizes(self._read_by(bend))

    def of_facts(self, bend: int) -> Floats:
        operator, ranges = self.network.bend(bend), self._ranges(bend)
        return operator.fact_sizes(self.of_units(bend), self.sizes(bend), ranges)

    def _read_by(self, value: int) -> Floats:
        return joined([self.sizes(k) for k in self.network.step(value).reads])

    def _ranges(self, bend: int) -> Floats:
        return self.relaxation.ranges[:, self.network.units[bend]]

    def of(self, parts: Indices, terms: Functions) -> Floats:
        """`terms` sums the magnitudes of what each number of the functions was computed from."""
        total = terms.offsets
        for value, rows in terms.rows.items():
            total = total + np.vecdot(rows + 1 / RANGE_64, of_parts(self.sizes(value), parts))
        if terms.multipliers is not None:
            for bend, units in self.network.units.items():
                both = terms.multipliers[:, units].sum(axis=2)
                total = total + np.vecdot(both, of_parts(self.of_facts(bend), parts))
        return np.where(self._in_range[parts], self.tolerance * size(total, RANGE_64**2), np.inf)

    def surely_negative(self, parts: Indices, functions: Functions, terms: Functions) -> Mask:
        """Where the exact ceiling is certainly below zero."""
        return np.asarray(self.relaxation.ceilings(parts, functions) < -self.of(parts, terms))


def _operations(network: Network) -> int:
    """The most that any term of a ceiling passes through."""
    linear = (step.operator for step in network.steps if isinstance(step.operator, Linear))
    in_products = sum(operator.fan_out for operator in linear)
    in_offsets = sum(step.size + len(step.reads) + 24 for step in network.steps)
    return network.inputs + 16 + in_products + in_offsets
