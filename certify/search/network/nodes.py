"""The open nodes of a tree, in batches."""

from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.bends import LOWER, UPPER
from certify.search.network.builder import ROOT
from certify.search.network.objective import Choice
from certify.search.network.space import Space


class Nodes(NamedTuple):
    # In the tree's builder.
    numbers: Indices
    # The share of the box that each stands for, if every split halves it.
    shares: Floats
    # Nodes by columns by ends.
    ranges: Floats
    # By live unit: 1 or -1 if it was split.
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


def root(space: Space, rows: int) -> Nodes:
    units, none = space.ranges[None, space.units], np.zeros((1, space.live_count))
    return Nodes(
        numbers=np.array([ROOT]),
        shares=np.ones(1),
        ranges=space.ranges[None, space.columns],
        signs=none,
        last_split=np.array([-1]),
        undecided=np.array([len(space.ranges)]),
        stalled=np.zeros(1, np.int64),
        weights=np.full((1, rows), 1 / rows),
        tilts=(units[..., UPPER] > -units[..., LOWER]).astype(float),
        pulls=none.copy(),
    )


class Frontier:
    """A stack, so that memory grows only with the depth. The last nodes pushed come first."""

    def __init__(self, nodes: Nodes, batch: int) -> None:
        self.parts, self.batch = [nodes], batch

    def __bool__(self) -> bool:
        return bool(self.parts)

    def push(self, nodes: Nodes) -> None:
        if len(nodes.numbers):
            self.parts.append(nodes)

    def pop(self) -> Nodes:
        nodes = self.parts.pop()
        while self.parts and len(nodes.numbers) < self.batch:
            nodes = Nodes._make(map(np.concatenate, zip(self.parts.pop(), nodes, strict=True)))
        self.push(nodes.select(slice(-self.batch)))
        return nodes.select(slice(-self.batch, None))
