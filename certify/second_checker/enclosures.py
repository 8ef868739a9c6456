"""Interval arithmetic in fixed point. Every result contains the true one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Enclosure:
    """The numbers from low / 2^bits to high / 2^bits. Integers may stand on an operator's right."""

    low: int
    high: int
    bits: int

    def ends_of(self, other: "Enclosure | int") -> tuple[int, int]:
        if isinstance(other, int):
            return other << self.bits, other << self.bits
        return other.low, other.high

    def constant(self, number: int) -> "Enclosure":
        return Enclosure(*self.ends_of(number), self.bits)

    def widened(self, steps: int) -> "Enclosure":
        return Enclosure(self.low - steps, self.high + steps, self.bits)

    @property
    def size(self) -> int:
        """In steps of 2^-bits."""
        return max(-self.low, self.high)

    def __neg__(self) -> "Enclosure":
        return Enclosure(-self.high, -self.low, self.bits)

    def __add__(self, other: "Enclosure | int") -> "Enclosure":
        low, high = self.ends_of(other)
        return Enclosure(self.low + low, self.high + high, self.bits)

    def __sub__(self, other: "Enclosure | int") -> "Enclosure":
        return self + -other

    def __mul__(self, other: "Enclosure | int") -> "Enclosure":
        corners = [a * b for b in self.ends_of(other) for a in (self.low, self.high)]
        return Enclosure(min(corners) >> self.bits, -(-max(corners) >> self.bits), self.bits)

    def __truediv__(self, other: "Enclosure | int") -> "Enclosure":
        least, most = self.ends_of(other)
        assert least > 0
        low = (self.low << self.bits) // (most if self.low > 0 else least)
        negated_high = (-self.high << self.bits) // (least if self.high > 0 else most)
        return Enclosure(low, -negated_high, self.bits)

    def root(self) -> "Enclosure":
        low, high = (math.isqrt(end << self.bits) for end in (self.low, self.high))
        return Enclosure(low, high + 1, self.bits)

    def clipped(self, least: int, most: int) -> "Enclosure":
        floor, ceiling = least << self.bits, most << self.bits
        low, high = (min(max(x, floor), ceiling) for x in (self.low, self.high))
        return Enclosure(low, high, self.bits)


def series(
    term: Enclosure, x: Enclosure, ratio: Callable[[int], tuple[int, int]], fewest: int = 0
) -> Enclosure:
    """The sum from this term on, where term n is term n - 1 times x times the ratio for n.

    Past the term `fewest`, each must be at most half the size of the one before. All that follow a
    term then add up to no more than its size.
    """
    total, n = term, 0
    while n < fewest or term.size > 8:
        n += 1
        above, below = ratio(n)
        term = term * x * above / below
        total += term
    return total.widened(term.size)


def exp(x: Enclosure) -> Enclosure:
    """For an x that is not much above 0."""
    if x.high < -x.bits << x.bits:
        return Enclosure(0, 1, x.bits)
    halvings = (x.size >> x.bits).bit_length() + 4
    power = series(x.constant(1), x / 2**halvings, lambda n: (1, n))
    for _ in range(halvings):
        power *= power
    return power


def ln_of_one_plus(x: Enclosure) -> Enclosure:
    """As 2 artanh(x / (2 + x)), for an x from about 0 to about 1."""
    y = x / (x + 2)
    return series(y, y * y, lambda n: (2 * n - 1, 2 * n + 1)) * 2


@cache
def half_pi(bits: int) -> Enclosure:
    """1 + 1/3 + (1 2)/(3 5) + ..."""
    one = Enclosure(1 << bits, 1 << bits, bits)
    return series(one, one, lambda n: (n, 2 * n + 1))


def erf(x: Enclosure) -> Enclosure:
    """Good to a third of the bits: the series cancels, and 1 - erf x < 2^(-x^2) for x > 0."""
    if x.high < 0:
        return -erf(-x)
    square, good_bits = x * x, x.bits // 3
    if x.low > 0 and square.low >= good_bits << x.bits:
        return x.constant(1).widened(1 << x.bits - good_bits)
    fewest = 2 * (square.size >> x.bits) + 2
    total = series(x, -square, lambda n: (2 * n - 1, n * (2 * n + 1)), fewest)
    return total / (half_pi(x.bits) / 2).root()
