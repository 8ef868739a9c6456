"""The two loops of the search over a network's steps: forwards, and back."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from certify.kernel.network.bends import Maximum, halves
from certify.kernel.network.ceilings import Functions
from certify.kernel.network.gathering import Correlation
from certify.kernel.network.graph import INPUT, Network
from certify.kernel.network.linear import Linear
from certify.search.network.backend import Array, Backend, Map

# Given a bend's number and a batch on one side of its units, it gives that on the other side.
Through = Callable[[int, Array], Array]
# With fewer products in a pass, float32 saves nothing.
PRODUCTS_FOR_FLOAT32 = 2**15
# For any search, and for one that has outlasted its first round.
PRODUCTS_FOR_TORCH, PRODUCTS_FOR_TORCH_AT_LENGTH = 2**22, 2**17


class Affine(NamedTuple):
    times: Map
    pull_back: Map
    bias: Array | None


class Passes:
    """A network in one backend and one type of float."""

    def __init__(self, network: Network, backend: Backend, dtype: type = np.float64) -> None:
        self.network, self.backend, self.dtype = network, backend, dtype
        self.affine = {
            k: self._affine(step.operator)
            for k, step in network.numbered()
            if isinstance(step.operator, Linear)
        }
        self.products, self._maxima = products_of(network), set(network.values_of(Maximum))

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

    def forward(
        self, x: Array, through: Through, last: int | None = None, after: Through | None = None
    ) -> Array:
        """The last value at a batch of inputs. `after` may change what each step puts out."""

        def apply(k: int, parts: list[Array]) -> Array:
            read = parts[0] if len(parts) == 1 else self.backend.xp.concatenate(parts, axis=1)
            if affine := self.affine.get(k):
                value = affine.times(read)
                value = value if affine.bias is None else value + affine.bias
            elif k in self._maxima:
                a, b = halves(read)
                value = b + through(k, a - b)
            else:
                value = through(k, read)
            return after(k, value) if after else value

        return self.network.run(x, apply, last)

    def backward(
        self,
        rows_by_value: Mapping[int, Array],
        through: Through,
        seen: Callable[[int, Array], None] | None = None,
    ) -> tuple[Array, Array]:
        """The same functions as rows on the inputs, and what the biases add to them.

        `seen` is shown the rows on each value.
        """
        pending, offsets = dict(rows_by_value), 0
        while (value := max(pending)) != INPUT:
            rows = pending.pop(value)
            if seen:
                seen(value, rows)
            if affine := self.affine.get(value):
                offsets = offsets if affine.bias is None else offsets + rows @ affine.bias
                rows = affine.pull_back(rows)
            elif value in self._maxima:
                on_units = through(value, rows)
                rows = self.backend.xp.concatenate([on_units, rows - on_units], axis=1)
            else:
                rows = through(value, rows)
            self.network.hand_back(rows, self.network.step(value), pending)
        return pending[INPUT], offsets

    def _affine(self, operator: Linear) -> Affine:
        bias = self.put(operator.bias) if operator.bias.any() else None
        return Affine(*self.backend.maps(operator, self.dtype), bias)


def on_the_cpu(network: Network, *, at_length: bool = False) -> Passes:
    in_torch = is_faster_in_torch(network, at_length=at_length)
    return Passes(network, torch_backend("cpu") if in_torch else Backend())


def is_faster_in_torch(network: Network, *, at_length: bool = False) -> bool:
    """Whether its convolutions repay the second that importing torch takes."""
    least = PRODUCTS_FOR_TORCH_AT_LENGTH if at_length else PRODUCTS_FOR_TORCH
    return bool(network.values_of(Correlation)) and products_of(network) >= least


def torch_backend(device: str) -> Backend:
    from certify.search.network.torch_backend import TorchBackend

    return TorchBackend(device)


def products_of(network: Network) -> int:
    """The multiplications in one pass."""
    return sum(
        step.size * (step.operator.fan_in if isinstance(step.operator, Linear) else 1)
        for step in network.steps
    )
