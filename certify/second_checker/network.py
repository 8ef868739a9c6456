"""The steps before the head: "The network" in docs/specification/network-certificate.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import accumulate

from .linear import Diagonal, Linear, matrix
from .progress import WORK_PER_CURVE, WORK_PER_ENTRY
from .scaled import Scaled
from .verdicts import form

MATRIX, DIAGONAL, GATHER, CORRELATION, RECTIFIER, MAXIMUM, CURVE, ROUND, PRODUCT = range(1, 10)
BENDS = (RECTIFIER, MAXIMUM, CURVE)


@dataclass
class Step:
    kind: int
    reads: list[int]
    rounds: bool
    size: int  # Of its output.
    linear: Linear | None = None
    bias: Scaled = field(default_factory=lambda: Scaled([]))
    bias_terms: Scaled | None = None
    leak: Fraction = Fraction(0)
    formula: int = 0
    spacing: Fraction = Fraction(0)  # A rounding's s.

    @staticmethod
    def affine(kind: int, reads: list[int], rounds: bool, linear: Linear, bias: Scaled) -> "Step":
        form(len(bias) == linear.outputs, "a bias does not fit its step")
        return Step(kind, reads, rounds, linear.outputs, linear, bias)

    @property
    def work(self) -> int:
        return self.size * (WORK_PER_ENTRY + (self.linear.terms if self.linear else 0))

    @property
    def work_at_a_point(self) -> int:
        return self.work + WORK_PER_CURVE * self.size * (self.kind == CURVE)


class Network:
    """Step k, counted from 1, is steps[k - 1] and makes value k."""

    def __init__(self, inputs: int, steps: list[Step]) -> None:
        self.inputs, self.steps = inputs, steps
        self.sizes = [inputs, *(step.size for step in steps)]
        self.work_up_to = list(accumulate((step.work for step in steps), initial=inputs))
        self.work_at_a_point = sum(step.work_at_a_point for step in steps) + inputs
        # The variables of each bend by its number, and each unit's bend.
        self.units: dict[int, range] = {}
        self.bend_of = [0] * inputs
        for k, step in enumerate(steps, 1):
            if step.kind in BENDS:
                self.units[k] = range(len(self.bend_of), len(self.bend_of) + step.size)
                self.bend_of += [k] * step.size
        self.variable_count = len(self.bend_of)

    def has(self, kind: int) -> bool:
        return any(step.kind == kind for step in self.steps)

    def scales(self) -> bool:
        """Whether a positive factor on the input comes out as the same factor on every value."""
        bends_only_at_zero = all(x.linear or x.kind in (RECTIFIER, MAXIMUM) for x in self.steps)
        return bends_only_at_zero and not any(any(step.bias.whole) for step in self.steps)

    def with_head(self, weights: Scaled, bias: Scaled, scale: Fraction) -> "Network":
        """With the head as further steps that round, as the precision fp32 has it."""
        n, d, last = len(bias), self.sizes[-1], len(self.steps)
        head = [Step.affine(MATRIX, [last], True, matrix(weights, (n, d), d), bias)]
        if scale != 1:
            scaling, zeros = Diagonal(Scaled.filled(scale, n)), Scaled([0] * n)
            head.append(Step.affine(DIAGONAL, [last + 1], True, scaling, zeros))
        return Network(self.inputs, self.steps + head)


def read_by(step: Step, values: Sequence[Scaled]) -> Scaled:
    """The values that a step reads, side by side."""
    return Scaled.joined([values[i] for i in step.reads])
