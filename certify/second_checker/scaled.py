"""Vectors of rationals, held as integers over one denominator, which is far quicker."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from operator import add, mul, sub

from .arithmetic import dot, split


@dataclass(frozen=True)
class Scaled:
    whole: list[int]
    unit: int = 1

    @staticmethod
    def of(numbers: Iterable[Fraction | float]) -> "Scaled":
        ratios = [x.as_integer_ratio() for x in numbers]
        unit = math.lcm(*{below for _, below in ratios})
        return Scaled([above * (unit // below) for above, below in ratios], unit)

    @staticmethod
    def filled(number: Fraction, size: int) -> "Scaled":
        return Scaled([number.numerator] * size, number.denominator)

    @staticmethod
    def basis(j: int, size: int, sign: int = 1) -> "Scaled":
        return Scaled([0] * j + [sign] + [0] * (size - j - 1))

    @staticmethod
    def joined(parts: Sequence["Scaled"]) -> "Scaled":
        unit = math.lcm(*(part.unit for part in parts))
        return Scaled(list(chain.from_iterable(part.over(unit) for part in parts)), unit)

    def __len__(self) -> int:
        return len(self.whole)

    def at(self, j: int) -> Fraction:
        return Fraction(self.whole[j], self.unit)

    def over(self, unit: int) -> list[int]:
        """The numerators over a multiple of this unit."""
        factor = unit // self.unit
        return self.whole if factor == 1 else [factor * x for x in self.whole]

    def reduced(self) -> "Scaled":
        common = math.gcd(self.unit, *self.whole)
        return Scaled([x // common for x in self.whole], self.unit // common)

    def parts(self, sizes: list[int]) -> list["Scaled"]:
        return [Scaled(part, self.unit) for part in split(self.whole, sizes)]

    def halves(self) -> list["Scaled"]:
        return self.parts([len(self) // 2] * 2)

    def paired(self, other: "Scaled", operation: Callable[[int, int], int]) -> "Scaled":
        """Entry by entry, for an operation that commutes with scaling both arguments."""
        assert len(self) == len(other)
        unit = math.lcm(self.unit, other.unit)
        return Scaled(list(map(operation, self.over(unit), other.over(unit))), unit)

    def __add__(self, other: "Scaled") -> "Scaled":
        return self.paired(other, add)

    def __sub__(self, other: "Scaled") -> "Scaled":
        return self.paired(other, sub)

    def __abs__(self) -> "Scaled":
        return Scaled(list(map(abs, self.whole)), self.unit)

    def plus(self, number: Fraction | int) -> "Scaled":
        return self + Scaled.filled(Fraction(number), len(self))

    def times(self, number: Fraction | int) -> "Scaled":
        factor = number.numerator
        return Scaled([factor * x for x in self.whole], self.unit * number.denominator)

    def times_each(self, other: "Scaled") -> "Scaled":
        return Scaled(list(map(mul, self.whole, other.whole)), self.unit * other.unit)

    def dot(self, other: "Scaled") -> Fraction:
        return Fraction(dot(self.whole, other.whole), self.unit * other.unit)

    def rectified(self, leak: Fraction | int = 0) -> "Scaled":
        above, below = leak.as_integer_ratio()
        return Scaled([x * (below if x > 0 else above) for x in self.whole], self.unit * below)

    def peak(self) -> Fraction:
        """The largest size of an entry."""
        return Fraction(max(map(abs, self.whole)), self.unit)
