"""Rounding in a chosen direction, so that a bound is still one when it is stored or printed."""

import decimal
import math
import sys
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction


def float_above(value: Fraction) -> float:
    largest = sys.float_info.max
    if abs(value) > largest:
        return math.inf if value > 0 else -largest
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def float_below(value: Fraction) -> float:
    return 0.0 - float_above(-value)


def root_above(square: Fraction) -> Fraction:
    """At least the square root, and equal to it if that is rational."""
    scaled = square.numerator * square.denominator << 512
    root = math.isqrt(scaled)
    return Fraction(root + (root * root < scaled), square.denominator << 256)


def probability_bound(weights: Sequence[int], margin_bound: float) -> float:
    """1 / (1 + exp(H - U)), rounded up, with H the entropy of the normalised weights."""
    with decimal.localcontext(decimal.Context(prec=60)):
        total = Decimal(sum(weights))
        entropy = -sum((a / total * (a / total).ln() for a in weights if a), Decimal(0))
        # Sixty digits err by far less than what is taken off. A smaller exponent is always safe.
        exponent = min(entropy - Decimal(margin_bound), Decimal(690)) - Decimal("1e-30")
        if exponent < -40:
            return 1.0
        return float_above(Fraction(1 / (1 + exponent.exp())))


def shown_below(value: float) -> str:
    return _shown(value, decimal.ROUND_FLOOR)


def shown_above(value: float) -> str:
    return _shown(value, decimal.ROUND_CEILING)


def _shown(value: float, rounding: str) -> str:
    return f"{float(decimal.Context(prec=5, rounding=rounding).create_decimal(value)):.5g}"
