"""How far rounding can move a row: "Precision" in docs/specification/certificate-deployment.md."""

import copy
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, partial
from operator import mul, sub
from typing import NamedTuple

from .arithmetic import binary_floor, over_common_unit
from .domains import Domain
from .head import Head
from .progress import WORK_PER_ENTRY, Progress
from .questions import WITH_THRESHOLDS, Row
from .statement import PRECISIONS, Statement
from .tensors import FLOATS, Vector, denominator
from .verdicts import form

MEDIAN_SAMPLE = 1024
WORK_PER_WEIGHT = 4 * WORK_PER_ENTRY  # In each of two passes over the rounded head.


def nearest(dtype: str, unit: int, x: int) -> int:
    """x / unit as the rounded head has it, times unit. Overflow is left to the caller."""
    step = max(2 ** x.bit_length() >> (FLOATS[dtype][1] + 1), unit // denominator(dtype), 1)
    rounded = round(Fraction(x, step)) * step
    return 0 if abs(rounded) << 126 < unit else rounded


def rounded_head(head: Head, dtype: str) -> Head:
    rounded, unit = copy.copy(head), denominator(head.bias.dtype)
    rounded.rounding = partial(nearest, dtype, head.unit)
    rounded.b = [Fraction(nearest(dtype, unit, int(b * unit)), unit) for b in head.b]
    return rounded


def up(x: Fraction) -> Fraction:
    step = binary_floor(x) / 2**11
    return (x // step + 1) * step


def spreads_and_offsets(domain: Domain, tiny: Fraction) -> tuple[Vector, Vector]:
    if domain.kind == "box":
        offsets = [up(max(-a, b) + tiny) for a, b in domain.box if a is not None and b is not None]
        form(len(offsets) == len(domain.box), "rounding has no bound in an unbounded box")
        return [Fraction(0)] * len(offsets), offsets
    above, below = domain.radius_squared.as_integer_ratio()
    radius = Fraction(math.isqrt(above * below << 24) + 1, below << 12)
    gains = list(map(abs, domain.gain))
    offsets = [up(abs(c) + tiny * (1 + g)) for g, c in zip(gains, domain.shift, strict=True)]
    return [up(radius * (g + tiny) + tiny) for g in gains], offsets


def term_sizes(row: list[int]) -> int:
    """N, for one class's row of S followed by that of O."""
    spread, offset = row[: len(row) // 2], row[len(row) // 2 :]
    root = math.isqrt(sum((abs(x) + 1) ** 2 for x in spread))
    return root + 1 + sum(abs(x) + 1 for x in offset)


class Inference:
    """What both formats' errors are made of. The numbered steps are those of the page."""

    def __init__(self, statement: Statement, head: Head, progress: Progress) -> None:
        assert statement.precision
        dtype, tiny = PRECISIONS[statement.precision]
        exponent_bits, fraction_bits = FLOATS[dtype]
        self.head = head = rounded_head(head, dtype)
        self.progress = progress
        self.tau = tau = statement.scale
        self.largest = (2 - Fraction(1, 2**fraction_bits)) * 2 ** (2 ** (exponent_bits - 1) - 1)
        top = binary_floor(self.largest)
        form(2 / top <= tau <= top, "the scale can underflow or overflow in this precision")

        self.highest = self.lowest = head.row(0)  # Of each column.
        for row in self.rows():
            self.highest = list(map(max, self.highest, row))
            self.lowest = list(map(min, self.lowest, row))
        peak = Fraction(max(max(self.highest), -min(self.lowest)), head.unit)
        form(max(peak, *map(abs, head.b)) <= self.largest, "the head overflows in this precision")

        spreads, offsets = spreads_and_offsets(statement.domain, tiny)  # 1
        self.largest_feature = max(spreads) + max(offsets)
        self.underflow = tiny * (4 + 1 / tau + sum(spreads + offsets))  # Lambda
        self.factors, self.unit = over_common_unit([x / head.unit for x in spreads + offsets])

        self.roundoff = Fraction(1, 2 ** (fraction_bits + 1))  # 5
        summing = Fraction(head.d + 8, 2**23)
        self.t1 = 3 * self.roundoff + summing
        self.t2 = (1 if tau == 1 else 3) * self.roundoff + summing  # Without a bias.

    def rows(self) -> Iterator[list[int]]:
        for i in range(self.head.n):
            yield self.head.row(i)
            self.progress.advance(WORK_PER_WEIGHT * self.head.d)

    def terms(self, row: list[int]) -> list[int]:
        """A row of W times the spreads, and then times the offsets, over `unit`."""
        return list(map(mul, row * 2, self.factors))

    def largest_term(self, terms: list[int]) -> Fraction:
        return Fraction(max(map(abs, terms)), self.unit)

    def in_units(self, terms: list[int], q: Fraction) -> list[int]:
        """A row of S, and then that of O."""
        above, below = (1 / (q * self.unit)).as_integer_ratio()
        return [term * above // below for term in terms]

    def refuse_overflow(self, logit_size: Fraction, t2: Fraction) -> None:
        reach = max(self.largest_feature, logit_size, logit_size * self.tau)
        fits = reach < self.largest * (1 - self.t1 - t2)
        form(fits, "a feature or a logit can overflow in this precision")

    def common_row(self) -> list[int]:
        """Step 2, in a question without thresholds."""
        stride = math.ceil(Fraction(self.head.n, MEDIAN_SAMPLE))
        sample = [self.head.row(i) for i in range(0, self.head.n, stride)]
        return [sorted(column)[(len(sample) - 1) // 2] for column in zip(*sample, strict=True)]

    def class_errors(self, has_thresholds: bool) -> Vector:
        """Every e_i."""
        common = self.terms([0] * self.head.d if has_thresholds else self.common_row())
        underflow = up(self.underflow)
        least_x = max(underflow, self.largest_term(common))
        common_in_units = cache(partial(self.in_units, common))
        t1, t2_with_bias = self.t1, self.t2 + self.roundoff
        errors = []
        for weights, b in zip(self.rows(), self.head.b, strict=True):
            terms = self.terms(weights)
            q = binary_floor(max(least_x, abs(b), self.largest_term(terms))) / 2**19  # 3
            row = self.in_units(terms, q)  # 4
            size = term_sizes(row) + math.ceil(abs(b) / q) + math.ceil(underflow / q)
            centred_size = term_sizes(list(map(sub, row, common_in_units(q))))
            self.refuse_overflow(q * size, t2_with_bias)
            t2 = t2_with_bias if b else self.t2
            error = (t1 * centred_size + t2 * size) / (1 - t1 - t2)  # 6
            errors.append(q * math.ceil(2**12 * error) / 2**12)
        return errors

    def single_error(self) -> Fraction:
        """Format 2's E."""
        highest, lowest = self.terms(self.highest), self.terms(self.lowest)
        x = max(self.largest_term(highest + lowest), *map(abs, self.head.b))
        q = binary_floor(x) / 2**19 if x else Fraction(1, 2**20)
        ends = zip(self.in_units(highest, q), self.in_units(lowest, q), strict=True)
        middles = [(a + b) // 2 for a, b in ends]
        size_units = centred_units = 0
        for weights, b in zip(self.rows(), self.head.b, strict=True):
            row = self.in_units(self.terms(weights), q)
            size_units = max(size_units, term_sizes(row) + math.ceil(abs(b) / q))
            centred_units = max(centred_units, term_sizes(list(map(sub, row, middles))))
        size, centred_size = q * size_units + self.underflow, q * centred_units  # A and B
        t1, t2 = self.t1, self.t2
        self.refuse_overflow(size, t2)
        return up(self.tau * (t1 * max(2 * centred_size, size) + t2 * 2 * size) / (1 - t1 - t2))


class Rounding(NamedTuple):
    head: Head  # The rounded one.
    error: Callable[[Row], Fraction]  # A row's E.
    largest_error: Fraction


def rounding_of(statement: Statement, head: Head, progress: Progress) -> Rounding:
    inference = Inference(statement, head, progress)
    if not statement.each_gap:
        single = inference.single_error()
        return Rounding(inference.head, lambda row: single, single)
    has_thresholds = statement.question.kind in WITH_THRESHOLDS
    errors = [statement.scale * e for e in inference.class_errors(has_thresholds)]
    largest = Fraction(sum(sorted(errors)[-1 if has_thresholds else -2 :]))
    return Rounding(
        inference.head, lambda row: Fraction(sum(errors[i] for i in row.signs)), largest
    )
