"""Questions about a class among its rivals, for decoders that do not simply take the argmax."""

from collections.abc import Iterable
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, Context
from fractions import Fraction
from functools import lru_cache
from typing import Self

import numpy as np

from certify.kernel.arrays import MAX_CLASSES, Arrays
from certify.kernel.errors import require
from certify.kernel.floats import RANGE_64, Floats, Indices, Mask, positive_number
from certify.kernel.integers import fraction
from certify.kernel.questions import Argmax, Leads

# The limit covers every rounding in a float64 sum of exponentials, made with so many squarings.
_SUM_LIMIT, _SQUARINGS = 1 - 2.0**-26, 12
# Unlike the platform, `decimal` rounds exp and ln correctly: to within this share of the result.
_ERROR = Fraction(1, 10**58)
# Quotients are rounded up, and nothing is taken from the caller's settings.
_UP = Context(60, ROUND_CEILING, MIN_EMIN, MAX_EMAX, clamp=0, traps=[])


class TopK(Argmax):
    """Claim j: class j beats all but at most K - 1 of its rivals."""

    kind, every_row = "top-k", False

    def __init__(self, n: int, k: int) -> None:
        require(2 <= k <= MAX_CLASSES, "the K of a top-k is not 2 to 2^24")
        self.n, self.k, self.spare = n, k, k - 1
        self.shortfall = f"leaves {k} or more rivals unbeaten"

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        return cls(n, int(arrays.take("question.k", "I64", 1)[0]))

    def arrays(self) -> dict[str, Indices]:
        return {"k": np.array([self.k], np.int64)}


class Probability(Argmax):
    """Claim j: class j has a softmax probability above P, at the temperature T."""

    kind, every_row = "probability", False
    _numbers = ("probability", "temperature")

    def __init__(self, n: int, probability: object, temperature: object) -> None:
        self.n, self.probability = n, positive_number(probability, "the probability")
        self.temperature = positive_number(temperature, "the temperature")
        require(self.probability < 1, f"the probability must be below 1, not {self.probability:g}")
        self.t, self.odds_against = fraction(self.temperature), 1 / fraction(self.probability) - 1
        self.lead = self.t * log_above(max(n - 1, 1) / self.odds_against)
        self.shortfall = f"does not have a probability above {self.probability!r}"

    @classmethod
    def read(cls, arrays: Arrays, n: int) -> Self:
        return cls(n, *(arrays.take(f"question.{x}", "F64", 1) for x in cls._numbers))

    def arrays(self) -> dict[str, Floats]:
        return {name: np.array([getattr(self, name)]) for name in self._numbers}

    def unclear(self, leads: Floats, scale: Fraction) -> Mask:
        rate, total = scale / self.t, np.inf
        if 1 / RANGE_64 < rate < RANGE_64:
            offset = float(log_above(1 / self.odds_against) - self.lead / self.t)
            total = float_exp_above(offset - leads * float(rate)).sum()
        return np.full(len(leads), not total < _SUM_LIMIT)

    def failing(self, parts: Iterable[Leads]) -> Indices:
        total = Fraction(0)
        for rows, leads, denominator in parts:
            for lead in leads:
                exponent = -(Fraction(lead, denominator) + self.lead) / self.t
                # The odds are below e^745, so a larger exponent fails in any case.
                total += exp_above(min(exponent, Fraction(1000)))
                if total >= self.odds_against:
                    return rows
        return np.zeros(0, np.int64)


@lru_cache(2**14)
def log_above(x: Fraction) -> Fraction:
    """At least ln x, and exactly 0 at 1."""
    log = Fraction(_UP.ln(_UP.divide(x.numerator, x.denominator)))
    return log + abs(log) * _ERROR


def exp_above(x: Fraction) -> Fraction:
    """At least e^x, for x up to 1,000. Below -1,000 it is merely tiny."""
    x = max(x, Fraction(-1000))
    return Fraction(_UP.exp(_UP.divide(x.numerator, x.denominator))) * (1 + _ERROR)


def float_exp_above(x: Floats) -> Floats:
    """At least e^min(x, 1), but for a relative error below 2^-36. A NaN stays one."""
    y = x.clip(-64, 1) / 2**_SQUARINGS
    # Taylor's series, with its last term doubled to cover the rest.
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y / 12)))
    for _ in range(_SQUARINGS):
        power *= power
    return power
