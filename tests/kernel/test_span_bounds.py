"""B and the tests of its singular values are those of docs/specification/refutations.md."""

import itertools

import numpy as np
import pytest

from certify import Box, Head
from certify.kernel.problem import Problem
from certify.kernel.rules import spanning
from certify.kernel.rules.spanning import Spanning
from certify.pipeline.asking import state
from tests.kernel.arithmetic import slice_by_twos

WEIGHTS = np.random.default_rng(0).normal(size=(5, 2)) + 1


@pytest.mark.parametrize(
    ("question", "rows", "slopes"),
    [
        ({}, (1, 2, 3, 4), -WEIGHTS[1:]),
        ({"rankings": [[0, 1]]}, (2, 3, 4), -WEIGHTS[2:]),
        ({"rankings": [[0, 1]]}, (1, 2, 3, 4), WEIGHTS[[0, 1, 1, 1]] - WEIGHTS[1:]),
        ({"rankings": [[0, 1]]}, (2, 3, 4, 1), WEIGHTS[[1, 1, 1, 0]] - WEIGHTS[[2, 3, 4, 1]]),
        ({"label_sets": [[0, 3]]}, (0, 1, 2, 3), WEIGHTS[:4] * [[1], [-1], [-1], [1]]),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_each_form_of_b(question, rows, slopes, exact):
    head = Head(WEIGHTS)
    problem = Problem(head, state(head, Box(), **question))
    for constant, factor in itertools.product((0.5, 3.0), (0.9999, 1.0001)):
        least = np.linalg.svd(np.column_stack([slopes, np.full(len(rows), constant)]))[1][-1]
        item = Spanning(0, rows, (1,) * len(rows), 0, least * factor, constant)
        assert item._spans(problem, exact=exact) == (factor < 1)


@pytest.mark.parametrize("factor", [0.98, 1.02])
def test_floats_are_sure_of_sigma_just_beyond_their_slack(monkeypatch, factor):
    m, width, sigma = 9, 3, 5.0
    # B's singular values are so far above σ that the slack is what decides.
    trace = factor * sigma**2 / 2 / (4 * (m + width + 16) * 2.0**-52)
    b = np.tile(np.identity(width), (3, 1)) * (trace / 2 / m) ** 0.5
    both = np.stack([3 * b, 2 * b])
    slice_by_twos(monkeypatch)
    monkeypatch.setattr(spanning, "_definite", lambda matrix: "left to the integers")
    found = spanning.exceeds(lambda part: both[:, part], m, width, sigma, False)
    assert found == (True if factor < 1 else "left to the integers")


def test_elimination_that_rounds_down_is_right_at_a_determinant_of_one_or_none():
    random = np.random.default_rng(0)
    for order, size in itertools.product((1, 2, 3, 6), (2, 9, 10**6)):
        lower = np.tril(random.integers(-size, size, (order, order)), -1).astype(object)
        lower += np.identity(order, object)
        for last in (1, 0, -1):
            matrix = lower * np.array([*[1] * (order - 1), last], object) @ lower.T
            assert spanning._definite(matrix) == (last > 0)
            assert spanning._definite(matrix[::-1, ::-1]) == (last > 0)


def test_elimination_allows_for_errors_that_add_up_along_a_null_vector():
    # Rounding down lifts every entry, and so most of all the vector of ones, which these annul.
    for seed in range(3):
        edges = np.triu(np.random.default_rng(seed).integers(0, 2, (18, 18)), 1).astype(object)
        laplacian = np.diag((edges + edges.T).sum(axis=1)) - edges - edges.T
        assert not spanning._definite(laplacian)
        assert spanning._definite(laplacian + np.identity(18, object))
