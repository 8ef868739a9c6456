"""The operators that bend, and the lines that enclose them on part of the box."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, size
from certify.kernel.integers import Integers, Ratios, fraction
from certify.kernel.network.numbers import Numbers, like

# The ends of a range.
LOWER, UPPER = 0, 1
# A unit has a multiplier on `h - leak * z ≥ 0`, and one on `h - z ≥ 0`.
LEAKING, PASSING = 0, 1


class Lines(NamedTuple):
    """`floor * z ≤ h ≤ roof * z + lift`, for each part of the box and each unit."""

    floor: Numbers
    roof: Numbers
    lift: Numbers


def undecided(ranges: Floats) -> Numbers:
    """Which units may have either sign."""
    return (ranges[..., LOWER] < 0) & (ranges[..., UPPER] > 0)


@dataclass(frozen=True)
class Rectifier:
    """`h = max(z, leak * z)`, with a leak from 0 to below 1. Each entry z is a *unit*."""

    leak: float = 0.0

    def forward(self, z: Floats) -> Floats:
        return np.maximum(z, self.leak * z)

    def forward_exactly(self, z: Integers, denominator: int) -> Ratios:
        p, q = fraction(self.leak).as_integer_ratio()
        return np.maximum(z * q, z * p), denominator * q

    def lines(self, ranges: Floats, model: Numbers) -> Lines:
        """In numbers like `model`. Which lines a unit has is decided without rounding."""
        leak, one, zero = like(model, [self.leak, 1, 0])
        low, high, open_ = ranges[..., LOWER], ranges[..., UPPER], undecided(ranges)
        floor = np.where((low >= 0) | (open_ & (high > -low)), one, leak)
        roof, lift = floor.copy(), np.full(floor.shape, zero)
        # The chord, in a form in which nothing cancels.
        below, above = like(model, -low[open_]), like(model, high[open_])
        roof[open_] = (above + leak * below) / (above + below)
        lift[open_] = (one - leak) * below * above / (above + below)
        return Lines(floor, roof, lift)

    def substitute(
        self, rows: Numbers, lines: Lines, multipliers: Numbers | None
    ) -> tuple[Numbers, Numbers]:
        """Rows on z, and offsets, that are together at least these rows on h."""
        on_units: Numbers | int = 0
        if multipliers is not None:
            leaking, passing = multipliers[..., LEAKING], multipliers[..., PASSING]
            rows = rows + leaking + passing
            on_units = leaking * like(rows, [self.leak]) + passing
        rising = np.maximum(rows, 0)
        slopes = rising * lines.roof + (rows - rising) * lines.floor
        return slopes - on_units, np.vecdot(rising, lines.lift)

    def output_sizes(self, of_units: Floats, ranges: Floats, lines: Lines) -> Floats:
        """For the filter: at least |h|, whichever lines stand for it."""
        return size(np.where(undecided(ranges), 1, lines.floor) * of_units + lines.lift)
