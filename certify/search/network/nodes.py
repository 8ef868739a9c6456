"""The open nodes of a tree, in batches."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.bends import LOWER, UPPER
from certify.search.network.builder import ROOT, TreeBuilder
from certify.search.network.choices import Choice
from certify.search.network.fitting import rounded
from certify.search.network.goal import Goal
from certify.search.network.space import Space

# The thickness of a slab at a face, as a share of its distance from 0.
SLAB = 2.0**-20


class Nodes(NamedTuple):
    # In the tree's builder.
    numbers: Indices
    # The share of the box that each stands for, if every split halves it.
    shares: Floats
    cases: Indices
    # Nodes by columns by ends.
    ranges: Floats
    # By live unit: a curve's lines, and 1 or -1 if it was split.
    stored: Floats
    signs: Floats
    # The variable of the last split, whose later units may now have better bounds.
    last_split: Indices
    # How many of the parent's units were undecided, and for how many splits that has not fallen.
    undecided: Indices
    stalled: Indices
    # The parent's choice.
    weights: Floats
    tilts: Floats
    pulls: Floats

    @property
    def choice(self) -> Choice:
        return Choice(self.weights, self.tilts, self.pulls)

    def select(self, which: Indices | Mask | slice) -> "Nodes":
        return Nodes._make(field[which] for field in self)

    @staticmethod
    def joined(parts: Iterable["Nodes"]) -> "Nodes":
        return Nodes._make(map(np.concatenate, zip(*parts, strict=True)))


def first_nodes(goal: Goal, space: Space, builder: TreeBuilder) -> Nodes:
    """One for each case. They hang below the root, and so share its bounds."""
    count, numbers, rest = goal.target.case_count, [], np.array([ROOT])
    for case in range(count if count != 1 else 0):
        switch = np.array([space.network.variables + case])
        rest, on = builder.split(rest, switch, np.zeros(1))[:, None]
        numbers.append(on[0])
    nodes = like_the_root(goal, space, np.arange(count))
    return nodes._replace(numbers=rest if count == 1 else np.array(numbers, np.int64))


def like_the_root(goal: Goal, space: Space, cases: Indices) -> Nodes:
    own = (goal.target.cases == cases[:, None]) & ~goal.constraints
    units, none = space.ranges[space.units], np.zeros((len(cases), len(space.units)), np.float32)

    def each(values: ArrayLike) -> Any:
        return np.repeat([values], len(cases), axis=0)

    return Nodes(
        numbers=each(ROOT),
        shares=each(1 / max(1, goal.target.case_count)),
        cases=cases,
        ranges=each(space.ranges[space.columns]),
        stored=each(space.stored[space.units]),
        signs=none,
        last_split=each(-1),
        undecided=each(len(space.ranges)),
        stalled=each(0),
        weights=own / own.sum(axis=1, keepdims=True),
        tilts=each(units[:, UPPER] > -units[:, LOWER]).astype(np.float32),
        pulls=none.copy(),
    )


def on_faces(nodes: Nodes, space: Space, builder: TreeBuilder) -> Nodes:
    """Thin slabs at the faces of the box, which is all that needs a search if scaling applies.

    Without biases everything ties at 0, and no split of a unit ever leaves 0 behind.
    """
    slabs = []
    for column, variable in enumerate(space.split_inputs):
        for end, outwards in ((LOWER, -1), (UPPER, 1)):
            if (face := space.box[variable, end]) * outwards > 0:
                cuts = np.full(len(nodes.numbers), rounded(np.array(face * (1 - SLAB))))
                children = builder.split(nodes.numbers, np.full(len(cuts), variable), cuts)
                slab, nodes = (
                    nodes._replace(numbers=children[i::2], ranges=nodes.ranges.copy())
                    for i in (end, 1 - end)
                )
                slab.ranges[:, column, 1 - end] = nodes.ranges[:, column, end] = cuts
                slabs.append(slab._replace(last_split=np.full(len(cuts), variable)))
    builder.call_interior(nodes.numbers)
    joined = Nodes.joined(slabs)
    return joined._replace(shares=joined.shares / len(slabs))


class Frontier:
    """A stack, so that memory grows only with the depth. The last nodes pushed come first."""

    def __init__(self, *parts: Nodes) -> None:
        self.parts = [part for part in parts if len(part.numbers)]

    def __len__(self) -> int:
        return sum(len(part.numbers) for part in self.parts)

    @property
    def numbers(self) -> Indices:
        return np.concatenate([np.zeros(0, np.int64), *(part.numbers for part in self.parts)])

    def push(self, nodes: Nodes) -> None:
        self.parts += [nodes] * bool(len(nodes.numbers))

    def pop(self, most: int) -> Nodes:
        taken, count = list[Nodes](), 0
        while self.parts and count < most:
            part = self.parts.pop()
            self.push(part.select(slice(count - most)))
            taken.insert(0, part.select(slice(count - most, None)))
            count += len(taken[0].numbers)
        return Nodes.joined(taken)
