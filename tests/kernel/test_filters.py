"""The filters use the very bounds that docs/specification/certificate.md derives.

Real rounding errors stay far below a worst-case bound, so wrong verdicts would not show a bound
that is somewhat too small. These tests compute each bound from the page instead.
"""

from fractions import Fraction

import numpy as np
import pytest

from certify.kernel import filters
from certify.kernel.checker import Checker
from certify.kernel.domains import Ball, Box, LayerNormRange, RMSNormRange
from certify.kernel.evidence import Evidence
from certify.kernel.filters import Filter
from certify.kernel.problem import Problem
from certify.kernel.rules.point import WitnessBlock
from certify.model.head import Head
from certify.pipeline.asking import state
from tests.kernel.arithmetic import size, t
from tests.kernel.checkers import KINDS
from tests.kernel.oracle import exactly, random_domain, true_logits

# Just inside a bound nothing may be certain, and just outside it everything must be.
SIDES = [(0.95, False), (1.05, True)]


def point_size(block):
    y = size(block.coordinates[0])
    return y.max() if block.basis is None else y @ size(block.basis).max(axis=1)


def gap_size(head, domain, block, need):
    """S."""
    d = head.shape[1]
    gain, shift = getattr(domain, "gain", np.ones(d)), getattr(domain, "shift", np.zeros(d))
    w = size(head.weights.astype(float)).max(axis=0) + float(np.finfo(head.weights.dtype).tiny)
    offsets = size(shift) @ w + size(head.bias).max() + size(need)
    return 2 * point_size(block) * (size(gain) @ w) + offsets


def random_block(random, d, m, magnitude=1.0):
    basis = random.normal(size=(m, d)) if m else None
    return WitnessBlock(np.array([1]), random.normal(size=(1, m or d)) * magnitude, basis)


def true_point(block):
    y = exactly(block.coordinates[0])
    return y if block.basis is None else y @ exactly(block.basis)


def filter_of(head, domain, **options):
    return Filter(Problem(head, state(head, domain, **options)))


# Between them, these let each term of a bound be the largest.
@pytest.mark.parametrize(
    ("weight", "point", "bias", "need"),
    [
        (1, 1, 1, 1),
        (1, 1e9, 0, 0),
        (1, 1e-9, 0, 0),
        (1, 1, -1e12, 0),
        (1, 1, 0, 1e12),
        (1e-60, 1e9, 0, 0),
        (1e9, 1e-60, 0, 0),
        (0, 0, 0, 0),
    ],
)
@pytest.mark.parametrize(("d", "m"), [(1, 0), (2, 2), (40, 0), (40, 3)])
@pytest.mark.parametrize("kind", KINDS)
class TestGaps:
    @pytest.fixture
    def setting(self, kind, d, m, weight, point):
        random = np.random.default_rng(d + m)
        weights = (random.normal(size=(3, d)) * weight).astype(np.float32 if m else np.float64)
        return weights, random_domain(kind, d, random), random_block(random, d, m, point)

    def test_float64(self, setting, d, bias, need):
        weights, domain, block = setting
        logits = true_logits(Head(weights), domain, true_point(block))
        tie = np.array([bias + float(logits[1] - logits[0]) - need, bias, 0])
        slack = t(d) * gap_size(Head(weights, tie), domain, block, need)
        for factor, certain in SIDES:
            head = Head(weights, tie - [factor * slack, 0, 0], scale=4)
            [threats] = filter_of(head, domain, margin=4 * need, exclude=[2]).doubtful_rows(block)
            assert threats.tolist() == ([] if certain else [0])

    def test_float32(self, setting, d, m, bias, need):
        weights, domain, block = setting
        head = Head(weights, [bias, 0, bias / 2])
        at_zero = true_logits(head, domain, exactly(np.zeros(d)))
        basis = exactly(block.basis if m else np.eye(d))
        a = np.column_stack([*(true_logits(head, domain, x) - at_zero for x in basis), at_zero])
        columns = size((a - a.sum(axis=0) / 3).astype(float), 2.0**40).max(axis=0)
        f = size(np.append(block.coordinates[0], 1), 2.0**40) @ columns
        bound = t(d) * gap_size(head, domain, block, need) + 4 * (len(basis) + 8) * 2.0**-23 * f

        [gap], [slack] = filter_of(head, domain, margin=need).sweep(block)
        assert slack == pytest.approx(bound, rel=1e-5, abs=0)
        logits = true_logits(head, domain, true_point(block))
        assert abs(gap - float(logits[1] - max(logits[0], logits[2]))) < slack


@pytest.mark.parametrize(("factor", "certain"), SIDES)
def test_a_float32_gap_must_clear_the_margin_and_the_slack(factor, certain):
    head, block = Head([[0.0], [1.0]]), WitnessBlock(np.array([1]), np.ones((1, 1)))
    [slack] = filter_of(head, Box(), margin=1).sweep(block)[1]
    assert filter_of(head, Box(), margin=1 - factor * slack).wins(block).tolist() == [certain]


@pytest.mark.parametrize(("d", "m"), [(2, 0), (2, 2), (40, 0), (40, 3)])
@pytest.mark.parametrize(("factor", "certain"), SIDES)
class TestPoints:
    @pytest.mark.parametrize("magnitude", [1e-60, 1, 1e30])
    def test_box_and_ball(self, d, m, factor, certain, magnitude):
        head, block = Head(np.eye(2, d)), random_block(np.random.default_rng(1), d, m, magnitude)
        x, e = true_point(block).astype(float), factor * 2 * t(d) * point_size(block)
        last = np.arange(d) == d - 1
        for domain in (
            Box(np.where(last, x - e, -np.inf), np.inf),
            Box(-np.inf, np.where(last, x + e, np.inf)),
            Ball(np.linalg.norm(x) + d**0.5 * e),
        ):
            assert filter_of(head, domain).inside(block).tolist() == [certain]

    @pytest.mark.parametrize("norm", [RMSNormRange, LayerNormRange])
    def test_norm_range(self, d, m, factor, certain, norm):
        block = random_block(np.random.default_rng(1), d, m)
        x = true_point(block).astype(float)
        length = np.linalg.norm(x - x.mean() * norm.centred)
        block.coordinates[:] *= d**0.5 / (length + d**0.5 * factor * 2 * t(d) * point_size(block))
        inside = filter_of(Head(np.eye(2, d)), norm(np.full(d, 3))).inside(block)
        assert inside.tolist() == [certain]


@pytest.mark.parametrize(("factor", "certain"), [(1.0, True), (1.01, False)])
def test_nothing_is_certain_of_numbers_that_could_overflow(factor, certain):
    def outcomes(weight, coordinate):
        block = WitnessBlock(np.array([1]), np.array([[coordinate]]))
        screen = filter_of(Head([[-weight], [weight]]), Box())
        with np.errstate(all="ignore"):
            return screen.wins(block)[0], len(screen.doubtful_rows(block)[0]) == 0

    for limit, stage in ((2.0**40, 0), (2.0**150, 1)):
        assert outcomes(factor * limit, 1.0)[stage] == certain
        assert outcomes(1.0, factor * limit)[stage] == certain


@pytest.mark.parametrize("basis", [None, np.eye(2)])
def test_every_rival_is_seen_across_tiles(basis, monkeypatch):
    monkeypatch.setattr(filters, "TILE_POINTS", 3)
    monkeypatch.setattr(filters, "TILE_RIVALS", 4)
    angles = np.arange(10) * np.pi / 5
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    block = WitnessBlock(np.arange(10)[::-1], rows[::-1], basis)
    for rival in range(10):
        # The bias lets one class beat its two neighbours at their own points.
        head = Head(rows, 0.5 * (np.arange(10) == rival))
        wins = filter_of(head, Box()).wins(block)
        assert set(block.claims[~wins]) == {(rival - 1) % 10, (rival + 1) % 10}
        assert filter_of(head, Box(), exclude=[rival]).wins(block).all()


def skipped_by(head, point, **options):
    """The rivals that the sweep for class 0 is not given, and its slack."""
    given = []

    def spy(y, classes, rows, rivals):
        given.append(rivals)
        return filters.best_rivals(y, classes, rows, rivals)

    floats = filters.Filter(Problem(head, state(head, Box(), **options)), spy)
    block = WitnessBlock(np.array([0]), np.array([point], float))
    with np.errstate(all="ignore"):
        floats.wins(block)
        slack = floats.sweep(block)[1][0]
    assert given[1].all()
    return np.flatnonzero(~given[0]).tolist(), slack


@pytest.mark.parametrize(("factor", "skips"), [(1.01, True), (0.99, False)])
@pytest.mark.parametrize("rival", [2.0**-12, 1])
def test_a_rival_is_skipped_only_with_twice_the_slack_to_spare(factor, skips, rival):
    # The rows' mean is zero.
    head = Head([[2], [rival], [-rival], [-2]], [2.0**-20, 0, 0, -(2.0**-20)])
    y, rows = np.array([3, 1]), np.column_stack([head.weights, head.bias])
    reach = np.linalg.norm(y * rows.std(axis=0)) * np.linalg.norm(rows[1] / rows.std(axis=0))
    slack = skipped_by(head, [3], margin=5)[1]
    margin = y @ rows[0] - 1.001 * reach - factor * 2 * slack
    assert skipped_by(head, [3], margin=margin)[0] == ([1, 2] if skips else [])


@pytest.mark.parametrize("seed", range(40))
def test_skipping_rivals_changes_no_answer(seed, monkeypatch):
    monkeypatch.setattr(filters, "TILE_POINTS", 4)
    monkeypatch.setattr(filters, "SAMPLED_ROWS", 16)
    random, d = np.random.default_rng(seed), 1 + seed % 5
    scales = 10.0 ** random.uniform(-4, 4, d)
    rows = random.normal(size=(200, d)) * random.lognormal(size=(200, 1))
    head = Head(rows * scales + random.normal(size=d), random.normal(size=200) * (seed % 3))
    points = random.normal(size=(60, d)) / scales
    ranked = np.argsort(-(points @ head.weights.T + head.bias), axis=1)
    block = WitnessBlock(ranked[np.arange(60), np.arange(60) % 3], points)
    floats = filter_of(head, Box(), margin=random.normal())
    gap, slack = floats.sweep(block)
    assert (floats.sweep(block, skip=True)[0] >= gap - slack).all()
    assert floats.wins(block).tolist() == (gap - floats.need > slack).tolist()


@pytest.mark.parametrize(("weight", "coordinate"), [(2.0**41, 1), (1, 2.0**41), (1e200, 1)])
def test_no_rival_is_skipped_beyond_the_range_of_the_filter(weight, coordinate):
    assert skipped_by(Head([[1], [0], [0], [-1]]), [1])[0] == [1, 2]
    assert skipped_by(Head([[weight], [0], [0], [-weight]]), [coordinate])[0] == []


def test_a_large_head_is_judged_in_parts_without_losing_a_row():
    """Sized so that every loop over rows, points and rivals runs more than once."""
    random, n, d = np.random.default_rng(2), 4400, 128
    rows = random.normal(size=(n, d))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[-1], rows[-2] = rows[0], rows[2047]
    points, outside = rows.copy(), [5, 4096, n - 3]
    points[outside] *= 3
    block, losers = WitnessBlock(np.arange(n), points), {0, 2047, n - 2, n - 1, *outside}
    # Weights beyond the range of the float32 filter leave every point to float64.
    for head in (Head(rows), Head(rows * 2.0**50)):
        judgement = Checker(head, state(head, Ball(2))).judge(Evidence.of([block]))
        assert set(judgement.faults) == losers
        assert set(judgement.accepted.claims) == set(range(n)) - losers


def test_one_basis_is_never_taken_for_another():
    screen, basis = filter_of(Head([[0.0], [1.0]]), Box()), np.ones((1, 1))

    def wins(basis):
        return screen.wins(WitnessBlock(np.array([1]), np.ones((1, 1)), basis))[0]

    assert [wins(x) for x in (basis, -basis, None, -basis, basis)] == [1, 0, 1, 0, 1]
    basis *= -1
    assert not wins(basis)


def test_an_infinite_gap_does_not_clear_an_infinite_slack():
    """Class 0 loses, but its rival's logit overflows to minus infinity before the bias comes in."""
    head = Head([[0], [-(2.0**200)]], [0, 2.0**100])
    with np.errstate(all="ignore"):
        wins = filter_of(head, Box()).wins(WitnessBlock(np.array([0]), np.array([[2.0**-110]])))
    assert wins.tolist() == [False]


@pytest.mark.parametrize(("factor", "certain"), SIDES)
def test_the_largest_threshold_and_the_least_weight_count_in_the_slack(factor, certain):
    """Label 0 is on by its bias alone, so the lead of its row is that bias."""
    block, weights = WitnessBlock(np.array([0]), np.ones((1, 1))), [[0.0], [-300], [-1]]
    thresholds = np.array([0, -1000.5, 1])
    slack = t(1) * (gap_size(Head(weights), Box(), block, 0) + 1000.5 / 2)
    head = Head(weights, [factor * slack, 0, 0], scale=2)
    statement = state(head, Box(), label_sets=[[0, 1]])
    statement.question.thresholds = thresholds
    [threats] = Filter(Problem(head, statement)).doubtful_rows(block)
    assert threats.tolist() == ([] if certain else [0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_number_beyond_floats_has_no_finite_size(sign):
    assert filters.rounded(Fraction(sign * 2**2000)) == np.inf


def test_the_sweep_multiplies_by_a_norms_gain():
    # At u = (1, 1) the logits are 4 and 2. Dividing by the gain would let class 1 win.
    floats = filter_of(Head(np.eye(2)), RMSNormRange([4, 2]))
    block = WitnessBlock(np.arange(2), np.ones((2, 2)), np.eye(2))
    assert floats.sweep(block)[0].tolist() == [2, -2]
