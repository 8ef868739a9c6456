"""What rules add to the split rule, by hand: weak rows, whole inputs and several cases."""

import json

import pytest

import certify
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.network.tree import INTERIOR
from certify.model.operators import Dense
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from tests.kernel.checkers import REJECTED, VALID, reported
from tests.network.networks import model
from tests.network.trees import node, tree
from tests.rules.models import line


@pytest.fixture
def fault(tmp_path):
    """Why all checkers reject a tree for `never = 1`; None if they all accept it."""
    rules, proof, export = (tmp_path / name for name in ("rules.toml", "proof.cert", "net.npz"))

    def judged(when, *nodes, head=None, integer=False):
        head, ends = head or line(), f"min = -4, max = 4, integer = {json.dumps(integer)}"
        rules.write_text(f'inputs.x = {{ {ends} }}\n[[rule]]\nwhen = "{when}"\nnever = 1\n')
        evidence = Evidence.of([tree(*nodes)])
        proof.write_bytes(serialise(Certificate(state(head, rules=rules), evidence)))
        certify.export(head, export)
        code, report = reported(proof, export, "--rules", str(rules))
        faults = set()
        for exact in (False, True):
            try:
                assert certify.check(proof, head, rules=rules, exact=exact, jobs=1).passed
                faults.add(None)
            except certify.Rejected as error:
                faults.add(str(error))
        (found,) = faults
        assert (code, "rejected" in report) == ((REJECTED, True) if found else (VALID, False))
        return found

    return judged


def test_a_ceiling_of_zero_needs_a_weight_on_a_strict_row(fault):
    assert fault("x < 0.25", node(weights={0: 1, 1: 1})) is None
    assert "not closed" in fault("x < 0.25", node(weights={0: 0, 1: 1}))
    assert "not closed" in fault("x <= 0.25", node(weights={0: 1}))


def test_only_a_whole_input_has_nothing_between_its_children(fault):
    """The scores tie on top from 1/4 to 3/4."""
    head = model((1,), Dense([[0.0], [1], [2]], [0, -0.25, -1]))
    below, above = node(weights={0: 1}), node(weights={1: 1})
    assert fault("x <= 4", node(0, 0), below, above, head=head, integer=True) is None
    assert "leaf 2" in fault("x <= 4", node(0, 0), below, above, head=head)
    for cut in (0.125, 2.0**53):
        nodes = node(0, cut), below, above
        assert "no whole number" in fault("x <= 4", *nodes, head=head, integer=True)


# Two cases with one box, whose switches are the variables 1 and 2, and whose rows are 0 to 3.
TWO_CASES = "x < 0.25 and x <= 1 or x < 0.25 and x <= 1"
FIRST, SECOND = node(weights={0: 1, 1: 1}), node(weights={2: 1, 3: 1})


def test_each_case_is_refuted_where_it_is_on(fault):
    assert fault(TWO_CASES, node(1, 0), node(2, 0), FIRST, node(), SECOND) is None


@pytest.mark.parametrize(
    ("nodes", "rule"),
    [
        ([FIRST], "not on"),
        ([node(1, 0), node(), FIRST], "leaf 1 is not closed"),
        ([node(1, 0), FIRST, FIRST], "not on"),
        ([node(1, 0), node(2, 0), SECOND, node(), SECOND], "not on"),
        ([node(1, -1), node(2, 0), FIRST, node(), SECOND], "not on"),
        ([node(1, 1), node(2, 0), FIRST, node(), SECOND], "leaf 3 is not closed"),
        ([node(1, 0.5), node(2, 0), FIRST, node(), SECOND], "no whole number"),
        ([node(3, 0), node(), node()], "no such variable"),
        ([node(bounds={3: 0, 5: 0})], "no such unit"),
    ],
)
def test_a_corrupted_switch_is_rejected(nodes, rule, fault):
    assert rule in fault(TWO_CASES, *nodes)


def test_a_weak_row_does_not_scale(fault):
    """The scores tie at the input 0 alone."""
    head = model((1,), Dense([[0.0], [-1]]))
    nodes = node(0, 1), node(INTERIOR), node(weights={0: 1})
    assert "scaling" in fault("x >= 0", *nodes, head=head)
