"""The walk over a tree looks at every node and bound, and gives the filter the right numbers."""

from itertools import chain as chained

import numpy as np
import pytest

from certify import Rejected
from certify.kernel.floats import row_slices
from certify.kernel.network import walk as walking
from certify.kernel.network.slack import Slack
from certify.kernel.network.target import Target
from tests.network.trees import chain, node, tree

# The variables are x, the units -2x - 1 and x + 3, and a unit of a second layer, h1 - h2.
NETWORK = chain(
    1,
    (np.array([[-2.0], [1]]), np.array([-1.0, 3]), 0.0),
    (np.array([[1.0, -1]]), np.zeros(1), 0.0),
)
TIGHT = {2: -3, 3: 1, 4: 2, 5: 4, 6: -4, 7: -1}
BOTH_WAYS = pytest.mark.parametrize("use_floats", [True, False])


def target(rows, denominator=1, network=NETWORK):
    box = np.array([[-1.0, 1]])
    return Target(network, box, np.arange(len(rows)), np.array(rows, object), denominator)


def walk(nodes, use_floats, rows=((0, -1),), denominator=1, network=NETWORK):
    asked = target(rows, denominator, network)
    return walking.walk(asked, tree(*nodes).tree, use_floats=use_floats)


@BOTH_WAYS
def test_every_bound_is_checked(use_floats):
    assert walk([node(bounds=TIGHT, weights={0: 1})], use_floats)
    for end, value in TIGHT.items():
        for step in (2.0**-20, 1):
            bounds = TIGHT | {end: value + (-step if end % 2 else step)}
            with pytest.raises(Rejected, match=f"unit of layer {end // 6} does not"):
                walk([node(bounds=bounds, weights={0: 1})], use_floats)


@BOTH_WAYS
def test_only_a_decided_unit_may_lack_a_bound(use_floats):
    decided = {2: -3, 3: 1, 4: 0, 7: 0}
    assert walk([node(bounds=decided, weights={0: 1})], use_floats)
    for change in ({4: -(2.0**-126)}, {7: 2.0**-126}):
        with pytest.raises(Rejected, match="lacks a bound"):
            walk([node(bounds=decided | change, weights={0: 1})], use_floats)


@BOTH_WAYS
@pytest.mark.parametrize("run", [1, 3, 99])
def test_every_leaf_is_checked_on_its_own_part_of_the_box(monkeypatch, use_floats, run):
    monkeypatch.setattr(walking, "row_slices", lambda count, *_: row_slices(count, 1, run))
    inner = [node(split=0, cut=cut / 4) for cut in (0, -2, 2, -3, -1, 1, 3)]
    # On the i-th eighth of the box, rows 2i and 2i + 1 just reach 0. Row 16 is below it.
    rows = [*(row for i in range(-4, 4) for row in ((4, -i - 1), (-4, i))), (0, -1)]

    def with_leaf(i, row):
        leaves = [node(weights={row if j == i else 16: 1}) for j in range(8)]
        return walk(inner + leaves, use_floats, rows, 4, chain(1))

    assert with_leaf(0, 16)
    for i in range(8):
        assert not with_leaf(i, 2 * i) and not with_leaf(i, 2 * i + 1)
        with pytest.raises(Rejected, match=f"leaf {7 + i} is not closed"):
            with_leaf(i, 2 * i - 2 if i else 3)


def test_the_filter_is_given_each_function_with_the_sizes_of_its_terms(monkeypatch):
    calls = []

    def unclear(self, nodes, functions, terms):
        tables = [np.column_stack([*x.rows.values(), x.offsets]) for x in (functions, terms)]
        calls.append([x.tolist() for x in (*tables, terms.multipliers) if x is not None])
        return np.zeros(len(nodes), bool)

    monkeypatch.setattr(Slack, "surely_negative", unclear)
    bounds = {2: -3, 3: 1, 4: 0, 7: 0}
    leaf = node(bounds=bounds, weights={0: 2, 1: 3, 2: 0}, multipliers={3: 1, 4: 2})
    assert walk([leaf], True, [(6, -400), (-2, 8), (1, 1)], 4)
    assert calls == [
        [[[2, -2], [-2, -2], [-1, -3]], [[2, 4], [2, 2], [1, 3]]],
        [[[1, -1, 0]], [[1, 1, 0]]],
        [[[1.5, -194]], [[4.5, 206]], [[[0, 0], [0, 1], [2, 0], [0, 0]]]],
    ]


@BOTH_WAYS
def test_rows_and_weights_beyond_floats_are_left_to_the_integers(use_floats):
    for weight, offset in ((1, 2**2000), (2**2000, 1)):
        leaf = [node(bounds=TIGHT, weights={0: weight, 1: 1, 2: 0})]
        assert walk(leaf, use_floats, [(0, -offset), (0, 5), (0, 0)])
        assert not walk(leaf, use_floats, [(0, -offset), (0, 2**2000), (0, 0)])
        with pytest.raises(Rejected, match="not closed"):
            walk(leaf, use_floats, [(0, offset), (0, -5), (0, 0)])


def test_ids_values_and_types_that_only_a_program_can_give():
    def rejected(change, rule):
        made = tree(node(bounds=TIGHT, weights={0: 1, 1: 1})).tree
        change(made)
        with pytest.raises(Rejected, match=rule):
            walking.walk(target([(0, 0)] * 2), made)

    rejected(lambda made: made.weights.ids.fill(0), "strictly increasing")
    rejected(lambda made: made.weights.values.fill(0.5), "no integer")
    wide = np.full(6, 1 + 2.0**-22)
    rejected(lambda made: setattr(made.bounds, "values", wide), "no normal float32")


def test_the_last_inner_node_needs_its_children_too():
    inner, leaf = node(split=0, bounds=TIGHT), node(weights={0: 1})
    for nodes in ([inner], [inner, leaf, inner]):
        with pytest.raises(Rejected, match="lacks a child"):
            walk(nodes, True)


@BOTH_WAYS
def test_bounds_on_the_units_of_a_diagonal_layer(use_floats):
    both = (np.ones((2, 1)), np.zeros(2), 1), (np.array([2.0, -3]), np.ones(2), 0.0)
    tight, rows = {2: -1, 3: 3, 4: -2, 5: 4}, [(0, 0, -1)]
    assert walk([node(bounds=tight, weights={0: 1})], use_floats, rows, 1, chain(1, *both))
    for end, value in tight.items():
        root = node(bounds=tight | {end: value * (1 - 2.0**-20)}, weights={0: 1})
        with pytest.raises(Rejected, match="bound on a unit"):
            walk([root], use_floats, rows, 1, chain(1, *both))


@BOTH_WAYS
def test_a_negative_weight_or_multiplier_would_close_a_leaf_on_which_the_claim_holds(use_floats):
    # The one row is the constant 1, and h2 = x + 3 is at least 2.
    for leaf in ({"weights": {0: -1}}, {"weights": {0: 1}, "multipliers": {4: -1}}):
        with pytest.raises(Rejected, match="no integer ≥ 0"):
            walk([node(bounds=TIGHT, **leaf)], use_floats, [(0, 1)])


@BOTH_WAYS
def test_a_bound_that_fails_by_less_than_float64_resolves(use_floats):
    def walked(bias):
        network = chain(1, (np.ones((1, 1)), np.array([bias]), 0.0))
        return walk([node(bounds={2: -2, 3: 1}, weights={0: 1})], use_floats, network=network)

    assert walked(-(2.0**-80))
    with pytest.raises(Rejected, match="bound on a unit"):
        walked(2.0**-80)


@pytest.mark.parametrize("run", [1, 3, 99])
@pytest.mark.parametrize("shares", [1, 2, 5])
def test_the_shares_of_a_walk_check_each_node_once(monkeypatch, shares, run):
    random, nodes, waiting = np.random.default_rng(run), [], 1
    while waiting:
        is_inner = len(nodes) < 600 and (waiting < 3 or random.random() < 0.6)
        nodes.append(node(split=0) if is_inner else node())
        waiting += 1 if is_inner else -1
    checked = [[] for _ in range(shares)]
    monkeypatch.setattr(walking, "row_slices", lambda count, *_: row_slices(count, 1, run))
    for number, own in enumerate(checked):

        def check(stretch, own=own):
            own.extend(range(stretch.nodes.start, stretch.nodes.stop))
            return True

        monkeypatch.setattr(walking.Stretch, "check", check)
        share = walking.Share(number, shares)
        walked = walking.walk_share(target([(0, -1)], network=chain(1)), tree(*nodes).tree, share)
        assert walked.checked.nonzero()[0].tolist() == sorted(own)
    assert sorted(chained(*checked)) == list(range(len(nodes))) and all(checked)
