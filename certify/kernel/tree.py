"""A tree of splits, and the walk that verifies each of its bounds and leaves."""

from dataclasses import dataclass

import numpy as np

from certify.kernel.errors import Rejected
from certify.kernel.floats import RANGE_64, Floats, Indices, Mask, row_slices
from certify.kernel.integers import Integers, Ratios, integers, whole
from certify.kernel.layers import Network, rows_of
from certify.kernel.substitution import LOWER, UPPER, Relaxation, exact_ceilings

LEAF = -1
# How much is handled at once: the cells of a run of nodes, and the bounds in one filter.
_CELLS, _BOUNDS = 2**17, 512


def demand(holds: Mask | bool, rule: str) -> None:
    if not np.all(holds):
        raise Rejected(rule)


class Lists:
    """For each node, some ids with a value each. Node i has those at `starts[i]:starts[i + 1]`."""

    def __init__(self, starts: Indices, ids: Indices, values: Integers) -> None:
        self.starts, self.ids, self.values = starts, ids, values
        self.owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    def of(self, nodes: slice) -> "Lists":
        starts = self.starts[nodes.start : nodes.stop + 1]
        entries = slice(starts[0], starts[-1])
        return Lists(starts - starts[0], self.ids[entries], self.values[entries])


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order: the children of the i-th inner node are 2i + 1 and 2i + 2."""

    # The variable that each node splits, or LEAF, and where, in float32.
    splits: Indices
    cuts: Floats
    # New ends for units' ranges, in float32. The id is twice the variable, plus LOWER or UPPER.
    bounds: Lists
    # At leaves, integers: on the claim's rows, and on units, with LEAKING or PASSING in the id.
    weights: Lists
    multipliers: Lists


class Walk:
    """`rows` are `(a, β - need)` for the sorted `row_ids`. A broken rule raises Rejected."""

    def __init__(self, network: Network, tree: Tree, row_ids: Indices, rows: Ratios) -> None:
        self.network, self.tree, self.row_ids = network, tree, row_ids
        (self.rows, self.denominator), self.float_rows = rows, _rounded(*rows)
        # Before each node, and after the last: the first node that is not yet a child.
        self.first_child = 1 + 2 * np.append(0, np.cumsum(tree.splits != LEAF))
        demand(self.first_child[-1] <= len(tree.splits), "a node lacks a child")
        demand(self.first_child[:-1] > np.arange(len(tree.splits)), "a node has no parent")
        demand((tree.splits >= LEAF) & (tree.splits < network.variables), "no such variable")
        # Any thread compares normal numbers correctly, even one that flushes the others.
        numbers = np.append(tree.cuts, tree.bounds.values)
        bits = numbers.view(np.uint32) << 1
        normal = (bits == 0) | ((bits >> 24 > 0) & (bits >> 24 < 0xFF))
        demand(numbers.dtype == np.float32 and normal, "a cut or a bound is no normal float32")
        for lists in (tree.bounds, tree.weights, tree.multipliers):
            rising = (lists.ids[1:] > lists.ids[:-1]) | (np.diff(lists.owners) > 0)
            demand(rising, "a node's ids are not in strictly increasing order")
        units = np.append(tree.bounds.ids, tree.multipliers.ids) // 2
        demand((units >= network.inputs) & (units < network.variables), "no such unit")
        for lists, name in ((tree.weights, "weight"), (tree.multipliers, "multiplier")):
            demand(tree.splits[lists.owners] == LEAF, f"an inner node has a {name}")
            demand(whole(*lists.values) and lists.values >= 0, f"a {name} is no integer ≥ 0")

    def run(self, lower: Floats, upper: Floats, *, use_floats: bool) -> bool:
        """Whether every leaf's inequality is strict."""
        network, tree, strict = self.network, self.tree, True
        root = np.full((1, network.variables, 2), (-np.inf, np.inf))
        root[0, : network.inputs] = np.column_stack([lower, upper])
        # Runs of consecutive nodes: the first of each, and the ranges that they inherit.
        pending = [(0, root)]
        while pending:
            first, ranges = pending.pop()
            nodes = slice(first, first + len(ranges))
            bounds, inner = tree.bounds.of(nodes), tree.splits[nodes] != LEAF
            ranges[bounds.owners, bounds.ids // 2, bounds.ids % 2] = bounds.values
            decided = (ranges[..., LOWER] >= 0) | (ranges[..., UPPER] <= 0)
            demand(decided | np.isfinite(ranges).all(axis=2), "an undecided unit lacks a bound")
            floats = Relaxation(network, ranges, len(self.rows)) if use_floats else None
            for depth in range(len(network.layers)):
                self._check_bounds(bounds, depth, ranges, floats)
            leaves = np.flatnonzero(~inner)
            for leaf in leaves[~self._surely_closed(nodes, leaves, floats)] if floats else leaves:
                strict &= self._check_leaf(first + int(leaf), ranges[leaf])
            # Both halves end at the one cut, so nothing lies between them.
            splits, cuts = tree.splits[nodes][inner], tree.cuts[nodes][inner]
            halves, lower_half = np.repeat(ranges[inner], 2, axis=0), 2 * np.arange(len(splits))
            halves[lower_half, splits, UPPER] = halves[lower_half + 1, splits, LOWER] = cuts
            for part in row_slices(len(halves), network.variables + len(self.rows), _CELLS):
                pending.append((self.first_child[first] + part.start, halves[part]))
        return strict

    def _check_bounds(self, new: Lists, k: int, ranges: Floats, floats: Relaxation | None) -> None:
        """On layer k: `z - upper` and `lower - z` have no ceiling above zero."""
        layer, span = self.network.layers[k], self.network.units[k]
        here = (span.start <= new.ids // 2) & (new.ids // 2 < span.stop)
        owners, ids, ends = new.owners[here], new.ids[here], new.values[here]
        units, signs = ids // 2 - span.start, np.where(ids[:, None] % 2 == UPPER, 1, -1)
        unclear = np.ones(len(ids), bool)
        if floats:
            for part in row_slices(len(ids), 1, _BOUNDS):
                rows, bias = rows_of(layer.weights, units[part]), layer.bias[units[part]]
                functions = np.column_stack([rows, bias - ends[part]]) * signs[part]
                terms = np.column_stack([np.abs(rows), np.abs(bias) + np.abs(ends[part])])
                unclear[part] = ~floats.below_zero(owners[part], k, functions, terms)
        for owner in np.unique(owners[unclear]):
            these = np.flatnonzero(unclear & (owners == owner))
            (weights, bias, one), (limits, scale) = layer.exact, integers(ends[these])
            rows, bias = rows_of(weights, units[these]) * scale, bias[units[these]] * scale
            functions = np.column_stack([rows, bias - limits * one]) * signs[these]
            ceilings = exact_ceilings(self.network, ranges[owner], k, functions)
            demand(ceilings <= 0, f"a bound on a unit of layer {k} does not hold")

    def _surely_closed(self, nodes: slice, leaves: Indices, floats: Relaxation) -> Mask:
        on_rows, on_units = self.tree.weights.of(nodes), self.tree.multipliers.of(nodes)
        weights = np.zeros((nodes.stop - nodes.start, len(self.rows)))
        weights[on_rows.owners, self.row_ids.searchsorted(on_rows.ids)] = _rounded(on_rows.values)
        mu = np.zeros((len(weights), self.network.variables, 2))
        mu[on_units.owners, on_units.ids // 2, on_units.ids % 2] = _rounded(on_units.values)
        functions, terms = (weights[leaves] @ x for x in (self.float_rows, abs(self.float_rows)))
        return floats.below_zero(leaves, len(self.network.layers), functions, terms, mu[leaves])

    def _check_leaf(self, node: int, ranges: Floats) -> bool:
        """Whether its inequality is strict. Without a weight it must be: the leaf is then empty."""
        only, mu = slice(node, node + 1), np.zeros(ranges.shape, object)
        weights, on_units = self.tree.weights.of(only), self.tree.multipliers.of(only)
        mu[on_units.ids // 2, on_units.ids % 2] = on_units.values * self.denominator
        function = weights.values[None] @ self.rows[self.row_ids.searchsorted(weights.ids)]
        (ceiling,) = exact_ceilings(self.network, ranges, len(self.network.layers), function, mu)
        demand(ceiling < 0 or (ceiling == 0 and any(weights.values)), f"leaf {node} is not closed")
        return bool(ceiling < 0)


def _rounded(numerators: Integers, denominator: int = 1) -> Floats:
    """The nearest floats, and NaN for those too large for the filter."""
    small = np.abs(numerators) <= int(RANGE_64) * denominator
    return np.where(small, np.where(small, numerators, 0) / denominator, np.nan).astype(float)
