"""A product leaves out a matrix's blocks of zeros, and nothing else."""

import numpy as np
import pytest

from certify.kernel.network.enclosures import Effort, Enclosure
from certify.kernel.network.linear import Matrix
from certify.kernel.network.numbers import fractions
from tests.kernel.arithmetic import flushing_with_torch


def banded(rng):
    """Of small integers, so that floats are exact. Some rows and columns are all zero."""
    shape = rng.integers(200, 330, 2)
    rows, columns = np.indices(shape) / shape[:, None, None]
    is_kept = (abs(rows - columns) < 0.02) & (rng.random(shape) < 0.3) & (columns < 0.7)
    return rng.integers(-9, 10, shape) * is_kept


def operator(weights):
    matrix = Matrix(weights.astype(float), np.zeros(len(weights)))
    assert all(matrix._blocks)
    return matrix


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("numbers", [np.float64, fractions])
def test_products_are_those_of_the_whole_matrix(seed, numbers):
    rng = np.random.default_rng(seed)
    matrix = operator(weights := banded(rng))
    for product, whole in ((matrix.times, weights.T), (matrix.pull_back, weights)):
        # Each row of the batch holds two vectors.
        x = rng.integers(-9, 10, (3, 2, len(whole)))
        found = product(numbers(x.reshape(3, -1).astype(float)))
        assert (found == (x @ whole).reshape(3, -1)).all()


@pytest.mark.parametrize("use_floats", [False, True])
def test_long_integers_are_multiplied_exactly(use_floats):
    rng = np.random.default_rng(0)
    matrix = operator(weights := banded(rng))
    x = rng.integers(-9, 10, weights.shape[1]).astype(object) * 3**50
    found = matrix.enclose(Enclosure(x, 1), Effort(use_floats=use_floats))
    assert (found.numerators == found.denominator * (weights.astype(object) @ x)).all()


def test_a_subnormal_weight_is_not_taken_for_zero():
    weights = np.eye(512)
    weights[0, -1] = 5e-324
    x, expected = fractions(np.eye(1, 512, 511)), fractions(weights[:, -1])
    with flushing_with_torch():
        (found,) = operator(weights).times(x)
    assert (found == expected).all()
