"""Evidence that no file can hold, but that a faulty search could hand to the checker."""

import numpy as np
import pytest

from certify.kernel.checker import Checker
from certify.kernel.domains import Box
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.model.head import Head
from certify.pipeline.asking import state

HEAD = Head([[-1, 0], [0, 0], [1, 0]])


def block(classes, coordinates, basis=None):
    basis = None if basis is None else np.array(basis, float)
    return WitnessBlock(np.array(classes), np.array(coordinates, float), basis)


def judge(*items, use_floats=True, quick=False):
    checker = Checker(HEAD, state(HEAD, Box(-2, 2)), use_floats=use_floats)
    if quick and isinstance(items[0], WitnessBlock):
        return checker.glance(*items)
    return checker.judge(Evidence.of(items))


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (Witness(-1, (1, 0), 1), "no such class"),
        (Witness(3, (1, 0), 1), "no such class"),
        (Witness(2, (1,), 1), "not 2 numbers"),
        (Witness(2, (1, 0, 0), 1), "not 2 numbers"),
        (Witness(2, (0, 0), 0), "positive denominator"),
        (Witness(0, (1, 0), -1), "positive denominator"),
        (Witness(2, (1.0, 0), 1), "other than integers"),
        (Witness(2, (1, 0), np.int64(1)), "other than integers"),
        (Witness(np.int64(2), (1, 0), 1), "other than integers"),
        (Refutation(-2, (0, 2), (1, 1)), "no such class"),
        (Refutation(-1, (2,), (1,)), "no such class"),
        (Refutation(3, (0, 2), (1, 1)), "no such class"),
        (Refutation(1, (0, 2), (1,)), "one weight"),
        (Refutation(1, (0,), (1, 1)), "one weight"),
        (Refutation(1, (0, 2), (0.5, 0.5)), "other than integers"),
        (Refutation(1, (0, 2), (np.int64(1), 1)), "other than integers"),
        (Refutation(1, (0, 2.0), (1, 1)), "other than integers"),
        (Refutation(1.0, (0, 2), (1, 1)), "other than integers"),
        (block([-1], [[1, 0]]), "no such class"),
        (block([3], [[1, 0]]), "no such class"),
        (block([2], [[1]]), "2 coordinates"),
        (block([2], [[1, 0], [1, 0]]), "2 coordinates"),
        (block([2], [[1, 0]], [[1, 0]]), "1 coordinates"),
        (block([2], [[1]], [[1]]), "the basis is not"),
        (block([2], [[]], np.zeros((0, 2))), "the basis is not"),
        (block([2], [[1, 0, 0]], np.eye(3, 2)), "the basis is not"),
        (block([2], [[1, 0]], [[1, 0], [0, np.nan]]), "the basis holds"),
        (block([2], [[1, np.nan]]), "the witness holds"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"use_floats": False}, {"quick": True}], ids=str)
def test_malformed_evidence_is_a_fault(item, words, options):
    judgement = judge(item, **options)
    assert judgement.accepted.items == ()
    assert judgement.strict == frozenset()
    [(k, fault)] = judgement.faults.items()
    assert (k, words in fault) == (Evidence.of([item]).claims[0], True)


@pytest.mark.parametrize("use_floats", [True, False])
@pytest.mark.parametrize("basis", [None, np.eye(2)])
def test_only_the_good_rows_of_a_block_are_accepted(use_floats, basis):
    mixed = block([1, 0, 2], [[0, 0], [-1, 0], [3, 0]], basis)
    judgement = judge(mixed, use_floats=use_floats)
    [kept] = judgement.accepted.of_kind(WitnessBlock)
    assert (kept.claims.tolist(), kept.coordinates.tolist()) == ([0], [[-1, 0]])
    assert kept.basis is mixed.basis
    assert sorted(judgement.faults) == [1, 2]


def test_a_quick_judgement_passes_over_what_is_unclear():
    points = block([0, 1, 2, 2], [[-1, 0], [0, 0], [1e-300, 0], [3, 0]])
    judgement = judge(points, quick=True)
    assert (judgement.accepted.claims.tolist(), judgement.faults) == ([0], {})
    assert judge(points).accepted.claims.tolist() == [0, 2]
    assert judge(points, quick=True, use_floats=False).accepted.items == ()


def test_exact_mode_uses_no_float_filter(monkeypatch):
    monkeypatch.delattr("certify.kernel.checker.Filter")
    judgement = judge(block([0], [[-1, 0]]), Witness(2, (1, 0), 1), use_floats=False)
    assert judgement.accepted.claims.tolist() == [0, 2]


def test_evidence_is_narrowed_to_the_classes_asked_about():
    items = [block([5, 1], [[5], [1]]), block([9], [[9]])]
    items += [Witness(k, (k,), 1) for k in (2, 6)] + [Refutation(k, (0,), (1,)) for k in (3, 7)]
    whole = Evidence.join([Evidence.of(items[:3]), Evidence.of(items[3:])])
    assert whole.claims.tolist() == [5, 1, 9, 2, 6, 3, 7]
    part = whole.about(np.array([1, 2, 3]))
    assert part.claims.tolist() == [1, 2, 3]
    assert [b.coordinates.tolist() for b in part.of_kind(WitnessBlock)] == [[[1]]]


@pytest.mark.parametrize("domain", [Box(), Box(-2, 2)], ids=str)
def test_a_failed_refutation_is_not_strict(domain):
    judgement = Checker(HEAD, state(HEAD, domain)).judge(Evidence.of([Refutation(2, (0,), (1,))]))
    assert (list(judgement.faults), judgement.strict) == ([2], frozenset())


def test_only_the_row_with_a_nan_is_blamed():
    judgement = judge(block([0, 2], [[-1, 0], [np.nan, 0]]))
    assert list(judgement.faults) == [2]
    assert 2 not in judgement.accepted.claims
