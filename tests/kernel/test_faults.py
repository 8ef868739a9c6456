"""Evidence that no file can hold, or that only one check stops, is a fault all the same."""

import math

import numpy as np
import pytest

from certify import Box, Head, InputBox
from certify.kernel.checker import Checker
from certify.kernel.evidence import Evidence
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.rules.spanning import Spanning
from certify.model.whole import model_for
from certify.pipeline.asking import state
from tests.kernel.checkers import judged
from tests.network.networks import dense_model
from tests.network.trees import BOX, TWINS, by_unit, tree


def fault(item, head, domain, **question):
    """The same with floats and without; empty if the item is accepted."""
    statement, evidence = state(head, domain, **question), Evidence((item,))
    model = model_for(head, domain)
    found = [Checker(model, statement, use_floats=x).judge(evidence) for x in (True, False)]
    assert found[0].faults == found[1].faults
    assert all(bool(x.faults) != bool(x.accepted.items) for x in found)
    return "".join(found[0].faults.values())


# Class 5 loses to every other, so each rival alone refutes it.
LAST = Head(np.zeros((6, 1)), [1, 1, 1, 1, 1, 0])
POOL = tuple(Refutation(5, (rival,), (1,)) for rival in range(5))


@pytest.mark.parametrize(
    ("k", "nodes", "words"),
    [
        (2, [(-1,), (1,), (0,)], ""),
        (3, [(-1,), (-2,), (2,), (1,), (0,)], ""),
        (3, [(-1,), (-2,), (2,), (1,)], "without a leaf"),
        (2, [(-1,), (-2,), (2,), (1,), (0,)], "cannot split"),
        (3, [(-1,), (-1,), (1, 2, 3), (1, 2, 3), (0,)], "cannot split"),
        (2, [(-1,), (0,), (0,)], "could spoil"),
        (2, [(-1, 0), (1,), (0,)], "does not have"),
        (2, [(0, 5)], "does not have"),
        (2, [(0, -1)], "does not have"),
        (2, [(0, 1), (0, 1)], "too many"),
        (2, [()], "not integers"),
        (2, [(0, 1.0)], "not integers"),
        (1, [(0,)], "does not answer"),
    ],
)
def test_branchings(k, nodes, words):
    found = fault(Branching(5, POOL, tuple(nodes)), LAST, Box(), **({"top_k": k} if k > 1 else {}))
    assert words in found and bool(words) == bool(found)


def test_a_pool_cannot_borrow_the_refutations_of_another_class():
    head = Head(np.zeros((4, 1)), [1, 1, 0, 2])
    pool = Refutation(2, (0,), (1,)), Refutation(2, (1,), (1,))
    assert not fault(Branching(2, pool, ((0, 1),)), head, Box(), top_k=2)
    assert fault(Branching(3, pool, ((0, 1),)), head, Box(), top_k=2)


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (Refutation(5, (0, 1), (0, 1)), ""),
        (Refutation(5, (0, 0), (1, 1)), "one weight"),
        (Refutation(5, (0, 1), (-1, 2)), "negative weight"),
        (Refutation(5, (0, 1), (0, 0)), "no positive weight"),
        (Refutation(5, (), ()), "no positive weight"),
        (Refutation(5, (2**63,), (1,)), "not one of"),
        (Spanning(5, (0, 1), (1, 1), 0.5, 1.0, 1.0), "correction is not"),
        (Witness(0.0, (0,), 1), "other than integers"),
        (Witness(0, (0,), 0), "positive denominator"),
        (Witness(0, (0,), -1), "positive denominator"),
    ],
)
def test_weights_and_points(item, words):
    found = fault(item, LAST, Box())
    assert words in found and bool(words) == bool(found)


@pytest.mark.parametrize("claim", [-1, 2, 0.0])
def test_a_tree_must_be_about_a_claim_of_the_question(claim):
    assert "no such class" in fault(tree(*by_unit(), claim=claim), dense_model(TWINS), BOX)


def test_a_tree_needs_a_network():
    assert "needs a box of inputs" in fault(tree(*by_unit()), Head(np.eye(2)), Box(-1, 1))


def test_an_input_is_never_taken_for_features():
    """Class 0 would win at the feature 1, but the input 1 gives the feature 0."""
    head = dense_model([np.array([[-1.0, 0]]), np.array([[1.0, 0], [0, 0.5]])])
    assert "does not beat" in fault(Witness(0, (1,), 1), head, InputBox(-2, 2))
    block = WitnessBlock(np.array([0]), np.ones((1, 1)))
    assert "rational witness" in fault(block, head, InputBox(-2, 2))


@pytest.mark.parametrize(
    ("rival", "question"),
    [(0, {}), (-1, {}), (3, {}), (2, {"exclude": [2]}), (1, {"duplicates": "first"})],
)
def test_a_class_is_refuted_by_its_rivals_alone(rival, question):
    twins = Head(np.zeros((3, 1)), [0, 0, 1])
    assert not fault(Refutation(0, (1,), (1,)), twins, Box())
    assert "not one of" in fault(Refutation(0, (rival,), (1,)), twins, Box(), **question)


def test_a_twin_need_beat_only_the_twins_before_it():
    twins = Head(np.zeros((4, 1)), [-1, 0, 0, 0])
    for k, exclude, beaten in [(1, [], True), (2, [], False), (2, [1], True), (3, [1], False)]:
        for item in Witness(k, (0,), 1), WitnessBlock(np.array([k]), np.zeros((1, 1)), np.eye(1)):
            assert bool(fault(item, twins, Box(), duplicates="first", exclude=exclude)) != beaten


def test_the_filter_looks_at_a_rational_witness_itself():
    for slope, bias, z in ((1, -1.5, 2), (-1, 1.5, 1)):
        head = Head([[slope], [0]], [bias, 0])
        assert not fault(Witness(0, (z,), 1), head, Box())
        assert fault(Witness(0, (3 - z,), 1), head, Box())


def test_a_threshold_is_divided_by_a_fractional_scale():
    head, asked = Head([[1.0], [-1]], scale=0.75), {"label_sets": [[0]], "logit_threshold": 3}
    assert fault(Witness(0, (4,), 1), head, Box(), **asked)
    assert not fault(Witness(0, (2**80 + 1,), 2**78), head, Box(), **asked)


@pytest.mark.parametrize("factor", [1 - 1e-12, 1 + 1e-12])
def test_a_probability_with_a_scale_and_unequal_rivals(factor):
    head = Head(np.zeros((3, 1)), [0, 0.3, 0.3 + math.log(3) / 2], scale=3)
    asked = {"min_probability": factor / (1 + 4 * math.exp(0.6)), "temperature": 1.5}
    assert bool(fault(Witness(0, (0,), 1), head, Box(), **asked)) == (factor > 1)
    assert bool(fault(Entropy(0, (1, 2), (1, 3)), head, Box(), **asked)) == (factor < 1)
    # One rival is ahead of class 0, which says nothing of its probability.
    assert "does not answer" in fault(Refutation(0, (1,), (1,)), head, Box(), **asked)


@pytest.mark.parametrize(("margin", "loses"), [(0.0, (0,)), (5.0, ())])
def test_falling_short_of_a_positive_margin_is_not_always_losing(margin, loses):
    answer = judged(Head([[0.0], [0.0]], [0, 1]), Box(), Refutation(0, (1,), (1,)), margin=margin)
    assert (answer.unargmaxable, answer.always_loses) == ((0,), loses)
