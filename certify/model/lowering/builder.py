"""Collects the kernel's steps while a graph is lowered."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, Indices
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.gathering import Correlation, Gather
from certify.kernel.network.graph import INPUT, Network, Step
from certify.kernel.network.linear import Diagonal, Linear, Matrix
from certify.kernel.network.operation import Operation
from certify.model.operators import Shape

# Format 2 holds chains of these, up to this size with their convolutions written out.
IN_CHAINS = (Matrix, Diagonal, Gather, Correlation, Rectifier)
CHAIN_INPUTS, CHAIN_UNITS, CHAIN_WEIGHTS = 2**12, 2**14, 2**24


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


def side_by_side(views: Sequence[View]) -> list[Indices]:
    """The places of each view in what a step reads, if it reads them all."""
    starts = np.cumsum([0, *(view.places.size for view in views)])
    return [view.places + start for view, start in zip(views, starts, strict=False)]


class StepBuilder:
    def __init__(self, shape: Shape, *, exact_quotients: bool = False) -> None:
        self.exact_quotients = exact_quotients
        self.input = View(INPUT, np.arange(math.prod(shape)).reshape(shape))
        self.steps: list[Step] = []
        # How many steps make each of format 2's layers, by which a chain is hashed.
        self.layers: list[int] = []

    def add(
        self, operator: Operation, reads: Sequence[View], like: Shape | View, *, rounds: bool = True
    ) -> View:
        """Its output has this shape, or this view's shape and order."""
        arrays = (operator.weights, operator.bias) if isinstance(operator, Linear) else ()
        if not all(np.isfinite(array).all() for array in arrays):
            raise NotANetwork("one of its layers holds a NaN or an infinity")
        places = like.places if isinstance(like, View) else np.arange(math.prod(like)).reshape(like)
        self.steps.append(Step(operator, tuple(view.value for view in reads), places.size, rounds))
        self.layers.append(1)
        return View(len(self.steps), places)

    def join_last_two(self) -> None:
        """Into one layer of a chain."""
        self.layers[-2:] = [sum(self.layers[-2:])]

    def gather(
        self,
        reads: Sequence[View],
        terms: Indices,
        divisors: ArrayLike = 1,
        like: View | None = None,
    ) -> View:
        """`terms` has the places to add along its first axis, and then the output's shape."""
        shape, width = terms.shape[1:], sum(view.places.size for view in reads)
        order = slice(None) if like is None else np.argsort(like.places.ravel())
        by_output = np.broadcast_to(divisors, shape).astype(np.int64).ravel()[order]
        operator = Gather(terms.reshape(len(terms), -1)[:, order], by_output, width)
        only_moves = len(terms) == 1 and bool((by_output == 1).all())
        return self.add(operator, reads, like or shape, rounds=not only_moves)

    def ordered(self, view: View) -> View:
        return view if view.in_order else self.gather([view], view.places[None])

    def spread(self, view: View, like: View) -> View:
        """Broadcast to another view's shape, and in its order."""
        if np.array_equal(view.places, like.places):
            return view
        return self.gather([view], np.broadcast_to(view.places, like.places.shape)[None], like=like)

    def scale(
        self,
        view: View,
        factor: ArrayLike,
        shift: ArrayLike = 0,
        *,
        shift_terms: Floats | None = None,
        rounds: bool = True,
    ) -> View:
        def in_its_order(values: ArrayLike) -> Floats:
            vector = np.empty(view.places.size)
            vector[view.places] = values
            return vector

        weights, bias = in_its_order(factor), in_its_order(shift)
        # A shift of 0 still rounds if it is the difference of two that are not.
        if (weights == 1).all() and not bias.any() and not np.any(shift_terms):
            return view
        result = self.add(Diagonal(weights, bias), [view], view, rounds=rounds)
        if shift_terms is not None:
            terms = np.maximum(in_its_order(shift_terms), np.abs(bias))
            self.steps[-1] = replace(self.steps[-1], bias_terms=terms)
        return result

    def rectify(self, view: View, leak: float = 0.0) -> View:
        after_linear = bool(self.steps) and isinstance(self.steps[-1].operator, Linear)
        result = self.add(Rectifier(leak), [view], view, rounds=leak != 0)
        if after_linear:
            self.join_last_two()
        return result

    def network(self) -> Network:
        chain = Network(self.input.places.size, tuple(self.steps), tuple(self.layers))
        is_chain = not self.exact_quotients and _format_2_holds(chain)
        return chain if is_chain else replace(chain, layers=None)


def _format_2_holds(network: Network) -> bool:
    if any(type(x.operator) not in IN_CHAINS or x.reads != (k - 1,) for k, x in network.numbered()):
        return False
    first, weights = 0, 0
    for count in network.layers or ():
        operators = [step.operator for step in network.steps[first : first + count]]
        if not all(isinstance(operator, Diagonal | Rectifier) for operator in operators):
            weights += network.sizes[first] * network.sizes[first + count]
        first += count
    units = network.variables - network.inputs
    return network.inputs <= CHAIN_INPUTS and units <= CHAIN_UNITS and weights <= CHAIN_WEIGHTS
