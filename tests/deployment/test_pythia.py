"""The tokens of pythia-14m that never win in exact arithmetic."""

import numpy as np
import pytest

from certify import Head, check, explain, prove
from tests.sources.hub import load_or_skip

pytestmark = pytest.mark.models

DEAD = (1, 935, 1188, 2674, 2857, 7828, 7833, 9219, 12849, 13075, 17067, 19738, 20102, 21981)
DEAD += (22686, 24546, 26213, 27323, 33528, 37129, 42820, 43566, 47231, 47245, 47464, 48513, 50287)


@pytest.fixture(scope="module")
def head():
    return load_or_skip("EleutherAI/pythia-14m")


def test_all_are_within_the_rounding_of_bf16(head):
    result = check(prove(head, precision="bf16"), head)
    assert set(DEAD) < set(result.within_rounding) and len(result.within_rounding) <= 251
    assert len(result.can_tie) >= 241


def test_padding_rows_that_are_pushed_down_fail_no_other_token(head):
    weights, padding = head.weights.copy(), head.origin.first_padding_row
    weights[padding:] = -100 * np.sign(head.own_range.shift)
    pushed = Head(weights, own_range=head.own_range, labels=head.labels)
    assert len(prove(pushed, classes=[" the", "<|endoftext|>"], precision="bf16").argmaxable) == 2


def test_the_deepest_can_be_in_the_top_50(head):
    assert prove(head, classes=[9219], top_k=50).argmaxable == (9219,)


def test_its_best_probability(head):
    assert prove(head, classes=[9219], min_probability=0.00097).argmaxable == (9219,)
    result = prove(head, classes=[9219], min_probability=0.00098)
    assert result.unargmaxable == (9219,)
    [row] = explain(result, head, refine=True).rows()
    assert 0.000975 < row["probability_lower"] < 0.00097647 < row["probability_upper"] < 0.000978
