"""The smooth activations, to any number of digits.

`decimal` rounds each operation correctly, exp and ln too, and no formula here subtracts numbers
that are larger than 1 + |z|. So with P digits each is within 10^(GUARD_DIGITS - P) (1 + |z|).
"""

import decimal
import math
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import numpy as np

from certify.kernel.integers import Integers

GUARD_DIGITS = 10


class Formula(NamedTuple):
    """No slope is steeper than 2, and no curvature above 1, but for kinks at whole numbers."""

    name: str
    value: Callable[[Decimal], Decimal]
    # Beyond ±reach it is within 2^-22 of a line: level on the left, and this steep on the right.
    reach: int
    last_slope: int


def _sigmoid(z: Decimal) -> Decimal:
    decay = z.copy_abs().copy_negate().exp()
    return (1 if z >= 0 else decay) / (1 + decay)


def _tanh(z: Decimal) -> Decimal:
    return 2 * _sigmoid(2 * z) - 1


def _softplus(z: Decimal) -> Decimal:
    return max(z, Decimal(0)) + (1 + z.copy_abs().copy_negate().exp()).ln()


def _erf(z: Decimal) -> Decimal:
    """`2 / √π e^(-z²) Σ z (2 z²)^n / (2n + 1)!!`, whose terms all have one sign."""
    square, digits = z * z, decimal.getcontext().prec
    if square > 3 * digits:
        return Decimal(1).copy_sign(z)
    total, term, n = z, z, 0
    # From n = 2 z² on, each term is at most half the last, so the last one bounds the rest.
    while n < 2 * square or abs(term) > abs(total).scaleb(-digits):
        n += 1
        term *= 2 * square / (2 * n + 1)
        total += term
    return 2 * total * (-square).exp() / _root_of_pi(digits)


def _gelu_tanh(z: Decimal) -> Decimal:
    rate = Decimal(2).sqrt() / _root_of_pi(decimal.getcontext().prec)
    return z * _sigmoid(2 * rate * (z + Decimal("0.044715") * z * z * z))


@cache
def _root_of_pi(digits: int) -> Decimal:
    """By Machin's π = 16 atan(1/5) - 4 atan(1/239), in the caller's context of that many digits."""

    def arc_cotangent(x: int) -> Decimal:
        terms = (Decimal((-1) ** n) / ((2 * n + 1) * x ** (2 * n + 1)) for n in range(digits))
        return sum(terms, Decimal(0))

    return (16 * arc_cotangent(5) - 4 * arc_cotangent(239)).sqrt()


# A curve's number is its place here.
FORMULAS = (
    Formula("sigmoid", _sigmoid, 16, 0),
    Formula("tanh", _tanh, 8, 0),
    Formula("erf", _erf, 4, 0),
    Formula("softplus", _softplus, 16, 1),
    Formula("elu", lambda z: z if z > 0 else z.exp() - 1, 16, 1),
    Formula("silu", lambda z: z * _sigmoid(z), 19, 1),
    Formula("gelu", lambda z: z * (1 + _erf(z / Decimal(2).sqrt())) / 2, 6, 1),
    Formula("gelu_tanh", _gelu_tanh, 6, 1),
    Formula("hard_swish", lambda z: z * min(max(z + 3, Decimal(0)), Decimal(6)) / 6, 3, 1),
    Formula("mish", lambda z: z * _tanh(_softplus(z)), 19, 1),
)


def values_at(formula: Formula, numerators: Integers, denominator: int, places: int) -> Integers:
    """Numerators over 2^places, each within 2 of the true one."""
    whole_bits = (np.abs(numerators).max() // denominator + 2).bit_length()
    digits = math.ceil((places + whole_bits) * 0.302) + GUARD_DIGITS
    # Nothing is taken from the caller's settings. What underflows is far too small to count.
    context = decimal.Context(
        digits, decimal.ROUND_HALF_EVEN, decimal.MIN_EMIN, decimal.MAX_EMAX, clamp=0, traps=[]
    )
    with decimal.localcontext(context):
        scale, divisor = Decimal(1 << places), Decimal(denominator)
        values = [int(formula.value(x / divisor) * scale) for x in numerators.tolist()]
    return np.array(values, object)
