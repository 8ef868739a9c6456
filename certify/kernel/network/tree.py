"""A tree of splits, and the rules on its shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.errors import Rejected
from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.integers import Integers, whole
from certify.kernel.network.target import Target

# In place of a variable: a leaf with a ceiling, and one whose inputs could all be scaled up.
LEAF, INTERIOR = -1, -2
# Among the ids of tilts, which are otherwise those of bounds: the leaf's own ceiling.
OF_LEAF = 0
# The type of each list's values. Format 2 has the first three.
LISTS: dict[str, type] = {"bounds": np.float32, "weights": int, "multipliers": int}
LISTS |= {"intervals": np.float32, "lines": np.float32, "tilts": bytes}
NEWER_LISTS = ("intervals", "lines", "tilts")
# Beyond it, a whole number plus 1 may not be a float.
MOST_WHOLE_CUT = 2.0**52
ENTRIES_AT_ONCE = 2**16


def demand(holds: Mask | bool, rule: str) -> None:
    if not np.all(holds):
        raise Rejected(rule)


def narrowed(indices: Indices) -> Indices:
    """In 8 or 16 bits, if they all fit."""
    least, most = indices.min(initial=0), indices.max(initial=0)
    if least < 0 or most >= 2**16:
        return indices
    return indices.astype(np.min_scalar_type(most), copy=False)


class Lists:
    """For each node, some ids with a value each. Node i has those at `starts[i]:starts[i + 1]`.

    A whole tree's ids and integers may be of types that overflow, so arithmetic is done on those
    that `of` gives.
    """

    def __init__(self, starts: Indices, ids: Indices, values: Integers) -> None:
        self.starts, self.ids, self.values = starts, ids, values

    @cached_property
    def owners(self) -> Indices:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @property
    def columns(self) -> tuple[Indices, Indices, Integers]:
        return self.owners, self.ids, self.values

    @staticmethod
    def empty(nodes: int, kind: type) -> "Lists":
        values = np.zeros(0, kind if kind is np.float32 else object)
        return Lists(np.zeros(nodes + 1, np.int64), np.zeros(0, np.int64), values)

    def of(self, nodes: slice, *, widen: bool = True) -> "Lists":
        starts = self.starts[nodes.start : nodes.stop + 1]
        entries = slice(starts[0], starts[-1])
        ids, values = self.ids[entries], self.values[entries]
        if widen:
            ids = ids.astype(np.int64, copy=False)
            values = values.astype(object) if values.dtype == np.int64 else values
        return Lists(starts - starts[0], ids, values)


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order: the children of the i-th inner node are 2i + 1 and 2i + 2."""

    # The variable that each node splits, or LEAF, and where, in float32.
    splits: Indices
    cuts: Floats
    # New ends for units' ranges, in float32. The id is twice the variable, plus LOWER or UPPER.
    bounds: Lists
    # At leaves, integers: on the claim's rows, and on units, with one of two sides in the id.
    weights: Lists
    multipliers: Lists
    # As `bounds`, but shown by interval arithmetic.
    intervals: Lists
    # For the units of curves, in float32. The id is four times the variable, plus a field of Lines.
    lines: Lists
    # For the ceiling of a bound or a leaf, bytes: one for each undecided ReLU that comes before it.
    tilts: Lists

    @property
    def version(self) -> int:
        """The first format that can hold it."""
        has_newer_lists = any(len(getattr(self, name).ids) for name in NEWER_LISTS)
        return 3 if has_newer_lists or INTERIOR in self.splits else 2

    @cached_property
    def first_child(self) -> Indices:
        """Before each node, and after the last: the first node that is not yet a child."""
        return 1 + 2 * np.append(0, np.cumsum(self.splits >= 0))

    @cached_property
    def _descendants_from(self) -> Indices:
        """At i, the sizes of the subtrees of all nodes from i on, added up."""
        jump = self.first_child
        total = len(self.splits) - np.arange(len(jump))
        while jump[0] < len(self.splits):
            total, jump = total + total[jump], jump[jump]
        return total

    def descendants(self, first: int, count: int) -> int:
        """Of some consecutive nodes, themselves included."""
        return int(self._descendants_from[first] - self._descendants_from[first + count])

    def require_form(self, target: Target) -> None:
        count = len(self.splits)
        demand((self.splits >= INTERIOR) & (self.splits < target.variables), "no such variable")
        demand(self.first_child[-1] <= count, "a node lacks a child")
        demand(self.first_child[:-1] > np.arange(count), "a node has no parent")
        for nodes in row_slices(count, len(self.bounds.ids) // max(1, count), ENTRIES_AT_ONCE):
            lists = (getattr(self, name).of(nodes) for name in LISTS)
            Tree(self.splits[nodes], self.cuts[nodes], *lists)._require_entries(target)

    def _require_entries(self, target: Target) -> None:
        """These rules are about each node by itself, so any slice of a tree can be given."""
        floats = self.cuts, self.bounds.values, self.intervals.values, self.lines.values
        demand(all(map(_normal, floats)), "a cut, a bound or a line is no normal float32")
        cuts = self.cuts[target.is_whole(self.splits)]
        demand((cuts % 1 == 0) & (np.abs(cuts) <= MOST_WHOLE_CUT), "a cut is no whole number")
        for name in LISTS:
            lists = getattr(self, name)
            rising = (lists.ids[1:] > lists.ids[:-1]) | (np.diff(lists.owners) > 0)
            demand(rising, "a node's ids are not in strictly increasing order")
        self._require_ids(target)
        for lists, name in ((self.weights, "weight"), (self.multipliers, "multiplier")):
            demand(self.splits[lists.owners] == LEAF, f"an inner node has a {name}")
            demand(whole(*lists.values) and lists.values >= 0, f"a {name} is no integer ≥ 0")

    def _require_ids(self, target: Target) -> None:
        network = target.network
        ends = np.concatenate([self.bounds.ids, self.intervals.ids, self.multipliers.ids])
        units = np.append(ends // 2, self.lines.ids // 4)
        demand((units >= network.inputs) & (units < network.variables), "no such unit")
        demand(network.curved[self.lines.ids // 4], "a line is for a unit that is no curve's")
        demand(np.isin(self.weights.ids, target.row_ids), "a weight is on a row that is not asked")
        demand((self.tilts.ids >= 0) & (self.tilts.ids < 2 * network.variables), "no such unit")
        bounds, intervals, tilts = (
            lists.owners * 2 * network.variables + lists.ids
            for lists in (self.bounds, self.intervals, self.tilts)
        )
        demand(~np.isin(intervals, bounds), "a node gives one end twice")
        of_leaf = (self.tilts.ids == OF_LEAF) & (self.splits[self.tilts.owners] == LEAF)
        demand(np.isin(tilts[~of_leaf], bounds), "tilts are for neither a bound nor a leaf")


def _normal(numbers: Floats) -> bool:
    """Any thread compares these correctly, even one that flushes subnormal numbers."""
    if numbers.dtype != np.float32:
        return False
    magnitudes = numbers.view(np.uint32) << 1
    exponents = magnitudes >> 24
    return bool(((magnitudes == 0) | ((exponents > 0) & (exponents < 0xFF))).all())
