"""Evidence that is written by hand, and whether both checkers accept it."""

from fractions import Fraction
from math import lcm

import numpy as np

from certify.kernel.rules.point import Witness, WitnessBlock
from tests.kernel.checkers import REJECTED, VALID, judged

TINY = Fraction(1, 10**400)


def witness(k, *point):
    point = [Fraction(x) for x in point]
    denominator = lcm(*(x.denominator for x in point))
    return Witness(k, tuple(int(x * denominator) for x in point), denominator)


def block(k, *point):
    return WitnessBlock(np.array([k]), np.array([point], float))


def accepted(*arguments, **options):
    code = judged(*arguments, **options).code
    assert code in (VALID, REJECTED)
    return code == VALID
