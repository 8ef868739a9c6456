"""The walk over a tree, which verifies each of its bounds, lines and leaves."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.network.arithmetic import Multiplication
from certify.kernel.network.bends import LOWER, UPPER, undecided
from certify.kernel.network.ceilings import Functions, Relaxation, unit_functions
from certify.kernel.network.curves import Curve
from certify.kernel.network.numbers import Numbers, as_fractions, fractions, like, nearest_floats
from certify.kernel.network.slack import Slack
from certify.kernel.network.target import Target
from certify.kernel.network.tree import INTERIOR, LEAF, OF_LEAF, Lists, Tree, demand

# How many numbers are handled at once, so that they stay in the cache.
CELLS_OF_RANGES, CELLS_OF_ROWS = 2**17, 2**16
LEAST_ROWS, SUBTREES_A_SHARE = 32, 32


class Inherited(NamedTuple):
    """What some consecutive nodes of a tree get from their parents."""

    first: int
    # Nodes by variables: the two ends, and the four numbers of a curve's lines if there is a curve.
    ranges: Floats
    lines: Floats


class Share(NamedTuple):
    """One of so many walks over a tree, which together check all its nodes."""

    number: int
    of: int


class Walked(NamedTuple):
    """The nodes that a share has checked, and whether the inequalities of its leaves are strict."""

    checked: Mask
    strict: bool


def walk(target: Target, tree: Tree, *, use_floats: bool = True) -> bool:
    """Whether every leaf's inequality is strict. A broken rule raises Rejected."""
    return together(tree, [walk_share(target, tree, Share(0, 1), use_floats=use_floats)])


def together(tree: Tree, walks: Sequence[Walked]) -> bool:
    """As `walk`. Nothing rests on how shares are dealt out, which may differ between releases."""
    checked = np.zeros(len(tree.splits), bool)
    for walked in walks:
        checked[np.flatnonzero(walked.checked)] = True
    require(checked.all(), "the workers left part of a tree unchecked: give all the same release")
    return all(walked.strict for walked in walks)


@np.errstate(all="ignore")
def walk_share(target: Target, tree: Tree, share: Share, *, use_floats: bool = True) -> Walked:
    demand(not target.network.values_of(Multiplication), "a product of two values has no lines")
    tree.require_form(target)

    def size(nodes: Inherited) -> int:
        return tree.descendants(nodes.first, len(nodes.ranges))

    lines = np.full((1, target.variables, 4 * target.network.curved.any()), np.nan)
    root = Inherited(0, np.full((1, target.variables, 2), (-np.inf, np.inf)), lines)
    # With each, whether this share has taken it already, as part of a whole subtree.
    pending, loads, strict = [(root, False)], [0] * share.of, True
    checked = np.zeros(len(tree.splits), bool)
    while pending:
        nodes, whole = pending.pop()
        is_own = whole
        if not whole:
            # All shares come to these stretches, in the same order, and so deal them out alike.
            taker = loads.index(min(loads))
            whole = size(nodes) * SUBTREES_A_SHARE * share.of <= len(tree.splits)
            loads[taker] += size(nodes) if whole else len(nodes.ranges)
            if not (is_own := taker == share.number) and whole:
                continue
        stretch = Stretch(target, tree, nodes, use_floats=use_floats)
        if is_own:
            strict &= stretch.check()
            checked[stretch.nodes] = True
        # The smallest are visited first. So few wait, however deep the tree is.
        pending += [(x, whole) for x in sorted(stretch.children(), key=size, reverse=True)]
    return Walked(checked, strict)


class Stretch:
    """Consecutive nodes of a tree. Each is a *part* of the box, numbered from 0."""

    def __init__(self, target: Target, tree: Tree, given: Inherited, *, use_floats: bool) -> None:
        self.target, self.network, self.tree = target, target.network, tree
        self.nodes = slice(given.first, given.first + len(given.ranges))
        self.ranges, self.lines, self.use_floats = given.ranges, given.lines, use_floats
        self.bounds, self.intervals = tree.bounds.of(self.nodes), tree.intervals.of(self.nodes)
        for ends in (self.bounds, self.intervals):
            self.ranges[ends.owners, ends.ids // 2, ends.ids % 2] = ends.values
        self.new_lines = new = tree.lines.of(self.nodes)
        if len(new.ids):
            self.lines[new.owners, new.ids // 4, new.ids % 4] = new.values
        self.tilts = tree.tilts.of(self.nodes)

    @cached_property
    def tiltable(self) -> Mask:
        tiltable = undecided(self.ranges[:, : self.network.variables]) & ~self.network.curved
        tiltable[:, : self.network.inputs] = False
        return tiltable

    def check(self) -> bool:
        """Whether the inequalities of all its leaves are strict."""
        own, curved = slice(self.network.variables), self.network.curved
        finite = np.isfinite(self.ranges[:, own])
        bounded = finite[..., LOWER] & finite[..., UPPER]
        demand(bounded | ~(self.tiltable | curved), "an undecided unit lacks a bound")
        demand(~np.isnan(self.lines[:, own][:, curved]), "a curve's unit lacks a line")
        if self.network.float32 and self.nodes.start == 0:
            fits = self.use_floats and self._filter.relaxation.intervals.fit_float32()
            demand(fits or self._exact(0).intervals.fit_float32(), "float32 could overflow")
        at_once = max(LEAST_ROWS, CELLS_OF_ROWS // max(self.network.sizes))
        for layer, (bend, units) in enumerate(self.network.units.items()):
            broken = f"a bound on a unit of layer {layer} does not hold"
            demand(self._intervals_hold(bend, _entries(self.intervals.ids // 2, units)), broken)
            entries = _entries(self.bounds.ids // 2, units)
            for some in row_slices(len(entries), 1, at_once):
                demand(self._bounds_hold(bend, entries[some]), broken)
            if isinstance(curve := self.network.bend(bend), Curve):
                demand(self._lines_hold(curve, units), f"a line of layer {layer} does not hold")
        interior = self.tree.splits[self.nodes] == INTERIOR
        if interior.any():
            self._check_interior(self.ranges[interior, : self.network.inputs])
        return self._check_leaves() and not interior.any()

    def _check_interior(self, inputs: Floats) -> None:
        """If any input meets the target, one does on a face of the box that faces away from 0."""
        demand(
            self.target.survives_scaling, "a leaf is called interior, but scaling does not apply"
        )
        (box,) = self.target.boxes(np.full_like(inputs[:1], np.inf), exact=True)
        for part in self.target.boxes(inputs, exact=True):
            clear_below = (part[:, LOWER] > box[:, LOWER]) | (box[:, LOWER] >= 0)
            clear_above = (part[:, UPPER] < box[:, UPPER]) | (box[:, UPPER] <= 0)
            demand(clear_below & clear_above, "a leaf that is called interior touches a face")

    @cached_property
    def _filter(self) -> Slack:
        box = self.target.boxes(self.ranges)
        return Slack(Relaxation(self.network, box, self.ranges, self.lines), len(self.target.rows))

    def _exact(self, part: int) -> Relaxation:
        ranges, lines = self.ranges[part, None], self.lines[part, None]
        return Relaxation(self.network, self.target.boxes(ranges, exact=True), ranges, lines)

    def _intervals_hold(self, bend: int, entries: Indices) -> bool:
        parts, ids, limits = (x[entries] for x in self.intervals.columns)
        units, sides = ids // 2 - self.network.units[bend].start, ids % 2

        def hold(relaxation: Relaxation, parts: Indices | int, these: Indices | slice) -> Mask:
            ends = np.stack(relaxation.intervals.unit_ends(bend))[sides[these], parts, units[these]]
            stored = like(ends, limits[these])
            return np.where(sides[these] == UPPER, ends <= stored, ends >= stored).astype(bool)

        unclear = np.ones(len(entries), bool)
        if self.use_floats and len(entries):
            unclear = ~hold(self._filter.relaxation, parts, slice(None))
        return all(hold(self._exact(i), 0, these).all() for i, these in _by_part(parts, unclear))

    def _bounds_hold(self, bend: int, entries: Indices) -> bool:
        """`z - upper` and `lower - z` have no ceiling above zero."""
        (parts, ids, ends), span = (
            (x[entries] for x in self.bounds.columns),
            self.network.units[bend],
        )
        signs, unclear = np.where(ids % 2 == UPPER, 1.0, -1.0), np.ones(len(entries), bool)
        units = unit_functions(self.network, bend, ids // 2 - span.start, signs)
        units, limits = units._replace(tilts=self._tilts(parts, ids, span.start)), signs * ends
        if self.use_floats:
            excess, terms = units._replace(offsets=units.offsets - limits), units.magnitudes()
            terms = terms._replace(offsets=terms.offsets + np.abs(limits))
            unclear = ~self._filter.surely_negative(parts, excess, terms)
        return all(
            (
                self._exact(i).ceilings(0 * these, units.exactly(these)) <= fractions(limits[these])
            ).all()
            for i, these in _by_part(parts, unclear)
        )

    def _lines_hold(self, curve: Curve, units: slice) -> Mask:
        """Those that are new. An inherited line holds wherever its node's part lies."""
        new, changed = self.new_lines, np.zeros(self.ranges.shape[:2], bool)
        changed[new.owners, new.ids // 4] = True
        ranges, lines = (x[:, units][changed[:, units]] for x in (self.ranges, self.lines))
        return curve.lines_hold(ranges, lines, use_floats=self.use_floats)

    def _tilts(self, parts: Indices, ids: Indices, variables: int) -> Numbers | None:
        """For ceilings that go through the first `variables`."""
        width, (owners, stored_ids, stored) = 2 * self.network.variables, self.tilts.columns
        # The keys increase, and no key is as great as the last.
        keys, wanted = (
            np.append(owners * width + stored_ids, len(self.ranges) * width),
            parts * width + ids,
        )
        entries = keys.searchsorted(wanted)
        if not len(found := np.flatnonzero(keys[entries] == wanted)):
            return None
        places, strings = np.zeros((len(parts), variables), bool), stored[entries[found]]
        places[found] = self.tiltable[parts[found], :variables]
        counts = places[found].sum(axis=1).tolist()
        demand(counts == list(map(len, strings)), "tilts are not one for each undecided unit")
        tilts = np.full(places.shape, -1, np.int16)
        tilts[places] = np.frombuffer(b"".join(strings), np.uint8)
        return tilts

    def _check_leaves(self) -> bool:
        switches, weights = (
            self.ranges[:, self.network.variables :],
            self.tree.weights.of(self.nodes),
        )
        is_open = self.tree.splits[self.nodes] == LEAF
        if self.target.case_count != 1:
            cases = self.target.cases[self.target.row_ids.searchsorted(weights.ids)]
            demand(
                switches[weights.owners, cases, LOWER] >= 1, "a weight is on a case that is not on"
            )
            is_open &= (switches[..., UPPER] > 0).any(axis=1)
        leaves = np.flatnonzero(is_open)
        if self.use_floats and len(leaves):
            weights_table, functions = self._leaf_functions(leaves, exact=False)
            terms = self.target.functions(weights_table @ np.abs(self.target.float_rows))
            terms = terms._replace(multipliers=functions.multipliers)
            leaves = leaves[~self._filter.surely_negative(leaves, functions, terms)]
        # Each is checked, whatever the others show.
        return all([self._check_leaf(leaf) for leaf in leaves[:, None]])  # noqa: C419

    def _check_leaf(self, leaf: Indices) -> bool:
        """Whether its inequality is strict. Without a weight on a strict row it must be."""
        (weights,), function = self._leaf_functions(leaf, exact=True)
        (ceiling,) = self._exact(leaf[0]).ceilings(0 * leaf, function)
        closed = ceiling < 0 or (ceiling == 0 and any(weights[self.target.strict]))
        demand(closed, f"leaf {self.nodes.start + leaf[0]} is not closed")
        return bool(ceiling < 0)

    def _leaf_functions(self, leaves: Indices, *, exact: bool) -> tuple[Numbers, Functions]:
        """Their weights on all rows, and the mixes of rows whose ceilings must not exceed zero."""
        target, variables = self.target, self.network.variables
        on_rows, on_units = self.tree.weights.of(self.nodes), self.tree.multipliers.of(self.nodes)
        columns = target.row_ids.searchsorted(on_rows.ids)
        weights, multipliers = _table(on_rows, leaves, columns, len(target.rows), exact=exact), None
        if len(on_units.ids):
            multipliers = _table(on_units, leaves, on_units.ids, 2 * variables, exact=exact)
            multipliers = multipliers.reshape(len(leaves), variables, 2)
        if exact:
            mixes = as_fractions(weights @ target.rows, target.denominator)
        else:
            mixes = weights @ target.float_rows
        tilts = self._tilts(leaves, np.full(len(leaves), OF_LEAF), variables)
        return weights, target.functions(mixes)._replace(tilts=tilts, multipliers=multipliers)

    def children(self) -> Iterator[Inherited]:
        """Both halves end at the one cut, or at neighbouring whole numbers: there is no gap."""
        inner = self.tree.splits[self.nodes] >= 0
        splits, cuts = self.tree.splits[self.nodes][inner], self.tree.cuts[self.nodes][inner]
        ranges, lines = (np.repeat(x[inner], 2, axis=0) for x in (self.ranges, self.lines))
        lower_half = 2 * np.arange(len(splits))
        ranges[lower_half, splits, UPPER] = cuts
        ranges[lower_half + 1, splits, LOWER] = cuts.astype(float) + self.target.is_whole(splits)
        first, width = (
            self.tree.first_child[self.nodes.start],
            ranges.shape[1] + len(self.target.rows),
        )
        for part in row_slices(len(ranges), width, CELLS_OF_RANGES):
            yield Inherited(first + part.start, ranges[part], lines[part])


def _entries(variables: Indices, units: slice) -> Indices:
    return np.flatnonzero((units.start <= variables) & (variables < units.stop))


def _by_part(parts: Indices, chosen: Mask) -> Iterator[tuple[int, Indices]]:
    for part in np.unique(parts[chosen]).tolist():
        yield part, np.flatnonzero(chosen & (parts == part))


def _table(lists: Lists, parts: Indices, columns: Indices, width: int, *, exact: bool) -> Numbers:
    """The entries of some parts, which are in increasing order."""
    table, own = (
        np.zeros((len(parts), width), object if exact else float),
        np.isin(lists.owners, parts),
    )
    values = lists.values[own] if exact else nearest_floats(lists.values[own])
    table[parts.searchsorted(lists.owners[own]), columns[own]] = values
    return table
