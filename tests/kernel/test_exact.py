"""The integer arithmetic, against plain fractions."""

from fractions import Fraction

import numpy as np
import pytest

from certify.kernel.domains import Ball, Box, RMSNormRange
from certify.kernel.integers import Ceiling, integers
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness
from certify.model.head import Head
from certify.pipeline.asking import state
from tests.kernel.checkers import KINDS
from tests.kernel.oracle import exactly, random_domain, true_logits


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_become_their_exact_values(dtype):
    info = np.finfo(dtype)
    least, normal = info.smallest_subnormal, info.smallest_normal
    edges = [0, least, 2 * least, normal - least, normal, normal + least, 2 * normal, 1, info.max]
    values = np.array([*edges, 1 + info.eps, 0.1, 48], dtype)
    for chosen in (values, -values, *values[:, None]):
        numerators, denominator = integers(chosen)
        assert [Fraction(x, denominator) for x in numerators] == exactly(chosen).tolist()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_has_no_exact_value(value):
    with pytest.raises(ValueError, match="finite"):
        integers([1.0, value])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bits", [3, 31, 62, 63, 200])
def test_integers_near_64_bits_neither_wrap_nor_round(kind, bits):
    random, unit = np.random.default_rng(bits), 2**bits
    head = Head(random.integers(-9, 9, (4, 3)), random.integers(-9, 9, 4))
    domain, numerators = random_domain(kind, 3, random), (unit - 1, unit + 1, 1 - unit)

    witness = Witness(1, numerators, 2 * unit - 1)
    problem = Problem(head, state(head, domain))
    gaps, denominator = problem.gaps(1, domain.features(witness.point), np.array([3, 0]))
    logits = true_logits(head, domain, np.array([Fraction(x, 2 * unit - 1) for x in numerators]))
    assert [Fraction(x, denominator) for x in gaps] == (logits[1] - logits[[3, 0]]).tolist()
    assert domain.contains(witness.point)
    assert not domain.contains(Witness(1, numerators, 1).point)

    small, large = (Refutation(1, (0, 2, 3), (x, x, x)) for x in (1, 2 * unit - 1))
    assert large.ceiling(problem) == small.ceiling(problem)


def test_a_box_has_a_lower_end_too():
    inside = [Box(-1, 3).contains(Witness(0, (x,), 1).point) for x in range(-2, 5)]
    assert inside == [False, True, True, True, True, True, False]


@pytest.mark.parametrize("domain", [Ball(1), RMSNormRange([1, 1])], ids=["ball", "rmsnorm"])
def test_another_radius_makes_another_domain(domain):
    assert domain.with_radius(1.5).radius_squared == Fraction(9, 4)
    assert len({domain, domain.with_radius(1.5), domain.with_radius(2.5)}) == 3


def test_weights_on_both_sides_of_63_bits_stay_whole():
    """NumPy would choose float64 to hold both."""
    head, weights = Head([[0], [1], [-1]]), (2**63, 2**63 - 1)
    assert Refutation(0, (1, 2), weights).ceiling(Problem(head, state(head))) is None


@pytest.mark.parametrize(
    ("level", "at_most", "below"),
    [(-9, 0, 0), (1, 0, 0), (Fraction(5, 4), 0, 0), (1.5, 1, 0), (Fraction(151, 100), 1, 1)],
)
def test_a_ceiling_is_compared_without_its_root(level, at_most, below):
    ceiling = Ceiling(Fraction(1), Fraction(1, 4))
    assert (ceiling.at_most(level), ceiling.below(level)) == (at_most, below)
