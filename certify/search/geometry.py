"""The problem in well-scaled float coordinates, for the search alone.

A search point x stands for the domain's point `origin + stretch ⊙ x`. Balls and norm ranges
become the unit ball ("round"), and boxes stay boxes. Each row of a claim has the *atom* `(a, β)` of
length 1 for which `a·x + β > 0` means that the row exceeds the margin. Without that scaling, a
solver's tolerance would hide the gaps between untrained tokens, which lie a few bits apart.

Where labels are compared with thresholds, those are taken off the biases, and one more class, with
no weights and no bias, stands for them all.

With a precision, a bias includes its class's penalty for rounding, as a rival's does. A class that
has to be above gives that back and pays its own: its *handicap* is twice the penalty.
"""

import math
from fractions import Fraction
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices, row_slices
from certify.kernel.problem import Problem
from certify.model.flatness import NULL, rank_but_for_rounding
from certify.rounding import float_above, float_below, root_above

# Keeps a point on the sphere inside it after rounding.
INSIDE = 1 - 2.0**-32
CROWD = 64
# Directions that are weaker by this factor get stretched, in heads of up to so many weights.
FAINT, MOST_STRETCHED = 1e5, 2**26


class Geometry:
    @np.errstate(all="ignore")
    def __init__(self, problem: Problem) -> None:
        self.problem, statement, domain = problem, problem.statement, problem.domain
        weights, bias, d = problem.head.weights, problem.head.bias, statement.shape[1]
        penalties = problem.penalties[: len(bias) + 1]
        if (thresholds := problem.question.thresholds) is not None:
            weights = np.vstack([weights, np.zeros(d, weights.dtype)])
            bias = np.append(bias - thresholds / statement.scale, 0)
        self.round, self.centred = domain.radius_squared is not None, domain.centred
        self.centre, self.ends = domain.centre, domain.ends(d)

        low, high = problem.head.column_range
        if thresholds is not None:
            low, high = low.clip(max=0), high.clip(min=0)
        exponent = math.frexp(max(high.max(), -low.min()))[1]
        # The weights are divided by 2 to this power.
        self.exponent = exponent = exponent if abs(exponent) > 30 else 0
        self.largest = np.ldexp(np.maximum(high, -low), -exponent, dtype=float)
        self.weights = np.ldexp(weights, -exponent) if exponent else weights
        spread = np.ldexp(high, -exponent, dtype=float) - np.ldexp(low, -exponent, dtype=float)
        bias, handicaps = (np.ldexp(x, -exponent) for x in (bias + penalties, 2 * penalties))
        # A softmax's lead allows for all n rivals being close, and the search for only a few.
        others = max(statement.shape[0] - 1, 1)
        self.crowd = min(others, CROWD)
        relief = problem.question.t * Fraction(math.log(others / self.crowd)) / problem.scale
        need = np.ldexp(float_above(problem.need - relief), -exponent)

        (lower, upper), (gain, shift) = self.ends, domain.gain_and_shift(d)
        self.origin = np.clip(0.0, lower, upper)
        shift = shift + self.origin
        offsets = bias + self.times(shift) if shift.any() else bias
        offset_spread = np.ptp(offsets) + abs(need) + np.abs(handicaps).max()

        if domain.radius_squared is None:
            # One unit of x moves the logits about as much as the offsets differ.
            natural = (offset_spread or 1.0) / np.where(spread > 0, spread, spread.max() or 1.0)
            stretch = np.minimum(natural, upper - lower)
            self.stretch = np.where(np.isfinite(stretch) & (stretch > 0), stretch, 1.0)
        else:
            self.stretch = np.full(d, float_below(root_above(domain.radius_squared)))
        self.lower = (lower - self.origin) / self.stretch
        self.upper = (upper - self.origin) / self.stretch
        gain = self.stretch * gain

        # Up to a constant, the logits are `weights @ (gain * centre(x)) + offsets`, in this unit.
        self.unit = max(np.abs(gain * spread).max(), offset_spread) or 1.0
        self.logit_unit = float(np.ldexp(self.unit, exponent)) * statement.scale
        self.gain, self.shift = gain / self.unit, shift / self.unit
        self.bias, self.need = bias / self.unit, need / self.unit
        self.handicaps = handicaps / self.unit
        self.offsets = (offsets - np.median(offsets)) / self.unit

        # Where it is set, x stands for what `x @ mixing` otherwise would.
        self.mixing: Floats | None = None
        is_cone = self.round and not offset_spread
        if (is_cone or (not self.round and np.isinf(self.ends).all())) and _is_flat(self.weights):
            self._unflatten()

    def _unflatten(self) -> None:
        """Stretch the faint directions, which no tolerance of the search would see otherwise."""
        slopes = self.centre((self.weights - self.weights.mean(axis=0, dtype=float)) * self.gain)
        d = slopes.shape[1]
        _, singular, directions = np.linalg.svd(slopes[:: max(1, len(slopes) // (16 * d))], False)
        factors = np.where(singular > NULL * singular[0], singular[0] / singular, 1)
        if factors.max() < FAINT:
            return
        mixing = np.zeros((d, d))
        mixing[: len(factors)] = directions * factors[:, None]
        self.weights, self.gain, self.shift = slopes @ mixing.T, np.ones(d), np.zeros(d)
        self.bias, self.centred, self.centre = self.offsets, False, lambda vectors: vectors
        # In a cone only the direction matters, and this keeps a point inside the ball.
        self.mixing = mixing * INSIDE / factors.max() if self.round else mixing

    def unmixed(self, x: Floats) -> Floats:
        return x if self.mixing is None else x @ self.mixing

    @cached_property
    def row_lengths(self) -> Floats:
        """How far each class's logit can stray from the mean logit, up to a factor."""
        mean = self.weights[:: 1 + len(self.weights) // 4096].mean(axis=0, dtype=float)
        parts = (self.weights[part] for part in row_slices(len(self.weights), len(mean), 2**16))
        return np.concatenate([np.linalg.norm((x - mean) * self.gain, axis=1) for x in parts])

    def times(self, z: Floats) -> Floats:
        """`weights @ z` in float64, without a float64 copy of the head."""
        parts = row_slices(len(self.weights), len(z), cells=2**16)
        return np.concatenate([self.weights[part].astype(float, copy=False) @ z for part in parts])

    def sides(self, claim: int, rows: Indices) -> tuple[Indices, Indices]:
        above, below = self.problem.question.sides(claim, rows)
        threshold = self.problem.statement.shape[0]
        return np.minimum(above, threshold), np.minimum(below, threshold)

    def atoms(self, claim: int, rows: Indices) -> tuple[Floats, Floats]:
        """The rows' atoms, and the lengths that they were divided by."""
        above, below = self.sides(claim, rows)
        return self.atoms_between(
            above[:1] if self.problem.question.about_classes else above, below
        )

    def atoms_between(self, above: Indices, below: Indices) -> tuple[Floats, Floats]:
        # Subtracting first keeps apart classes that differ only in their last bits.
        slopes = self.weights[above].astype(float) - self.weights.take(below, axis=0)
        beta = slopes @ self.shift + (self.bias[above] - self.bias[below]) - self.need
        beta -= self.handicaps[above]
        slopes = self.centre(np.multiply(slopes, self.gain, out=slopes))
        lengths = np.sqrt(np.vecdot(slopes, slopes) + beta**2)
        lengths[lengths == 0] = 1
        atoms = np.column_stack([slopes, beta])
        return np.multiply(atoms, 1 / lengths[:, None], out=atoms), lengths

    def worst_rows(self, claim: int, x: Floats, count: int) -> Indices:
        """Up to `count` rows of a claim, those that are least at x."""
        rows = self.problem.rows(claim)
        if len(rows) <= count:
            return rows
        logits = self.times(self.gain * self.centre(x)) + self.offsets
        above, below = self.sides(claim, rows)
        gaps = (logits - self.handicaps)[above] - logits[below]
        return rows[np.argpartition(gaps, count - 1)[:count]]

    def first_guess(self, claim: int) -> Floats:
        """A class aims at its own weights. Other claims begin at the origin."""
        if not self.problem.question.about_classes:
            return np.zeros(len(self.gain))
        own = self.centre(self.weights[claim] * self.gain)
        return np.nan_to_num(own / np.linalg.norm(own))

    def support(self, v: Floats) -> float:
        """The supremum of v·x."""
        if self.round:
            return float(np.linalg.norm(v))
        return float(v[v != 0] @ np.where(v > 0, self.upper, self.lower)[v != 0])

    def points(self, x: Floats) -> Floats:
        """The domain's points for search points, moved inside if they are not."""
        x = np.nan_to_num(self.unmixed(x.astype(float)))
        if not self.round:
            return np.clip(np.nan_to_num(self.origin + self.stretch * x), *self.ends)
        lengths = np.linalg.norm(x, axis=-1, keepdims=True)
        return self.stretch * (x / np.maximum(1, lengths / INSIDE))


def gaps_at(atoms: Floats, x: Floats) -> Floats:
    """`a·x + β` for each atom, of one working set or of a batch."""
    return np.asarray((atoms[..., :-1] @ x[..., None])[..., 0] + atoms[..., -1])


def in_own_span(atoms: Floats) -> tuple[Floats, Floats]:
    """An orthonormal basis of the slopes' span, as columns, and the atoms in that basis."""
    span, triangle = np.linalg.qr(atoms[:, :-1].T)
    return span, np.column_stack([triangle.T, atoms[:, -1]])


def _is_flat(weights: Floats) -> bool:
    return weights.size <= MOST_STRETCHED and rank_but_for_rounding(weights) is not None
