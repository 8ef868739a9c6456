"""The open nodes of a tree, in batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from certify.search.children import SolveFailed
from certify.search.network.bounds import Bounds
from certify.search.network.goal import Goal
from certify.search.network.multipliers import Choice
from certify.search.network.tensors import DeviceNetwork


class Nodes(NamedTuple):
    # In the tree's builder.
    numbers: Tensor
    # The share of the box that each stands for, if every split halves it.
    shares: Tensor
    # [nodes, variables, LOWER or UPPER].
    ranges: Tensor
    # By variable: 1 or -1 for a unit that was split.
    signs: Tensor
    # The first variable whose bounds the last split may have improved.
    stale: Tensor
    # How many of the parent's units were undecided, and for how many splits that has not fallen.
    undecided: Tensor
    stalled: Tensor
    # The parent's choice.
    weights: Tensor
    tilts: Tensor
    pulls: Tensor

    @property
    def choice(self) -> Choice:
        return Choice(self.weights, self.tilts, self.pulls)

    def select(self, which: Tensor | slice) -> "Nodes":
        return Nodes(*(field[which] for field in self))


def _root_ranges(net: DeviceNetwork) -> Tensor:
    ranges = np.full((1, net.network.variables, 2), (-np.inf, np.inf))
    ranges[0, : net.inputs] = net.box
    bounds = Bounds(net, net.tensor(ranges), net.tensor(np.zeros(1)), track_inputs=False)
    if bounds.ranges.isnan().any() or bounds.ranges[bounds.undecided].isinf().any():
        raise SolveFailed("a unit may be too large for float32; narrow the box")
    return bounds.ranges


def root(goal: Goal) -> Nodes:
    """It comes with its bounds, which are the same for every claim."""
    net, count, ranges = goal.net, len(goal.rows), goal.net.shared(_root_ranges).clone()
    zero, zeros = torch.zeros(1, dtype=torch.int64, device=net.device), np.zeros(ranges.shape[:2])
    return Nodes(
        numbers=zero,
        shares=net.tensor(np.ones(1)),
        ranges=ranges,
        signs=net.tensor(zeros),
        stale=zero + net.network.variables,
        undecided=zero + net.network.variables,
        stalled=zero,
        weights=net.tensor(np.full((1, count), 1 / count)),
        tilts=net.tensor(zeros),
        pulls=net.tensor(zeros),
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
            nodes = Nodes(*map(torch.cat, zip(self.parts.pop(), nodes, strict=True)))
        self.push(nodes.select(slice(-self.batch)))
        return nodes.select(slice(-self.batch, None))
