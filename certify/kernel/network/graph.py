"""The operators between a model's inputs and its head."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from certify.kernel.floats import Floats, Mask, ordinals
from certify.kernel.network.arithmetic import Multiplication, Round
from certify.kernel.network.bends import Bend, Maximum, Rectifier
from certify.kernel.network.curves import Curve
from certify.kernel.network.gathering import Correlation, Gather
from certify.kernel.network.linear import Diagonal, Linear, Matrix, Weighted
from certify.kernel.network.numbers import Numbers, joined
from certify.kernel.network.operation import Operation

OPERATIONS = Matrix, Diagonal, Gather, Correlation, Rectifier, Maximum, Curve, Round, Multiplication
INPUT = 0

_Value = TypeVar("_Value")


@dataclass(frozen=True, eq=False)
class Step:
    operator: Operation
    # It is applied to these earlier values, side by side.
    reads: tuple[int, ...]
    size: int
    # Whether float32 inference rounds here. A step that only moves or clips numbers does not.
    rounds: bool = True
    # The size of the terms that the bias was made of, if that is more than its own.
    bias_terms: Floats | None = field(default=None, repr=False)
    # What the model calls it. It is for messages alone.
    name: str = ""


@dataclass(frozen=True, eq=False)
class Network:
    """Value 0 is the input, value k comes from the k-th step, and the last is the head's features.

    Its *variables* are the inputs, and then the units of each step that bends.
    """

    inputs: int
    steps: tuple[Step, ...]
    # In a chain that format 2 can hold: how many steps each of that format's layers stands for.
    layers: tuple[int, ...] | None = None
    # Whether a refutation must allow for the rounding of float32 in every step.
    float32: bool = False

    @property
    def output(self) -> int:
        return len(self.steps)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return (self.inputs, *(step.size for step in self.steps))

    @cached_property
    def units(self) -> dict[int, slice]:
        """The variables of each step that bends, under the number of its value."""
        bends = self.values_of(Bend)
        ends = itertools.accumulate((self.sizes[k] for k in bends), initial=self.inputs)
        return dict(zip(bends, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    @cached_property
    def variables(self) -> int:
        return self.inputs + sum(self.sizes[k] for k in self.units)

    @cached_property
    def curved(self) -> Mask:
        """Which variables are the units of a curve."""
        curved = np.zeros(self.variables, bool)
        for k in self.values_of(Curve):
            curved[self.units[k]] = True
        return curved

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether a positive multiple of an input gives that multiple of the features."""
        operators = [step.operator for step in self.steps]
        has_bias = any(ordinals(x.bias).any() for x in operators if isinstance(x, Linear))
        plain = all(isinstance(x, Weighted | Gather | Rectifier) for x in operators)
        return plain and not has_bias and not self.float32

    def values_of(self, kind: type[Operation]) -> list[int]:
        return [k for k, step in self.numbered() if isinstance(step.operator, kind)]

    def numbered(self) -> Iterator[tuple[int, Step]]:
        return enumerate(self.steps, 1)

    def step(self, value: int) -> Step:
        return self.steps[value - 1]

    def bend(self, value: int) -> Bend:
        operator = self.step(value).operator
        assert isinstance(operator, Bend)
        return operator

    def run(
        self, x: _Value, apply: Callable[[int, list[_Value]], _Value], last: int | None = None
    ) -> _Value:
        """The last value, where `apply` makes value k from those that its step reads."""
        values = {INPUT: x}
        for k, step in enumerate(self.steps[:last], 1):
            values[k] = x = apply(k, [values[value] for value in step.reads])
            for spent in self._last_read_by[k]:
                del values[spent]
        return x

    @cached_property
    def _last_read_by(self) -> list[list[int]]:
        readers = {value: k for k, step in self.numbered() for value in step.reads}
        spent: list[list[int]] = [[] for _ in self.sizes]
        for value, k in readers.items():
            spent[k].append(value)
        return spent

    def hand_back(self, rows: Numbers, step: Step, pending: dict[int, Numbers]) -> None:
        """Adds rows on all that a step reads to the rows that each of those values has so far."""
        start = 0
        for value in step.reads:
            part = rows[..., start : (start := start + self.sizes[value])]
            pending[value] = pending[value] + part if value in pending else part

    @np.errstate(all="ignore")
    def features(self, x: Floats) -> Floats:
        """At a batch of inputs, in floats. This is an estimate, and decides nothing."""
        return self.run(x, lambda k, read: self.step(k).operator.forward(joined(read)))
