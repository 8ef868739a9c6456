"""Back-substitution: a ceiling on an affine function of a network's values, on part of the box.

The same code is the exact rule, on fractions, and its filter, on floats.
docs/specification/split-rule.md derives both.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.network.bends import LOWER, UPPER, Facts, Lines, Rectifier
from certify.kernel.network.curves import Curve
from certify.kernel.network.graph import INPUT, Network
from certify.kernel.network.intervals import Intervals
from certify.kernel.network.linear import Linear, Matrix
from certify.kernel.network.numbers import Numbers, fractions, like


class Functions(NamedTuple):
    """Function i is `offsets[i]` plus, for some of the network's values, `rows[value][i]` on it."""

    rows: dict[int, Numbers]
    offsets: Numbers
    # Functions by variables, where any has one: the tilt of a lower line, or -1.
    tilts: Numbers | None = None
    # Functions by variables by sides, where any has one.
    multipliers: Numbers | None = None

    def magnitudes(self) -> "Functions":
        rows = {value: np.abs(rows) for value, rows in self.rows.items()}
        return self._replace(rows=rows, offsets=np.abs(self.offsets))

    def exactly(self, some: Indices | slice = slice(None)) -> "Functions":
        rows = {value: fractions(rows[some]) for value, rows in self.rows.items()}
        tilts = None if self.tilts is None else self.tilts[some]
        multipliers = None if self.multipliers is None else fractions(self.multipliers[some])
        return Functions(rows, fractions(self.offsets[some]), tilts, multipliers)


def unit_functions(network: Network, bend: int, units: Indices, signs: Floats) -> Functions:
    """`sign * z` for some units z of the step that makes the value `bend`."""
    step, rows = network.step(bend), dict[int, Numbers]()
    if len(step.reads) == 1 and step.reads[0] != INPUT and not network.float32:
        before = network.step(step.reads[0])
        if (
            isinstance(matrix := before.operator, Matrix)
            and len(matrix.weights) == before.size == step.size
            and len(before.reads) == 1
        ):
            # A row of the matrix is had without a sum or a product, either of which could round.
            weights = _signed(matrix.weights[units], signs[:, None])
            return Functions({before.reads[0]: weights}, _signed(matrix.bias[units], signs))
    chosen = np.zeros((len(units), step.size))
    chosen[np.arange(len(units)), units] = signs
    network.hand_back(network.bend(bend).on_read(chosen, 0), step, rows)
    return Functions(rows, np.zeros(len(units)))


def _signed(values: Floats, signs: Floats) -> Floats:
    """In place, and by their sign bits alone."""
    bits = values.view(np.uint64)
    bits ^= (signs < 0).astype(np.uint64) << 63
    return values


class Relaxation:
    """Some parts of the box, each with lines in place of its bends."""

    def __init__(
        self, network: Network, box: Numbers, ranges: Floats, stored: Floats | None = None
    ) -> None:
        """All are parts by variables. `box` has the inputs' ends, in the numbers to work in.

        `ranges` has the units' ends, and `stored` the lines of those of curves.
        """
        self.network, self.box, self.ranges = network, box, ranges
        self.stored = ranges[..., :0] if stored is None else stored
        self._lines: dict[int, Lines] = {}

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.network, self.box, self.ranges)

    def lines(self, bend: int) -> Lines:
        if bend not in self._lines:
            ranges, stored = (x[:, self.network.units[bend]] for x in (self.ranges, self.stored))
            self._lines[bend] = self.network.bend(bend).lines(ranges, stored, self.box)
        return self._lines[bend]

    def ceilings(self, parts: Indices, functions: Functions) -> Numbers:
        """For each function on its own part."""
        network, pending, offsets = self.network, dict(functions.rows), functions.offsets
        while (value := max(pending)) != INPUT:
            step, rows = network.step(value), pending.pop(value)
            if (noise := self.intervals.noise(value)) is not None:
                offsets = offsets + np.vecdot(np.abs(rows), of_parts(noise, parts))
            if isinstance(step.operator, Linear):
                rows, added = step.operator.pull_back(rows), rows @ like(rows, step.operator.bias)
            else:
                rows, added = self._substitute(value, rows, parts, functions)
            offsets = offsets + added
            network.hand_back(rows, step, pending)
        rows, box = pending[INPUT], of_parts(self.box, parts)
        return offsets + np.maximum(rows * box[..., LOWER], rows * box[..., UPPER]).sum(axis=1)

    def _substitute(
        self, bend: int, rows: Numbers, parts: Indices, functions: Functions
    ) -> tuple[Numbers, Numbers]:
        """Rows on what a bend reads, and offsets, that are at least these rows on its outputs."""
        operator, units, lines = self.network.bend(bend), self.network.units[bend], self.lines(bend)
        floor, roof, lift = (of_parts(x, parts) for x in (lines.floor, lines.roof, lines.lift))
        if functions.tilts is not None and isinstance(operator, Rectifier):
            floor = operator.tilted(floor, functions.tilts[:, units])
        facts: Facts | None = None
        if functions.multipliers is not None:
            ranges = of_parts(self.ranges[:, units], parts)
            facts = operator.facts(functions.multipliers[:, units], ranges)
        on_outputs = rows + facts.on_outputs if facts else rows
        rising = np.maximum(on_outputs, 0)
        falling, offsets = on_outputs - rising, np.vecdot(rising, lift)
        if isinstance(operator, Curve):
            offsets = offsets + np.vecdot(falling, of_parts(lines.base, parts))
        # In place, so that all stays in the cache.
        rising *= roof
        falling *= floor
        on_units = np.add(rising, falling, out=rising)
        if facts:
            on_units, offsets = on_units + facts.on_units, offsets + facts.offsets
        return operator.on_read(on_units, rows), offsets


def of_parts(values: Numbers, parts: Indices) -> Numbers:
    """One part may stand for all."""
    return values if len(values) == 1 else values.take(parts, axis=0)
