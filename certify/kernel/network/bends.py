"""The operators that bend, and the lines that enclose them on part of the box."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats, Mask
from certify.kernel.integers import fraction
from certify.kernel.network.enclosures import Effort, Enclosure
from certify.kernel.network.numbers import Numbers, joined, like
from certify.kernel.network.operation import Operation

# The ends of a range.
LOWER, UPPER = 0, 1
# A ReLU's unit has a multiplier on `h - leak * z ≥ 0`, and one on `h - z ≥ 0`.
LEAKING, PASSING = 0, 1
# A stored tilt of this much makes z the lower line, and one of 0 makes it `leak * z`.
FULL_TILT = 255

Ends = tuple[Numbers, Numbers]


class Lines(NamedTuple):
    """`floor * z + base ≤ h ≤ roof * z + lift`, for each part of the box and each unit."""

    floor: Numbers
    base: Numbers
    roof: Numbers
    lift: Numbers


class Facts(NamedTuple):
    """An affine function of units and their outputs that is never negative on its part."""

    on_outputs: Numbers | int
    on_units: Numbers
    offsets: Numbers | int


def undecided(ranges: Floats) -> Mask:
    """Which units may have either sign."""
    return (ranges[..., LOWER] < 0) & (ranges[..., UPPER] > 0)


class Bend(Operation):
    """Each output h is a function of one *unit* z. By default, the units are what it reads."""

    def units(self, read: Numbers) -> Numbers:
        return read

    def unit_ends(self, read: Ends) -> Ends:
        return read

    def unit_sizes(self, of_read: Floats) -> Floats:
        return of_read

    def on_read(self, on_units: Numbers, on_outputs: Numbers | int) -> Numbers:
        """Rows on what it reads, once rows on its outputs have become rows on its units."""
        return on_units

    def lines(self, ranges: Floats, stored: Floats, model: Numbers) -> Lines:
        """In numbers like `model`."""
        raise NotImplementedError

    def facts(self, multipliers: Numbers, ranges: Floats) -> Facts:
        raise NotImplementedError

    def output_ends(self, read: Ends, units: Ends) -> Ends:
        raise NotImplementedError

    def output_sizes(self, of_read: Floats, ranges: Floats, lines: Lines) -> Floats:
        """For the filter: at least |h|, whichever lines stand for it."""
        raise NotImplementedError

    def fact_sizes(self, of_units: Floats, of_outputs: Floats, ranges: Floats) -> Floats:
        """For the filter: at least the size of the terms of a fact whose multiplier is 1."""
        return of_units + of_outputs


@dataclass(frozen=True)
class Rectifier(Bend):
    """`h = max(z, leak * z)`, with a leak from 0 to below 1."""

    kind = 5
    leak: float = 0.0

    def __post_init__(self) -> None:
        require(0 <= self.leak < 1, "a leak is not from 0 to below 1")

    def forward(self, x: Floats) -> Floats:
        return np.maximum(x, self.leak * x)

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        p, q = fraction(self.leak).as_integer_ratio()
        z = x.numerators
        h = np.maximum(z * q, z * p) if p else np.maximum(z, 0)
        return Enclosure(h, x.denominator * q, x.radius)

    def lines(self, ranges: Floats, stored: Floats, model: Numbers) -> Lines:
        """Which lines a unit has is decided without rounding."""
        leak, one, zero = like(model, [self.leak, 1, 0])
        low, high, open_ = ranges[..., LOWER], ranges[..., UPPER], undecided(ranges)
        floor = np.where((low >= 0) | (open_ & (high > -low)), one, leak)
        roof, (base, lift) = floor.copy(), np.full((2, *floor.shape), zero)
        # The chord, in a form in which nothing cancels.
        below, above = like(model, -low[open_]), like(model, high[open_])
        roof[open_] = (above + leak * below) / (above + below)
        lift[open_] = (one - leak) * below * above / (above + below)
        return Lines(floor, base, roof, lift)

    def tilted(self, floor: Numbers, tilts: Numbers) -> Numbers:
        """The slopes of the lower lines. A negative tilt stands for none."""
        leak, one = like(floor, [self.leak, 1])
        return np.where(
            tilts < 0, floor, leak + (one - leak) / FULL_TILT * tilts.astype(floor.dtype)
        )

    def facts(self, multipliers: Numbers, ranges: Floats) -> Facts:
        leaking, passing = multipliers[..., LEAKING], multipliers[..., PASSING]
        return Facts(leaking + passing, -(leaking * like(leaking, [self.leak]) + passing), 0)

    def output_ends(self, read: Ends, units: Ends) -> Ends:
        (low, high), leak = units, like(units[LOWER], [self.leak])
        return np.maximum(low, leak * low), np.maximum(high, leak * high)

    def output_sizes(self, of_read: Floats, ranges: Floats, lines: Lines) -> Floats:
        steepest = np.where(undecided(ranges), 1, lines.floor)
        return steepest * self.unit_sizes(of_read) + lines.lift


@dataclass(frozen=True)
class Maximum(Rectifier):
    """The greater of two halves a and b. That is `b + max(z, 0)`, with the unit `z = a - b`."""

    kind = 6

    def arrays(self) -> dict[str, Numbers]:
        return {}

    def forward(self, x: Floats) -> Floats:
        return np.maximum(*halves(x))

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        return x._replace(numerators=np.maximum(*halves(x.numerators)))

    def units(self, read: Numbers) -> Numbers:
        a, b = halves(read)
        return a - b

    def unit_ends(self, read: Ends) -> Ends:
        (low_a, low_b), (high_a, high_b) = map(halves, read)
        return low_a - high_b, high_a - low_b

    def unit_sizes(self, of_read: Floats) -> Floats:
        return np.add(*halves(of_read))

    def on_read(self, on_units: Numbers, on_outputs: Numbers | int) -> Numbers:
        return joined([on_units, on_outputs - on_units])

    def output_ends(self, read: Ends, units: Ends) -> Ends:
        return np.maximum(*halves(read[LOWER])), np.maximum(*halves(read[UPPER]))

    def output_sizes(self, of_read: Floats, ranges: Floats, lines: Lines) -> Floats:
        return halves(of_read)[1] + super().output_sizes(of_read, ranges, lines)


def halves(values: Numbers) -> tuple[Numbers, Numbers]:
    middle = values.shape[-1] // 2
    return values[..., :middle], values[..., middle:]
