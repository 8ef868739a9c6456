"""The operators between a model's inputs and its head."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.linear import Linear
from certify.kernel.network.numbers import Numbers, joined

INPUT = 0


@dataclass(frozen=True, eq=False)
class Step:
    operator: Linear | Rectifier
    # It is applied to these earlier values, side by side.
    reads: tuple[int, ...]
    size: int


@dataclass(frozen=True, eq=False)
class Network:
    """Value 0 is the input, value k comes from the k-th step, and the last is the head's features.

    Its *variables* are the inputs, and then the units of each step that bends.
    """

    inputs: int
    steps: tuple[Step, ...]
    # In a chain that format 2 can hold: how many steps each of that format's layers stands for.
    layers: tuple[int, ...] | None = None

    @property
    def output(self) -> int:
        return len(self.steps)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return (self.inputs, *(step.size for step in self.steps))

    @cached_property
    def units(self) -> dict[int, slice]:
        """The variables of each step that bends, under the number of its value."""
        bends = [k for k, step in self.numbered() if isinstance(step.operator, Rectifier)]
        ends = itertools.accumulate((self.sizes[k] for k in bends), initial=self.inputs)
        return dict(zip(bends, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    @cached_property
    def variables(self) -> int:
        return self.inputs + sum(self.sizes[k] for k in self.units)

    def numbered(self) -> Iterator[tuple[int, Step]]:
        return enumerate(self.steps, 1)

    def step(self, value: int) -> Step:
        return self.steps[value - 1]

    def bend(self, value: int) -> Rectifier:
        operator = self.step(value).operator
        assert isinstance(operator, Rectifier)
        return operator

    def hand_back(self, rows: Numbers, step: Step, pending: dict[int, Numbers]) -> None:
        """Adds rows on all that a step reads to the rows that each of those values has so far."""
        start = 0
        for value in step.reads:
            part = rows[..., start : (start := start + self.sizes[value])]
            pending[value] = pending[value] + part if value in pending else part

    @np.errstate(all="ignore")
    def features(self, x: Floats) -> Floats:
        """At a batch of inputs, in floats. This is an estimate, and decides nothing."""
        values = [x]
        for step in self.steps:
            values.append(step.operator.forward(joined([values[value] for value in step.reads])))
        return values[-1]
