"""The operators `A x + c`. Each keeps its own form of A, so none is ever written out.

Values are flat, and come in batches: one to a row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import Integers, Ratios, integers
from certify.kernel.network.numbers import Numbers, as_fractions, is_exact, over_one_denominator

# In a table of positions, it stands for a zero.
NOWHERE = -1
# Takes a batch and the weights, in whatever type, and is linear in both.
Bilinear = Callable[[Numbers, Numbers], Numbers]


class Linear:
    # Finite, and in float64. The bias c has an entry for each output.
    weights: Floats
    bias: Floats

    def forward(self, x: Floats) -> Floats:
        return self.times(x) + self.bias

    def times(self, x: Numbers) -> Numbers:
        """`A x`."""
        return self._either_way(self.product, x)

    def pull_back(self, rows: Numbers) -> Numbers:
        """`Aᵀ g` for each row g."""
        return self._either_way(self.transposed_product, rows)

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        raise NotImplementedError

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        raise NotImplementedError

    @property
    def fan_out(self) -> int:
        """The most terms in an entry of `Aᵀ g`."""
        raise NotImplementedError

    @property
    def magnitudes(self) -> "Linear":
        """`|A| x + |c|`."""
        raise NotImplementedError

    def exactly(self, product: Bilinear, whole: Integers) -> Ratios:
        weights, denominator = self._whole_weights
        return product(whole, weights), denominator

    @cached_property
    def _whole_weights(self) -> Ratios:
        return integers(self.weights)

    def _either_way(self, product: Bilinear, x: Numbers) -> Numbers:
        if not is_exact(x):
            return product(x, self.weights)
        whole, scale = over_one_denominator(x)
        numerators, denominator = self.exactly(product, whole)
        return as_fractions(numerators, denominator * scale)


@dataclass(frozen=True, eq=False)
class Weighted(Linear):
    weights: Floats = field(repr=False)
    bias: Floats = field(repr=False)

    @cached_property
    def magnitudes(self) -> Linear:
        return replace(self, weights=np.abs(self.weights), bias=np.abs(self.bias))


class Matrix(Weighted):
    """The weights are outputs by inputs. A longer value holds several vectors, one by one."""

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return _each_vector(x, weights.T)

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return _each_vector(rows, weights)

    @property
    def fan_out(self) -> int:
        return len(self.weights)


def _each_vector(batch: Numbers, matrix: Numbers) -> Numbers:
    inputs, outputs = matrix.shape
    products = batch.reshape(-1, inputs) @ matrix
    return products.reshape(len(batch), batch.shape[1] // inputs * outputs)


class Diagonal(Weighted):
    fan_out = 1

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return x * weights

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return rows * weights


class Gather(Linear):
    """Output j is the sum of the entries at `positions[:, j]`, over the whole number `divisors[j]`.

    So it reorders, pads, joins, adds or takes means. Its exact weights hold 1/9 as it is.
    """

    def __init__(self, positions: Indices, divisors: Indices, width: int) -> None:
        """`width` is the size of what it reads."""
        self.positions, self.divisors, self.width = positions, divisors, width
        self.weights, self.bias = 1 / divisors, np.zeros(len(divisors))

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return gathered(x, self.positions).sum(axis=1) * weights

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return gathered(rows * weights, self.readers).sum(axis=1)

    @property
    def magnitudes(self) -> Linear:
        return self

    @property
    def fan_out(self) -> int:
        return len(self.readers)

    @cached_property
    def readers(self) -> Indices:
        """For each entry of the input, the outputs that have it as a term."""
        places = inverted(self.positions, self.width)
        return np.where(places == NOWHERE, NOWHERE, places % len(self.bias))

    @cached_property
    def _whole_weights(self) -> Ratios:
        common = math.lcm(*np.unique(self.divisors).tolist())
        return common // self.divisors.astype(object), common


@dataclass(frozen=True, eq=False)
class Correlation(Weighted):
    """Cross-correlation of (channels, *space), with weights (outputs, channels / groups, *size)."""

    groups: int
    # An entry for each axis of space. Pads are the zeros before and after.
    space: Indices
    strides: Indices
    dilations: Indices
    pads: Indices

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        kernels, (batch, plane) = self._by_group(weights), (len(x), int(self.space.prod()))
        patches = gathered(x.reshape(batch, x.shape[1] // plane, plane), self.window)
        patches = patches.reshape(batch, self.groups, kernels.shape[2], self.window.shape[1])
        return (kernels @ patches).reshape(batch, len(self.bias))

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        kernels, channels = self._by_group(weights), self.groups * weights.shape[1]
        patches = kernels.mT @ rows.reshape(len(rows), *kernels.shape[:2], self.window.shape[1])
        patches = patches.reshape(len(rows), channels, self.window.size)
        planes = gathered(patches, self._readers).sum(axis=2)
        return planes.reshape(len(rows), channels * planes.shape[2])

    @property
    def fan_out(self) -> int:
        return len(self.weights) // self.groups * len(self.window)

    @cached_property
    def window(self) -> Indices:
        """For each tap of the kernel and each output position, the place in a channel."""
        size = np.array(self.weights.shape[2:])
        plane = np.arange(self.space.prod()).reshape(self.space)
        padded = np.pad(plane, self.pads, constant_values=NOWHERE)
        views = sliding_window_view(padded, tuple((size - 1) * self.dilations + 1))
        steps = tuple(slice(None, None, step) for step in (*self.strides, *self.dilations))
        return np.ascontiguousarray(views[steps].reshape(-1, size.prod()).T)

    @cached_property
    def _readers(self) -> Indices:
        return inverted(self.window, int(self.space.prod()))

    def _by_group(self, weights: Numbers) -> Numbers:
        return weights.reshape(self.groups, len(weights) // self.groups, -1)


def gathered(values: Numbers, positions: Indices) -> Numbers:
    """The entries at these positions of the last axis. NOWHERE is that of a zero put at its end."""
    zero = np.zeros((*values.shape[:-1], 1), values.dtype)
    return np.concatenate([values, zero], axis=-1).take(positions, axis=-1)


def inverted(positions: Indices, width: int) -> Indices:
    """Column i lists the places of the flattened table that hold i, and then NOWHERE."""
    flat = positions.ravel()
    places = np.argsort(flat, kind="stable")[np.count_nonzero(flat == NOWHERE) :]
    counts = np.bincount(flat[places], minlength=width)
    ranks = np.arange(len(places)) - np.repeat(counts.cumsum() - counts, counts)
    table = np.full((max(1, counts.max()), width), NOWHERE)
    table[ranks, flat[places]] = places
    return table
