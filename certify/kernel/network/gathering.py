"""The linear operators that read by a table of positions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certify.kernel.errors import require
from certify.kernel.floats import Indices
from certify.kernel.integers import Ratios
from certify.kernel.network.linear import Linear, Weighted
from certify.kernel.network.numbers import Numbers

# In a table of positions, it stands for a zero.
NOWHERE = -1


@dataclass(frozen=True, eq=False)
class Gather(Linear):
    """Output j is the sum of the entries at `positions[:, j]`, over the whole number `divisors[j]`.

    So it reorders, pads, joins, adds or takes means. Its exact weights hold 1/9 as it is.
    """

    kind = 3
    positions: Indices = field(repr=False)
    divisors: Indices = field(repr=False)
    # The size of what it reads.
    width: int

    def __post_init__(self) -> None:
        inside = self.positions.min() >= NOWHERE and self.positions.max() < self.width
        require(inside and self.divisors.min() >= 1, "a position or a divisor is out of range")
        vars(self).update(weights=1 / self.divisors, bias=np.zeros(len(self.divisors)))

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return gathered(x, self.positions).sum(axis=1) * weights

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return gathered(rows * weights, self.readers).sum(axis=1)

    @property
    def magnitudes(self) -> Linear:
        return self

    @property
    def fan_in(self) -> int:
        return len(self.positions)

    @property
    def fan_out(self) -> int:
        return len(self.readers)

    @cached_property
    def only_selects(self) -> bool:
        return self.fan_in == 1 and bool((self.divisors == 1).all())

    @cached_property
    def gain(self) -> Fraction:
        return Fraction(-int((-(self.positions != NOWHERE).sum(axis=0) // self.divisors).min()))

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

    kind = 4
    groups: int
    # An entry for each axis of space. Pads are the zeros before and after.
    space: Indices
    strides: Indices
    dilations: Indices
    pads: Indices

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return self.product_with(x)(weights)

    def product_with(self, x: Numbers) -> Callable[[Numbers], Numbers]:
        batch, plane = len(x), int(self.space.prod())
        patches = gathered(x.reshape(batch, x.shape[1] // plane, plane), self.window)
        patches = patches.reshape(batch, self.groups, self.fan_in, self.window.shape[1])
        return lambda weights: (self._by_group(weights) @ patches).reshape(batch, len(self.bias))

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
