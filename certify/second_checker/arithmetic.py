"""Exact arithmetic on integers and fractions."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from operator import mul
from typing import Any

from .tensors import Vector

# exp and ln are enclosed by this many squarings or square roots, each rounded up at twice as many
# bits. That is within 2^-140, for an exponent or a logarithm of a size below 2^21.
STEPS = 162


def dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return sum(map(mul, a, b))


def centred(x: Vector) -> Vector:
    mean = Fraction(sum(x), len(x))
    return [value - mean for value in x]


def over_common_unit(x: Vector) -> tuple[list[int], int]:
    unit = math.lcm(*(value.denominator for value in x))
    return [value.numerator * (unit // value.denominator) for value in x], unit


def binary_floor(x: Fraction) -> Fraction:
    """The largest power of two that is at most x > 0."""
    power = Fraction(2) ** (x.numerator.bit_length() - x.denominator.bit_length())
    return power if power <= x else power / 2


def exp_above(x: Fraction) -> Fraction:
    """From exp x <= (1 - x/N)^-N, with N = 2^STEPS."""
    bits = 2 * STEPS
    mantissa, exponent = math.ceil(2**bits / (1 - x / 2**STEPS)), -bits
    for _ in range(STEPS):
        square = mantissa**2
        dropped = square.bit_length() - bits
        mantissa, exponent = (square >> dropped) + 1, 2 * exponent + dropped
    return mantissa * Fraction(2) ** exponent


def ln_above(x: Fraction) -> Fraction:
    """From ln x <= N (x^(1/N) - 1), with N = 2^STEPS. It is 0 at 1."""
    one = 1 << (2 * STEPS + math.floor(1 / x).bit_length())
    root = math.ceil(x * one)
    for _ in range(STEPS):
        root = math.isqrt(root * one - 1) + 1
    return Fraction(root - one, one) * (1 << STEPS)


def positive_definite(matrix: list[list[int]]) -> bool:
    """By "Condition 4 in integers". Row i holds the entries up to the diagonal."""
    order, trace = len(matrix), sum(row[-1] for row in matrix)

    def pivots_are_positive(factor: int) -> bool:
        rest = [[factor * x for x in row] for row in matrix]
        for row in rest:
            row[-1] -= order**2
        while rest and (pivot := rest[0][0]) > 0:
            column = [row[0] for row in rest[1:]]
            rest = [
                [entry - row[0] * x // pivot for entry, x in zip(row[1:], column, strict=False)]
                for row in rest[1:]
            ]
        return not rest

    quick = 4 * order**2
    return pivots_are_positive(quick) or pivots_are_positive(quick * abs(trace) ** order)


def increasing(numbers: list[int], end: int) -> bool:
    """Whether they increase strictly, from 0 to end - 1."""
    return all(a < b for a, b in pairwise([-1, *numbers, end]))


def split(items: Any, sizes: list[int]) -> list[Any]:
    return [items[a:b] for a, b in pairwise(accumulate(sizes, initial=0))]
