"""The two loops of the search over a network's steps: forwards, and back."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify.kernel.network.ceilings import Functions
from certify.kernel.network.graph import INPUT, Network, Step
from certify.kernel.network.linear import Linear
from certify.search.network.backend import Array, Backend, Map

# Given a bend's number and a batch on one side of its units, it gives that on the other side.
Through = Callable[[int, Array], Array]
# With fewer products in a pass, float32 saves nothing.
PRODUCTS_FOR_FLOAT32 = 2**15


class Affine(NamedTuple):
    times: Map
    pull_back: Map
    bias: Array


class Passes:
    """A network in one backend and one type of float."""

    def __init__(self, network: Network, backend: Backend, dtype: type = np.float64) -> None:
        self.network, self.backend, self.dtype = network, backend, dtype
        self.affine = {
            k: Affine(*backend.maps(step.operator, dtype), self.put(step.operator.bias))
            for k, step in network.numbered()
            if isinstance(step.operator, Linear)
        }
        self.products = sum(map(_products, network.steps))

    @cached_property
    def quick(self) -> "Passes":
        """For steps whose results are only a guide."""
        is_small = self.products < PRODUCTS_FOR_FLOAT32
        return self if is_small else Passes(self.network, self.backend, np.float32)

    def put(self, values: NDArray[Any]) -> Array:
        return self.backend.put(values.astype(self.dtype, copy=False))

    def put_functions(self, functions: Functions) -> Functions:
        rows = {value: self.put(rows) for value, rows in functions.rows.items()}
        return Functions(rows, self.put(functions.offsets))

    def forward(self, x: Array, through: Through, last: int) -> Array:
        """The value numbered `last`, at a batch of inputs."""
        values = [x]
        for k, step in enumerate(self.network.steps[:last], 1):
            parts = [values[value] for value in step.reads]
            read = parts[0] if len(parts) == 1 else self.backend.xp.concatenate(parts, axis=1)
            affine = self.affine.get(k)
            values.append(affine.times(read) + affine.bias if affine else through(k, read))
        return values[last]

    def backward(self, rows_by_value: Mapping[int, Array], through: Through) -> tuple[Array, Array]:
        """The same functions as rows on the inputs, and what the biases add to them."""
        pending, offsets = dict(rows_by_value), 0
        while (value := max(pending)) != INPUT:
            rows = pending.pop(value)
            if affine := self.affine.get(value):
                rows, offsets = affine.pull_back(rows), offsets + rows @ affine.bias
            else:
                rows = through(value, rows)
            self.network.hand_back(rows, self.network.step(value), pending)
        return pending[INPUT], offsets


def _products(step: Step) -> int:
    weights = step.operator.weights if isinstance(step.operator, Linear) else np.ones(1)
    return step.size * (weights.size // len(weights))
