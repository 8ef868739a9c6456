"""Rounding to a grid, and the product of two values."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats
from certify.kernel.integers import fraction
from certify.kernel.network.bends import halves
from certify.kernel.network.enclosures import Effort, Enclosure
from certify.kernel.network.linear import Linear
from certify.kernel.network.numbers import Numbers
from certify.kernel.network.operation import Operation


@dataclass(frozen=True, eq=False)
class Round(Linear):
    """To the nearest multiple of `step`, with ties to the even one.

    A refutation takes it for the identity with a noise of one step.
    """

    kind, gain, fan_in, fan_out = 8, Fraction(1), 1, 1
    step: float
    # The size of its value.
    width: int

    def __post_init__(self) -> None:
        require(0 < self.step < np.inf, "the step of a rounding is not a positive number")
        vars(self).update(weights=np.ones(1), bias=np.zeros(self.width))

    def forward(self, x: Floats) -> Floats:
        return np.rint(x / self.step) * self.step

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        step = fraction(self.step)
        # In units of which a step has `2 * half`, a tie is an odd multiple of `half`.
        half, scale = x.denominator * step.numerator, 2 * step.denominator
        raised = x.numerators * scale + half
        steps, rest = raised // (2 * half), raised % (2 * half)
        ties = rest == 0
        steps[ties] -= steps[ties] % 2
        nearest_tie = Fraction(min(rest.min(), 2 * half - rest.max()), x.denominator * scale)
        is_sure = not x.radius or x.radius < nearest_tie
        radius = Fraction(0) if is_sure else x.radius + step
        return Enclosure(steps * step.numerator, step.denominator, radius)

    def product(self, x: Numbers, weights: Numbers) -> Numbers:
        return x

    def transposed_product(self, rows: Numbers, weights: Numbers) -> Numbers:
        return rows

    @property
    def magnitudes(self) -> Linear:
        return self


@dataclass(frozen=True)
class Multiplication(Operation):
    """Of two halves, entry by entry. It has no lines, so nothing is refuted through it."""

    # Only a guess, which helps to choose how many places to keep.
    kind, gain = 9, Fraction(16)

    def forward(self, x: Floats) -> Floats:
        return np.multiply(*halves(x))

    def enclose(self, x: Enclosure, effort: Effort) -> Enclosure:
        product = np.multiply(*halves(x.numerators))
        return Enclosure(product, x.denominator**2, 2 * x.reach * x.radius)
