"""Top-k against an enumeration of the rivals that are let off."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from certify import Ball, Box, Head, check, prove
from certify.kernel.rules.branching import Branching
from tests.cases import gaussian_head

BOXES = [Box(-2, 2), Box(0, np.inf), Box()]


def can_be_in_top(head, box, k, claim):
    """With small integer weights, a margin is 0 or far above the solver's tolerance."""
    n, d = head.shape
    rivals = [i for i in range(n) if i != claim]
    for kept in map(list, combinations(rivals, max(0, n - k))):
        rows = np.column_stack([head.weights[kept] - head.weights[claim], np.ones(len(kept))])
        bounds = [*zip(*box.ends(d), strict=True), (None, 1)]
        best = linprog([0] * d + [-1], rows, head.bias[claim] - head.bias[kept], bounds=bounds)
        if -best.fun > 1e-7:
            return True
    return False


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(BOXES), st.integers(2, 4), st.booleans())
def test_top_k_agrees_with_enumeration(seed, box, k, screen):
    random = np.random.default_rng(seed)
    head = Head(random.integers(-2, 3, (7, 2)), random.integers(-3, 4, 7))
    result = prove(head, box, top_k=k, screen=screen, jobs=1)
    assert result.argmaxable == tuple(j for j in range(7) if can_be_in_top(head, box, k, j))
    assert not result.undecided and not result.always_loses
    assert check(result, head, exact=True).unargmaxable == result.unargmaxable


def test_a_refutation_that_needs_a_split():
    # Any half-plane through the centre holds four of the nine corners. A refutation takes three,
    # so three rivals meet as many refutations as any leaf has.
    angles = 2 * np.pi * np.arange(9) / 9
    head = Head([[0, 0], *np.column_stack([np.cos(angles), np.sin(angles)])], [-0.01] + [0] * 9)
    result = prove(head, Box(), top_k=4, classes=[0])
    [tree] = result.certificate.evidence.of_kind(Branching)
    assert len(tree.nodes) > 1 and check(result, head).unargmaxable == (0,)
    assert prove(head, Box(), top_k=5, classes=[0]).argmaxable == (0,)


def test_the_findings_shrink_as_k_grows():
    head, before = gaussian_head(25, 2), set(range(25))
    for k in (1, 3, 25, 99):
        result = prove(head, Ball(2), top_k=k, jobs=1)
        assert not result.undecided and set(result.unargmaxable) <= before
        assert bool(result.unargmaxable) == (k < 25)
        before = set(result.unargmaxable)


@pytest.mark.parametrize(
    ("options", "dead"),
    [({}, (0, 1)), ({"exclude": [3]}, (0,)), ({"argmin": True}, (2, 3)), ({"margin": -1.5}, (0,))],
)
def test_top_k_with_the_rest_of_a_statement(options, dead):
    ladder = Head(np.zeros((4, 1)), [0, 1, 2, 3])
    assert prove(ladder, Ball(1), top_k=2, **options).unargmaxable == dead


def test_a_time_limit_leaves_a_valid_certificate():
    head = gaussian_head(200, 3)
    result = prove(head, Ball(3), top_k=30, screen=False, time_limit=0.3, jobs=1)
    assert set(result.certificate.undecided.values()) == {"the time limit was reached"}
    assert check(result, head).undecided == result.undecided
