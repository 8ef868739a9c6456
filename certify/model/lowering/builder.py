"""Collects the kernel's steps while a graph is lowered."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.errors import InputError
from certify.kernel.floats import Indices
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.graph import INPUT, Network, Step
from certify.kernel.network.linear import Diagonal, Gather, Linear
from certify.model.operators import Shape

# Far beyond what the search can finish. Convolutions count as the full matrices that they become.
MOST_INPUTS, MOST_UNITS, MOST_WEIGHTS = 2**12, 2**14, 2**24


class NotANetwork(InputError):
    """Why a model cannot be proved through, as a clause."""


class View(NamedTuple):
    """A tensor of the model. Reshaping and transposing change the view, and cost no step."""

    value: int
    # In the tensor's shape: where each of its entries stands in the value. Each place occurs once.
    places: Indices

    @property
    def in_order(self) -> bool:
        return bool((np.diff(self.places.ravel()) > 0).all())


class StepBuilder:
    def __init__(self, shape: Shape) -> None:
        _require_size(math.prod(shape), MOST_INPUTS, "inputs")
        self.input = View(INPUT, np.arange(math.prod(shape)).reshape(shape))
        self.steps: list[Step] = []
        # How many steps make each of format 2's layers, by which a chain is hashed.
        self._layers: list[int] = []

    def add(
        self,
        operator: Linear | Rectifier,
        reads: Sequence[View],
        like: Shape | View,
        *,
        joins: bool = False,
    ) -> View:
        """Its output has this shape, or this view's order. It may join the last step's layer."""
        if isinstance(operator, Linear) and not (
            np.isfinite(operator.weights).all() and np.isfinite(operator.bias).all()
        ):
            raise NotANetwork("one of its layers holds a NaN or an infinity")
        places = like.places if isinstance(like, View) else np.arange(math.prod(like)).reshape(like)
        self.steps.append(Step(operator, tuple(view.value for view in reads), places.size))
        self._layers.append(1 + (self._layers.pop() if joins else 0))
        return View(len(self.steps), places)

    def gather(
        self,
        reads: Sequence[View],
        positions: Indices,
        divisors: ArrayLike = 1,
        *,
        joins: bool = False,
    ) -> View:
        """`positions` holds the terms along its first axis, and then has the output's shape."""
        shape, width = positions.shape[1:], sum(view.places.size for view in reads)
        by_output = np.broadcast_to(divisors, shape).astype(np.int64).ravel()
        operator = Gather(positions.reshape(len(positions), -1), by_output, width)
        return self.add(operator, reads, shape, joins=joins)

    def ordered(self, view: View) -> View:
        return view if view.in_order else self.gather([view], view.places[None])

    def scale(
        self, view: View, factor: ArrayLike, shift: ArrayLike = 0, *, joins: bool = False
    ) -> View:
        weights, bias = np.empty((2, view.places.size))
        weights[view.places], bias[view.places] = factor, shift
        if (weights == 1).all() and not bias.any():
            return view
        return self.add(Diagonal(weights, bias), [view], view, joins=joins)

    def bend(self, view: View, leak: float = 0.0) -> View:
        after_linear = bool(self.steps) and isinstance(self.steps[-1].operator, Linear)
        return self.add(Rectifier(leak), [view], view, joins=after_linear)

    def network(self) -> Network:
        network = Network(self.input.places.size, tuple(self.steps), tuple(self._layers))
        _require_size(network.variables - network.inputs, MOST_UNITS, "ReLU units")
        _require_size(_written_out(network), MOST_WEIGHTS, "weights, with convolutions written out")
        return network


def _written_out(network: Network) -> int:
    """How many numbers the matrices of a chain's layers have."""
    first, total = 0, 0
    for count in network.layers or ():
        operators = [step.operator for step in network.steps[first : first + count]]
        if not all(isinstance(operator, Diagonal | Rectifier) for operator in operators):
            total += network.sizes[first] * network.sizes[first + count]
        first += count
    return total


def _require_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise NotANetwork(
            f"it has over {most:,} {what}, far beyond the few hundred units that are practical"
        )
