"""The matrices A of a network's linear steps. None is written out."""

import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import compress
from operator import add, mul
from typing import NamedTuple

from .arithmetic import split
from .scaled import Scaled
from .verdicts import form


class Linear(ABC):
    inputs: int
    outputs: int
    terms: int  # In each output's sum.

    @abstractmethod
    def times(self, x: Scaled, absolute: bool = False) -> Scaled:
        """A x, or |A| x."""

    @abstractmethod
    def transposed_times(self, g: Scaled) -> Scaled: ...

    @cached_property
    def gain(self) -> Fraction:
        """The largest sum of sizes in a row."""
        return self.times(Scaled([1] * self.inputs), absolute=True).peak()


class Diagonal(Linear):
    def __init__(self, weights: Scaled) -> None:
        self.weights, self.terms = weights, 1
        self.inputs = self.outputs = len(weights)

    def times(self, x: Scaled, absolute: bool = False) -> Scaled:
        return x.times_each(abs(self.weights) if absolute else self.weights)

    def transposed_times(self, g: Scaled) -> Scaled:
        return self.times(g)


class Gather(Linear):
    """A position of -1 finds the spare entry that is put at the end of a vector."""

    def __init__(self, positions: list[list[int]], divisors: list[int], inputs: int) -> None:
        self.positions, self.shares = positions, Scaled.of(Fraction(1, x) for x in divisors)
        self.inputs, self.outputs, self.terms = inputs, len(divisors), len(positions)

    def times(self, x: Scaled, absolute: bool = False) -> Scaled:
        padded, sums = [*x.whole, 0], [0] * self.outputs
        for term in self.positions:
            sums = list(map(add, sums, map(padded.__getitem__, term)))
        return Scaled(sums, x.unit).times_each(self.shares)

    def transposed_times(self, g: Scaled) -> Scaled:
        shared, padded = g.times_each(self.shares), [0] * (self.inputs + 1)
        for term in self.positions:
            for position, x in compress(zip(term, shared.whole, strict=True), shared.whole):
                padded[position] += x
        return Scaled(padded[:-1], shared.unit)


class Group(NamedTuple):
    """Rows of weights, and for each use of them the positions read and the outputs made."""

    rows: list[list[int]]
    uses: list[tuple[Sequence[int], slice]]


class SharedWeights(Linear):
    """A matrix or a correlation. As in a gather, the position -1 stands for 0."""

    def __init__(self, groups: list[Group], unit: int, inputs: int) -> None:
        self.groups, self.unit, self.inputs = groups, unit, inputs
        self.outputs = sum(len(rows) * len(uses) for rows, uses in groups)
        self.terms = len(groups[0].rows[0])

    def times(self, x: Scaled, absolute: bool = False) -> Scaled:
        padded, sums = [*x.whole, 0], [0] * self.outputs
        for rows, uses in self.groups:
            if absolute:
                rows = [list(map(abs, row)) for row in rows]
            for positions, outputs in uses:
                patch = [padded[i] for i in positions]
                if any(patch):
                    sums[outputs] = [sum(map(mul, row, patch)) for row in rows]
        return Scaled(sums, x.unit * self.unit)

    def transposed_times(self, g: Scaled) -> Scaled:
        padded = [0] * (self.inputs + 1)
        for rows, uses in self.groups:
            for positions, outputs in uses:
                factors = g.whole[outputs]
                if nonzero := list(filter(None, factors)):
                    columns = zip(*compress(rows, factors), strict=True)
                    for position, column in zip(positions, columns, strict=True):
                        padded[position] += sum(map(mul, nonzero, column))
        return Scaled(padded[:-1], g.unit * self.unit)


def matrix(weights: Scaled, shape: Sequence[int], inputs: int) -> Linear:
    height, width = shape
    form(height and width and inputs % width == 0, "a matrix does not fit what it reads")
    uses: list[tuple[Sequence[int], slice]] = [
        (range(i * width, (i + 1) * width), slice(i * height, (i + 1) * height))
        for i in range(inputs // width)
    ]
    return SharedWeights(
        [Group(split(weights.whole, [width] * height), uses)], weights.unit, inputs
    )


class Axis(NamedTuple):
    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    def windows(self) -> list[range]:
        """The coordinates that each position reads, padding included."""
        span = (self.taps - 1) * self.dilation + 1
        starts = range(-self.before, self.length + self.after - span + 1, self.stride)
        return [range(start, start + span, self.dilation) for start in starts]


def windows_in_a_channel(axes: list[Axis]) -> list[list[int]]:
    """For each position in C order, where each tap falls in a flat channel, or -1."""
    windows = [[0]]
    for axis in axes:
        n, along = axis.length, axis.windows()
        windows = [
            [i * n + j if i >= 0 and 0 <= j < n else -1 for i in outer for j in inner]
            for outer in windows
            for inner in along
        ]
    return windows


def correlation(weights: Scaled, shape: Sequence[int], count: int, axes: list[Axis]) -> Linear:
    """With `count` groups."""
    channels_out, depth = shape[:2]
    sane = all(
        min(a.length, a.stride, a.dilation) >= 1 and min(a.before, a.after) >= 0 for a in axes
    )
    form(sane and min(count, *shape) >= 1 and channels_out % count == 0, "a bad correlation")
    windows, area = windows_in_a_channel(axes), math.prod(axis.length for axis in axes)
    form(windows, "a correlation has no position")
    rows = split(weights.whole, [len(weights) // channels_out] * channels_out)
    outputs_per_group, groups = channels_out // count * len(windows), []
    for g, own_rows in enumerate(split(rows, [channels_out // count] * count)):
        starts = range(g * depth * area, (g + 1) * depth * area, area)
        uses: list[tuple[Sequence[int], slice]] = []
        for place, window in enumerate(windows):
            positions = array(
                "q", [start + i if i >= 0 else -1 for start in starts for i in window]
            )
            first = g * outputs_per_group
            uses.append((positions, slice(first + place, first + outputs_per_group, len(windows))))
        groups.append(Group(own_rows, uses))
    return SharedWeights(groups, weights.unit, count * depth * area)
