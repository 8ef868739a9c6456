"""Smooth activations: their enclosure, and the test of a line that a tree stores for one."""

import itertools
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from certify.kernel.floats import EPSILON_64, Floats, Mask, size
from certify.kernel.network.bends import LOWER, UPPER, Bend, Ends, Facts, Lines
from certify.kernel.network.enclosures import Effort, Enclosure
from certify.kernel.network.formulas import FORMULAS, Formula, values_at
from certify.kernel.network.numbers import Numbers, fractions, is_exact, like

# A table has this many knots from one whole number to the next, and their values this many places.
KNOTS, TABLE_PLACES = 2**8, 44
# The table's polyline is within this of its curve everywhere.
TABLE_ERROR = 2.0**-18


class Polyline:
    """It joins a curve's values at the knots, and goes on straight beyond them."""

    def __init__(self, formula: Formula) -> None:
        self.reach, steps = (
            formula.reach,
            np.arange(-formula.reach * KNOTS, formula.reach * KNOTS + 1),
        )
        whole = values_at(formula, steps.astype(object), KNOTS, TABLE_PLACES).astype(np.int64)
        # Each piece starts at its knot, but the first ends there. All these floats are exact.
        self.knots = np.append(steps[0], steps) / KNOTS
        self.values = np.append(whole[0], whole) / 2**TABLE_PLACES
        self.slopes = np.array([0, *np.diff(whole) * KNOTS / 2**TABLE_PLACES, formula.last_slope])
        self._turns = {sign: _falling_runs(sign * self.slopes) for sign in (1, -1)}

    def pieces(self, z: Numbers) -> Numbers:
        """The piece that each point lies on."""
        steps = np.clip(z, -self.reach - 1, self.reach) * KNOTS // 1
        return np.maximum(steps.astype(np.int64) + self.reach * KNOTS + 1, 0)

    def at(self, z: Numbers) -> Numbers:
        pieces = self.pieces(z if is_exact(z) else np.nan_to_num(z))
        values, slopes, knots = (like(z, x[pieces]) for x in (self.values, self.slopes, self.knots))
        return values + slopes * (z - knots)

    def peaks(self, sign: int, slopes: Floats, ranges: Floats) -> Floats:
        """Points of each range, among which `sign * (polyline - slope * z)` is greatest."""
        points = [ranges[..., LOWER], ranges[..., UPPER]]
        for run in self._turns[sign]:
            # On a run the difference is concave, so it peaks where its slope stops being positive.
            steeper = np.searchsorted(-sign * self.slopes[run], -sign * slopes)
            knots = self.knots.take(run.start + steeper, mode="clip")
            points.append(knots.clip(ranges[..., LOWER], ranges[..., UPPER]))
        return np.stack(points)

    def excess(self, sign: int, slopes: Floats, ranges: Floats, *, exact: bool = False) -> Numbers:
        """The greatest value of `sign * (polyline - slope * z)` on each range."""
        numbers = fractions if exact else np.asarray
        points = numbers(self.peaks(sign, slopes, ranges))
        return (sign * (self.at(points) - numbers(slopes) * points)).max(axis=0)


def _falling_runs(slopes: Floats) -> list[slice]:
    """The longest stretches of several pieces on which the slope never rises, and does fall."""
    ends = [0, *(np.flatnonzero(np.diff(slopes) > 0) + 1).tolist(), len(slopes)]
    return [slice(a, b) for a, b in itertools.pairwise(ends) if slopes[a] > slopes[b - 1]]


@cache
def polyline(formula: int) -> Polyline:
    return Polyline(FORMULAS[formula])


@dataclass(frozen=True)
class Curve(Bend):
    """`h = f(z)`, for the f that has this number in FORMULAS. A tree stores its lines."""

    kind, gain = 7, Fraction(2)
    formula: int

    def forward(self, x: Floats) -> Floats:
        return polyline(self.formula).at(x)

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        assert effort.places is not None
        places = x.useful_places(effort.places)
        values = values_at(FORMULAS[self.formula], x.numerators, x.denominator, places)
        return Enclosure(values, 1 << places, x.radius * self.gain + Fraction(2, 1 << places))

    def lines(self, ranges: Floats, stored: Floats, model: Numbers) -> Lines:
        return Lines(*np.moveaxis(like(model, stored), -1, 0))

    def lines_hold(self, ranges: Floats, stored: Floats, *, use_floats: bool) -> Mask:
        """Whether each unit's lines clear the polyline by its error, all over the unit's range."""
        table, hold = polyline(self.formula), np.ones(len(ranges), bool)
        for sign, (slopes, offsets) in ((-1, stored.T[:2]), (1, stored.T[2:])):
            unclear = np.ones(len(ranges), bool)
            if use_floats:
                terms = (size(slopes) + 2) * (size(ranges).sum(axis=1) + 32) + size(offsets)
                room = sign * offsets - table.excess(sign, slopes, ranges) - TABLE_ERROR
                unclear = ~(room > 16 * EPSILON_64 * terms)
            if unclear.any():
                excess = table.excess(sign, slopes[unclear], ranges[unclear], exact=True)
                hold[unclear] &= sign * fractions(offsets[unclear]) - excess >= Fraction(
                    TABLE_ERROR
                )
        return hold

    def facts(self, multipliers: Numbers, ranges: Floats) -> Facts:
        """The multipliers are on `z - lower ≥ 0` and on `upper - z ≥ 0`."""
        signed = multipliers * np.array([1, -1]).astype(multipliers.dtype)
        offsets = -(signed * like(signed, ranges)).sum(axis=-1)
        return Facts(0, signed.sum(axis=-1), offsets.sum(axis=-1))

    def output_ends(self, read: Ends, units: Ends) -> Ends:
        """Crude ends that every curve keeps, so that they need no table."""
        one = np.full(units[UPPER].shape, like(units[UPPER], [1])[0])
        return -one, one + np.maximum(units[UPPER], 0) * FORMULAS[self.formula].last_slope

    def output_sizes(self, of_read: Floats, ranges: Floats, lines: Lines) -> Floats:
        floor, base, roof, lift = map(np.abs, lines)
        return np.maximum(floor, roof) * of_read + np.maximum(base, lift)

    def fact_sizes(self, of_units: Floats, of_outputs: Floats, ranges: Floats) -> Floats:
        return of_units + size(ranges).max(axis=-1)
