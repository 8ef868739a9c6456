"""Gradient steps on what a ceiling may choose: weights on rows, lower lines, and multipliers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Mask
from certify.kernel.network.bends import LOWER, UPPER, Lines, undecided
from certify.kernel.network.ceilings import Functions
from certify.kernel.network.graph import INPUT
from certify.search.network.backend import Array
from certify.search.network.passes import Passes
from certify.search.network.space import Space

# The first step on a tilt, and the share of any first step that the last one is.
TILT_STEP, LAST_STEP = 0.4, 0.15
TINY = 1e-30


class Relaxed(NamedTuple):
    """The box and the live units of each node. One box, or one noise, may stand for all."""

    box: Floats
    ranges: Floats
    lines: Lines
    # The undecided ReLUs.
    tiltable: Mask
    noise: Mapping[int, Floats]

    @staticmethod
    def of(
        space: Space, box: Floats, ranges: Floats, stored: Floats, noise: Mapping[int, Floats]
    ) -> "Relaxed":
        return Relaxed(
            box, ranges, space.lines(ranges, stored), undecided(ranges) & ~space.curved, noise
        )

    @staticmethod
    def of_root(space: Space) -> "Relaxed":
        """As far as its bounds are final."""
        intervals, last = space.slack.relaxation.intervals, space.network.output
        unfinished = [bend for bend in space.network.units if bend not in space.live]
        noises = {k: intervals.noise(k) for k in range(1, min(unfinished, default=last + 1))}
        noise = {k: noise for k, noise in noises.items() if noise is not None}
        ranges, stored = (x[None, space.units] for x in (space.ranges, space.stored))
        return Relaxed.of(space, space.box[None], ranges, stored, noise)


class Descent(NamedTuple):
    """What back-substitution finds for some functions."""

    ceiling: Array
    # For each live unit: the coefficient on its output, and the line that stands for it.
    coefficients: Array
    slopes: Array
    offsets: Array
    on_inputs: Array
    # By value: the noise that adds most.
    noise: dict[int, Array]


class Objective:
    """The ceilings of functions on some nodes, as those functions' choices vary. On the device."""

    def __init__(self, space: Space, passes: Passes, relaxed: Relaxed) -> None:
        self.space, self.passes, self.xp = space, passes, passes.backend.xp
        box, lines, leaks = relaxed.box, relaxed.lines, space.leaks
        self.roof, self.lift = passes.put(lines.roof), passes.put(lines.lift)
        self.base = passes.put(lines.base) if lines.base.any() else None
        self.middle = passes.put(box.mean(axis=2))
        self.radius = passes.put((box[..., UPPER] - box[..., LOWER]) / 2)
        self.flattest = passes.put(np.where(relaxed.tiltable, leaks, lines.floor))
        self.play = passes.put(relaxed.tiltable * (1 - leaks))
        self.noise = {value: passes.put(noise) for value, noise in relaxed.noise.items()}
        self._plain_tilts = lines.floor == 1

    def descend(self, functions: Functions, tilts: Array, pulls: Array | None = None) -> Descent:
        """A pull is added to the coefficient on its unit."""
        xp, passes, floor = self.xp, self.passes, self.flattest + self.play * tilts
        coefficients, slopes = passes.backend.zeros((2, *floor.shape), floor)
        added, noise = [functions.offsets], {}

        def seen(value: int, rows: Array) -> None:
            if value in self.noise:
                noise[value] = xp.sign(rows) * self.noise[value]
                added.append((rows * noise[value]).sum(axis=1))

        def substitute(bend: int, rows: Array) -> Array:
            own = self.space.spans[bend]
            coefficients[:, own] = rows
            slopes[:, own] = slope = xp.where(rows > 0, self.roof[:, own], floor[:, own])
            return rows * slope if pulls is None else rows * slope + pulls[:, own]

        through = self.space.on_live_units(passes, substitute)
        on_inputs, of_biases = passes.backward(
            functions.rows, through, seen if self.noise else None
        )
        rising = coefficients > 0
        offsets = (
            rising * self.lift if self.base is None else xp.where(rising, self.lift, self.base)
        )
        on_box = _dots(on_inputs, self.middle) + _dots(abs(on_inputs), self.radius)
        ceiling = sum(added) + of_biases + (coefficients * offsets).sum(axis=1) + on_box
        return Descent(ceiling, coefficients, slopes, offsets, on_inputs, noise)

    def follow(self, descent: Descent, last: int) -> tuple[Array, Array, Array]:
        """The corner of each ceiling; and there, along the lines, the units and a value."""
        passes, spans = self.passes, self.space.spans
        values = passes.backend.zeros(descent.slopes.shape, descent.slopes)

        def along(bend: int, z: Array) -> Array:
            values[:, spans[bend]] = z
            return z * descent.slopes[:, spans[bend]] + descent.offsets[:, spans[bend]]

        def noisy(k: int, value: Array) -> Array:
            return value + descent.noise[k] if k in descent.noise else value

        corner = self.middle + self.xp.sign(descent.on_inputs) * self.radius
        through = self.space.on_live_units(passes, along)
        return corner, values, passes.forward(corner, through, last, noisy if self.noise else None)

    def ceilings(self, functions: Functions, tilts: Floats) -> Floats:
        passes = self.passes
        return passes.backend.get(
            self.descend(passes.put_functions(functions), passes.put(tilts)).ceiling
        )

    def best_tilts(self, functions: Functions, steps: int) -> Floats:
        """For functions on one node: the tilts that gave each its lowest ceiling."""
        xp, passes, last = self.xp, self.passes, max(*functions.rows, INPUT)
        best = tilts = passes.put(self._plain_tilts.repeat(len(functions.offsets), axis=0))
        functions, momentum = passes.put_functions(functions), Momentum()
        descent = self.descend(functions, tilts)
        lowest = descent.ceiling
        for step in range(steps):
            move = momentum.move(self.follow(descent, last)[1]) * LAST_STEP ** (step / steps)
            tilts = tilted(tilts, move, descent)
            descent = self.descend(functions, tilts)
            best = xp.where((descent.ceiling < lowest)[:, None], tilts, best)
            lowest = xp.fmin(lowest, descent.ceiling)
        return passes.backend.get(best).astype(float)


def tilted(tilts: Array, move: Array, descent: Descent) -> Array:
    """A lower line that is in use turns so as to rise where its unit is."""
    return (tilts + TILT_STEP * move * (descent.coefficients < 0)).clip(0, 1)


def _dots(rows: Array, vectors: Array) -> Array:
    return rows @ vectors[0] if len(vectors) == 1 else (rows * vectors).sum(axis=1)


class Momentum:
    """Steps like Adam's."""

    def __init__(self) -> None:
        self.mean: Array = 0.0
        self.square: Array = 0.0

    def move(self, gradient: Array, square: Array | None = None) -> Array:
        self.mean = 0.5 * (gradient + self.mean)
        self.square = 0.2 * (gradient * gradient if square is None else square) + 0.8 * self.square
        return self.mean / (self.square**0.5 + TINY)
