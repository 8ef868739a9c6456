"""The float filters for refutations are sure only of what the integers confirm."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from certify import Box, Head
from certify.kernel.checker import Checker
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Means, Refutation
from certify.pipeline.asking import state
from certify.rounding import float_above, root_above
from tests.kernel.arithmetic import size, t
from tests.kernel.checkers import KINDS
from tests.kernel.oracle import random_domain

N, D = 12, 5
QUESTIONS = [{}, {"argmin": True}, {"label_sets": [[1, 2, 5]], "logit_threshold": 0.3}]


def drawn(random, scale):
    """Rows that share a large part, so that their differences cancel."""
    weights = scale * (1000 * random.standard_normal(D) + random.standard_normal((N, D)))
    rows = random.choice(np.arange(1, N), 7, replace=False).tolist()
    refutation = Refutation(0, tuple(rows), tuple(random.integers(1, 2**62, 7).tolist()))
    return Head(weights, scale * random.standard_normal(N)), refutation


def is_sure(head, statement, refutation):
    with np.errstate(all="ignore"):
        return bool(list(Refutation.filtered([refutation], Checker(head, statement).filter)))


@pytest.mark.parametrize("question", QUESTIONS, ids=["argmax", "argmin", "label set"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_filter_is_sure_with_room_and_never_at_the_limit(kind, question):
    random = np.random.default_rng(0)
    for scale in (1.0, 1.0, 1.0, 1.0, 1e-20, 1e-310, 1e20, 1e200):
        head, refutation = drawn(random, scale)
        statement = state(head, random_domain(kind, D, random), **question)
        ceiling = refutation.ceiling(Checker(head, statement).problem)
        least = float_above(ceiling.linear + root_above(ceiling.square))
        assert not is_sure(head, replace(statement, margin=least), refutation)
        if scale == 1:
            assert is_sure(head, replace(statement, margin=least + 1e-6), refutation)


def test_an_unbounded_direction_is_left_to_the_integers():
    head = Head([[1e-300], [0.0]], [-1.0, 0.0])
    assert not is_sure(head, state(head, Box(0, np.inf)), Refutation(0, (1,), (1,)))


def test_refutations_that_are_filtered_together_keep_their_own_verdicts():
    head = Head(np.zeros((200, 1)), np.arange(200.0))
    items = [Refutation(k, (k + 1 if k % 3 else k - 1,), (1,)) for k in range(199)]
    judgement = Checker(head, state(head, Box(-1, 1))).judge(Evidence.of(items))
    assert sorted(judgement.faults) == list(range(0, 199, 3))
    assert judgement.strict == {k for k in range(199) if k % 3}


@pytest.mark.parametrize("scale", [1.0, 1e-310, 1e30])
def test_the_bound_on_a_residual_covers_what_cancels(scale):
    random = np.random.default_rng(1)
    for _ in range(20):
        head, refutation = drawn(random, scale)
        weights, alpha = head.weights.copy(), np.array(refutation.weights, float)
        weights[0] = alpha / alpha.sum() @ weights[list(refutation.rows)]
        checker = Checker(head := Head(weights), state(head, Box()))
        [bound] = Means(checker.filter, [(0, refutation.rows, refutation.weights)]).norm_bounds()
        mean, q = refutation.mean(checker.problem)
        assert Fraction(sum(mean[0, :-1] ** 2), q * q) <= Fraction(bound) ** 2
        assert bound < 1e-8 * scale + 1e-40


@pytest.mark.parametrize(("weight", "bias"), [(1, 0), (1e-9, 1)])
@pytest.mark.parametrize("kind", KINDS)
def test_the_slack_is_that_of_the_specification(kind, weight, bias):
    """Real errors stay far below the slack, so verdicts would not show one that is too small."""
    random = np.random.default_rng(2)
    head = Head(weight * random.standard_normal((N, D)), bias * random.standard_normal(N))
    domain = Box(-3, [1, 2, 0, 5, 1]) if kind == "box" else random_domain(kind, D, random)
    statement, refutation = state(head, domain), drawn(random, 1)[1]
    ceiling = refutation.ceiling(Checker(head, statement).problem)
    least = float_above(ceiling.linear + root_above(ceiling.square))
    reach = 5 if kind == "box" else float(domain.radius_squared) ** 0.5
    w, (gain, shift) = size(head.weights).max(axis=0), map(size, domain.gain_and_shift(D))
    s = 2 * reach * (gain @ w) + shift @ w + size(head.bias).max() + size(least)
    kappa = t(D) + 4 * (4 * len(refutation.rows) + 8) * 2.0**-52
    for factor in (0.98, 1.02):
        asked = replace(statement, margin=least + factor * kappa * s)
        assert is_sure(head, asked, refutation) == (factor > 1)


def test_the_bound_on_a_residual_is_that_of_the_specification():
    """A short refutation shares the tolerance of the longest that is filtered with it."""
    head = Head([[0, 0], [3, 4], [-3, -4], [0, 0]])
    each = [(0, (3,), (1,)), (0, (1, 2), (5, 5))]
    bounds = Means(Checker(head, state(head, Box())).filter, each).norm_bounds()
    kappa = t(2) + 4 * (4 * 2 + 8) * 2.0**-52
    assert bounds == pytest.approx([2 * kappa * 5] * 2, rel=1e-9, abs=0)
