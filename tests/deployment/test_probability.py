"""The best probability against cvxpy's exponential cone."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certify import Ball, Box, Head, LayerNormRange, RMSNormRange, check, explain, prove
from certify.kernel.decoders import exp_above, float_exp_above, log_above
from certify.kernel.filters import best_rivals
from certify.pipeline.strategies import screens
from tests.cases import CASES, FIVE, gaussian_head

DOMAINS = [
    Ball(3),
    Box(-1, [2, 0.5, -1]),
    Box(0, np.inf),
    Box(),
    RMSNormRange([2, -1, 0.5], [0, 1, 0]),
    LayerNormRange([2, -1, 3], [1, 0, 0]),
]


def best_log_odds(head, domain, k, temperature):
    """Capped at 30, so that it is finite."""
    x, (n, d) = cp.Variable(head.shape[1]), head.shape
    (lower, upper), (gain, shift) = domain.ends(d), domain.gain_and_shift(d)
    within = [x[j] >= end for j, end in enumerate(lower) if end > -np.inf]
    within += [x[j] <= end for j, end in enumerate(upper) if end < np.inf]
    within += [cp.sum_squares(x) <= float(domain.radius_squared)] if domain.radius_squared else []
    within += [cp.sum(x) == 0] * domain.centred
    logits = head.scale * (head.weights @ (cp.multiply(gain, x) + shift) + head.bias) / temperature
    odds = logits[k] - cp.log_sum_exp(logits[np.arange(n) != k])
    return cp.Problem(cp.Maximize(cp.minimum(odds, 30)), within).solve("CLARABEL")


@settings(max_examples=50)
@given(
    domain=st.sampled_from(DOMAINS),
    seed=st.integers(0, 2**32),
    p=st.floats(0.01, 0.99),
    temperature=st.sampled_from([0.2, 1, 3]),
    screen=st.booleans(),
)
def test_probability_agrees_with_cvxpy(domain, seed, p, temperature, screen):
    random = np.random.default_rng(seed)
    head = Head(random.normal(size=(7, 3)), random.normal(size=7), own_range=domain, scale=1.5)
    result = prove(head, min_probability=p, temperature=temperature, screen=screen, jobs=1)
    assert not result.undecided and not result.always_loses
    for k in range(7):
        room = best_log_odds(head, domain, k, temperature) - math.log(p / (1 - p))
        assert abs(room) < 1e-5 or (k in result.argmaxable) == (room > 0)
    assert check(result, head, exact=True).unargmaxable == result.unargmaxable


@pytest.mark.parametrize("domain", DOMAINS[:4], ids=str)
def test_the_refined_interval_holds_the_best_probability(domain):
    head = gaussian_head(30, 3)
    result = prove(head, domain, classes=range(4), min_probability=0.3, temperature=2)
    for row in explain(result, head, classes=range(4), refine=True).rows():
        best = 1 / (1 + math.exp(-best_log_odds(head, domain, row["class"], 2)))
        lower, upper = row["probability_lower"], row["probability_upper"] or 1
        assert lower - 1e-7 <= best <= upper + 1e-7 and upper - lower <= 1e-3 * best


@pytest.mark.parametrize("domain", [Ball(5), Box()], ids=str)
@pytest.mark.parametrize(
    ("rows", "p", "dead"),
    [
        ([[1], [1], [-1]], 0.5, (0, 1)),
        ([[1], [1], [-1]], 0.49, ()),
        ([[1], [1], [1], [1]], 0.25, (0, 1, 2, 3)),
        ([[1], [1], [1], [1]], math.nextafter(0.25, 0), ()),
        ([[0, 0], [1, 0], [0, 1], [-1, -1]], 0.25, (0,)),
    ],
)
def test_exact_ties(domain, rows, p, dead):
    result = prove(Head(rows), domain, min_probability=p)
    assert (result.unargmaxable, result.undecided) == (dead, ())


@pytest.mark.parametrize("name", ["difference-is-no-float", "ulp-past-the-sphere", "overflow"])
def test_exact_solvers_take_over_where_floats_fail(name):
    weights, bias, domain, dead = CASES[name]
    result = prove(Head(weights, bias), domain, min_probability=0.5)
    assert (list(result.unargmaxable), result.undecided) == (dead, ())


def test_excluded_rivals_leave_the_softmax():
    head = Head(np.zeros((3, 1)), [0, 0, 9])
    assert prove(head, min_probability=0.4).argmaxable == (2,)
    assert prove(head, min_probability=0.4, exclude=[2]).argmaxable == (0, 1, 2)


def test_without_a_bias_a_small_probability_refutes_nothing_and_says_so():
    result = prove(Head(FIVE), Ball(1), min_probability=0.1)
    assert not result.unargmaxable and "refutes nothing" in result.warnings[0]


@pytest.mark.parametrize("x", [Fraction(1, 3), Fraction(-7, 2), Fraction(0), Fraction(20, 7)])
def test_the_enclosures_lie_just_above_the_series(x):
    series = sum(x**i / math.factorial(i) for i in range(150))
    assert series - Fraction(1, 10**150) <= exp_above(x) <= series * (1 + Fraction(1, 10**50))
    assert x - Fraction(1, 10**150) <= log_above(series) <= x + Fraction(1, 10**50)


@pytest.mark.parametrize("n", [2, 300, 5000])
@pytest.mark.parametrize("t", [1e-3, 0.3, 1, 50])
def test_the_sweep_bounds_the_softmax_from_above(n, t):
    random = np.random.default_rng(n)
    y, rows = random.integers(-4, 5, (40, 2)), random.integers(-40, 41, (n, 2)) / 8
    own, rivals = random.integers(0, n, 40), (random.random(n) < 0.9) | (np.arange(n) < 2)
    logits = np.where(rivals & (np.arange(n) != own[:, None]), y @ rows.T, -np.inf)
    soft = t * (np.logaddexp.reduce(logits / t, axis=1) - math.log(n - 1))
    found = best_rivals(y.astype(np.float32), own, rows.astype(np.float32), rivals, t)
    assert (soft <= found + 1e-12).all() and (
        found <= np.minimum(soft + 2.2 * t, logits.max(1))
    ).all()


def test_the_float_enclosure_lies_just_above_exp():
    x = np.linspace(-64, 1, 10_001)
    ratio = float_exp_above(x) / np.exp(x)
    assert ratio.min() > 1 - 2.0**-36 and ratio[x > -10].max() < 1 + 1e-8
    assert np.isnan(float_exp_above(np.array([np.nan]))).all()


def test_many_classes_are_screened_only_once(monkeypatch):
    plans, run = [], screens._run

    def spy(campaign, plan, chosen):
        plans.append(plan.precise)
        run(campaign, plan, chosen)

    weights = np.random.default_rng(0).normal(size=(60, 3))
    expected = prove(weights, Ball(3), min_probability=0.5).unargmaxable
    monkeypatch.setattr(screens, "FEW_CLAIMS", 4)
    monkeypatch.setattr(screens, "_run", spy)
    result = prove(weights, Ball(3), min_probability=0.5)
    assert (result.unargmaxable, result.undecided) == (expected, ())
    assert plans and not any(plans)
