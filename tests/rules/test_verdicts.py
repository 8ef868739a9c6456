"""What rules mean, on models whose answers are plain."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import certify
from certify.model.operators import Activation, Dense, Pick
from tests.network.networks import model
from tests.rules.models import INPUTS, decided, line, risk

UNIT = {"x": {"min": -1, "max": 1}}


@pytest.mark.parametrize(
    ("when", "verdict"),
    [
        ("age > 70", "holds"),
        ("age >= 70", "broken"),  # by a tie
        ("age >= 70.01", "holds"),
        ("age >= 61 and smoker != 'never'", "holds"),
        ("age >= 61 & smoker in ['former', \"current\"]", "holds"),
        ("age >= 61 and not (smoker == 'current' or 'former' == smoker)", "broken"),
        ("~(age <= 50 | smoker not in ('current',))", "holds"),
        ("not 18 <= age <= 70", "holds"),
        ("age == 71 or age in [80, 85]", "holds"),
        ("69 < age and age != 70", "holds"),
        ("2 * age - `body weight` / 2 >= 121", "holds"),
        ("(age - 60) * 2 >= `body weight` / 2", "broken"),
        ("age - 20 == 0.5 * `body weight` and `body weight` > 100", "holds"),
        ("age - 20 == 0.5 * `body weight` and `body weight` >= 100", "broken"),
    ],
)
def test_conditions(when, verdict):
    never, always = decided(risk(), {"when": when, "never": "low"}, {"when": when, "always": [1]})
    assert never.verdict == always.verdict == verdict
    if verdict == "broken":
        assert len(pd.DataFrame([never.inputs]).query(when)) == 1


@pytest.mark.parametrize(
    ("when", "verdict"),
    [
        ("x > 0.25", "holds"),
        ("x >= 0.25", "broken"),
        ("x >= 0.25000000000000000000000001", "holds"),
        ("x >= 0.24999999999999999999999999", "broken"),
        ("x == 0.1", "broken"),
        ("3 * x == 1", "holds"),
    ],
)
def test_a_decimal_means_that_decimal(when, verdict):
    [rule] = decided(line(), {"when": when, "never": 0}, inputs=UNIT)
    assert rule.verdict == verdict
    assert when != "x == 0.1" or rule.point == (Fraction(1, 10),)


def test_assumptions_and_fewer_categories_narrow_every_rule():
    rule = {"when": "age >= 61", "never": "low"}
    assert decided(risk(), rule)[0].inputs["smoker"] == "never"
    assert decided(risk(), rule, assume="smoker != 'never' or age > 80")[0].verdict == "holds"


def test_data_gives_the_names_their_order_and_the_ranges():
    table = {"id": [7, 8], "age": [72, 80], "kg": [60, np.nan], "smoker": "never", "risk": "high"}
    inputs = {"smoker": INPUTS["smoker"]}
    rule, data = {"never": "low"}, pd.DataFrame(table)
    assert decided(risk(), rule, inputs=inputs, data=data)[0].verdict == "holds"
    [wider] = decided(risk(), rule, inputs=inputs | {"age": {"min": 70}}, data=data)
    assert wider.inputs == {"age": 70, "kg": 60, "smoker": "never"}


def test_around_counts_rows_and_finds_columns_by_name():
    rows = [("never", 67, 80), ("never", 68, 80), ("current", 53, 80), ("former", 60, 80)]
    table = pd.DataFrame(rows, columns=["smoker", "age", "body weight"])
    [rule] = decided(risk(), {"around": table, "within": {"age": 2.9, "body weight": 99}})
    assert rule.rows == ("holds", "broken", "holds", "broken")
    assert rule.counts == {"stable": 2, "broken": 2, "undecided": 0}
    assert [x.row for x in rule.counterexamples] == [1, 3]
    assert (rule.verdict, rule.inputs["age"], rule.inputs["smoker"]) == ("broken", 70, "never")


def test_around_keeps_to_the_declared_ranges_and_needs_none():
    rule = {"around": [[0.5]], "within": 0.3}
    assert decided(line(), rule, inputs={})[0].verdict == "broken"
    assert decided(line(), rule, inputs={"x": {"min": 0.3}})[0].verdict == "holds"


def test_the_predicted_class_is_exact(tmp_path):
    (tmp_path / "rows.csv").write_text("0.25\n0.2500000000000000000001\n0.2499999999999999999999\n")
    [rule] = decided(line(), {"around": tmp_path / "rows.csv", "within": 0}, inputs={})
    assert rule.rows == ("broken", "holds", "holds")


def test_a_model_that_picks_its_lowest_score():
    head = model((1,), Dense(np.array([[0.0], [1]]), np.zeros(2)), Pick(least=True))
    rules = [{"when": "x > 0", "always": k} for k in (0, 1)]
    assert [x.verdict for x in decided(head, *rules, inputs=UNIT)] == ["holds", "broken"]


def test_one_sigmoid():
    head = model((1,), Dense(np.array([[2.0]]), np.array([-1.0])), Activation("sigmoid"))
    rules = [
        {"when": "x > 0.5", "always": 0},
        {"when": "x >= 0.5", "always": 0},
        {"when": "x < 0.5", "never": 0},
        {"around": [[0.2], [0.45], [0.7]], "within": 0.1},
    ]
    *plain, around = decided(head, *rules, inputs=UNIT)
    assert [x.verdict for x in plain] == ["holds", "broken", "holds"]
    assert around.rows == ("holds", "broken", "holds")


def test_float32_leaves_a_rule_without_room_undecided():
    rules = [{"when": when, "never": 0} for when in ("x > 0.25", "x > 0.26")]
    result = certify.prove(line(), rules={"inputs": UNIT, "rule": rules}, precision="fp32", jobs=1)
    assert [x.verdict for x in result.rules] == ["undecided", "holds"]
    assert "rounding" in result.rules[0].reason
