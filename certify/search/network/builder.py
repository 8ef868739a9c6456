"""Collects a tree's nodes in any order, and numbers them as the certificate does."""

from collections.abc import Callable, Sequence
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
    """For one list: some nodes with how many entries each has, and then those entries."""

    name: str
    nodes: Indices
    counts: Indices
    ids: Indices
    values: NDArray[Any]


class Splits(NamedTuple):
    nodes: Indices
    variables: Indices
    cuts: Floats
    first_children: Indices


class TreeBuilder:
    """A tree is saved in *shoots*, so that nothing is written twice.

    A shoot is a forest, in the order of a tree. Its roots are the nodes that the shoot before it
    left unfinished, in that one's order. The first grows from the root.
    """

    def __init__(self, nodes: int = 1, entries: int = 0) -> None:
        """It may go on from a tree of this size that another builder holds."""
        self.nodes, self.entries, self._given = nodes, entries, (nodes, entries)
        self._added: list[Runs | Splits] = []
        # How many shoots there are, what they hold of `_added`, and the roots of the next.
        self.shoots, self._in_shoots, self.tips = 0, 0, np.array([ROOT])

    def graft(self, shoot: Tree) -> None:
        """The reverse of `next_shoot`. Raises ValueError if it does not fit."""
        inner = shoot.splits >= 0
        numbers = np.append(self.tips, self.nodes + np.arange(2 * np.count_nonzero(inner)))
        if len(numbers) != len(shoot.splits):
            raise ValueError("the shoot is not the next of this tree")
        self.split(numbers[inner], shoot.splits[inner], shoot.cuts[inner])
        self.call_interior(numbers[shoot.splits == INTERIOR])
        for name in LISTS:
            lists = getattr(shoot, name)
            own = np.flatnonzero(counts := np.diff(lists.starts))
            ids = narrowed(lists.ids)
            self._added.append(Runs(name, numbers[own], counts[own], ids, lists.values))
            self.entries += len(ids)
        self._end_shoot(shoot, numbers)

    def next_shoot(self, unfinished: Indices) -> Tree:
        shoot, numbers = self._forest(self._added[self._in_shoots :], self.tips, unfinished)
        self._end_shoot(shoot, numbers)
        return shoot

    def _end_shoot(self, shoot: Tree, numbers: Indices) -> None:
        self.shoots, self._in_shoots = self.shoots + 1, len(self._added)
        self.tips = numbers[shoot.splits == UNFINISHED]

    def going_on(self) -> "TreeBuilder":
        return TreeBuilder(self.nodes, self.entries)

    def absorb(self, later: "TreeBuilder") -> Callable[[Indices], Indices]:
        """Takes what a builder that went on from this one added, and renumbers its nodes."""
        (first, entries), shift = later._given, self.nodes - later._given[0]

        def renumbered(nodes: Indices) -> Indices:
            return np.where(nodes >= first, nodes + shift, nodes)

        for part in later._added:
            if isinstance(part, Splits):
                part = part._replace(first_children=renumbered(part.first_children))
            self._added.append(part._replace(nodes=renumbered(part.nodes)))
        self.nodes, self.entries = later.nodes + shift, self.entries + later.entries - entries
        return renumbered

    def add(self, name: str, nodes: ArrayLike, ids: ArrayLike, values: Any) -> None:
        """A node's entries stand together, in the order of their ids."""
        if len(values):
            self._added.append(_runs(name, nodes, ids, values))
            self.entries += len(values)

    def split(self, nodes: Indices, variables: Indices, cuts: Floats) -> Indices:
        """The numbers of the children: each node's lower half, and then its upper half."""
        children = np.arange(self.nodes, self.nodes + 2 * len(nodes))
        self._added.append(Splits(nodes, variables, cuts, children[::2]))
        self.nodes += len(children)
        return children

    def call_interior(self, nodes: Indices) -> None:
        count = len(nodes)
        self._added.append(Splits(nodes, np.full(count, INTERIOR), np.zeros(count), nodes))

    def tree(self, unfinished: Indices) -> tuple[Tree, Indices]:
        """With the number that each of its nodes has here."""
        return self._forest(self._added, np.array([ROOT]), unfinished)

    def _forest(
        self, parts: Sequence[Runs | Splits], roots: Indices, unfinished: Indices
    ) -> tuple[Tree, Indices]:
        splits, cuts = np.full(self.nodes, LEAF), np.zeros(self.nodes, np.float32)
        first_child = np.zeros(self.nodes, np.int64)
        by_list = {name: [_runs(name, [], [], [])] for name in LISTS}
        for part in parts:
            if isinstance(part, Runs):
                by_list[part.name].append(part)
            else:
                splits[part.nodes], cuts[part.nodes], first_child[part.nodes] = part[1:]
        splits[unfinished] = UNFINISHED
        levels = [roots]
        while len(inner := levels[-1][splits[levels[-1]] >= 0]):
            levels.append((first_child[inner, None] + (0, 1)).ravel())
        numbers, position = np.concatenate(levels), np.full(self.nodes, -1)
        position[numbers] = np.arange(len(numbers))
        lists = (_lists(own, position, len(numbers)) for own in by_list.values())
        return Tree(splits[numbers], cuts[numbers], *lists), numbers


def _runs(name: str, nodes: ArrayLike, ids: ArrayLike, values: Any) -> Runs:
    typed = np.asarray(values, np.float32 if LISTS[name] is np.float32 else object)
    if LISTS[name] is int:
        with suppress(OverflowError):
            typed = typed.astype(np.int64)
    owners, numbers = (np.broadcast_to(x, typed.shape).astype(np.int64) for x in (nodes, ids))
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    return Runs(name, owners[firsts], np.diff(firsts, append=len(owners)), narrowed(numbers), typed)


def _lists(parts: list[Runs], position: Indices, nodes: int) -> Lists:
    owners = position[np.concatenate([runs.nodes for runs in parts])]
    counts = np.concatenate([runs.counts for runs in parts])
    starts = np.append(0, np.bincount(owners, counts, nodes).cumsum()).astype(np.int64)
    # Runs are far fewer than entries, so it is they that are sorted.
    first_ids = np.concatenate([runs.ids[_firsts(runs.counts)] for runs in parts])
    order, places = np.lexsort((first_ids, owners)), np.empty_like(counts)
    places[order] = _firsts(counts[order])
    ids = np.empty(starts[-1], first_ids.dtype)
    values = np.empty(starts[-1], np.result_type(*{runs.values.dtype for runs in parts}))
    for runs in parts:
        own, places = np.split(places, [len(runs.counts)])
        entries = spans(own, runs.counts)
        ids[entries], values[entries] = runs.ids, runs.values
    return Lists(starts, ids, values)


def spans(firsts: Indices, counts: Indices) -> Indices:
    """So many consecutive numbers from each of `firsts` on, one run after another."""
    return np.arange(counts.sum()) + (firsts - _firsts(counts)).repeat(counts)


def _firsts(counts: Indices) -> Indices:
    return counts.cumsum() - counts
