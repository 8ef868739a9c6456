"""Collects a tree's nodes in any order, and numbers them as the certificate does."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certify.kernel.floats import Floats, Indices
from certify.kernel.network.tree import INTERIOR, LEAF, LISTS, Lists, Tree, narrowed

ROOT = 0
# In place of a split: a node that is still to be searched. No checker accepts it.
UNFINISHED = INTERIOR - 1


class Runs(NamedTuple):
    """Some nodes with how many entries each has, and then those entries."""

    nodes: Indices
    counts: Indices
    ids: Indices
    values: NDArray[Any]


class TreeBuilder:
    def __init__(self, nodes: int = 1, entries: int = 0) -> None:
        """It may go on from a tree of this size that another builder holds."""
        self.nodes, self.entries, self._given = nodes, entries, (nodes, entries)
        self._entries: dict[str, list[Runs]] = {name: [] for name in LISTS}
        for name in LISTS:
            self.add(name, [], [], [])
        self._splits: list[tuple[Indices, Indices, Floats, Indices]] = []

    @staticmethod
    def of(tree: Tree) -> "TreeBuilder":
        """It keeps the tree's numbers."""
        builder, marked = TreeBuilder(len(tree.splits)), np.flatnonzero(tree.splits >= INTERIOR)
        builder._splits.append(
            (marked, tree.splits[marked], tree.cuts[marked], tree.first_child[marked])
        )
        for name in LISTS:
            lists = getattr(tree, name)
            nodes = np.flatnonzero(counts := np.diff(lists.starts))
            builder._entries[name].append(Runs(nodes, counts[nodes], lists.ids, lists.values))
            builder.entries += len(lists.ids)
        return builder

    def going_on(self) -> "TreeBuilder":
        return TreeBuilder(self.nodes, self.entries)

    def absorb(self, later: "TreeBuilder") -> Callable[[Indices], Indices]:
        """Takes what a builder that went on from this one added, and renumbers its nodes."""
        (first, entries), shift = later._given, self.nodes - later._given[0]

        def renumbered(nodes: Indices) -> Indices:
            return np.where(nodes >= first, nodes + shift, nodes)

        for name, parts in later._entries.items():
            self._entries[name] += [
                runs._replace(nodes=renumbered(runs.nodes)) for runs in parts if len(runs.ids)
            ]
        for nodes, variables, cuts, children in later._splits:
            self._splits.append((renumbered(nodes), variables, cuts, renumbered(children)))
        self.nodes, self.entries = later.nodes + shift, self.entries + later.entries - entries
        return renumbered

    def add(self, name: str, nodes: ArrayLike, ids: ArrayLike, values: Any) -> None:
        """A node's entries stand together, in the order of their ids."""
        typed = np.asarray(values, np.float32 if LISTS[name] is np.float32 else object)
        if LISTS[name] is int:
            with suppress(OverflowError):
                typed = typed.astype(np.int64)
        owners, numbers = (np.broadcast_to(x, typed.shape).astype(np.int64) for x in (nodes, ids))
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        counts = np.diff(firsts, append=len(owners))
        numbers = narrowed(numbers) if name == "bounds" else numbers
        self._entries[name].append(Runs(owners[firsts], counts, numbers, typed))
        self.entries += len(typed)

    def split(self, nodes: Indices, variables: Indices, cuts: Floats) -> Indices:
        """The numbers of the children: each node's lower half, and then its upper half."""
        children = np.arange(self.nodes, self.nodes + 2 * len(nodes))
        self._splits.append((nodes, variables, cuts, children[::2]))
        self.nodes += len(children)
        return children

    def call_interior(self, nodes: Indices) -> None:
        self._splits.append((nodes, np.full(len(nodes), INTERIOR), np.zeros(len(nodes)), nodes))

    def tree(self, unfinished: Indices | None = None) -> Tree:
        splits, cuts = np.full(self.nodes, LEAF), np.zeros(self.nodes, np.float32)
        first_child = np.zeros(self.nodes, np.int64)
        for nodes, *fields in self._splits:
            splits[nodes], cuts[nodes], first_child[nodes] = fields
        splits[[] if unfinished is None else unfinished] = UNFINISHED
        levels = [np.array([ROOT])]
        while len(inner := levels[-1][splits[levels[-1]] >= 0]):
            levels.append((first_child[inner, None] + (0, 1)).ravel())
        order = np.concatenate(levels)
        position = np.argsort(order)
        return Tree(splits[order], cuts[order], *(self._lists(name, position) for name in LISTS))

    def _lists(self, name: str, position: Indices) -> Lists:
        parts = self._entries[name]
        owners = position[np.concatenate([runs.nodes for runs in parts])]
        counts = np.concatenate([runs.counts for runs in parts])
        starts = np.append(0, np.bincount(owners, counts, len(position)).cumsum()).astype(np.int64)
        # Runs are far fewer than entries, so it is they that are sorted.
        first_ids = np.concatenate([runs.ids[_firsts(runs.counts)] for runs in parts])
        order, places = np.lexsort((first_ids, owners)), np.empty_like(counts)
        places[order] = _firsts(counts[order])
        ids = np.empty(starts[-1], first_ids.dtype)
        values = np.empty(starts[-1], np.result_type(*{runs.values.dtype for runs in parts}))
        for runs in parts:
            own, places = np.split(places, [len(runs.counts)])
            entries = np.arange(len(runs.ids)) + (own - _firsts(runs.counts)).repeat(runs.counts)
            ids[entries], values[entries] = runs.ids, runs.values
        return Lists(starts, ids, values)


def _firsts(counts: Indices) -> Indices:
    return counts.cumsum() - counts
