"""Gradient steps on what a ceiling may choose: weights on rows, lower lines, and multipliers."""

from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.network.bends import LOWER, UPPER, Lines
from certify.search.network.backend import Array
from certify.search.network.passes import Passes
from certify.search.network.space import Space

# The first step on each part of a choice, and the share of it that the last step is.
WEIGHT_STEP, TILT_STEP, PULL_STEP, LAST_STEP = 0.2, 0.4, 0.05, 0.15
TINY = 1e-30


class Choice(NamedTuple):
    """By node. Children start from their parent's."""

    # On the rows.
    weights: Array
    # For an undecided unit, where its lower line lies between `leak * z` (0) and z (1).
    tilts: Array
    # For a unit that was split, the multiplier on its sign.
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


class Relaxed(NamedTuple):
    """The box and the live units of each node."""

    # One box may stand for all nodes.
    box: Floats
    lines: Lines
    undecided: Array
    # 1 or -1 for a unit that was split.
    signs: Floats


class Objective:
    """The ceiling of each node of a batch, as a function of the choice. All is on the device."""

    def __init__(self, space: Space, passes: Passes, relaxed: Relaxed, rows: Floats) -> None:
        self.space, self.passes, self.xp = space, passes, passes.backend.xp
        box, (floor, roof, lift), leaks = relaxed.box, relaxed.lines, space.leaks
        self.rows, self.signs, self.roof, self.lift = map(
            passes.put, (rows, relaxed.signs, roof, lift)
        )
        self.middle = passes.put(box.mean(axis=2))
        self.radius = passes.put((box[..., UPPER] - box[..., LOWER]) / 2)
        self.flattest = passes.put(np.where(relaxed.undecided, leaks, floor))
        self.play = passes.put(relaxed.undecided * (1 - leaks))

    def evaluate(self, choice: Choice) -> Trial:
        xp, passes, spans, output = (
            self.xp,
            self.passes,
            self.space.spans,
            self.passes.network.output,
        )
        floor, pulls = self.flattest + self.play * choice.tilts, choice.pulls * self.signs
        coefficients, slopes, values = passes.backend.zeros((3, *floor.shape), floor)

        def substitute(bend: int, rows: Array) -> Array:
            own = spans[bend]
            coefficients[:, own] = rows
            slopes[:, own] = slope = xp.where(rows > 0, self.roof[:, own], floor[:, own])
            return rows * slope + pulls[:, own]

        def follow(bend: int, z: Array) -> Array:
            values[:, spans[bend]] = z
            return z * slopes[:, spans[bend]] + lifts[:, spans[bend]]

        mixes = {output: choice.weights @ self.rows[:, :-1]}
        on_inputs, _ = passes.backward(mixes, self.space.on_live_units(passes, substitute))
        corner, lifts = (
            self.middle + xp.sign(on_inputs) * self.radius,
            (coefficients > 0) * self.lift,
        )
        features = passes.forward(corner, self.space.on_live_units(passes, follow), output)
        row_values = features @ self.rows[:, :-1].T + self.rows[:, -1]
        ceiling = (row_values * choice.weights).sum(axis=1) + (pulls * values).sum(axis=1)
        return Trial(ceiling, coefficients, corner, values, row_values)

    def improve(self, choice: Choice, steps: int) -> tuple[Choice, Array]:
        """The best choice met in some steps like Adam's, and the units' mean rising coefficient."""
        xp, trial = self.xp, self.evaluate(choice)
        best, lowest, rising = choice, trial.ceiling, [trial.coefficients.clip(min=0)]
        pull_scale = abs(trial.coefficients)
        pull_scale = pull_scale + pull_scale.sum(axis=1)[:, None] / max(1, pull_scale.shape[1])
        on_rows, on_units = _Momentum(), _Momentum()
        for step in range(steps):
            if (lowest < 0).all():
                break
            rate = LAST_STEP ** (step / steps)
            gaps = trial.row_values - (trial.row_values * choice.weights).sum(axis=1)[:, None]
            square = (gaps**2 * choice.weights).sum(axis=1) + xp.amin(gaps, 1) ** 2
            row_move = on_rows.move(gaps, square[:, None]) * rate
            unit_move = on_units.move(trial.values, trial.values**2) * rate
            choice = Choice(
                self._onto_simplex(choice.weights - WEIGHT_STEP * row_move),
                (choice.tilts + TILT_STEP * unit_move * (trial.coefficients < 0)).clip(0, 1),
                (choice.pulls - PULL_STEP * unit_move * self.signs * pull_scale).clip(min=0),
            )
            trial = self.evaluate(choice)
            rising.append(trial.coefficients.clip(min=0))
            better = (trial.ceiling < lowest)[:, None]
            best = Choice(*(xp.where(better, *pair) for pair in zip(choice, best, strict=True)))
            lowest = xp.fmin(lowest, trial.ceiling)
        return best, sum(rising) / len(rising)

    def _onto_simplex(self, points: Array) -> Array:
        """On the host, since a node has few rows."""
        ordered = -np.sort(-self.passes.backend.get(points), axis=1)
        levels = (ordered.cumsum(axis=1) - 1) / np.arange(1, ordered.shape[1] + 1)
        return (points - self.passes.put(levels.max(axis=1, keepdims=True))).clip(min=0)


class _Momentum:
    def __init__(self) -> None:
        self.mean: Array = 0.0
        self.square: Array = 0.0

    def move(self, gradient: Array, square: Array) -> Array:
        self.mean = 0.5 * (gradient + self.mean)
        self.square = 0.2 * square + 0.8 * self.square
        return self.mean / (self.square**0.5 + TINY)
