"""Both checkers on certificates for rules. Each makes the claims from the user's own file."""

import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import certify
from certify import second_checker
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.model.operators import Activation, Dense, Pick
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from tests.kernel.checkers import reported
from tests.network.networks import model
from tests.rules.models import TOML, line, risk

pytestmark = pytest.mark.usefixtures("here")

INPUTS = TOML.partition("[[rule]]")[0]
UNIT = "[inputs]\nx = { min = -1, max = 1 }\n"
PEOPLE = "smoker,age,body weight\nnever,67,80\nnever,68,80\ncurrent,53,80.5\nformer,60,1e2\n"
AROUND = '[[rule]]\naround = "people.csv"\nwithin = { age = 2.9, "body weight" = 99 }\n'
REJECTED = "rejected"


def rule(when, demand="never = 0"):
    return f'[[rule]]\nwhen = "{when}"\n{demand}\n'


def written(text, name="rules.toml"):
    Path(name).write_text(text)
    return name


def agreed(certificate, head, rules, **more):
    """The verdicts, with those on the rows of an `around` in its place."""
    Path("proof.cert").write_bytes(serialise(certificate))
    certify.export(head, "model.npz")
    code, report = reported("proof.cert", "model.npz", "--rules", rules)
    try:
        checked = certify.check("proof.cert", head, rules=rules, jobs=1, **more).rules
    except certify.Rejected:
        assert code == 1 and REJECTED in report, report
        return REJECTED
    assert "rules" in report, report
    assert [x["name"] for x in report["rules"]] == [x.name for x in checked]
    verdicts = [x.verdict for x in checked]
    assert [x["verdict"] for x in report["rules"]] == verdicts
    assert [x.get("rows", []) for x in report["rules"]] == [list(x.rows or ()) for x in checked]
    assert code == (1 if "broken" in verdicts else 3 if "undecided" in verdicts else 0)
    return [verdict for x in checked for verdict in x.rows or [x.verdict]]


def proved(head, rules, **more):
    return certify.prove(head, rules=rules, jobs=1, **more).certificate


def with_evidence(head, rules, *items):
    return agreed(Certificate(state(head, rules=rules), Evidence.of(items)), head, rules)


def test_conditions():
    verdicts = {
        "age > 70": "holds",
        "age >= 70": "broken",
        "age >= 61 & smoker in ['former', 'current']": "holds",
        "age >= 61 and not (smoker == 'current' or 'former' == smoker)": "broken",
        "~(age <= 50 | smoker not in ('current',))": "holds",
        "not 18 <= age <= 70": "holds",
        "age == 71 or age in [80, 8_5]": "holds",
        "69 < age and age != 70": "holds",
        "(age - 60) * 2 >= `body weight` / 2": "broken",
        "age - 20 == .5 * `body weight` and `body weight` > 1e2": "holds",
    }
    rules = written(INPUTS + "".join(rule(when, "never = 'low'") for when in verdicts))
    assert agreed(proved(risk(), rules), risk(), rules) == list(verdicts.values())


def test_tables_give_ranges_and_rows():
    written(PEOPLE, "people.csv")
    written(
        "id,age,body weight,smoker\n1,72,60,never\n2,80,NA,never\n3,75,<NA>,never\n", "train.csv"
    )
    smoker = '[inputs]\nsmoker = { one_of = ["never", "former", "current"] }\n'
    rules = written(f'data = "train.csv"\n{smoker}[[rule]]\nalways = ["high"]\n{AROUND}')
    verdicts = agreed(proved(risk(), rules), risk(), rules)
    assert verdicts == ["holds", "holds", "broken", "holds", "broken"]


def lowest():
    return model((1,), Dense(np.array([[0.0], [1]]), np.array([0, -0.25])), Pick(least=True))


def one_sigmoid():
    return model((1,), Dense(np.array([[1.0]]), np.array([-0.25])), Activation("sigmoid"))


@pytest.mark.parametrize(
    ("head", "more", "verdicts"),
    [
        (line, {}, ["holds", "broken"]),
        (line, {"precision": "fp32"}, ["undecided", "broken"]),
        (lowest, {}, ["broken", "holds"]),
        (one_sigmoid, {}, ["broken", "holds"]),
    ],
)
def test_other_outcomes(head, more, verdicts):
    rules = written(UNIT + rule("x > 0.25") + rule("x < 0"))
    assert agreed(proved(head(), rules, **more), head(), rules, **more) == verdicts


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("rules.toml", "age >= 70", "age >= 69"),
        ("rules.toml", "max = 150", "max = 150.000000000000000000001"),
        ("rules.toml", ", integer = true", ""),
        ("rules.toml", '"low"', '"high"'),
        ("rules.toml", "body weight", "body_weight"),
        ("rules.toml", AROUND, ""),
        ("people.csv", "80.5", "80.6"),
    ],
)
def test_the_users_file_decides_what_is_proved(file, old, new):
    written(PEOPLE, "people.csv")
    rules = written(TOML + AROUND.replace("99", "1"))
    certificate = proved(risk(), rules)
    assert agreed(certificate, risk(), rules)[0] == "holds"
    old = old.replace("99", "1")
    assert old in Path(file).read_text()
    written(Path(file).read_text().replace(old, new), file)
    assert agreed(certificate, risk(), rules) == REJECTED


def test_labels_are_bound_and_the_rules_are_needed():
    rules = written(TOML)
    certificate = proved(risk(), rules)
    assert agreed(certificate, risk(("high", "low")), rules) == REJECTED
    code, report = reported("proof.cert", "model.npz")
    assert code == 2 and "--rules" in report["unreadable"]
    assert (
        agreed(certify.prove(risk(), certify.InputBox(0, 1)).certificate, risk(), rules) == REJECTED
    )


@pytest.mark.parametrize(
    ("tenths", "answer"),
    [
        ((700, 801, 10, 0, 0), ["broken"]),
        ((710, 801, 10, 0, 0), REJECTED),
        ((305, 801, 10, 0, 0), REJECTED),
        ((170, 801, 10, 0, 0), REJECTED),
        ((300, 801, 5, 5, 0), REJECTED),
        ((300, 801, 10, 10, 0), REJECTED),
        ((300, 801, 0, 0, 0), REJECTED),
        ((300, 800, 10, 0, 0), REJECTED),
        ((300, 1400, 10, 0, 0), REJECTED),
    ],
)
def test_witnesses(tenths, answer):
    rules = written(INPUTS + rule("`body weight` > 80 and `body weight` <= age + 100"))
    assert with_evidence(risk(), rules, Witness(0, tenths, 10)) == answer


def three():
    """Class 1 is always below class 0, and class 2 beats it for x > 0."""
    return model((1,), Dense(np.array([[0.0], [0], [1]]), np.array([0.0, -1, 0])))


@pytest.mark.parametrize(
    ("head", "true", "false"),
    [
        (line, UNIT + rule("x > 0.25"), UNIT + rule("x >= 0.25")),
        (line, UNIT.replace("}", ", integer = true }") + rule("x >= 0.1"), UNIT + rule("x >= 0.1")),
        (risk, INPUTS + rule("age > 60 and smoker != 'never'"), INPUTS + rule("age > 60")),
        (three, *(UNIT + rule(when, "always = 0") for when in ("x < 0", "x < 1"))),
    ],
)
def test_a_tree_for_a_true_rule_does_not_prove_a_false_one(head, true, false):
    [tree] = proved(head(), written(true)).evidence.items
    assert with_evidence(head(), written(true), tree) == ["holds"]
    assert with_evidence(head(), written(false), tree) == REJECTED


@pytest.mark.parametrize(
    "item", [Refutation(0, (0,), (1,)), WitnessBlock(np.array([0]), np.array([[0.5]]))]
)
def test_no_other_evidence_applies(item):
    assert with_evidence(three(), written(UNIT + rule("x < 1", "always = 0")), item) == REJECTED


def test_a_claim_that_is_left_out_is_undecided():
    rules = written(INPUTS + rule("age > 70 or smoker == 'current' and age > 50"))
    whole, first = proved(risk(), rules), np.array([0])
    part = Certificate(replace(whole.statement, claims=first), whole.evidence.about(first))
    assert agreed(part, risk(), rules) == ["undecided"]
    assert agreed(whole, risk(), rules) == ["holds"]
    chosen = second_checker.check(
        Path("proof.cert"), Path("model.npz"), None, [0], None, Path(rules)
    )
    assert chosen["rules"][0]["verdict"] == "undecided"


def doubling():
    text = '<ir_version: 8, opset_import: ["": 17]> n (float[1] x) => (float[1] y) <float c = {2}>'
    onnx.save(onnx.parser.parse_model(text + "{ y = Mul(x, c) }"), "n.onnx")
    return certify.load("n.onnx", raw_output=True)


def query(assertion, kind="real"):
    ports = f"(declare-input X {kind} [1]) (declare-output Y {kind} [1])"
    box = "(assert (>= X[0] 0)) ; a comment\n(assert (<= X [ 0 ] 1))"
    return written(f"(declare-network N {ports}) {box} (assert {assertion})", "q.vnnlib")


@pytest.mark.parametrize(
    ("assertion", "kind", "verdict"),
    [
        ("(>= Y[0] 2)", "real", "broken"),
        ("(> Y[0] 2)", "real", "holds"),
        ("(> Y[0] 2.1)", "float32", "holds"),
        ("(and (<= X[0] 0.1) (>= Y[0] 0.20000000000000000001))", "real", "holds"),
        ("(and (or (<= X[0] 0.25) (>= X[0] 0.75)) (== Y[0] 1))", "real", "holds"),
        ("(!= Y[0] (- (* 4 X[0]) X[0] (- X[0])))", "real", "broken"),
        ("(>= X[0] 2)", "real", "holds"),
    ],
)
def test_vnnlib(assertion, kind, verdict):
    head = doubling()
    certificate = proved(head, query(assertion, kind))
    assert agreed(certificate, head, "q.vnnlib") == [verdict]
    assert agreed(certificate, head, query("(>= Y[0] 1)", kind)) == REJECTED


def test_vnnlib_of_version_1_gzipped():
    text = "(declare-const Y_0 Real)(declare-const X_0 Real)"
    text += "(assert (and (<= X_0 1) (>= X_0 -.5)))(assert (<= Y_0 -1.5))"
    Path("q.vnnlib.gz").write_bytes(gzip.compress(text.encode()))
    head = doubling()
    assert agreed(proved(head, "q.vnnlib.gz"), head, "q.vnnlib.gz") == ["holds"]
