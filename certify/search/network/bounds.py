"""Bounds on the units of a batch of nodes, by the checker's own back-substitution."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.network.bends import LOWER, UPPER, Lines, undecided
from certify.kernel.network.ceilings import Relaxation, Slack, unit_functions
from certify.kernel.network.numbers import fractions
from certify.search.children import SolveFailed
from certify.search.network.backend import Array
from certify.search.network.passes import Passes
from certify.search.network.space import Space

# In the filter's slacks: one for the slack itself, and the rest for its rounding and ours.
PADDING = 2.5
# A bound that narrows a range by less than this share is not worth storing and checking.
LEAST_GAIN = 0.02
SMALLEST_BOUND = 2.0**-120
LEAST_PAIRS = 32
# Both ends are handled as ceilings: on -z and on z.
SIGNS = np.array([-1.0, 1.0])


class Spread(NamedTuple):
    """For some pairs of a node and a unit, how much of the unit's range is due to each input."""

    nodes: Indices
    units: Indices
    by_input: Floats


class Bounds:
    """Tightens the ranges of all variables in place, bend by bend."""

    def __init__(self, space: Space, ranges: Floats) -> None:
        self.space, self.network, self.ranges = space, space.passes.network, ranges
        self.box = ranges[:, : self.network.inputs]
        self.relaxation = Relaxation(self.network, self.box, ranges)
        self.slack = Slack(self.relaxation, 0)
        self.changed = np.zeros(ranges.shape, bool)
        self.spreads: list[Spread] = []
        self._lines: dict[int, Lines] = {}
        radius = (self.box[..., UPPER] - self.box[..., LOWER]) / 2
        self._middle, self._radius = map(space.passes.put, (self.box.mean(axis=2), radius))

    def tighten(self, bend: int, stale: Mask) -> None:
        """The undecided units of the nodes that are `stale`."""
        span = self.network.units[bend]
        ranges, changed = self.ranges[:, span], self.changed[:, span]
        for nodes, units in self._pairs(undecided(ranges) & stale[:, None]):
            ceilings = self._ceilings(bend, nodes, units)
            sizes = self.slack.of_units(bend)[nodes, units, None] + np.abs(ceilings)
            padding = PADDING * self.slack.tolerance * sizes
            new = rounded_up(ceilings + padding)
            for i, side in np.argwhere(np.abs(ceilings) < padding):
                if self._never_passes_zero(nodes[i], bend, units[i], side):
                    new[i, side] = 0
            old, decides = ranges[nodes, units] * SIGNS, new <= 0
            gains = ~(old - new <= LEAST_GAIN * old.sum(axis=1, keepdims=True)) | np.isinf(old)
            keep = np.where(decides.any(axis=1, keepdims=True), decides, gains)
            ranges[nodes, units] = np.where(keep, np.maximum(new, 0), old) * SIGNS
            changed[nodes, units] = keep

    def _pairs(self, wanted: Mask) -> Iterator[tuple[Indices, Indices]]:
        nodes, units = np.nonzero(wanted)
        at_once = max(LEAST_PAIRS, self.space.passes.backend.cells // 2 // max(self.network.sizes))
        return ((nodes[part], units[part]) for part in row_slices(len(nodes), 1, at_once))

    def _ceilings(self, bend: int, nodes: Indices, units: Indices) -> Floats:
        """Pairs by ends."""
        passes, count = self.space.passes, len(nodes)
        both = unit_functions(self.network, bend, units.repeat(2), np.tile(SIGNS, count))
        functions, owners = passes.put_functions(both), passes.backend.put(nodes)
        lifts = passes.backend.zeros((count, 2), functions.offsets)

        def substitute(bend: int, rows: Array) -> Array:
            floor, steeper, lift = (line[owners] for line in self._live_lines(bend))
            pairs = rows.reshape(count, 2, rows.shape[1])
            rising = pairs.clip(min=0)
            lifts[...] += (rising @ lift[:, :, None])[:, :, 0]
            rising *= steeper[:, None]
            rising += pairs * floor[:, None]
            return rising.reshape(rows.shape)

        through = self.space.on_live_units(passes, substitute)
        rows, offsets = passes.backward(functions.rows, through)
        rows = rows.reshape(count, 2, -1)
        spread = abs(rows) * self._radius[owners][:, None]
        if len(inputs := self.space.split_inputs):
            by_input = passes.backend.get(spread.sum(axis=1))[:, inputs]
            self.spreads.append(Spread(nodes, units + self.network.units[bend].start, by_input))
        on_box = (spread + rows * self._middle[owners][:, None]).sum(axis=2)
        return passes.backend.get((functions.offsets + offsets).reshape(count, 2) + lifts + on_box)

    def _live_lines(self, bend: int) -> Lines:
        """On the device, and with the roof as what it is steeper than the floor."""
        if bend not in self._lines:
            floor, roof, lift = (x[:, self.space.live[bend]] for x in self.relaxation.lines(bend))
            self._lines[bend] = Lines(*map(self.space.passes.put, (floor, roof - floor, lift)))
        return self._lines[bend]

    def _never_passes_zero(self, node: int, bend: int, unit: int, side: int) -> bool:
        """Floats cannot tell for a unit that only touches zero, such as a sum of dead ones."""
        function = unit_functions(self.network, bend, np.array([unit]), SIGNS[[side]]).exactly()
        exact = Relaxation(self.network, fractions(self.box[node, None]), self.ranges[node, None])
        return bool(exact.ceilings(np.zeros(1, int), function)[0] <= 0)


def bounded_space(passes: Passes, box: Floats) -> tuple[Space, Bounds]:
    """The root, which is the same for every claim on this box."""
    ranges = np.full((1, passes.network.variables, 2), (-np.inf, np.inf))
    ranges[0, : len(box)] = box
    space = Space(passes, box, ranges[0])
    bounds = Bounds(space, ranges)
    for bend, units in passes.network.units.items():
        bounds.tighten(bend, np.ones(1, bool))
        own = ranges[0, units]
        if np.isnan(own).any() or np.isinf(own[undecided(own)]).any():
            raise SolveFailed("a unit may be too large for float32; narrow the box")
        space.freeze(bend, bounds.relaxation.lines(bend))
    return space, bounds


def rounded_up(values: Floats) -> Floats:
    """Normal float32 numbers that are no smaller."""
    above = (values + np.abs(values) * 2.0**-22).astype(np.float32).astype(float)
    return np.where(above > 0, np.maximum(above, SMALLEST_BOUND), above)
