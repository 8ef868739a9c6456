"""One node's exact "Intervals" and "Noise": docs/specification/split-rule.md."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from .curves import BOUNDED
from .network import BENDS, CURVE, MAXIMUM, RECTIFIER, ROUND, Network, Step, read_by
from .scaled import Scaled

ROUNDOFF, TINY, CURVE_TOLERANCE = Fraction(9, 2**27), Fraction(1, 2**100), Fraction(1, 2**18)
SPARE_OPERATIONS = 8

# The ranges of all variables: l of v at 2v, and u at 2v + 1. An end is a Fraction, or a float that
# is infinite or holds a float32. Such floats are only compared, or taken apart into integers.
Ends = list[Any]


class Interval(NamedTuple):
    low: Scaled
    high: Scaled

    def magnitude(self) -> Scaled:
        return self.high.paired(self.low.times(-1), max).rectified()

    def cut(self, lower: Ends, upper: Ends) -> "Interval":
        return Interval(limited(self.low, lower, max), limited(self.high, upper, min))


def limited(x: Scaled, ends: Ends, choose: Callable[[int, int], int]) -> Scaled:
    """An infinite end limits nothing."""
    finite = [-math.inf < end < math.inf for end in ends]
    chosen = x.paired(
        Scaled.of(end if use else 0 for end, use in zip(ends, finite, strict=True)), choose
    )
    options = zip(chosen.whole, x.over(chosen.unit), finite, strict=True)
    return Scaled([new if use else old for new, old, use in options], chosen.unit)


def ranges_of(variables: range, ends: Ends) -> tuple[Ends, Ends]:
    both = ends[2 * variables.start : 2 * variables.stop]
    return both[::2], both[1::2]


def through_linear(step: Step, read: Interval) -> Interval:
    if not step.linear:
        return read
    half = Fraction(1, 2)
    middle = step.linear.times((read.high + read.low).times(half).reduced()) + step.bias
    reach = step.linear.times((read.high - read.low).times(half).reduced(), absolute=True)
    return Interval(middle - reach, middle + reach)


def unit_interval(step: Step, read: Interval) -> Interval:
    if step.kind != MAXIMUM:
        return read
    (low_a, low_b), (high_a, high_b) = read.low.halves(), read.high.halves()
    return Interval(low_a - high_b, high_a - low_b)


def through_bend(step: Step, read: Interval, cut: Interval) -> Interval:
    if step.kind == RECTIFIER:
        return Interval(cut.low.rectified(step.leak), cut.high.rectified(step.leak))
    if step.kind == MAXIMUM:
        return Interval(*(a.paired(b, max) for a, b in (read.low.halves(), read.high.halves())))
    high = Scaled([1] * step.size) if step.formula in BOUNDED else cut.high.rectified().plus(1)
    return Interval(Scaled([-1] * step.size), high)


def bend_noise(step: Step, cut: Interval) -> Scaled | None:
    """In float32."""
    if step.kind == CURVE:
        return cut.magnitude().plus(1).times(CURVE_TOLERANCE)
    return cut.magnitude().plus(TINY).times(8 * ROUNDOFF) if step.rounds else None


def rounding_noise(step: Step) -> Scaled | None:
    """The noise that a step has in any precision."""
    return Scaled.filled(step.spacing, step.size) if step.kind == ROUND else None


class Intervals:
    def __init__(self, network: Network, ends: Ends, float32: bool) -> None:
        value = Interval(*map(Scaled.of, ranges_of(range(network.inputs), ends)))
        lows, highs = [value.low], [value.high]
        self.units: dict[int, Interval] = {}  # Of each bend, not cut.
        self.noise: list[Scaled | None] = []  # Of each step.
        # T and n of each value, and X. They are kept only in float32.
        self.terms, self.operations = [value.magnitude().plus(TINY)], [0]
        self.greatest_term = self.terms[0].peak()
        for k, step in enumerate(network.steps, 1):
            read = Interval(read_by(step, lows), read_by(step, highs))
            if step.kind in BENDS:
                self.units[k] = unit_interval(step, read)
                cut = self.units[k].cut(*ranges_of(network.units[k], ends))
                value = through_bend(step, read, cut)
                noise = bend_noise(step, cut) if float32 else None
            else:
                value = through_linear(step, read)
                noise = self.linear_noise(step) if float32 else rounding_noise(step)
            if noise:
                value = Interval(value.low - noise, value.high + noise)
            if float32 and step.kind in BENDS:
                self.record(value.magnitude().plus(TINY), 0)
            self.noise.append(noise)
            lows.append(value.low)
            highs.append(value.high)

    def record(self, terms: Scaled, operations: int) -> None:
        self.terms.append(terms)
        self.operations.append(operations)
        self.greatest_term = max(self.greatest_term, terms.peak())

    def linear_noise(self, step: Step) -> Scaled | None:
        """Of a linear step or a rounding in float32. It records the step's T and n."""
        terms = read_by(step, self.terms)
        if step.linear:
            terms = step.linear.times(terms, absolute=True) + (step.bias_terms or abs(step.bias))
        terms = terms.plus(TINY * (1 + self.greatest_term))
        operations, noise = max(self.operations[i] for i in step.reads), rounding_noise(step)
        if step.rounds:
            operations += (step.linear.terms if step.linear else 1) + SPARE_OPERATIONS
            noise = terms.times(operations * ROUNDOFF).plus(step.spacing)
        self.record(terms + noise if noise else terms, operations)
        return noise
