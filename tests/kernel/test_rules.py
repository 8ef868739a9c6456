"""Rules 4 and 5 at their boundaries, in both checkers. The answers are worked out by hand."""

from fractions import Fraction
from math import inf, nextafter

import numpy as np
import pytest

from certify.kernel.domains import Ball, Box, LayerNormRange, RMSNormRange
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import WitnessBlock
from certify.model.head import Head
from tests.kernel.by_hand import TINY, accepted, block, witness
from tests.kernel.checkers import REJECTED, judged

GAIN, SHIFT = [2, -0.5, 0.25, 3], [0.5, 1, -0.25, 2]


def kind_of(value):
    """A test's id, in ASCII."""
    return getattr(value, "kind", None)


@pytest.mark.parametrize(
    ("domain", "edge", "outwards"),
    [
        (Ball(1.25), (0.75, -1), -1),
        (Ball(5 * 2.0**-1074), (3 * 2.0**-1074, 4 * 2.0**-1074), 1),
        (Ball(5 * 2.0**1000), (3 * 2.0**1000, 4 * 2.0**1000), 1),
        (Box([-1, -0.25], [2, 0.75]), (0, 0.75), 1),
        (Box([-1, -0.25], [2, 0.75]), (0, -0.25), -1),
        (Box([-inf, 3], [inf, inf]), (1e300, 3), -1),
        (Box([0, -inf], [inf, -3]), (1, -3), 1),
        (Box([1, 0], [1, 0]), (1, 0), 1),
        (Box([1, 0], [1, 0]), (1, 0), -1),
        (RMSNormRange(GAIN, SHIFT), (1, -1, 1, 1), 1),
        (RMSNormRange(GAIN, SHIFT), (0, 0, 0, -2), -1),
        (LayerNormRange(GAIN, SHIFT), (6, 8, 6, 8), 1),
        (LayerNormRange(GAIN, SHIFT), (1, -1, 1, -1), -1),
    ],
    ids=kind_of,
)
def test_a_domain_holds_its_edge_and_nothing_beyond(domain, edge, outwards):
    head, (*rest, last) = Head(np.zeros((2, len(edge))), [1, 0]), edge
    assert accepted(head, domain, witness(0, *edge))
    assert accepted(head, domain, block(0, *edge))
    assert not accepted(head, domain, witness(0, *rest, Fraction(last) + outwards * TINY))
    assert not accepted(head, domain, block(0, *rest, nextafter(last, outwards * inf)))


def test_a_norm_range_is_bounded_by_d_and_not_by_its_rounded_root():
    head, domain = Head(np.zeros((2, 2)), [1, 0]), RMSNormRange([1, 1])
    assert not accepted(head, domain, block(0, 2**0.5, 0))
    assert accepted(head, domain, block(0, nextafter(2**0.5, 0), 0))


def test_the_point_of_a_block_is_the_exact_product():
    """In floats, 1 + 2^-60 would come out on the edge."""
    head, basis = Head(np.zeros((2, 2)), [1, 0]), np.array([[1.0, 0], [1, 0]])
    for sign in (1, -1):
        point = WitnessBlock(np.array([0]), np.array([[1, sign * 2.0**-60]]), basis)
        assert accepted(head, Box(-1, 1), point) == (sign < 0)


@pytest.mark.parametrize(
    ("domain", "point", "logit"),
    [
        (Ball(9), (1, 0.5, 0, -0.25), 1),
        (Box(), (1, 0.5, 0, -0.25), 1),
        # z = (2.5, 0.75, -0.25, 1.25)
        (RMSNormRange(GAIN, SHIFT), (1, 0.5, 0, -0.25), 8.25),
        # u = (0.5, 0, -0.75, 0.25) and z = (1.5, 1, -0.4375, 2.75)
        (LayerNormRange(GAIN, SHIFT), (5.5, 5, 4.25, 5.25), 13.1875),
    ],
    ids=kind_of,
)
@pytest.mark.parametrize(("scale", "margin"), [(1, 0), (1, 0.5), (3, 0.75), (0.25, 0.125)])
@pytest.mark.parametrize("form", [witness, block])
def test_a_witness_must_beat_the_margin_strictly(domain, point, logit, scale, margin, form):
    tie = logit - margin / scale
    for bias, wins in ((tie - 1 / 16, True), (nextafter(tie, 0), True), (tie, False), (99, False)):
        head = Head([[1, 2, 3, 4], [0, 0, 0, 0]], [0, bias], scale=scale)
        assert accepted(head, domain, form(0, *point), margin=margin) == wins


@pytest.mark.parametrize("form", [witness, block])
def test_a_witness_must_beat_every_rival_that_is_not_excluded(form):
    for rival in (0, 1, 3, 4):
        head = Head(np.eye(5)[:, [rival]] + np.eye(5)[:, [2]])
        others = {0, 1, 2, 3, 4} - {rival}
        assert f"rival {rival}" in judged(head, Box(), form(2, 1)).message
        assert not accepted(head, Box(), form(2, 1), exclude=others)
        assert accepted(head, Box(), form(2, 1), exclude=[rival])
        assert accepted(head, Box(), form(2, 1), exclude=[rival, 2])


def test_a_tie_with_the_last_of_many_rivals_is_found():
    """Every rival is too close for floats, and integers take the rivals in several parts."""
    weights, bias = np.ones((600, 128)), np.zeros(600)
    bias[0] = 1e-300
    assert accepted(Head(weights, bias), Box(), block(0, *[1] * 128))
    bias[-1] = 1e-300
    assert "rival 599" in judged(Head(weights, bias), Box(), block(0, *[1] * 128)).message


@pytest.mark.parametrize("form", [witness, block])
def test_the_margin_over_the_scale_is_not_rounded(form):
    """The float nearest to 1/10 is above it, and the one nearest to 1/3 is below it."""
    assert accepted(Head([[1], [0]], scale=10), Box(), form(0, 1 / 10), margin=1)
    assert not accepted(Head([[1], [0]], scale=3), Box(), form(0, 1 / 3), margin=1)
    assert not accepted(Head([[1], [0]], scale=1e-300), Box(), form(0, 1e30), margin=1e300)


@pytest.mark.parametrize(
    ("domain", "v", "supremum"),
    [
        (Ball(2.5), (0.75, -1), 3.125),
        (Ball(0.25), (0, 0), 0),
        (Box([-1.5, -0.25, 1], [2.5, 7, 3]), (0.5, -3, -1), 1),
        (Box([-inf, -0.5, -inf], [1.5, inf, inf]), (2, -1, 0), 3.5),
        (Box(), (0, 0), 0),
        # g⊙v = (1.5, 0, 2, 0) and v·c = -1.625
        (RMSNormRange(GAIN, SHIFT), (0.75, 0, 8, 0), 3.375),
        # g⊙v = (1.5, 3, 1.5, 3) and v·c = -5.125
        (LayerNormRange(GAIN, SHIFT), (0.75, -6, 6, 1), -2.125),
        (LayerNormRange([0.5], [0.25]), (3,), 0.75),
    ],
    ids=kind_of,
)
@pytest.mark.parametrize(("scale", "margin"), [(1, 0), (1, 0.5), (3, 0.75), (0.25, 0.125)])
def test_a_refutation_holds_up_to_the_supremum(domain, v, supremum, scale, margin):
    # Weights 3 and 1 average these rivals to the row of ones and a bias of 0.
    rows = np.array([v, np.full(len(v), 0.5), np.full(len(v), -1.5)]) + 1
    tie = margin / scale - supremum

    def answer(bias):
        head = Head(rows, [bias, -1, 3], scale=scale)
        return judged(head, domain, Refutation(0, (2, 1), (5, 15)), margin=margin)

    assert (answer(tie).unargmaxable, answer(tie).always_loses) == ((0,), ())
    below = answer(nextafter(tie, -inf))
    assert (below.unargmaxable, below.always_loses) == ((0,), () if margin else (0,))
    assert answer(nextafter(tie, inf)).code == REJECTED
    # Squaring would hide the sign here.
    assert answer(tie + 1000).code == REJECTED


@pytest.mark.parametrize("domain", [Box(), Box(0, inf), Box(-inf, 0)], ids=str)
@pytest.mark.parametrize("step", [5e-324, -5e-324, 1, -1])
def test_no_bias_makes_up_for_an_unbounded_direction(domain, step):
    head = Head([[0, step], [0, 0]], [-1e300, 0])
    bounded = (domain.upper if step > 0 else domain.lower)[0] == 0
    assert accepted(head, domain, Refutation(0, (1,), (1,))) == bounded


def test_equal_classes_refute_each_other_unless_one_is_excluded():
    head, both = Head([[1], [1], [0]]), (Refutation(0, (1,), (1,)), Refutation(1, (0,), (1,)))
    answer = judged(head, Box(), *both)
    assert (answer.unargmaxable, answer.always_loses) == ((0, 1), ())
    assert accepted(head, Box(), both[1], exclude=[1])
    assert not accepted(head, Box(), both[0], exclude=[1])


@pytest.mark.parametrize(
    ("k", "rivals", "weights"),
    [
        # Each of these satisfies the inequality, for a class that can win.
        (2, (2,), (1,)),
        (2, (-1,), (1,)),
        (0, (-3,), (1,)),
        (2, (0, 1), (-1, 2)),
        (2, (0, 1), (1, -2)),
        (2, (0, 1), (0, 0)),
        (2, (), ()),
    ],
)
def test_a_false_refutation_is_rejected(k, rivals, weights):
    assert not accepted(Head([[0], [1], [2]]), Box(), Refutation(k, rivals, weights))


def test_a_weight_may_be_zero():
    assert accepted(Head([[0], [1], [2], [7]]), Box(), Refutation(1, (0, 3, 2), (1, 0, 1)))
