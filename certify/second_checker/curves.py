"""The values of the curves, and the test of a line against one (S5)."""

from functools import cache
from itertools import pairwise

from .enclosures import Enclosure, erf, exp, half_pi, ln_of_one_plus


def sigmoid(z: Enclosure) -> Enclosure:
    return -sigmoid(-z) + 1 if z.high < 0 else z.constant(1) / (exp(-z) + 1)


def tanh(z: Enclosure) -> Enclosure:
    return sigmoid(z * 2) * 2 - 1


def softplus(z: Enclosure) -> Enclosure:
    return ln_of_one_plus(exp(z)) if z.high < 0 else z + ln_of_one_plus(exp(-z))


def elu(z: Enclosure) -> Enclosure:
    assert z.low == z.high
    return z if z.low >= 0 else exp(z) - 1


def silu(z: Enclosure) -> Enclosure:
    return z * sigmoid(z)


def gelu(z: Enclosure) -> Enclosure:
    return z * (erf(z / z.constant(2).root()) + 1) / 2


def gelu_tanh(z: Enclosure) -> Enclosure:
    return z * (tanh((z + z * z * z * 44715 / 10**6) / half_pi(z.bits).root()) + 1) / 2


def hard_swish(z: Enclosure) -> Enclosure:
    return z * (z + 3).clipped(0, 6) / 6


def mish(z: Enclosure) -> Enclosure:
    return z * tanh(softplus(z))


FORMULAS = (sigmoid, tanh, erf, softplus, elu, silu, gelu, gelu_tanh, hard_swish, mish)
BOUNDED = (0, 1, 2)
STEEPEST = 2


def curve_at(formula: int, z: int, places: int) -> tuple[int, int]:
    """Two numbers with the curve's value at z between them. All three are over 2^places."""
    spare = 2 * places
    found = FORMULAS[formula](Enclosure(z << spare, z << spare, places + spare))
    return found.low >> spare, -(-found.high >> spare)


# Lines are tested in multiples of 2^-149, which every float32 is, against a polyline with knots
# 2^-9 apart. Between two corners the slope of a curve changes no faster than z does, so the curve
# is within w^2 / 8 of a chord of width w: 2^-21 for the polyline. The outer corners are where it
# has come within 2^-30 of its asymptote for good, and the inner ones are the kinks of hard_swish.
PLACES, KNOT_PLACES, VALUE_PLACES = 149, 9, 40
ONE = 1 << PLACES
SPACING = ONE >> KNOT_PLACES
FAR = 32 * ONE
CORNERS = (-FAR, -3 * ONE, 3 * ONE, FAR)
POLYLINE_ERROR = (ONE >> 21) + (ONE >> 28)


@cache
def knot(formula: int, i: int) -> int:
    low, high = curve_at(formula, i << VALUE_PLACES - KNOT_PLACES, VALUE_PLACES)
    assert high - low <= 1 << VALUE_PLACES - 30
    return low << PLACES - VALUE_PLACES


def polyline(formula: int, z: int) -> int:
    if z > FAR:
        return polyline(formula, FAR) + (0 if formula in BOUNDED else z - FAR)
    i, past = divmod(max(z, -FAR), SPACING)
    start = knot(formula, i)
    return start + (knot(formula, i + 1) - start) * past // SPACING if past else start


def in_fixed_point(x: float) -> int:
    above, below = x.as_integer_ratio()
    return above * (ONE // below)


def line_clears(
    formula: int, side: int, line: tuple[float, float], span: tuple[float, float]
) -> bool:
    """Whether a slope and an offset stay above the curve (side 1) or below it (-1), by bisection.

    It finds every line that is clear by 2^-19.
    """
    slope, offset, lower, upper = map(in_fixed_point, line + span)

    def with_room(z: int) -> tuple[int, int]:
        return z, side * ((slope * z >> PLACES) + offset - polyline(formula, z)) - POLYLINE_ERROR

    if lower > upper:
        return True
    corners = [lower, *(z for z in CORNERS if lower < z < upper), upper]
    pieces = list(pairwise(map(with_room, corners)))
    while pieces:
        (a, room_at_a), (b, room_at_b) = left, right = pieces.pop()
        room = min(room_at_a, room_at_b)
        if room < 0:
            return False
        first_knot, last_knot = a // SPACING + 1, (b - 1) // SPACING
        straight = first_knot > last_knot or b <= -FAR or a >= FAR
        if not straight and 8 * room * ONE < (b - a) ** 2:
            middle = with_room((first_knot + last_knot) // 2 * SPACING)
            pieces += [(left, middle), (middle, right)]
    return True
