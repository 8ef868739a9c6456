"""What a leaf may choose, and gradient steps towards the choice with the lowest ceiling."""

import copy
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.network.bends import LOWER, UPPER
from certify.search.network.backend import Array
from certify.search.network.goal import Goal
from certify.search.network.objective import (
    LAST_STEP,
    Descent,
    Momentum,
    Objective,
    Relaxed,
    tilted,
)
from certify.search.network.passes import Passes
from certify.search.network.space import Space

# The first steps on a weight and on a pull.
WEIGHT_STEP, PULL_STEP = 0.2, 0.05


class Choice(NamedTuple):
    """By node. Children start from their parent's."""

    # On the rows of the node's case. Those of all but its constraints sum to 1.
    weights: Array
    # For an undecided ReLU, where its lower line lies between `leak * z` (0) and z (1).
    tilts: Array
    # For a unit that was split, the multiplier on its being on that side of the cut.
    pulls: Array


class Trial(NamedTuple):
    """What a choice leads to, by node."""

    ceiling: Array
    # On each live unit's output.
    coefficients: Array
    # The corner of the box where the ceiling is reached, and each live unit's z there, if the
    # units follow their lines.
    corner: Array
    values: Array
    # The rows at that point.
    row_values: Array


class Choosing(Objective):
    def __init__(
        self,
        space: Space,
        passes: Passes,
        relaxed: Relaxed,
        goal: Goal,
        cases: Indices,
        signs: Floats,
    ) -> None:
        """`signs` is 1 or -1 for a unit that was split, as the node is above or below the cut."""
        super().__init__(space, passes, relaxed)
        self.target, self.rows, self.signs = goal.target, passes.put(goal.rows), passes.put(signs)
        ends = np.where(signs > 0, relaxed.ranges[..., LOWER], relaxed.ranges[..., UPPER])
        self.cuts = passes.put(np.where(signs != 0, ends, 0))
        own = goal.target.cases == cases[:, None]
        self._shared, self._free = own & ~goal.constraints, own & goal.constraints
        self._varies = (self._shared.sum(axis=1) > 1).any() or self._free.any()

    def descent(self, choice: Choice) -> Descent:
        pulls = choice.pulls * self.signs
        descent = self.descend(
            self.target.functions(choice.weights @ self.rows), choice.tilts, pulls
        )
        return descent._replace(ceiling=descent.ceiling - (pulls * self.cuts).sum(axis=1))

    def trial(self, descent: Descent) -> Trial:
        corner, values, features = self.follow(descent, self.space.network.output)
        count = features.shape[1]
        row_values = features @ self.rows[:, :count].T + self.rows[:, -1]
        if self.rows.shape[1] > count + 1:
            row_values = row_values + corner @ self.rows[:, count:-1].T
        return Trial(descent.ceiling, descent.coefficients, corner, values, row_values)

    def if_split(self, choice: Choice, units: Indices) -> Floats:
        """Sides by nodes: the ceiling of this choice, once one ReLU of each node has one sign."""
        passes, ceilings = self.passes, []
        chosen = passes.put(units[:, None] == np.arange(len(self.space.units)))
        for slope in (passes.put(self.space.leaks), 1):
            half = copy.copy(self)
            half.lift, half.play = self.lift * (1 - chosen), self.play * (1 - chosen)
            half.roof = self.roof + chosen * (slope - self.roof)
            half.flattest = self.flattest + chosen * (slope - self.flattest)
            ceilings.append(passes.backend.get(half.descent(choice).ceiling))
        return np.array(ceilings)

    def improve(self, choice: Choice, steps: int) -> tuple[Choice, Array]:
        """The best choice met in some steps, and the mean of the units' rising coefficients."""
        xp, descent = self.xp, self.descent(choice)
        best, lowest, rising = choice, descent.ceiling, descent.coefficients.clip(min=0)
        pull_scale = abs(descent.coefficients)
        pull_scale = pull_scale + pull_scale.sum(axis=1)[:, None] / max(1, pull_scale.shape[1])
        pull_scale = PULL_STEP * self.signs * pull_scale
        on_rows, on_constraints, on_units, taken = Momentum(), Momentum(), Momentum(), 0
        while taken < steps and not (lowest < 0).all():
            rate, trial, weights = LAST_STEP ** (taken / steps), self.trial(descent), choice.weights
            if self._varies:
                weights = self._moved(weights, trial, descent, on_rows, on_constraints, rate)
            move = on_units.move(trial.values - self.cuts) * rate
            pulls = (choice.pulls - move * pull_scale).clip(min=0)
            choice = Choice(weights, tilted(choice.tilts, move, descent), pulls)
            descent, taken = self.descent(choice), taken + 1
            rising = rising + descent.coefficients.clip(min=0)
            better = (descent.ceiling < lowest)[:, None]
            best = Choice(*(xp.where(better, *pair) for pair in zip(choice, best, strict=True)))
            lowest = xp.fmin(lowest, descent.ceiling)
        return best, rising / (taken + 1)

    def _moved(
        self,
        weights: Array,
        trial: Trial,
        descent: Descent,
        on_rows: Momentum,
        on_constraints: Momentum,
        rate: float,
    ) -> Array:
        """On the host, since a node has few rows."""
        get = self.passes.backend.get
        old, values = get(weights), get(trial.row_values)
        shares = old * self._shared
        gaps = (values - (values * shares).sum(axis=1, keepdims=True)) * self._shared
        square = (gaps**2 * shares).sum(axis=1) + gaps.min(axis=1) ** 2
        moved = shares - WEIGHT_STEP * rate * on_rows.move(gaps, square[:, None])
        new = _onto_simplex(np.where(self._shared, moved, -np.inf))
        if self._free.any():
            steepness = np.abs(get(descent.on_inputs)).mean(axis=1, keepdims=True) + old / 2
            pulled = old - WEIGHT_STEP * 2 * rate * steepness * on_constraints.move(values)
            new = np.where(self._free, np.maximum(pulled, 0), new)
        return self.passes.put(new)


def _onto_simplex(points: Floats) -> Floats:
    ordered = -np.sort(-points, axis=1)
    levels = (ordered.cumsum(axis=1) - 1) / np.arange(1, ordered.shape[1] + 1)
    return np.maximum(points - levels.max(axis=1, keepdims=True), 0)
