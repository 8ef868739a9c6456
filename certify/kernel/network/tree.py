"""A tree of splits, and the rules on its shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.errors import Rejected
from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.integers import Integers, whole
from certify.kernel.network.target import Target

LEAF = -1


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

    @cached_property
    def first_child(self) -> Indices:
        """Before each node, and after the last: the first node that is not yet a child."""
        return 1 + 2 * np.append(0, np.cumsum(self.splits != LEAF))

    def require_form(self, target: Target) -> None:
        network, count = target.network, len(self.splits)
        demand(self.first_child[-1] <= count, "a node lacks a child")
        demand(self.first_child[:-1] > np.arange(count), "a node has no parent")
        demand((self.splits >= LEAF) & (self.splits < network.variables), "no such variable")
        demand(_normal(self.cuts, self.bounds.values), "a cut or a bound is no normal float32")
        for lists in (self.bounds, self.weights, self.multipliers):
            rising = (lists.ids[1:] > lists.ids[:-1]) | (np.diff(lists.owners) > 0)
            demand(rising, "a node's ids are not in strictly increasing order")
        units = np.append(self.bounds.ids, self.multipliers.ids) // 2
        demand((units >= network.inputs) & (units < network.variables), "no such unit")
        demand(np.isin(self.weights.ids, target.row_ids), "a weight is on a row that is not asked")
        for lists, name in ((self.weights, "weight"), (self.multipliers, "multiplier")):
            demand(self.splits[lists.owners] == LEAF, f"an inner node has a {name}")
            demand(whole(*lists.values) and lists.values >= 0, f"a {name} is no integer ≥ 0")


def _normal(*arrays: Floats) -> Mask | bool:
    """Any thread compares these correctly, even one that flushes subnormal numbers."""
    numbers = np.concatenate(arrays)
    if numbers.dtype != np.float32:
        return False
    magnitudes = numbers.view(np.uint32) << 1
    exponents = magnitudes >> 24
    return np.asarray((magnitudes == 0) | ((exponents > 0) & (exponents < 0xFF)))
