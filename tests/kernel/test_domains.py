"""Each domain's own arithmetic, on several rows at once and at the least numbers."""

from fractions import Fraction

import numpy as np
import pytest

from certify import Ball, Box, InputBox, InputError, LayerNormRange, RMSNormRange
from certify.kernel.integers import Ceiling


def whole(numbers):
    return np.array(numbers, object)


def test_a_box_takes_the_end_that_each_entry_points_to():
    box = Box([-0.5, -3, -np.inf], [0.25, 7, np.inf])
    assert box.support(whole([1, -1, 0])) == Ceiling(Fraction(13, 4), 0)
    assert box.support(whole([0, 0, 1])) is box.support(whole([0, 0, -1])) is None


def test_bounds_on_inputs_bound_no_feature():
    box = InputBox([0, 0], [1, 1])
    assert box.support(whole([0, 0])) == Ceiling(0, 0)
    assert box.support(whole([0, -1])) is None
    assert np.array(box.ends(1)).tolist() == [[-np.inf], [np.inf]]


def test_a_ball_of_a_fractional_radius_holds_its_edge_alone():
    assert [Ball(0.5).contains((whole([3, p]), 10)) for p in (4, 5)] == [True, False]


def test_each_row_is_centred_on_its_own_mean():
    norm = LayerNormRange([1, 1])
    assert norm.centre(np.array([[1.0, 3], [10, 20]])).tolist() == [[-1, 1], [-5, 5]]
    table, q = norm.pull_back((whole([[1, 3, 0], [10, 20, 7]]), 1))
    assert (table / q).tolist() == [[-1, 1, 0], [-5, 5, 7]]


def test_the_vectors_of_a_domain_are_of_one_length():
    for kind in (Box, RMSNormRange):
        with pytest.raises(InputError, match="but 3"):
            kind([0, 0], [1, 1, 1])
