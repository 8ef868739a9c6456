"""Verdicts on small networks, against enumeration of their sign patterns."""

from fractions import Fraction

import numpy as np
import pytest

from certify import InputBox, check, export, prove
from certify.kernel.rules.split import TreeRefutation
from certify.search.network import bounds, leaves
from tests.kernel.checkers import agreed
from tests.network.networks import (
    best_least,
    best_margins,
    dense_model,
    exact_logits,
    linear_pieces,
    random_matrices,
)

BOX = InputBox(-1, 1)
# The oracle works in floats. Margins of whole-number networks are 0 or far above this.
TIE = 1e-9


def decided(head, folder, box=BOX, **asked):
    result = prove(head, box, output=folder / "net.cert", jobs=1, time_limit=120, **asked)
    export(head, folder / "net.npz")
    answer = agreed(folder / "net.cert", folder / "net.npz")
    assert (answer.code, answer.unargmaxable) == (0, result.unargmaxable) and not result.warnings
    return result


@pytest.mark.parametrize("seed", range(16))
def test_random_networks(seed, tmp_path):
    # With 14 inputs, only units are split.
    widths = [(1, 3, 3, 3), (2, 4, 3, 4), (3, 3, 2, 3), (14, 3, 2, 3)][seed % 4]
    leak, shape = 0.25 * (seed % 3 == 2), {"bent_logits": seed % 6 == 3}
    matrices = random_matrices(widths, seed, whole=seed >= 4)
    best = best_margins(matrices, leak, (-1, 1), **shape)
    result = decided(dense_model(matrices, leak, **shape), tmp_path, screen=seed % 5 > 0)
    assert result.unargmaxable == tuple(np.flatnonzero(best <= TIE))
    assert (best[list(result.always_loses)] < -TIE).all()
    for k in result.argmaxable:
        point = result.witness(k)
        logits = exact_logits(matrices, leak, point, **shape)
        assert logits[k] - np.delete(logits, k).max() > 1e-6
        assert point == tuple(map(Fraction, np.array(point, np.float32).tolist()))


@pytest.mark.parametrize("seed", range(3))
def test_margins_on_either_side_of_the_best(seed, tmp_path):
    matrices = random_matrices((2, 4, 3, 3), seed)
    best = best_margins(matrices, 0.0, (-1, 1))[seed]
    for margin, refuted in ((best + 1e-7, (seed,)), (best - 1e-7, ())):
        result = prove(dense_model(matrices), BOX, classes=[seed], margin=margin, jobs=1)
        assert (result.unargmaxable, result.undecided) == (refuted, ())


def test_other_questions():
    matrices = random_matrices((2, 4, 3), seed=3)
    head, pieces = dense_model(matrices), linear_pieces(matrices, 0.0, (-1, 1))

    def refuted(claims):
        best = [max(best_least(rows(h), held, (-1, 1)) for held, h in pieces) for rows in claims]
        assert min(best) < 0 < max(best)
        return tuple(np.flatnonzero(np.array(best) <= 0))

    lowest = refuted([lambda h, k=k: np.delete(h - h[k], k, 0) for k in range(3)])
    assert prove(head, BOX, argmin=True).unargmaxable == lowest
    signs = np.array([[1 if k >> i & 1 else -1 for i in range(3)] for k in range(8)])
    sets = [np.flatnonzero(row > 0).tolist() for row in signs]
    impossible = refuted([lambda h, row=row: row[:, None] * h for row in signs])
    assert check(prove(head, BOX, label_sets=sets), head, exact=True).unargmaxable == impossible
    rankings = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
    impossible = refuted([lambda h, order=order: -np.diff(h[order], axis=0) for order in rankings])
    assert prove(head, BOX, rankings=rankings).unargmaxable == impossible


def test_an_excluded_rival_need_not_be_beaten():
    head = dense_model([np.array([[1.0, 0]]), np.array([[1.0, 0], [0, 2], [0, 0.5]])])
    assert prove(head, BOX).unargmaxable == (0, 2)
    assert prove(head, BOX, exclude=[1]).unargmaxable == ()


def tie_at_a_third(gain=0.0):
    """Class 0 scores `gain`, and its two rivals are both at most 0 only at x = 1/3."""
    return dense_model([np.array([[1.0, 0]]), np.array([[0, gain], [3, -1], [-21, 7]])])


def test_a_tie_that_no_float_reaches_is_settled_in_rationals(tmp_path):
    result = decided(tie_at_a_third(), tmp_path)
    assert (result.unargmaxable, result.always_loses) == ((0,), ())


def test_a_win_that_no_float_reaches_is_found(tmp_path):
    result = decided(tie_at_a_third(1e-30), tmp_path)
    assert 0 <= abs(result.witness(0)[0] - Fraction(1, 3)) < 1e-30


def test_units_that_are_always_zero_are_not_split(tmp_path):
    first = np.vstack([np.zeros((12, 3)), [[1, 1, -3], [1, -1, 0]]])
    second = np.column_stack([np.ones((12, 13)), np.zeros((12, 2))])
    last = np.array([[1.0] * 12 + [0], [-1.0] * 12 + [0]])
    result = decided(dense_model([first, second, last]), tmp_path)
    trees = result.certificate.evidence.of_kind(TreeRefutation)
    assert result.unargmaxable == (0, 1) and [len(x.tree.splits) for x in trees] == [1, 1]


def test_copies_of_units_tie_along_a_surface(tmp_path):
    units = random_matrices((3, 3), seed=0)[0]
    last = np.column_stack([np.kron(np.eye(2), np.ones(3)), np.zeros(2)])
    result = decided(dense_model([np.vstack([units, units]), last]), tmp_path)
    assert (result.unargmaxable, result.always_loses) == ((0, 1), ())


def test_rationals_alone_are_enough(monkeypatch, tmp_path):
    matrices = random_matrices((2, 3, 2, 3), seed=5)
    monkeypatch.setattr(leaves, "solve_in_floats", lambda *_: None)
    monkeypatch.setattr(leaves.Closing, "_close_where_clear", lambda self: 0.0 * self.open)
    monkeypatch.setattr(leaves.Closing, "_choice_if_exact", lambda *_: None)
    result = decided(dense_model(matrices, 0.25), tmp_path, screen=False)
    expected = tuple(np.flatnonzero(best_margins(matrices, 0.25, (-1, 1)) < 0))
    assert expected and result.unargmaxable == expected


def test_a_search_with_wrong_bounds_decides_nothing(monkeypatch):
    """Taking x and -x both for positive makes |x| zero."""
    monkeypatch.setattr(bounds, "rounded_up", lambda values: 0 * values)
    head = dense_model([np.array([[1.0, 0], [-1, 0]]), np.array([[1.0, 1, 0], [0, 0, 0.5]])])
    result = prove(head, BOX, classes=[0], screen=False)
    assert result.undecided == (0,) and "rejected" in result.certificate.undecided[0]


def test_a_narrow_win_gives_way_to_one_with_room():
    """Class 0 leads by 1e-9 almost everywhere, and by 1 on a spike that sampling misses."""
    spike = np.array([[2.0**20, -(2.0**18) + k] for k in (1, 0, -1)])
    head = dense_model([spike, np.array([[1, -2, 1, 1 + 1e-9], [0, 0, 0, 1]])])
    assert abs(prove(head, BOX, classes=[0]).witness(0)[0] - Fraction(1, 4)) < 2**-20


def test_an_input_that_float32_cannot_hold_stays_in_the_box():
    head = dense_model([np.array([[1.0, 1, 0]]), np.array([[1.0, 0], [0, 0.5]])])
    assert prove(head, InputBox([0.1, 0], [0.1, 0.7])).witness(0)[0] == Fraction(0.1)


@pytest.mark.parametrize("size", [2.0**-60, 2.0**60])
def test_the_size_of_the_weights_does_not_matter(size, tmp_path):
    first, second, last = matrices = random_matrices((2, 4, 3, 4), seed=1)
    scaled = [first * size, np.column_stack([second[:, :-1] / size, second[:, -1]]), last * size]
    expected = tuple(np.flatnonzero(best_margins(matrices, 0.0, (-1, 1)) < 0))
    assert expected and decided(dense_model(scaled), tmp_path).unargmaxable == expected


def test_a_claim_without_rows_holds():
    head = dense_model(random_matrices((2, 3, 2), seed=0))
    for screen in (True, False):
        assert prove(head, BOX, label_sets=[[]], exclude=[0, 1], screen=screen).argmaxable == (0,)


@pytest.mark.parametrize("end", [1e39, 1e308])
def test_a_box_too_large_for_float32_is_named(end):
    result = prove(dense_model(random_matrices((2, 4, 3, 4), seed=1)), InputBox(-end, end))
    assert "too large for float32" in result.certificate.undecided[3]
