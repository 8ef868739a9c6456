"""The tokens of pythia-14m that never win in exact arithmetic."""

import pytest

from certify import check, explain, prove
from tests.sources.hub import load_or_skip

pytestmark = pytest.mark.models

DEAD = (1, 935, 1188, 2674, 2857, 7828, 7833, 9219, 12849, 13075, 17067, 19738, 20102, 21981)
DEAD += (22686, 24546, 26213, 27323, 33528, 37129, 42820, 43566, 47231, 47245, 47464, 48513, 50287)


@pytest.fixture(scope="module")
def head():
    return load_or_skip("EleutherAI/pythia-14m")


def test_all_are_within_the_rounding_of_bf16(head):
    assert check(prove(head, classes=DEAD, precision="bf16"), head).within_rounding == DEAD


def test_the_deepest_can_be_in_the_top_50(head):
    assert prove(head, classes=[9219], top_k=50).argmaxable == (9219,)


def test_its_best_probability(head):
    assert prove(head, classes=[9219], min_probability=0.00097).argmaxable == (9219,)
    result = prove(head, classes=[9219], min_probability=0.00098)
    assert result.unargmaxable == (9219,)
    [row] = explain(result, head, refine=True).rows()
    assert 0.000975 < row["probability_lower"] < 0.00097647 < row["probability_upper"] < 0.000978
