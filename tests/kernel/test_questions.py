"""The rows of every question, in both checkers. The answers are worked out by hand."""

from itertools import product
from math import inf, nextafter

import numpy as np
import pytest

from certify import Ball, Box, Head, LayerNormRange, RMSNormRange
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import WitnessBlock
from tests.kernel.by_hand import TINY, accepted, block, witness
from tests.kernel.checkers import VALID, Answer, judged

# With W = I and a scale of 2, the logits at Z are (8, 2, 6, -4).
Z = [4, 1, 3, -2]
ONLY_Z = Box(Z, Z)
LABELS = {"logit_threshold": [1, 5, 2, -7]}

# What is asked, a claim, and the value at Z of each of its rows.
CLAIMS = {
    "argmax": ({"exclude": [0]}, 1, {2: -4, 3: 6}),
    "argmin": ({"argmin": True}, 1, {0: 6, 2: 4, 3: -6}),
    "a label on": (LABELS, 1, {1: -3}),
    "the last label on": (LABELS, 3, {3: 3}),
    "the first label off": (LABELS, 4, {0: -7}),
    "a label off": (LABELS, 5, {1: 3}),
    "a label set": ({**LABELS, "label_sets": [[1], [0, 2]]}, 1, {0: 7, 1: 3, 2: 4, 3: -3}),
    "excluded labels": (
        {**LABELS, "label_sets": [[1, 2]], "exclude": [0, 1]},
        0,
        {1: -3, 2: 4, 3: -3},
    ),
    "no label": ({**LABELS, "label_sets": [[]]}, 0, {0: -7, 1: 3, 2: -4, 3: -3}),
    "all labels": ({**LABELS, "label_sets": [[0, 1, 2, 3]]}, 0, {0: 7, 1: -3, 2: 4, 3: 3}),
    "a top set": ({"top_sets": [[1], [0, 2]], "exclude": [3]}, 1, {1: 6, 9: 4}),
    "an excluded member": ({"top_sets": [[1, 2]], "exclude": [1]}, 0, {4: -6, 7: 6, 8: -2, 11: 10}),
    "a bottom set": ({"top_sets": [[1, 3]], "argmin": True}, 0, {4: 6, 6: 4, 12: 12, 14: 10}),
    "a ranking": ({"rankings": [[1], [2, 0]], "exclude": [3]}, 1, {0: -2, 1: 6}),
    "a ranking of one": ({"rankings": [[2]]}, 0, {0: -2, 1: 4, 3: 10}),
    "a whole ranking": ({"rankings": [[0, 2, 1, 3]]}, 0, {2: 2, 1: 4, 3: 6}),
    "a ranking from below": (
        {"rankings": [[3, 1, 2]], "exclude": [1], "argmin": True},
        0,
        {1: 6, 2: 4, 0: 2},
    ),
}


def identity(asked):
    return Head(np.eye(4), scale=2, multi_label="logit_threshold" in asked)


def below(x):
    return nextafter(x, -inf)


@pytest.mark.parametrize("name", CLAIMS)
def test_a_witness_must_exceed_the_margin_in_its_lowest_row(name):
    asked, k, rows = CLAIMS[name]
    head, lowest = identity(asked), min(rows.values())
    for item in (block(k, *Z), witness(k, *Z)):
        assert accepted(head, Ball(9), item, margin=below(lowest), **asked)
        assert not accepted(head, Ball(9), item, margin=lowest, **asked)


@pytest.mark.parametrize("name", CLAIMS)
def test_each_row_refutes_from_its_own_value_up(name):
    asked, k, rows = CLAIMS[name]
    for number, value in rows.items():
        evidence = identity(asked), ONLY_Z, Refutation(k, (number,), (3,))
        always_loses = (k,) if value < 0 else ()
        assert judged(*evidence, margin=value, **asked) == Answer(VALID, 0, (k,), always_loses)
        assert not accepted(*evidence, margin=below(value), **asked)


@pytest.mark.parametrize("name", CLAIMS)
def test_a_refutation_uses_only_the_rows_of_its_claim(name):
    asked, k, rows = CLAIMS[name]
    head, own = identity(asked), min(rows)
    numbers = {*range(17 if "top_sets" in asked else 5), k, own - 16, -1, own + 2**32}
    # At this margin any row at all would refute the claim.
    for number in numbers - rows.keys():
        assert not accepted(head, ONLY_Z, Refutation(k, (number,), (1,)), margin=99, **asked)
    for second_row in (own, -1):
        refutation = Refutation(k, (own, second_row), (1, 0))
        assert not accepted(head, ONLY_Z, refutation, margin=99, **asked)


@pytest.mark.parametrize("name", ["a label set", "an excluded member", "a whole ranking"])
def test_rows_and_thresholds_are_weighted_together(name):
    asked, k, rows = CLAIMS[name]
    weights = (1, 2, 5) if len(rows) == 3 else (1, 2, 4, 1)
    mean = np.dot(weights, [*rows.values()]) / 8
    evidence = identity(asked), ONLY_Z, Refutation(k, tuple(rows), weights)
    assert accepted(*evidence, margin=mean, **asked)
    assert not accepted(*evidence, margin=below(mean), **asked)


@pytest.mark.parametrize(
    ("asked", "point", "ties"),
    [
        ({**LABELS, "label_sets": [[0, 3]]}, [1, 2, 0, -3], {0: 0.5, 1: 2.5, 2: 1, 3: -3.5}),
        ({"top_sets": [[0, 2]]}, [2, 1, 3, 0], {0: 1, 1: 2, 2: 1, 3: 2}),
        ({"rankings": [[2, 0]]}, [2, 1, 3, 0], {0: 3, 1: 2, 2: 2, 3: 2}),
    ],
)
def test_a_tie_in_any_class_spoils_a_witness(asked, point, ties):
    assert accepted(identity(asked), Ball(9), block(0, *point), **asked)
    for i, value in ties.items():
        tied = block(0, *point[:i], value, *point[i + 1 :])
        assert not accepted(identity(asked), Ball(9), tied, **asked)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("sign", [1, -1])
def test_labels_are_held_to_thresholds_and_not_to_each_other(dtype, sign):
    """All logits have one sign, so taking any row, or the mean, off the others changes the set."""
    head = Head(sign * np.array([[1], [2], [6]], dtype), multi_label=True)
    point = WitnessBlock(np.array([0]), np.ones((1, 1), dtype))
    for on, threshold in product(product([0, 1], repeat=3), [0, sign / 2]):
        asked = {"label_sets": [np.flatnonzero(on).tolist()], "logit_threshold": threshold}
        assert accepted(head, Ball(2), point, **asked) == (sum(on) == (3 if sign > 0 else 0))


def test_a_threshold_is_not_rounded_by_the_scale():
    head, asked = Head([[1.0]], scale=3, multi_label=True), {"logit_threshold": 1}
    third = 1 / 3  # Just below the true one.
    assert not accepted(head, Ball(1), block(0, third), **asked)
    assert accepted(head, Ball(1), block(1, third), **asked)
    assert accepted(head, Ball(1), block(0, nextafter(third, 1)), **asked)
    assert judged(head, Ball(third), Refutation(0, (0,), (1,)), **asked).always_loses == (0,)
    assert not accepted(head, Ball(nextafter(third, 1)), Refutation(0, (0,), (1,)), **asked)
    assert not accepted(head, Box(third, 1), Refutation(1, (0,), (1,)), **asked)


def test_one_output_on_its_threshold_is_neither_on_nor_off():
    head, asked = Head([[1.0]], multi_label=True), {"label_sets": [[0], []]}
    for k, side in ((0, 1), (1, -1)):
        assert accepted(head, Ball(1), witness(k, side * TINY), **asked)
        assert not accepted(head, Ball(1), witness(k, 0), **asked)
        assert judged(head, Box(0, 0), Refutation(k, (0,), (1,)), **asked) == Answer(VALID, 0, (k,))


TWINS = Head([[1, 0.0], [-1, 0], [1, -0.0], [1, 0]])
FIRST = {"duplicates": "first"}


@pytest.mark.parametrize(
    ("exclude", "winners"), [([], {0}), ([0], {0, 2}), ([2], {0}), ([0, 2], {0, 2, 3})]
)
def test_only_an_earlier_competing_twin_is_a_rival(exclude, winners):
    for k in (0, 2, 3):
        wins = accepted(TWINS, Ball(2), block(k, 1, 0), exclude=exclude, **FIRST)
        assert wins == (k in winners)
        for twin in {0, 2, 3} - {k}:
            loses = accepted(TWINS, Ball(2), Refutation(k, (twin,), (1,)), exclude=exclude, **FIRST)
            assert loses == (twin < k and twin not in exclude)


def test_twins_are_rivals_unless_the_statement_says_otherwise():
    assert not accepted(TWINS, Ball(2), block(0, 1, 0))
    assert accepted(TWINS, Ball(2), Refutation(0, (2,), (1,)))


def test_the_twins_of_a_rival_still_beat_a_witness():
    for exclude in ([], [0], [0, 2]):
        assert not accepted(TWINS, Ball(2), block(1, 1, 0), exclude=exclude, **FIRST)


@pytest.mark.parametrize(
    "head", [Head([[1, 0], [1, 5e-324]]), Head([[1, 0], [1, 0]], [0, 5e-324])], ids=["row", "bias"]
)
def test_a_near_twin_is_a_rival(head):
    assert not accepted(head, Ball(2), block(0, 1, 1), **FIRST)
    assert accepted(head, Box(0, 1), Refutation(0, (1,), (1,)), **FIRST)


@pytest.mark.parametrize(
    "asked",
    [
        FIRST,
        {"label_sets": [[]], "exclude": [0, 1]},
        {"top_sets": [[0]], "exclude": [1]},
        {"rankings": [[0]], "exclude": [1]},
    ],
)
def test_a_claim_with_no_rows_holds_in_the_domain_alone(asked):
    head = Head([[1.0], [1.0]], multi_label="label_sets" in asked)
    assert accepted(head, Ball(1), block(0, 0.5), margin=99, **asked)
    assert not accepted(head, Ball(1), block(0, 2), **asked)
    for rows in ((), (0,), (1,)):
        assert not accepted(
            head, Ball(1), Refutation(0, rows, (1,) * len(rows)), margin=99, **asked
        )


@pytest.mark.parametrize("norm", [RMSNormRange, LayerNormRange])
@pytest.mark.parametrize("radius", [0.5, 8])
def test_a_norms_own_radius_takes_the_place_of_root_d(norm, radius):
    domain, edge = norm([1] * 4).with_radius(radius), np.array([1, -1, 1, -1]) * radius / 2
    head = Head([[1, -1, 1, -1], [0, 0, 0, 0]])
    assert accepted(head, domain, block(0, *edge))
    assert not accepted(head, domain, block(0, *edge[:3], below(edge[3])))
    assert accepted(head, domain, Refutation(0, (1,), (1,)), margin=2 * radius)
    assert not accepted(head, domain, Refutation(0, (1,), (1,)), margin=below(2 * radius))
