"""The network at a batch of inputs, with its gradients."""

from collections.abc import Mapping

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import Rectifier, halves
from certify.kernel.network.ceilings import Functions
from certify.kernel.network.curves import KNOTS, Curve, polyline
from certify.kernel.network.intervals import Intervals
from certify.search.network.backend import Array
from certify.search.network.passes import Passes

# The slope that a flat ReLU is given, so that a point on a plateau still has a direction.
FAINT_SLOPE = 1e-3


class Execution:
    """The ideal function; or, if `noise` is given, that which adds it in place of rounding."""

    def __init__(
        self, passes: Passes, x: Floats, noise: Mapping[int, Floats] | None = None
    ) -> None:
        self.passes, self.xp, self._noise = passes, passes.backend.xp, noise
        # By value: what a step that is not linear has read.
        self._read: dict[int, Array] = {}
        features = passes.forward(passes.put(x), self._through, after=self._rounded)
        self.features = passes.backend.get(features).astype(float)

    def _through(self, k: int, z: Array) -> Array:
        operator, self._read[k] = self.passes.network.step(k).operator, z
        if isinstance(operator, Rectifier):
            return self.xp.maximum(z, operator.leak * z) if operator.leak else z.clip(min=0)
        if isinstance(operator, Curve):
            values, slopes, knots = self._pieces(operator, z)
            return values + slopes * (z - knots)
        a, b = halves(z)
        return a * b

    def _rounded(self, k: int, value: Array) -> Array:
        if self._noise is not None:
            return value + self.passes.put(self._noise[k]) if k in self._noise else value
        operator = self.passes.network.step(k).operator
        if isinstance(operator, Round):
            return self.xp.round(value / operator.step) * operator.step
        return value

    def _pieces(self, curve: Curve, z: Array) -> list[Array]:
        table, xp = polyline(curve.formula), self.xp
        steps = xp.floor(xp.nan_to_num(z).clip(-table.reach - 1 / KNOTS, table.reach) * KNOTS)
        pieces = xp.asarray(steps, dtype=xp.int64) + (table.reach * KNOTS + 1)
        return [self.passes.put(x)[pieces] for x in (table.values, table.slopes, table.knots)]

    def gradients(self, functions: Functions, wanted: tuple[int, ...] = ()) -> dict[int, Floats]:
        """On the input, and on the values that are `wanted`. They pass through rounding."""
        found = {}

        def seen(value: int, rows: Array) -> None:
            if value in wanted:
                found[value] = rows

        found[0], _ = self.passes.backward(
            self.passes.put_functions(functions).rows, self._back, seen
        )
        return {value: self.passes.backend.get(rows) for value, rows in found.items()}

    def _back(self, k: int, rows: Array) -> Array:
        operator, z = self.passes.network.step(k).operator, self._read[k]
        if isinstance(operator, Rectifier):
            return self.xp.where(z > 0, rows, rows * max(operator.leak, FAINT_SLOPE))
        if isinstance(operator, Curve):
            return rows * self._pieces(operator, z)[1]
        a, b = halves(z)
        return self.xp.concatenate([rows * b, rows * a], axis=1)


def noise_at(passes: Passes, point: Floats) -> dict[int, Floats]:
    """The noise at one input, which is at most that of any part of the box around it."""
    network = passes.network
    ranges = np.full((1, network.variables, 2), (-np.inf, np.inf))
    return noise_by_value(Intervals(network, np.stack([point, point], axis=1)[None], ranges))


def noise_by_value(intervals: Intervals) -> dict[int, Floats]:
    noises = {k: intervals.noise(k) for k, _ in intervals.network.numbered()}
    return {k: noise for k, noise in noises.items() if noise is not None}
