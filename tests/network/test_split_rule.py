"""Trees written by hand, and corrupted ones, before both checkers."""

import numpy as np
import pytest

import certify
from certify import Box, InputBox
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.pipeline.asking import state
from tests.kernel.checkers import REJECTED, UNREADABLE, VALID, agreed
from tests.kernel.editing import Draft
from tests.network.networks import dense_model, random_matrices
from tests.network.trees import BOX, ROOT_BOUNDS, TWINS, by_unit, judged, node, tree


def by_input(cut=0.0):
    below = node(bounds={3: 0, 5: 0}, weights={1: 1})
    above = node(bounds={2: 0, 4: 0}, weights={1: 1})
    return [node(split=0, cut=cut, bounds=ROOT_BOUNDS), below, above]


@pytest.mark.parametrize("leak", [0.0, 0.25])
@pytest.mark.parametrize("nodes", [by_unit(), by_unit(3**200, 3**200), by_input()])
def test_a_tie_is_refuted_but_not_strictly(nodes, leak):
    answer = judged(tree(*nodes), leak=leak)
    assert (answer.code, answer.unargmaxable, answer.always_loses) == (VALID, (0,), ())


def test_a_tie_wins_at_the_least_negative_margin():
    assert judged(tree(*by_unit()), margin=-5e-324).code == REJECTED


@pytest.mark.parametrize(("leak", "lift"), [(0.0, 1.0), (0.25, 0.75)])
def test_the_chord_is_exact_to_the_last_bit(leak, lift):
    """At x = -1, the chord of h1 and the line z below h2 are `lift` apart."""
    root = tree(node(bounds={2: -1, 3: 3, 4: -1, 5: 3}, weights={1: 1}))
    for margin, code in ((lift, VALID), (np.nextafter(lift, 0), REJECTED)):
        assert judged(root, domain=InputBox(-1, 3), leak=leak, margin=margin).code == code


def test_a_leaf_without_a_weight_must_be_empty():
    def empty_where_twins_differ(cut):
        # With h1 inactive and h2 active, the multipliers sum to 0 - x + (x + cut).
        leaves = node(weights={1: 1}), node(multipliers={3: 1, 4: 1})
        matrices = [np.array([[1.0, 0], [1, cut]]), np.array([[0.0, 0, 0], [0, 0, 1]])]
        top = node(split=1, bounds={2: -1, 3: 1, 4: -2, 5: 1}), node(split=2), node(weights={1: 1})
        return judged(tree(*top, *leaves), matrices)

    assert empty_where_twins_differ(-(2.0**-80)).always_loses == (0,)
    assert empty_where_twins_differ(0.0).code == REJECTED


def with_node(nodes, i, **changes):
    return [*nodes[:i], node(**nodes[i] | changes), *nodes[i + 1 :]]


@pytest.mark.parametrize(
    ("nodes", "rule"),
    [
        (by_unit()[:2], "lacks a child"),
        ([*by_unit(), *by_unit()[1:]], "has no parent"),
        ([node(weights={1: 1}, bounds=ROOT_BOUNDS), *by_unit()[:2]], "has no parent"),
        # Halves share one cut, so a gap can only be claimed by the bounds of one of them.
        (by_input(2.0**-100), "bound on a unit"),
        (by_input(-(2.0**-100)), "bound on a unit"),
        (with_node(by_input(), 2, bounds={0: 0.5, 2: 0, 4: 0}), "no such unit"),
        (with_node(by_unit(), 0, bounds=ROOT_BOUNDS | {3: 1 - 2.0**-24}), "bound on a unit"),
        (with_node(by_unit(), 0, bounds=ROOT_BOUNDS | {4: 2.0**-24 - 1}), "bound on a unit"),
        (with_node(by_unit(), 0, bounds={2: -1, 3: 1, 4: -1}), "lacks a bound"),
        (with_node(by_unit(), 0, bounds=ROOT_BOUNDS | {5: np.inf}), "no normal float32"),
        (with_node(by_unit(), 0, bounds=ROOT_BOUNDS | {5: np.nan}), "no normal float32"),
        (with_node(by_unit(), 1, cut=1e-45), "no normal float32"),
        (with_node(by_unit(), 0, bounds={3: 1, 2: -1, 4: -1, 5: 1}), "increasing"),
        (with_node(by_unit(), 0, bounds=ROOT_BOUNDS | {6: 0}), "no such unit"),
        (with_node(by_unit(), 0, split=3), "no such variable"),
        (with_node(by_unit(), 0, split=-3), "no such variable"),
        (with_node(by_unit(), 0, split=2), "not closed"),
        (with_node(by_unit(), 0, weights={1: 1}), "inner node has a weight"),
        (with_node(by_unit(), 0, multipliers={4: 1}), "inner node has a multiplier"),
        (by_unit(multiplier=-1), "multiplier is no integer ≥ 0"),
        (with_node(by_input(), 1, multipliers={4: -1}), "multiplier is no integer ≥ 0"),
        (by_unit(weight=-1), "weight is no integer ≥ 0"),
        (by_unit(2**80, 2**80 - 1), "not closed"),
        (by_unit(0, 0), "not closed"),
        (with_node(by_unit(), 2, multipliers={1: 1, 5: 1}), "no such unit"),
        (with_node(by_unit(), 1, weights={0: 1}), "row that is not asked"),
        (with_node(by_unit(), 1, weights={2: 1}), "row that is not asked"),
    ],
)
def test_a_corrupted_tree_is_rejected(nodes, rule):
    answer = judged(tree(*nodes))
    assert answer.code == REJECTED and rule in answer.message


def test_evidence_of_another_kind():
    assert judged(tree(node(weights={1: 1})), domain=Box(0, 0)).code == REJECTED
    ahead = [TWINS[0], TWINS[1] * [[2], [1]]]
    assert judged(Witness(0, (1,), 1), ahead).code == VALID
    assert judged(Witness(0, (2**80 + 1,), 2**80), ahead).code == REJECTED
    assert judged(Witness(0, (-1,), 2), ahead).code == REJECTED
    assert judged(WitnessBlock(np.array([0]), np.array([[1.0, 0]])), ahead).code == REJECTED


@pytest.mark.parametrize(("slope", "code"), [(0, VALID), (1, REJECTED)])
def test_bounds_on_inputs_are_not_taken_for_bounds_on_features(slope, code):
    """One input in [-2, -1] gives one feature in [1, 2], at which class 0 wins by its slope."""
    matrices = [np.array([[-1.0, 0]]), np.array([[slope, 0.0], [0, 0.5]])]
    assert judged(Refutation(0, (1,), (1,)), matrices, InputBox(-2, -1)).code == code


MATRICES = random_matrices((3, 6, 6, 5), seed=4)


@pytest.fixture(scope="module")
def proved(tmp_path_factory):
    folder, head = tmp_path_factory.mktemp("network"), dense_model(MATRICES)
    result = certify.prove(head, BOX, output=folder / "net.cert")
    certify.export(head, folder / "net.npz")
    assert result.argmaxable and len(Draft("net", folder)["tree.splits"]) > 10
    assert agreed(folder / "net.cert", folder / "net.npz").unargmaxable == result.unargmaxable
    return folder


def answer_to(draft, folder, head=None):
    (folder / "draft.cert").write_bytes(bytes(draft))
    return agreed(folder / "draft.cert", head or draft.head)


@pytest.mark.parametrize("layer", range(3))
def test_the_hash_covers_every_layer(proved, tmp_path, layer):
    matrices = [m.copy() for m in MATRICES]
    matrices[layer][0, 0] = np.nextafter(matrices[layer][0, 0], 9)
    certify.export(dense_model(matrices), tmp_path / "other.npz")
    answer = agreed(proved / "net.cert", tmp_path / "other.npz")
    assert answer.code == REJECTED and "hash" in answer.message


@pytest.mark.parametrize(
    "other",
    [
        dense_model([MATRICES[0], MATRICES[1][::-1], MATRICES[2]]),
        dense_model([2 * MATRICES[0], *MATRICES[1:]]),
        dense_model(MATRICES, leak=0.5),
    ],
)
def test_a_tree_fails_on_other_weights_even_with_their_hash(proved, tmp_path, other):
    draft = Draft("net", proved)
    draft["manifest"]["sha256"] = state(other, BOX).sha256
    certify.export(other, tmp_path / "other.npz")
    assert answer_to(draft, tmp_path, tmp_path / "other.npz").code == REJECTED
    with pytest.raises(certify.Rejected, match="in the tree"):
        certify.check(tmp_path / "draft.cert", other, classes=draft["tree.classes"])


def test_a_head_without_its_layers_does_not_pass(proved, tmp_path):
    np.savez(tmp_path / "head.npz", W=MATRICES[2][:, :-1], b=MATRICES[2][:, -1])
    answer = agreed(proved / "net.cert", tmp_path / "head.npz")
    assert answer.code == REJECTED and "whole network" in answer.message


@pytest.mark.parametrize(
    ("name", "where", "value", "code"),
    [
        ("domain.upper", slice(None), 9.0, REJECTED),
        ("domain.upper", 0, np.inf, UNREADABLE),
        ("domain.upper", 0, -2.0, UNREADABLE),
        ("margin", 0, -99.0, REJECTED),
        ("manifest", "version", 1, UNREADABLE),
        ("manifest", "precision", "fp32", UNREADABLE),
        ("tree.classes", 0, 5, REJECTED),
        ("tree.sizes", 0, 0, UNREADABLE),
        ("tree.sizes", 0, 2**62, UNREADABLE),
        ("tree.bounds.counts", 0, -1, UNREADABLE),
        ("tree.weights.counts", 0, 2**40, UNREADABLE),
        ("tree.bounds.values", slice(None), 0.0, REJECTED),
        ("tree.bounds.ids", 0, -(2**63), REJECTED),
        ("tree.weights.values", slice(None), 0, REJECTED),
    ],
)
def test_a_changed_file(proved, tmp_path, name, where, value, code):
    draft = Draft("net", proved)
    draft.put(name, where, value)
    assert answer_to(draft, tmp_path).code == code


def test_every_array_of_a_tree_is_needed(proved, tmp_path):
    for name in [name for name in Draft("net", proved) if name.startswith("tree.")]:
        draft = Draft("net", proved)
        del draft[name]
        assert answer_to(draft, tmp_path).code == UNREADABLE
