"""Upper bounds on exp and log. The platform's own are not correctly rounded, so none is used."""

import decimal
from fractions import Fraction

from certify.kernel.floats import Floats

# Python's decimal module rounds exp and ln correctly, so to within this share of the result.
_DIGITS, _ERROR = 60, Fraction(1, 10**58)
_SQUARINGS = 12


def log_above(x: Fraction) -> Fraction:
    """At least ln x, and exactly 0 at 1."""
    context = _context()
    log = Fraction(context.ln(context.divide(x.numerator, x.denominator)))
    return log + abs(log) * _ERROR


def exp_above(x: Fraction) -> Fraction:
    """At least e^x, for x up to 1,000. Below -1,000 it is merely tiny."""
    context, x = _context(), max(x, Fraction(-1000))
    return Fraction(context.exp(context.divide(x.numerator, x.denominator))) * (1 + _ERROR)


def _context() -> decimal.Context:
    """Quotients are rounded up, and nothing is taken from the caller's settings."""
    limit = decimal.MAX_EMAX
    return decimal.Context(_DIGITS, decimal.ROUND_CEILING, -limit, limit, clamp=0, traps=[])


def float_exp_above(x: Floats) -> Floats:
    """At least e^min(x, 1), but for a relative error below 2^-36. A NaN stays one."""
    y = x.clip(-64, 1) / 2**_SQUARINGS
    # Taylor's series, with its last term doubled to cover the rest.
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y / 12)))
    for _ in range(_SQUARINGS):
        power *= power
    return power
