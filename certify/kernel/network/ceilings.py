"""Back-substitution: a ceiling on an affine function of a network's values, on part of the box.

The same code is the exact rule, on fractions, and its filter, on floats.
docs/network-certificate.md derives both.
"""

from typing import NamedTuple

import numpy as np

from certify.kernel.floats import EPSILON_64, RANGE_64, Floats, Indices, Mask, size
from certify.kernel.network.bends import LOWER, UPPER, Lines
from certify.kernel.network.graph import INPUT, Network
from certify.kernel.network.linear import Linear, Matrix
from certify.kernel.network.numbers import Numbers, fractions, joined, like


class Functions(NamedTuple):
    """Function i is `offsets[i]` plus, for some of the network's values, `rows[value][i]` on it."""

    rows: dict[int, Numbers]
    offsets: Numbers

    def magnitudes(self) -> "Functions":
        return Functions({k: np.abs(rows) for k, rows in self.rows.items()}, np.abs(self.offsets))

    def exactly(self, some: Indices | slice = slice(None)) -> "Functions":
        rows = {value: fractions(rows[some]) for value, rows in self.rows.items()}
        return Functions(rows, fractions(self.offsets[some]))


def unit_functions(network: Network, bend: int, units: Indices, signs: Floats) -> Functions:
    """`sign * z` for some units z of the step that makes the value `bend`."""
    step, rows = network.step(bend), dict[int, Numbers]()
    before = network.step(step.reads[0]) if step.reads[0] != INPUT else None
    if before and isinstance(dense := before.operator, Matrix) and len(dense.weights) == step.size:
        # A row of the matrix is had without a product.
        network.hand_back(dense.weights[units] * signs[:, None], before, rows)
        return Functions(rows, dense.bias[units] * signs)
    chosen = np.zeros((len(units), step.size))
    chosen[np.arange(len(units)), units] = signs
    network.hand_back(chosen, step, rows)
    return Functions(rows, np.zeros(len(units)))


class Relaxation:
    """Some parts of the box, each with lines in place of its bends."""

    def __init__(self, network: Network, box: Numbers, ranges: Floats) -> None:
        """Both are parts by variables by ends. `box` has the inputs, in the numbers to work in."""
        self.network, self.box, self.ranges = network, box, ranges
        self._lines: dict[int, Lines] = {}

    def lines(self, bend: int) -> Lines:
        if bend not in self._lines:
            ranges = self.ranges[:, self.network.units[bend]]
            self._lines[bend] = self.network.bend(bend).lines(ranges, self.box)
        return self._lines[bend]

    def ceilings(
        self, parts: Indices, functions: Functions, multipliers: Numbers | None = None
    ) -> Numbers:
        """For each function on its own part. Multipliers are functions by variables by sides."""
        network, pending, offsets = self.network, dict(functions.rows), functions.offsets
        while (value := max(pending)) != INPUT:
            step, rows = network.step(value), pending.pop(value)
            if isinstance(step.operator, Linear):
                rows, added = step.operator.pull_back(rows), rows @ like(rows, step.operator.bias)
            else:
                lines = Lines(*(_of_parts(line, parts) for line in self.lines(value)))
                own = None if multipliers is None else multipliers[:, network.units[value]]
                rows, added = step.operator.substitute(rows, lines, own)
            offsets = offsets + added
            network.hand_back(rows, step, pending)
        rows, box = pending[INPUT], _of_parts(self.box, parts)
        return offsets + np.maximum(rows * box[..., LOWER], rows * box[..., UPPER]).sum(axis=1)


def _of_parts(values: Numbers, parts: Indices) -> Numbers:
    return values if len(values) == 1 else values[parts]


class Slack:
    """By how much a relaxation in floats may be off."""

    def __init__(self, relaxation: Relaxation, combined: int) -> None:
        """Each function is a sum of at most `combined` rows."""
        self.relaxation, network = relaxation, relaxation.network
        self.tolerance = 2 * (_operations(network) + combined) * EPSILON_64
        # By value and then by part: at least its size, whichever lines and corner are taken.
        self._sizes = [size(relaxation.box).max(axis=2)]

    def sizes(self, value: int) -> Floats:
        network, ranges = self.relaxation.network, self.relaxation.ranges
        for k in range(len(self._sizes), value + 1):
            operator, read = network.step(k).operator, self.of_units(k)
            if isinstance(operator, Linear):
                of_value = size(operator.magnitudes.forward(read))
            else:
                own_ranges, lines = ranges[:, network.units[k]], self.relaxation.lines(k)
                of_value = operator.output_sizes(read, own_ranges, lines)
            self._sizes.append(of_value)
        return self._sizes[value]

    def of_units(self, value: int) -> Floats:
        """The sizes of what a step reads."""
        return joined([self.sizes(k) for k in self.relaxation.network.step(value).reads])

    def of(self, parts: Indices, terms: Functions, multipliers: Floats | None = None) -> Floats:
        """`terms` sums the magnitudes of what each number of the functions was computed from."""
        total = terms.offsets
        for value, rows in terms.rows.items():
            total = total + np.vecdot(rows + 1 / RANGE_64, _of_parts(self.sizes(value), parts))
        if multipliers is not None:
            for bend, units in self.relaxation.network.units.items():
                both = _of_parts(self.sizes(bend) + self.of_units(bend), parts)
                total = total + np.vecdot(multipliers[:, units].sum(axis=2), both)
        largest = np.max([sizes.max(axis=1) for sizes in self._sizes], axis=0)
        return np.where(largest[parts] < np.inf, self.tolerance * size(total, RANGE_64**2), np.inf)

    def surely_negative(
        self, parts: Indices, functions: Functions, terms: Functions, multipliers: Floats | None
    ) -> Mask:
        """The filter: where the exact ceiling is certainly below zero."""
        ceilings = self.relaxation.ceilings(parts, functions, multipliers)
        return np.asarray(ceilings < -self.of(parts, terms, multipliers))


def _operations(network: Network) -> int:
    """The most that any term of a ceiling passes through."""
    linear = (step.operator for step in network.steps if isinstance(step.operator, Linear))
    in_products = sum(operator.fan_out for operator in linear)
    in_offsets = sum(step.size + len(step.reads) + 24 for step in network.steps)
    return network.inputs + 16 + in_products + in_offsets
