"""What the search is asked: an input at which every row is positive on the network's features."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from certify.kernel.floats import RANGE_64, Floats, Indices
from certify.kernel.integers import Integers, Ratios, integers
from certify.search.network.tensors import DeviceNetwork, on_host, row_values

# The bits that a leaf's integers keep of the floats that they come from.
PRECISION = 60

_whole = np.frompyfunc(int, 1, 1)


@dataclass(frozen=True, eq=False)
class Goal:
    net: DeviceNetwork
    row_ids: Indices
    # A row (a, β) for each id, over `denominator`. The margin is already taken off β.
    exact_rows: Integers
    denominator: int
    # The size of the biases that cancel in β, which float32 inference rounds all the same.
    bias_size: float = 0.0

    @cached_property
    def exponents(self) -> Integers:
        """The power of two that brings each row's a to about 1. Gradient steps need that."""
        largest = np.abs(self.exact_rows[:, :-1]).max(axis=1)
        offsets = np.abs(self.exact_rows[:, -1])
        sizes = np.where(largest > 0, np.maximum(largest, offsets >> PRECISION), offsets)
        return np.array([(size or self.denominator).bit_length() for size in sizes], object)

    @cached_property
    def rows(self) -> Tensor:
        return self.net.tensor((self.exact_rows / (1 << self.exponents)[:, None]).astype(float))

    def leads(self, points: Tensor) -> Tensor:
        """The least of the scaled rows, at each point."""
        return row_values(self.rows, self.net.features(points)).amin(dim=1)

    def terms(self, point: Tensor) -> float:
        """How large the numbers are that a scaled row is the sum of, at a batch of one point."""
        rows = self.rows.abs()
        biases = self.bias_size * 2.0 ** min(
            self.denominator.bit_length() - min(self.exponents), 900
        )
        return row_values(rows, self.net.features(point).abs()).max().item() + biases

    def is_met(self, point: Ratios) -> bool:
        features, denominator = self.net.network.forward(*point)
        values = self.exact_rows[:, :-1] @ features + self.exact_rows[:, -1] * denominator
        return bool((values > 0).all())

    def met_at(self, floats: Tensor) -> Ratios | None:
        point = integers(on_host(floats))
        return point if self.is_met(point) else None

    def raised_by(self, lead: float) -> "Goal":
        """The goal that every scaled row exceeds `lead`."""
        rows = self.exact_rows << PRECISION
        rows[:, -1] -= int(lead * 2.0**PRECISION) << self.exponents
        return replace(self, exact_rows=rows, denominator=self.denominator << PRECISION)

    def whole_weights(self, rows: Indices, weights: Floats) -> Integers:
        """Weights on some of the scaled rows, as integers on the exact ones."""
        return _whole(weights * self._whole_scale) << (self._common_exponent - self.exponents[rows])

    def whole_multipliers(self, multipliers: Floats) -> Integers:
        """On the scale of `whole_weights`."""
        return (
            _whole(multipliers * self._whole_scale) << self._common_exponent
        ) // self.denominator

    @cached_property
    def _whole_scale(self) -> float:
        """A multiplier's error is multiplied by its unit, so large units take more bits."""
        size, largest = torch.maximum(self.net.lower.abs(), self.net.upper.abs())[None], 1.0
        for layer in self.net.magnitudes:
            size = layer.affine(size)
            largest = max(largest, min(size.max().item(), RANGE_64))
        return 2.0 ** (PRECISION + math.frexp(largest)[1])

    @cached_property
    def _common_exponent(self) -> int:
        return max(self.denominator.bit_length(), *self.exponents)
