"""Certificates that claim more of a rule than is true."""

from dataclasses import replace

import numpy as np
import pytest

import certify
from certify.kernel.certificate import Certificate
from certify.kernel.entry import Expected, verify
from certify.kernel.evidence import Evidence
from certify.kernel.requirements import SealedRules
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.model.operators import Dense
from certify.model.whole import whole_model
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from tests.network.networks import model
from tests.rules.models import INPUTS, line, risk


def book(when, inputs=INPUTS, **demand):
    return {"inputs": inputs, "rule": [{"when": when, **(demand or {"never": 0})}]}


def checked(head, rules, *items, exact=False):
    certificate = Certificate(state(head, rules=rules), Evidence.of(items))
    return certify.check(certificate, head, rules=rules, exact=exact).rules[0].verdict


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("tenths", "fault"),
    [
        ((300, 801, 10, 0, 0), None),
        ((700, 801, 10, 0, 0), None),
        ((710, 801, 10, 0, 0), "meets no case|does not"),
        ((305, 801, 10, 0, 0), "outside"),
        ((170, 801, 10, 0, 0), "outside"),
        ((300, 801, 5, 5, 0), "outside"),
        ((300, 801, 10, 10, 0), "meets no case|does not"),
        ((300, 801, 0, 0, 0), "meets no case|does not"),
        ((300, 800, 10, 0, 0), "meets no case|does not"),
        ((300, 1400, 10, 0, 0), "meets no case|does not"),
    ],
)
def test_witnesses(tenths, fault, exact):
    rules = book("`body weight` > 80 and `body weight` <= age + 100")
    if fault is None:
        assert checked(risk(), rules, Witness(0, tenths, 10), exact=exact) == "broken"
    else:
        with pytest.raises(certify.Rejected, match=fault):
            checked(risk(), rules, Witness(0, tenths, 10), exact=exact)


def test_a_witness_between_a_decimal_and_its_float():
    rules = book("x <= 0.1", {"x": {"min": 0}})
    assert checked(line(), rules, Witness(0, (1,), 10)) == "broken"
    numerator, denominator = (0.1).as_integer_ratio()
    with pytest.raises(certify.Rejected, match="outside"):
        checked(line(), rules, Witness(0, (numerator,), denominator))


def three():
    """Class 1 is always below class 0, and class 2 beats it for x > 0."""
    return model((1,), Dense(np.array([[0.0], [0], [1]]), np.array([0.0, -1, 0])))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("head", "true", "false"),
    [
        (line, book("x > 0.25", {"x": {"max": 1}}), book("x >= 0.25", {"x": {"max": 1}})),
        (line, book("x >= 0.3", {"x": {"max": 1}}), book("x >= 0.2", {"x": {"max": 1}})),
        (
            line,
            book("x >= 0.1", {"x": {"max": 1, "integer": True}}),
            book("x >= 0.1", {"x": {"max": 1}}),
        ),
        (risk, book("age > 60 and smoker != 'never'"), book("age > 60")),
        (risk, book("age > 70"), book("age > 70", never=1)),
        (three, *(book(x, {"x": {"min": -1}}, always=0) for x in ("x < 0", "x < 1"))),
    ],
)
def test_a_tree_for_a_true_rule_does_not_prove_a_false_one(head, true, false, exact):
    head = head()
    [tree] = certify.prove(head, rules=true, jobs=1).certificate.evidence.items
    assert checked(head, true, tree, exact=exact) == "holds"
    with pytest.raises(certify.Rejected, match="in the tree"):
        checked(head, false, tree, exact=exact)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "item", [Refutation(0, (0,), (1,)), WitnessBlock(np.array([0]), np.array([[0.5]]))]
)
def test_no_other_evidence_applies(item, exact):
    """The first row always fails, but it is only the first case's."""
    with pytest.raises(certify.Rejected, match=r"does not answer|not one of a block"):
        checked(three(), book("x < 1", {"x": {"min": -1}}, always=0), item, exact=exact)


@pytest.fixture(scope="module")
def proved():
    rules = book("age > 70 or smoker == 'current' and age > 50", never="low")
    return rules, certify.prove(risk(), rules=rules, jobs=1).certificate


def test_a_claim_that_is_left_out_is_undecided(proved):
    rules, whole = proved
    first = np.array([0])
    part = Certificate(replace(whole.statement, claims=first), whole.evidence.about(first))
    assert certify.check(whole, risk(), rules=rules).rules[0].verdict == "holds"
    assert certify.check(part, risk(), rules=rules).rules[0].verdict == "undecided"
    shorter = SealedRules(2, whole.statement.question.digest, 1)
    with pytest.raises(certify.Rejected, match="other rules"):
        part = replace(part, statement=replace(part.statement, question=shorter))
        certify.check(part, risk(), rules=rules)


def test_the_rules_come_from_the_user(proved):
    rules, certificate = proved
    with pytest.raises(certify.InputError, match="--rules"):
        certify.check(certificate, risk())
    with pytest.raises(certify.InputError, match="--rules"):
        verify(serialise(certificate), whole_model(risk()), Expected())
    with pytest.raises(certify.Rejected, match="its question is argmax"):
        certify.check(certify.prove(risk(), certify.InputBox(0, 1)), risk(), rules=rules)
    assert b"smoker" not in serialise(certificate)


def test_labels_and_names_are_bound_but_not_the_name_of_a_rule(proved):
    rules, certificate = proved
    renamed = rules | {"rule": [rules["rule"][0] | {"name": "new"}]}
    assert certify.check(certificate, risk(), rules=renamed).rules[0].name == "new"
    inputs = {name.replace("body weight", "kg"): entry for name, entry in INPUTS.items()}
    for head, other in ((risk(("high", "low")), rules), (risk(), rules | {"inputs": inputs})):
        with pytest.raises(certify.Rejected, match="other rules, names or labels"):
            certify.check(certificate, head, rules=other)


@pytest.mark.parametrize("change", [{"margin": 1.0}, {"argmin": True}, {"excluded": np.array([1])}])
def test_nothing_else_may_be_stated(proved, change):
    rules, certificate = proved
    changed = replace(certificate, statement=replace(certificate.statement, **change))
    with pytest.raises(certify.InputError, match="no margin, exclusion or argmin"):
        certify.check(changed, risk(), rules=rules)
