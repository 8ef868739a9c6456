"""The operators `A x + c`. Each keeps its own form of A, so none is ever written out.

Values are flat, and come in batches: one to a row.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from certify.kernel.floats import Floats, Mask, row_slices
from certify.kernel.integers import Ratios, integers
from certify.kernel.network.enclosures import Effort, Enclosure
from certify.kernel.network.limbs import MOST_TERMS, long_product, weight_limbs
from certify.kernel.network.numbers import Numbers, as_fractions, is_exact, over_one_denominator
from certify.kernel.network.operation import Operation

# With fewer terms in a sum, Python's integers are faster than limbs.
LEAST_TERMS = 8
# Of the largest weight, for its gain: smaller weights are all rounded up alike.
LEAST_EXPONENT = -500
# Takes a batch and the weights, in whatever type, and is linear in both.
Bilinear = Callable[[Numbers, Numbers], Numbers]
# Parts of a matrix, by their rows and columns. They are used if they are at most this share of it.
Blocks = list[tuple[slice, slice]]
BLOCK_WIDTH, BLOCKS_SHARE = 32, 1 / 3


class Linear(Operation):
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

    def product_with(self, x: Numbers) -> Callable[[Numbers], Numbers]:
        """As a function of the weights, for when there are several sets of them."""
        return partial(self.product, x)

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        raise NotImplementedError

    @property
    def fan_in(self) -> int:
        """The most terms in an entry of `A x`."""
        return self.weights.size // len(self.weights)

    @property
    def fan_out(self) -> int:
        """The most terms in an entry of `Aᵀ g`."""
        raise NotImplementedError

    @property
    def magnitudes(self) -> "Linear":
        """`|A| x + |c|`."""
        raise NotImplementedError

    @cached_property
    def gain(self) -> Fraction:
        """The largest sum of magnitudes in a row, each rounded up to 30 bits of the largest."""
        magnitudes = np.abs(self.weights).reshape(len(self.weights), -1)
        exponent = max(math.frexp(magnitudes.max())[1], LEAST_EXPONENT) - 30
        sums = (np.ldexp(magnitudes, -exponent).astype(np.int64) + 1).sum(axis=1)
        return int(sums.max()) * Fraction(2) ** exponent

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        if effort.use_floats and self._is_large:
            limbs, denominator = self._limbs
            product = long_product(self.product_with, x.numerators, limbs)
        else:
            weights, denominator = self._whole_weights
            (product,) = self.product(x.numerators[None], weights)
        value = Enclosure(product, denominator * x.denominator, x.radius * self.gain)
        return value.plus(Enclosure(*self._whole_bias)) if self._whole_bias[0].any() else value

    @property
    def _is_large(self) -> bool:
        return False

    @cached_property
    def _limbs(self) -> tuple[list[NDArray[np.int32]], int]:
        return weight_limbs(self.weights)

    @cached_property
    def _whole_weights(self) -> Ratios:
        return _shared_integers(self.weights)

    @cached_property
    def _whole_bias(self) -> Ratios:
        return _shared_integers(self.bias)

    def _either_way(self, product: Bilinear, x: Numbers) -> Numbers:
        if not is_exact(x):
            return product(x, self.weights)
        (whole, scale), (weights, denominator) = over_one_denominator(x), self._whole_weights
        return as_fractions(product(whole, weights), denominator * scale)


def _shared_integers(floats: Floats) -> Ratios:
    """As `integers`, with one object for equal numbers, of which a channel has thousands."""
    bits, places = np.unique(floats.view(np.int64), return_inverse=True)
    numerators, denominator = integers(bits.view(float))
    return numerators[places].reshape(floats.shape), denominator


@dataclass(frozen=True, eq=False)
class Weighted(Linear):
    weights: Floats = field(repr=False)
    bias: Floats = field(repr=False)

    @cached_property
    def magnitudes(self) -> Linear:
        return replace(self, weights=np.abs(self.weights), bias=np.abs(self.bias))

    @property
    def _is_large(self) -> bool:
        return LEAST_TERMS <= self.fan_in <= MOST_TERMS and self.fan_in * len(self.bias) > 2**12


class Matrix(Weighted):
    """The weights are outputs by inputs. A longer value holds several vectors, one by one."""

    kind = 1

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return _each_vector(x, weights.T, self._blocks[0])

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return _each_vector(rows, weights, self._blocks[1])

    @property
    def fan_out(self) -> int:
        return len(self.weights)

    @cached_property
    def _blocks(self) -> tuple[Blocks, Blocks]:
        # By its bits, since a thread that flushes subnormal numbers would take one for zero.
        nonzero = self.weights.view(np.uint64) << 1 != 0
        return _nonzero_blocks(nonzero.T), _nonzero_blocks(nonzero)


def _nonzero_blocks(nonzero: Mask) -> Blocks:
    """Blocks side by side, above and below which all is zero; or none, if they save little."""
    blocks, area = [], 0
    for columns in row_slices(nonzero.shape[1], 1, BLOCK_WIDTH):
        used = np.flatnonzero(nonzero[:, columns].any(axis=1))
        rows = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        blocks.append((rows, columns))
        area += nonzero[rows, columns].size
    return blocks if area <= BLOCKS_SHARE * nonzero.size else []


def _each_vector(batch: Numbers, matrix: Numbers, blocks: Blocks) -> Numbers:
    inputs, outputs = matrix.shape
    vectors = batch.reshape(-1, inputs)
    # The search also passes tensors, which a GPU multiplies faster in one piece.
    if blocks and isinstance(vectors, np.ndarray):
        products = np.empty((len(vectors), outputs), np.result_type(vectors, matrix))
        for rows, columns in blocks:
            products[:, columns] = vectors[:, rows] @ matrix[rows, columns]
    else:
        products = vectors @ matrix
    return products.reshape(len(batch), batch.shape[1] // inputs * outputs)


class Diagonal(Weighted):
    kind, fan_out = 2, 1

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return x * weights

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return rows * weights
