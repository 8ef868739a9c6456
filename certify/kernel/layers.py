"""The layers between a model's inputs and its head."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices, canonical_bytes
from certify.kernel.integers import Integers, Ratios, fraction, integers


@dataclass(frozen=True, eq=False)
class Layer:
    """`h = max(z, leak * z)` with `z = weights @ x + bias`. All is finite and in float64."""

    # Outputs by inputs. A vector stands for a diagonal matrix.
    weights: Floats
    bias: Floats
    # From 0, for a ReLU, to 1, for no activation.
    leak: float = 1.0

    @property
    def bends(self) -> bool:
        return self.leak != 1

    @cached_property
    def exact(self) -> tuple[Integers, Integers, int]:
        """The weights and the bias over one denominator."""
        numbers, denominator = integers(np.append(self.weights, self.bias))
        weights, bias = np.split(numbers, [self.weights.size])
        return weights.reshape(self.weights.shape), bias, denominator


def times(rows: Integers, weights: Integers) -> Integers:
    """`rows @ weights`, where a vector of weights stands for a diagonal matrix."""
    # Long integers are slow, and inactive units make whole columns zero.
    used = rows.any(axis=0).astype(bool) if rows.dtype == object else slice(None)
    return rows * weights if weights.ndim == 1 else rows[:, used] @ weights[used]


def rows_of(weights: Integers, chosen: Indices) -> Integers:
    """Some rows of a matrix, or of the diagonal matrix that a vector stands for."""
    if weights.ndim == 2:
        return weights[chosen]
    return np.where(np.arange(len(weights)) == chosen[:, None], weights, 0)


@dataclass(frozen=True, eq=False)
class Network:
    """Its variables are the inputs and then the units: each z of each layer that bends."""

    inputs: int
    layers: tuple[Layer, ...]

    @cached_property
    def units(self) -> tuple[slice, ...]:
        """Which variables each layer has."""
        ends = np.cumsum([self.inputs, *(len(x.bias) * x.bends for x in self.layers)]).tolist()
        return tuple(map(slice, ends[:-1], ends[1:]))

    @property
    def variables(self) -> int:
        return self.units[-1].stop if self.layers else self.inputs

    def hashed_bytes(self) -> Iterator[bytes]:
        yield struct.pack("<QQ", self.inputs, len(self.layers))
        for layer in self.layers:
            yield struct.pack("<QQ", len(layer.bias), layer.weights.ndim)
            yield from map(canonical_bytes, (layer.weights, layer.bias, np.array([layer.leak])))

    def forward(self, point: Integers, denominator: int) -> Ratios:
        """The exact features at the input `point / denominator`."""
        for layer in self.layers:
            (weights, bias, scale), leak = layer.exact, fraction(layer.leak)
            z = times(point[None], weights.T)[0] + bias * denominator
            point = np.maximum(z * leak.denominator, z * leak.numerator)
            denominator *= scale * leak.denominator
        return point, denominator
