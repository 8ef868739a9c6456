"""Collects a tree's nodes in any order, and numbers them as the certificate does."""

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import Integers
from certify.kernel.network.tree import LEAF, Lists, Tree

ROOT = 0


class Entries:
    """Ids with values, each of which belongs to a node."""

    def __init__(self, dtype: type) -> None:
        none = np.zeros(0, np.int64)
        self.parts: list[tuple[Indices, Indices, Integers]] = [(none, none, np.zeros(0, dtype))]
        self.count = 0

    def add(self, nodes: Indices, ids: Indices, values: Integers) -> None:
        self.parts.append((nodes, ids, values))
        self.count += len(ids)

    def lists(self, position: Indices) -> Lists:
        nodes, ids, values = map(np.concatenate, zip(*self.parts, strict=True))
        order = np.lexsort((ids, position[nodes]))
        starts = np.searchsorted(position[nodes][order], np.arange(len(position) + 1))
        return Lists(starts, ids[order], values[order])


class TreeBuilder:
    def __init__(self) -> None:
        self.nodes = 1
        self.bounds, self.weights = Entries(np.float32), Entries(object)
        self.multipliers = Entries(object)
        self._splits: list[tuple[Indices, Indices, Floats, Indices]] = []

    @property
    def entries(self) -> int:
        return self.bounds.count + self.weights.count + self.multipliers.count

    def split(self, nodes: Indices, variables: Indices, cuts: Floats) -> Indices:
        """The numbers of the children: each node's lower half, and then its upper half."""
        children = np.arange(self.nodes, self.nodes + 2 * len(nodes))
        self._splits.append((nodes, variables, cuts, children[::2]))
        self.nodes += len(children)
        return children

    def tree(self) -> Tree:
        splits, cuts = np.full(self.nodes, LEAF), np.zeros(self.nodes, np.float32)
        first_child = np.zeros(self.nodes, np.int64)
        for nodes, *fields in self._splits:
            splits[nodes], cuts[nodes], first_child[nodes] = fields
        levels = [np.array([0])]
        while len(inner := levels[-1][splits[levels[-1]] != LEAF]):
            levels.append((first_child[inner, None] + (0, 1)).ravel())
        order = np.concatenate(levels)
        position = np.argsort(order)
        lists = (x.lists(position) for x in (self.bounds, self.weights, self.multipliers))
        return Tree(splits[order], cuts[order], *lists)
