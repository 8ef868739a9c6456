"""Bounds on the whole box, which are the same for every claim on it."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from certify.kernel.floats import Floats, Mask, row_slices
from certify.kernel.network.bends import FULL_TILT, undecided
from certify.kernel.network.ceilings import unit_functions
from certify.kernel.network.curves import Curve
from certify.kernel.network.linear import Matrix
from certify.machine.budget import Budget
from certify.search.network.bounds import SIGNS, Bounds
from certify.search.network.builder import ROOT, TreeBuilder
from certify.search.network.fitting import rounded_up
from certify.search.network.objective import Objective, Relaxed
from certify.search.network.passes import Passes
from certify.search.network.space import Space

# Below this many products for all units, back-substitution alone is quick, and keeps to format 2.
PRODUCTS_WITHOUT_INTERVALS = 2**30
# No bend gets more products of back-substitution than this.
MOST_PRODUCTS = 2**37
TILT_STEPS, ROWS_AT_ONCE = 8, 256


class Care(IntEnum):
    """How a root is bounded. Each way takes some twenty times as long as the one before."""

    INTERVALS, SUBSTITUTION, OWN_TILTS = range(3)


class Unprovable(Exception):
    """Why no tree will be found, as a reason for the user."""


@dataclass(eq=False)
class Root:
    space: Space
    # By variable and end: whether interval arithmetic showed it.
    by_interval: Mask
    # By the id of a bound.
    tilts: dict[int, bytes] = field(default_factory=dict)

    def record(self, builder: TreeBuilder) -> None:
        space, inputs = self.space, self.space.network.inputs
        known = np.isfinite(space.ranges) & (np.arange(len(space.ranges)) >= inputs)[:, None]
        for name, chosen in (("bounds", ~self.by_interval), ("intervals", self.by_interval)):
            builder.add(name, ROOT, np.flatnonzero(known & chosen), space.ranges[known & chosen])
        drawn = ~np.isnan(space.stored)
        builder.add("lines", ROOT, np.flatnonzero(drawn), space.stored[drawn])
        builder.add("tilts", ROOT, np.array(list(self.tilts), np.int64), list(self.tilts.values()))


def bounded_root(
    passes: Passes, box: Floats, whole: tuple[int, ...], care: Care, budget: Budget
) -> Root:
    network, here = passes.network, np.ones(1, bool)
    ranges = np.vstack([box, np.full((network.variables - len(box), 2), (-np.inf, np.inf))])
    stored = np.full((network.variables, 4 * network.curved.any()), np.nan)
    root = Root(Space(passes, whole, ranges, stored), np.zeros(ranges.shape, bool))
    bounds = Bounds(root.space, root.space.slack, budget)
    is_large = passes.products * (network.variables - len(box)) > PRODUCTS_WITHOUT_INTERVALS
    for bend, span in network.units.items():
        if is_large or network.layers is None or care == Care.INTERVALS:
            ends = np.column_stack([x[0] for x in bounds.relaxation.intervals.unit_ends(bend)])
            units = np.arange(len(ends))
            root.by_interval[span] = bounds.narrow(bend, 0 * units, units, rounded_up(ends * SIGNS))
            bounds.changed[:, span] = False
        work = bounds.open_units(bend).sum() * passes.products
        affordable = care > Care.INTERVALS and work <= MOST_PRODUCTS
        if affordable and not (root.by_interval[span].any() and _intervals_are_tight(passes, bend)):
            bounds.tighten(bend, here)
        if care == Care.OWN_TILTS and affordable and undecided(ranges[root.space.units]).any():
            _tilt(root, bounds, bend)
        root.by_interval[span] &= ~bounds.changed[0, span]
        own = ranges[span]
        if np.isnan(own).any() or np.isinf(own[bounds.open_units(bend)[0]]).any():
            raise Unprovable("a unit may be too large for float32; narrow the box")
        bounds.changed[:, span] = isinstance(network.bend(bend), Curve)
        bounds.redraw(bend, np.array([-1]))
        root.space.freeze(bend)
    if network.float32 and not bounds.relaxation.intervals.fit_float32():
        raise Unprovable("float32 could overflow; narrow the box")
    return root


def _intervals_are_tight(passes: Passes, bend: int) -> bool:
    """They are if the inputs have been mixed only once."""
    before = [step.operator for step in passes.network.steps[: bend - 1]]
    mixing = [x for x in before if isinstance(x, Matrix) or getattr(x, "fan_in", 2) > 1]
    return len(mixing) <= 1 and len(passes.network.step(bend).reads) == 1


def _tilt(root: Root, bounds: Bounds, bend: int) -> None:
    space, span = root.space, root.space.network.units[bend]
    relaxed, all_units = Relaxed.of_root(space), np.flatnonzero(bounds.open_units(bend))
    quick, exact = (Objective(space, x, relaxed) for x in (space.passes.quick, space.passes))
    for part in row_slices(len(all_units), 2, ROWS_AT_ONCE):
        bounds.budget.check()
        units = all_units[part]
        both = unit_functions(space.network, bend, units.repeat(2), np.tile(SIGNS, len(units)))
        steps = np.rint(quick.best_tilts(both, TILT_STEPS) * FULL_TILT)
        ceilings = exact.ceilings(both, steps / FULL_TILT).reshape(-1, 2)
        kept = bounds.narrow(
            bend, 0 * units, units, bounds.padded(bend, 0 * units, units, ceilings)
        )
        strings = steps[:, relaxed.tiltable[0]].astype(np.uint8)
        for row in np.flatnonzero(kept) if strings.size else ():
            root.tilts[2 * (span.start + int(units[row // 2])) + row % 2] = strings[row].tobytes()
