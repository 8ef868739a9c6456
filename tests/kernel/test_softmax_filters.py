"""A probability's filters keep to the bounds of docs/specification/certificate-deployment.md."""

import math
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np
import pytest

from certify import Box, Head, InputError
from certify.kernel import filters
from certify.kernel.decoders import Probability, TopK, exp_above, float_exp_above, log_above
from certify.kernel.problem import Problem
from certify.kernel.rules.point import WitnessBlock
from certify.pipeline.asking import state

FINE = Context(100)


@pytest.mark.parametrize("function", ["ln", "exp"])
def test_an_enclosure_is_never_below_the_truth(function):
    """`decimal` rounds to nearest, so about half of these would be without their allowance."""
    above = log_above if function == "ln" else exp_above
    for p in [*range(1, 40, 3), *([-6999, -50, 6999] if function == "exp" else [10**300])]:
        truth = Fraction(getattr(FINE, function)(FINE.divide(Decimal(p), 7)))
        assert truth <= above(Fraction(p, 7)) <= truth + abs(truth) / 10**50
    assert Fraction(FINE.exp(-2000)) < exp_above(Fraction(-2000)) < Fraction(1, 10**434)


def test_the_float_enclosure_is_the_polynomial_of_the_specification():
    x = np.array([-1e9, -64, -30, -1, 0, 0.5, 1, 7])
    y = [Fraction(value) / 2**12 for value in x.clip(-64, 1)]
    logs = [2**12 * math.log1p(v + v**2 / 2 + v**3 / 6 + v**4 / 12) for v in y]
    assert float_exp_above(x) == pytest.approx(np.exp(logs), rel=2.0**-36, abs=0)


@pytest.mark.parametrize(("room", "sure"), [(0.99, False), (1.01, True)])
@pytest.mark.parametrize(("scale", "temperature"), [(1, 1), (3, 0.5)])
def test_a_sum_must_stay_below_its_limit(scale, temperature, room, sure):
    question, shares = Probability(4, 0.2, temperature), np.array([0.5, 0.25, 0.25])
    # At a lead of 0, each of the three terms is a third of what is allowed.
    leads = -np.log(3 * shares * (1 - room * 2.0**-26)) * temperature / scale
    assert question.unclear(leads, Fraction(scale)).tolist() == [not sure] * 3


@pytest.mark.parametrize("scale", [2.0**-151, 2.0**151])
def test_no_sum_is_sure_at_a_rate_out_of_range(scale):
    assert Probability(2, 0.5, 1).unclear(np.array([5 / scale]), Fraction(scale)).all()


@pytest.mark.parametrize("tile", [3, 2048])
@pytest.mark.parametrize(("scale", "temperature"), [(1, 1), (4, 0.5), (1, 7)])
def test_the_soft_top_is_never_below_the_mean_of_the_softmax(monkeypatch, tile, scale, temperature):
    monkeypatch.setattr(filters, "TILE_RIVALS", tile)
    n, theta = 11, temperature / scale
    # One rival leads, and at point x the others are x halvings behind it.
    head = Head(np.array([[0, 0, *[-1] * (n - 2)]]).T * theta * math.log(2), scale=scale)
    x = np.append(np.arange(0, 9, 1 / 8), np.arange(1, 9) - 0.01)
    block = WitnessBlock(np.zeros(len(x), int), x[:, None])
    statement = state(head, Box(), min_probability=0.5, temperature=temperature)
    soft = -filters.Filter(Problem(head, statement)).sweep(block)[0] / theta
    assert (soft >= np.log((1 + (n - 2) * 2.0**-x) / (n - 1))).all()
    assert soft.max() == 0 and (tile < n or soft.min() < -2)


def test_the_soft_top_is_the_formula_of_the_specification():
    # The places add 1, 1/2, 1/2 and 2^-60 for each of 3 tiles, so the first mean is 6 / 8.
    tops = np.array([[5, 5 - 2 / 1.43, 5 - 4 / 1.441, -np.inf], [5, -20, -np.inf, -np.inf]])
    means = [(0.75, 0), (0.75 * (1 + 2.0**-18), -1)]
    expected = [5 + 2 * (0.693 * e + m - 0.99) for m, e in means]
    assert filters.soft_top(tops, 9, 2.0) == pytest.approx(expected, rel=1e-6)


def test_the_numbers_of_a_question_have_limits():
    assert TopK(3, 2**24).spare == 2**24 - 1
    for kind, *numbers in [
        (TopK, 1),
        (TopK, 2**24 + 1),
        (Probability, 1, 1),
        (Probability, 2, 1),
    ]:
        with pytest.raises(InputError):
            kind(3, *numbers)
