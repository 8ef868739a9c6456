"""The integer arithmetic, against plain fractions."""

from fractions import Fraction

import numpy as np
import pytest

from certify.base.head import Head
from certify.kernel import exact
from certify.kernel.domains import Ball, Box, RMSNormRange, with_radius
from certify.kernel.evidence import Refutation, Witness
from tests.kernel.checkers import KINDS
from tests.kernel.oracle import exactly, random_domain, true_logits


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_become_their_exact_values(dtype):
    info = np.finfo(dtype)
    least, normal = info.smallest_subnormal, info.smallest_normal
    edges = [0, least, 2 * least, normal - least, normal, normal + least, 2 * normal, 1, info.max]
    values = np.array([*edges, 1 + info.eps, 0.1, 48], dtype)
    for chosen in (values, -values, *values[:, None]):
        numerators, denominator = exact.integers(chosen)
        assert [Fraction(x, denominator) for x in numerators] == exactly(chosen).tolist()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_has_no_exact_value(value):
    with pytest.raises(ValueError, match="finite"):
        exact.integers([1.0, value])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bits", [3, 31, 62, 63, 200])
def test_integers_near_64_bits_neither_wrap_nor_round(kind, bits):
    random, unit = np.random.default_rng(bits), 2**bits
    head = Head(random.integers(-9, 9, (4, 3)), random.integers(-9, 9, 4))
    domain, numerators = random_domain(kind, 3, random), (unit - 1, unit + 1, 1 - unit)

    witness = Witness(1, numerators, 2 * unit - 1)
    gaps, denominator = exact.gaps(head, domain, witness, np.array([3, 0]))
    logits = true_logits(head, domain, np.array([Fraction(x, 2 * unit - 1) for x in numerators]))
    assert [Fraction(x, denominator) for x in gaps] == (logits[1] - logits[[3, 0]]).tolist()
    assert exact.contains(domain, witness)
    assert not exact.contains(domain, Witness(1, numerators, 1))

    small, large = (Refutation(1, (0, 2, 3), (x, x, x)) for x in (1, 2 * unit - 1))
    assert exact.ceiling(head, domain, large) == exact.ceiling(head, domain, small)


def test_a_box_has_a_lower_end_too():
    inside = [exact.contains(Box(-1, 3), Witness(0, (x,), 1)) for x in range(-2, 5)]
    assert inside == [False, True, True, True, True, True, False]


@pytest.mark.parametrize("domain", [Ball(1), RMSNormRange([1, 1])], ids=["ball", "rmsnorm"])
def test_a_trial_radius_replaces_the_bound(domain):
    assert exact.radius_squared(with_radius(domain, 1.5)) == Fraction(9, 4)


def test_weights_on_both_sides_of_63_bits_stay_whole():
    """NumPy would choose float64 to hold both."""
    head, weights = Head([[0], [1], [-1]]), (2**63, 2**63 - 1)
    assert exact.ceiling(head, Box().sized(1), Refutation(0, (1, 2), weights)) is None


@pytest.mark.parametrize(
    ("level", "at_most", "below"),
    [(-9, 0, 0), (1, 0, 0), (Fraction(5, 4), 0, 0), (1.5, 1, 0), (Fraction(151, 100), 1, 1)],
)
def test_a_ceiling_is_compared_without_its_root(level, at_most, below):
    ceiling = exact.Ceiling(Fraction(1), Fraction(1, 4))
    assert (ceiling.at_most(level), ceiling.below(level)) == (at_most, below)
