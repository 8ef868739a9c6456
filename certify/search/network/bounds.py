"""Bounds on the units of a batch of nodes, by the checker's own back-substitution."""

from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.network.bends import LOWER, UPPER, undecided
from certify.kernel.network.ceilings import Relaxation, unit_functions
from certify.kernel.network.curves import Curve
from certify.kernel.network.numbers import fractions
from certify.kernel.network.slack import Slack
from certify.machine.budget import Budget
from certify.search.network.backend import Array
from certify.search.network.fitting import fitted_lines, rounded_up
from certify.search.network.space import Space

# In the filter's slacks: one for the slack itself, and the rest for its rounding and ours.
PADDING = 2.5
# A bound that narrows a range by less than this share is not worth storing and checking.
LEAST_GAIN = 0.02
LEAST_PAIRS = 32
# Both ends are handled as ceilings: on -z and on z.
SIGNS = np.array([-1.0, 1.0])


class Spread(NamedTuple):
    """For some pairs of a node and a unit, how much of the unit's range is due to each input."""

    nodes: Indices
    units: Indices
    by_input: Floats


class Bounds:
    """Tightens the ranges of all variables in place, bend by bend, and redraws curves' lines."""

    def __init__(
        self, space: Space, slack: Slack, budget: Budget, *, exactly: bool = False
    ) -> None:
        """With `exactly`, a unit that only touches zero is decided by fractions."""
        self.space, self.network, self.budget, self.exactly = space, space.network, budget, exactly
        self.slack, self.relaxation = slack, slack.relaxation
        self.ranges, box = self.relaxation.ranges, self.relaxation.box
        self.changed = np.zeros(self.ranges.shape, bool)
        self.redrawn = np.zeros(self.ranges.shape[:2], bool)
        # The nodes whose bounds are already in the tree, and so must stay as they are.
        self.final = np.zeros(len(self.ranges), bool)
        self.spreads: list[Spread] = []
        self._lines: dict[int, list[Array]] = {}
        radius = (box[..., UPPER] - box[..., LOWER]) / 2
        self._middle, self._radius = map(space.passes.put, (box.mean(axis=2), radius))

    def open_units(self, bend: int) -> Mask:
        span = self.network.units[bend]
        return undecided(self.ranges[:, span]) | self.network.curved[span]

    def tighten(self, bend: int, stale: Mask) -> None:
        """The open units of the nodes that are `stale`."""
        all_nodes, all_units = np.nonzero(self.open_units(bend) & stale[:, None])
        at_once = max(LEAST_PAIRS, self.space.passes.backend.cells // 2 // max(self.network.sizes))
        for part in row_slices(len(all_nodes), 1, at_once):
            self.budget.check()
            nodes, units = all_nodes[part], all_units[part]
            ceilings = self._ceilings(bend, nodes, units)
            new = self.padded(bend, nodes, units, ceilings)
            for i, side in (
                np.argwhere((new > 0) & (new > 2 * np.abs(ceilings))) if self.exactly else ()
            ):
                if self._never_passes_zero(nodes[i], bend, units[i], side):
                    new[i, side] = 0
            self.narrow(bend, nodes, units, new)

    def padded(self, bend: int, nodes: Indices, units: Indices, ceilings: Floats) -> Floats:
        """Ends that the filter will accept."""
        sizes = self.slack.of_units(bend)[nodes, units, None] + np.abs(ceilings)
        return rounded_up(ceilings + PADDING * self.slack.tolerance * sizes)

    def narrow(self, bend: int, nodes: Indices, units: Indices, new: Floats) -> Mask:
        """Takes those of these ceilings that are worth it, and says which."""
        variables = self.network.units[bend].start + units
        old = self.ranges[nodes, variables] * SIGNS
        keep = (old - new > LEAST_GAIN * old.sum(axis=1, keepdims=True)) | np.isinf(old)
        if not isinstance(self.network.bend(bend), Curve):
            # One end that decides a ReLU is enough.
            decides, new = new <= 0, np.maximum(new, 0)
            keep = np.where(decides.any(axis=1, keepdims=True), decides, keep)
        keep &= ~self.final[nodes, None]
        self.ranges[nodes, variables] = np.where(keep, new, old) * SIGNS
        self.changed[nodes, variables] |= keep
        return keep

    def redraw(self, bend: int, split: Indices) -> None:
        """The lines of a curve's units that have a new bound, or were each node's last split."""
        curve, span = self.network.bend(bend), self.network.units[bend]
        if isinstance(curve, Curve):
            was_split = np.arange(span.start, span.stop) == split[:, None]
            self.redrawn[:, span] = redrawn = self.changed[:, span].any(axis=2) | was_split
            lines = fitted_lines(curve, self.ranges[:, span][redrawn])
            self.relaxation.stored[:, span][redrawn] = lines

    def _ceilings(self, bend: int, nodes: Indices, units: Indices) -> Floats:
        """Pairs by ends."""
        passes, count = self.space.passes, len(nodes)
        both = unit_functions(self.network, bend, units.repeat(2), np.tile(SIGNS, count))
        functions, owners = passes.put_functions(both), passes.backend.put(nodes)
        lifts, of_parts = (
            passes.backend.zeros((count, 2), functions.offsets),
            passes.backend.of_parts,
        )

        def add(rows: Array, by_node: Array) -> None:
            lifts[...] += (rows.reshape(count, 2, -1) @ of_parts(by_node, owners)[:, :, None])[
                :, :, 0
            ]

        def seen(value: int, rows: Array) -> None:
            if (noise := self.relaxation.intervals.noise(value)) is not None:
                add(abs(rows), passes.put(noise))

        def substitute(bend: int, rows: Array) -> Array:
            floor, steeper, higher, *base = self._live_lines(bend)
            pairs = rows.reshape(count, 2, rows.shape[1])
            rising = pairs.clip(min=0)
            if rows.shape[1]:
                add(rising, higher)
            if base:
                add(pairs, *base)
            rising *= of_parts(steeper, owners)[:, None]
            rising += pairs * of_parts(floor, owners)[:, None]
            return rising.reshape(rows.shape)

        through = self.space.on_live_units(passes, substitute)
        rows, offsets = passes.backward(functions.rows, through, seen)
        add(rows, self._middle)
        add(spread := abs(rows), self._radius)
        if self.space.by_inputs:
            spread = spread.reshape(count, 2, -1).sum(axis=1) * of_parts(self._radius, owners)
            by_input = passes.backend.get(spread)[:, self.space.split_inputs]
            self.spreads.append(Spread(nodes, units + self.network.units[bend].start, by_input))
        return passes.backend.get((functions.offsets + offsets).reshape(count, 2) + lifts)

    def _live_lines(self, bend: int) -> list[Array]:
        """On the device: the lower line's slope, what the upper line adds, and a curve's base."""
        if bend not in self._lines:
            floor, base, roof, lift = (
                x[:, self.space.live[bend]] for x in self.relaxation.lines(bend)
            )
            lines = [floor, roof - floor, lift - base] + [base] * bool(base.any())
            self._lines[bend] = [self.space.passes.put(np.ascontiguousarray(x)) for x in lines]
        return self._lines[bend]

    def _never_passes_zero(self, node: int, bend: int, unit: int, side: int) -> bool:
        """Floats cannot tell for a unit that only touches zero, such as a sum of dead ones."""
        function = unit_functions(self.network, bend, np.array([unit]), SIGNS[[side]]).exactly()
        box, stored = fractions(self.relaxation.box[node, None]), self.relaxation.stored[node, None]
        exact = Relaxation(self.network, box, self.ranges[node, None], stored)
        return bool(exact.ceilings(np.zeros(1, int), function)[0] <= 0)
