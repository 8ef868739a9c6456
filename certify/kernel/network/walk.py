"""The walk over a tree, which verifies each of its bounds and leaves."""

from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.network.bends import LOWER, UPPER, undecided
from certify.kernel.network.ceilings import Functions, Relaxation, Slack, unit_functions
from certify.kernel.network.numbers import Numbers, as_fractions, fractions, nearest_floats
from certify.kernel.network.target import Target
from certify.kernel.network.tree import LEAF, Lists, Tree, demand

# How many numbers are handled at once, so that they stay in the cache.
CELLS_OF_RANGES, CELLS_OF_ROWS = 2**17, 2**15
LEAST_ROWS = 32


@np.errstate(all="ignore")
def walk(target: Target, tree: Tree, *, use_floats: bool = True) -> bool:
    """Whether every leaf's inequality is strict. A broken rule raises Rejected."""
    tree.require_form(target)
    variables, strict = target.network.variables, True
    pending = [(0, np.full((1, variables, 2), (-np.inf, np.inf)))]
    while pending:
        first, ranges = pending.pop()
        run = Stretch(target, tree, first, ranges, use_floats=use_floats)
        run.check_bounds()
        strict &= run.check_leaves()
        halves = run.halves()
        for part in row_slices(len(halves), variables + len(target.rows), CELLS_OF_RANGES):
            pending.append((tree.first_child[first] + part.start, halves[part]))
    return strict


class Stretch:
    """Consecutive nodes of a tree, from `first` on. It takes over the ranges that they inherit."""

    def __init__(
        self, target: Target, tree: Tree, first: int, ranges: Floats, *, use_floats: bool
    ) -> None:
        self.target, self.network, self.tree = target, target.network, tree
        self.nodes, self.ranges = slice(first, first + len(ranges)), ranges
        self.use_floats, self.bounds = use_floats, tree.bounds.of(self.nodes)
        ranges[self.bounds.owners, self.bounds.ids // 2, self.bounds.ids % 2] = self.bounds.values
        units = ranges[:, self.network.inputs :]
        demand(np.isfinite(units[undecided(units)]), "an undecided unit lacks a bound")

    @cached_property
    def _filter(self) -> Slack:
        relaxation = Relaxation(self.network, self.target.boxes(self.ranges), self.ranges)
        return Slack(relaxation, len(self.target.rows))

    def _exact(self, part: int) -> Relaxation:
        ranges = self.ranges[part : part + 1]
        return Relaxation(self.network, self.target.boxes(ranges, exact=True), ranges)

    def check_bounds(self) -> None:
        """`z - upper` and `lower - z` have no ceiling above zero."""
        variables = self.bounds.ids // 2
        at_once = max(LEAST_ROWS, CELLS_OF_ROWS // max(self.network.sizes))
        for layer, (bend, units) in enumerate(self.network.units.items()):
            entries = np.flatnonzero((units.start <= variables) & (variables < units.stop))
            for some in row_slices(len(entries), 1, at_once):
                holds = self._bounds_hold(bend, entries[some])
                demand(holds, f"a bound on a unit of layer {layer} does not hold")

    def _bounds_hold(self, bend: int, entries: Indices) -> bool:
        parts, ids = self.bounds.owners[entries], self.bounds.ids[entries]
        signs = np.where(ids % 2 == UPPER, 1.0, -1.0)
        limits = signs * self.bounds.values[entries]
        units = unit_functions(self.network, bend, ids // 2 - self.network.units[bend].start, signs)
        unclear = np.ones(len(entries), bool)
        if self.use_floats:
            excess, terms = Functions(units.rows, units.offsets - limits), units.magnitudes()
            terms = Functions(terms.rows, terms.offsets + np.abs(limits))
            unclear = ~self._filter.surely_negative(parts, excess, terms, None)
        for part in np.unique(parts[unclear]):
            these = np.flatnonzero(unclear & (parts == part))
            ceilings = self._exact(part).ceilings(0 * these, units.exactly(these))
            if (ceilings > fractions(limits[these])).any():
                return False
        return True

    def check_leaves(self) -> bool:
        """Whether all their inequalities are strict."""
        leaves = np.flatnonzero(self.tree.splits[self.nodes] == LEAF)
        if self.use_floats and len(leaves):
            leaves = leaves[~self._surely_closed(leaves)]
        # Each is checked, whatever the others show.
        return all([self._check_leaf(int(leaf)) for leaf in leaves])  # noqa: C419

    def _surely_closed(self, leaves: Indices) -> Mask:
        rows, functions = self.target.float_rows, self.target.functions
        weights, multipliers = (x[leaves] for x in self._choices(self.nodes, exact=False))
        mixes, terms = functions(weights @ rows), functions(weights @ np.abs(rows))
        used = multipliers if multipliers.any() else None
        return self._filter.surely_negative(leaves, mixes, terms, used)

    def _check_leaf(self, leaf: int) -> bool:
        """Whether its inequality is strict. Without a weight it must be: the leaf is then empty."""
        target, node = self.target, self.nodes.start + leaf
        weights, multipliers = self._choices(slice(node, node + 1), exact=True)
        mix = target.functions(as_fractions(weights @ target.rows, target.denominator))
        (ceiling,) = self._exact(leaf).ceilings(np.zeros(1, int), mix, multipliers)
        demand(ceiling < 0 or (ceiling == 0 and any(weights[0])), f"leaf {node} is not closed")
        return bool(ceiling < 0)

    def _choices(self, nodes: slice, *, exact: bool) -> tuple[Numbers, Numbers]:
        """Each node's weights on all rows, and its multipliers on all variables."""
        on_rows, on_units = self.tree.weights.of(nodes), self.tree.multipliers.of(nodes)
        rows = self.target.row_ids.searchsorted(on_rows.ids)
        weights = _table(on_rows, rows, len(self.target.rows), exact=exact)
        multipliers = _table(on_units, on_units.ids, 2 * self.network.variables, exact=exact)
        return weights, multipliers.reshape(len(weights), -1, 2)

    def halves(self) -> Floats:
        """The ranges that the children inherit. Both halves end at the one cut: there is no gap."""
        inner = self.tree.splits[self.nodes] != LEAF
        splits, cuts = self.tree.splits[self.nodes][inner], self.tree.cuts[self.nodes][inner]
        halves, lower_half = np.repeat(self.ranges[inner], 2, axis=0), 2 * np.arange(len(splits))
        halves[lower_half, splits, UPPER] = cuts
        halves[lower_half + 1, splits, LOWER] = cuts
        return halves


def _table(lists: Lists, columns: Indices, width: int, *, exact: bool) -> Numbers:
    table = np.zeros((len(lists.starts) - 1, width), object if exact else float)
    table[lists.owners, columns] = lists.values if exact else nearest_floats(lists.values)
    return table
