"""The operators in which several values meet."""

import functools
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats
from certify.model.operators.operator import Operator


class Sum(Operator):
    """Of values with equally many axes, which broadcast against each other."""

    kind = "sum"

    def apply(self, *values: Floats) -> Floats:
        return functools.reduce(np.add, values)


class Product(Operator):
    """Of two values with equally many axes, entry by entry. They broadcast against each other."""

    kind = "product"

    def apply(self, *values: Floats) -> Floats:
        left, right = values
        return left * right


@dataclass(frozen=True, eq=False)
class Concatenate(Operator):
    kind = "concatenate"
    # Of a sample, counted from 0.
    axis: int

    def apply(self, *values: Floats) -> Floats:
        return np.concatenate(values, axis=self.axis + 1)
