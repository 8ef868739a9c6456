"""Each mistake in a rule file gets a sentence that says where it is."""

import pandas as pd
import pytest

import certify
from certify.model.operators import Dense
from tests.network.networks import model
from tests.rules.models import INPUTS, TOML, risk


def refusal(rule, head=None, **document):
    rules = {"inputs": INPUTS, "rule": [{"name": "mine", **rule}], **document}
    with pytest.raises(certify.InputError) as error:
        certify.prove(head or risk(), rules=rules, jobs=1)
    return str(error.value)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("agee > 3", "no input is named 'agee'; did you mean 'age'?"),
        ("`Body Weight` > 3", "did you mean 'body weight'?"),
        ("smoker == 'curent'", "no category 'curent'; did you mean 'current'?"),
        ("smoker == current", "'current' is not a category in quotes"),
        ("smoker > 1", "compare it with ==, != or in"),
        ("age == 'old'", "'old' is text"),
        ("age >=", "syntax"),
        ("", "syntax"),
        ("age = 3", "write =="),
        ("age > 3 AND age < 40", "in lower case"),
        ("age > 3 && age < 40", "as words"),
        ("body weight > 3", "`backticks`"),
        ("`body weight > 3", "not closed"),
        ("age > 30 # and age < 40", "'#' has no meaning"),
        ("age", "'age' is not a comparison"),
        ("age in 3", "not a list"),
        ("age * `body weight` > 3", "'age * `body weight`' is not linear"),
        ("age / `body weight` > 3", "not linear"),
        ("age ** 2 > 3", "not linear"),
        ("__import__('os').getcwd() > 3", "not linear"),
        ("age / (1 - 1) > 3", "divides by zero"),
        ("age > 1e999999999", "over the limit"),
        ("age > 1e9999999999999999999999", "over the limit"),
        ("not " * 5000 + "age > 1", "too long"),
        (" and ".join(f"(age < {k} or age > {k})" for k in range(40)), "limit of 16,384 cases"),
        ("age > 90", "no input meets"),
        ("30 < age < 31", "no input meets"),
        ("smoker == 'never' and smoker == 'former'", "no input meets"),
        ("smoker not in ['never', 'former', 'current']", "no input meets"),
        ("`body weight` > 150", "no input meets"),
        ("age - `body weight` > 50", "no input meets"),
        ("2 * age - `body weight` == 1 and 100 <= `body weight` < 101", "no input meets"),
        (7, "must be text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_conditions(when, cause):
    said = refusal({"when": when, "never": "low"})
    assert cause in said and "the rule 'mine'" in said


ROW = {"age": [30], "body weight": [60], "smoker": ["never"]}


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"never": "lo"}, "did you mean 'low'?"),
        ({"never": 2}, "out of range"),
        ({"never": []}, "names no class"),
        ({"never": 0.5}, "neither a label nor an index"),
        ({"always": ["low", "high"]}, "every class"),
        ({"nevr": 0}, "did you mean 'never'?"),
        ({"never": 0, "always": 1}, "just one of"),
        ({"never": 0, "within": 1}, "within needs around"),
        ({"around": "missing.csv", "within": 1}, "no such file"),
        ({"around": 3, "within": 1}, "must be a file"),
        ({"around": [[1, 2]], "within": 1}, "not 3 columns"),
        ({"around": pd.DataFrame(ROW)}, "needs within"),
        ({"around": pd.DataFrame(ROW), "within": -1}, "negative"),
        ({"around": pd.DataFrame(ROW), "within": "1"}, "not a number"),
        ({"around": pd.DataFrame(ROW), "within": {"ag": 1}}, "did you mean 'age'?"),
        ({"around": pd.DataFrame(ROW), "within": {"smoker": 1}}, "categories"),
        ({"around": pd.DataFrame(ROW).rename(columns={"age": "Age"}), "within": 1}, "'Age'"),
        ({"around": pd.DataFrame(ROW | {"age": [95]}), "within": 1}, "line 1: 'age' is 95"),
        ({"around": pd.DataFrame(ROW | {"age": [30.5]}), "within": 1}, "'age' is 30.5"),
        ({"around": pd.DataFrame(ROW | {"age": [None]}), "within": 1}, "line 1"),
        ({"around": pd.DataFrame(ROW | {"smoker": ["no"]}), "within": 1}, "no category 'no'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rules(rule, cause):
    said = refusal(rule)
    assert cause in said and "the rule 'mine'" in said


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"inputs": INPUTS | {"age": {"min": 1}}}, "'mine': the input 'age' has no upper bound"),
        ({"inputs": INPUTS | {"age": {"min": 2, "max": 1}}}, "'age': its min is above its max"),
        ({"inputs": INPUTS | {"age": {"min": 1, "max": float("inf")}}}, "not a finite number"),
        ({"inputs": INPUTS | {"age": {"min": 1, "max": 1e300}}}, "beyond"),
        ({"inputs": INPUTS | {"age": {"maxi": 1}}}, "did you mean 'max'?"),
        ({"inputs": INPUTS | {"age": [18, 90]}}, "'age': it must be a table"),
        ({"inputs": INPUTS | {"age": {"integer": "no"}}}, "true or false"),
        ({"inputs": INPUTS | {"smoker": {"one_of": "abc"}}}, "must be a list"),
        ({"inputs": INPUTS | {"height": {}}}, "gives 6 inputs"),
        ({"data": pd.DataFrame(ROW).rename(columns={"age": "aeg"})}, "did you mean 'aeg'?"),
        ({"assume": ["agee > 1"]}, "assume: no input is named 'agee'"),
        ({"assume": "age > 100"}, "no input meets"),
        ({"rules": []}, "did you mean 'rule'?"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_documents(document, cause):
    assert cause in refusal({"never": 0}, **document)


def test_a_row_must_meet_the_assumptions():
    rule = {"around": pd.DataFrame(ROW), "within": 5}
    assert "does not meet the assumption 'age > 31'" in refusal(rule, assume="age > 31")


def test_an_input_that_is_named_like_the_labels():
    head = model((2,), Dense([[0.0, 1], [0, 0]], [0, 5]))
    data = pd.DataFrame({"x": [0, 5], "y": [0, 9], "cluster": [0, 1]})
    assert "'y' between two inputs" in refusal({"never": 0}, head, inputs={}, data=data)
    data = data.rename(columns={"cluster": "label"})
    rules = {"data": data, "inputs": {"y": {}}, "rule": [{"never": 0}]}
    assert certify.prove(head, rules=rules, jobs=1).rules[0].verdict == "broken"


def test_an_index_that_could_be_a_label():
    assert 'write one as "1"' in refusal({"never": 1}, risk(("1", "2")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TOML.replace('"low"', "low"), r"rules.toml is not valid TOML.*line 10"),
        (TOML.split("[[rule]]")[0], "it has no rules"),
        (TOML + TOML[TOML.index("[[rule]]") :], "the same name"),
        (TOML + "assume = 'age > 1'", "'Old smokers': there is no key 'assume'"),
        ("", "empty"),
    ],
    ids=["syntax", "no rules", "twice", "misplaced", "empty"],
)
def test_files(text, cause, tmp_path):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(certify.InputError, match=cause):
        certify.prove(risk(), rules=tmp_path / "rules.toml")
