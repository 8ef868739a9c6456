"""Rules in the raw columns of a scikit-learn pipeline: live, as ONNX and as an export."""

import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import certify

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RANDOM.integers(18, 91, 300),
        "smoker": RANDOM.choice(["never", "former", "current"], 300),
        "note": "left out",
        "body weight": RANDOM.uniform(40, 150, 300).astype("f4"),
        "zone": RANDOM.integers(1, 4, 300),
    }
)
RISK = np.where(ROWS.age + 30 * (ROWS.smoker == "current") > 70, "high", "low")
RULES = [
    {"when": "age >= 70 and smoker == 'current'", "never": "low"},
    {"when": "age >= 55 and zone in [2, 3] and `body weight` > 100", "never": "low"},
    {"when": "age <= 50 and smoker != 'current'", "always": "low"},
]


def fitted(classifier, rows, numbers, categories, **encoding):
    steps = [("a", StandardScaler(), numbers), ("b", OneHotEncoder(**encoding), categories)]
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(ColumnTransformer(steps), classifier).fit(rows, RISK)


def in_form(form, pipeline, rows, folder):
    if form == "onnx":
        with warnings.catch_warnings(action="ignore"):
            onnx.save(to_onnx(pipeline, rows[:1]), folder / "model.onnx")
        return certify.load(folder / "model.onnx")
    if form == "export":
        certify.export(certify.load(pipeline), folder / "model.npz")
        return certify.load(folder / "model.npz")
    return certify.load(pipeline)


@pytest.fixture(scope="module", params=["mlp", "linear"])
def pipeline(request):
    if request.param == "linear":
        return fitted(
            LogisticRegression(), ROWS, ["age", "body weight"], ["smoker", "zone"], drop="first"
        )
    classifier = MLPClassifier((6,), solver="lbfgs", alpha=1.0, max_iter=100, random_state=0)
    return fitted(classifier, ROWS, ["body weight", "age"], ["zone", "smoker"])


@pytest.mark.parametrize("form", ["live", "onnx", "export"])
def test_raw_columns(pipeline, form, tmp_path):
    head, near = in_form(form, pipeline, ROWS, tmp_path), ROWS[:12]
    around = {"around": near[sorted(ROWS)], "within": {"age": 8}}
    inputs = {"age": {"integer": True}}
    rules = {"data": ROWS[sorted(ROWS)], "inputs": inputs, "rule": [*RULES, around]}
    result = certify.check(certify.prove(head, rules=rules, jobs=1), head, rules=rules)
    assert [rule.verdict for rule in result.rules] == ["holds", "broken", "holds", "broken"]
    assert form == "export" or head.graph.self_test.note.startswith("the whole model agrees")

    [example] = result.rules[1].counterexamples
    row = pd.DataFrame([dict(example.inputs)]).astype({"zone": int} if form == "export" else {})
    assert len(row.query(RULES[1]["when"])) == 1 and pipeline.predict(row) == ["low"]
    assert example.replay.confirmed is (None if form == "export" else True)

    moved = [pipeline.predict(near.assign(age=near.age + step)) for step in range(-8, 9)]
    stable = (np.array(moved) == pipeline.predict(near)).all(axis=0)
    assert [verdict == "holds" for verdict in result.rules[3].rows] == stable.tolist()


@pytest.mark.parametrize("form", ["live", "onnx", "export"])
def test_a_plain_box_cannot_describe_categories(pipeline, form, tmp_path):
    with pytest.raises(certify.InputError, match=r"one-hot.*--rules"):
        certify.prove(in_form(form, pipeline, ROWS, tmp_path), certify.InputBox(0, 1))


def test_one_of_may_list_fewer_of_the_encoders_categories(pipeline):
    rules = {"data": ROWS, "inputs": {"smoker": {"one_of": ["current"]}}, "rule": RULES[1:2]}
    assert certify.prove(pipeline, rules=rules, jobs=1).rules[0].verdict == "holds"


def test_a_column_of_integers_in_onnx_is_whole(pipeline, tmp_path):
    rules = {"data": ROWS, "rule": [{"when": "30 < age < 31", "never": "low"}]}
    with pytest.raises(certify.InputError, match="no input meets"):
        certify.prove(in_form("onnx", pipeline, ROWS, tmp_path), rules=rules)


@pytest.mark.parametrize("form", ["live", "onnx"])
def test_an_array_has_its_columns_in_order(form, tmp_path):
    rows = np.column_stack([5 * (ROWS.smoker == "current"), ROWS.age]).astype("f4")
    head = in_form(form, fitted(LogisticRegression(), rows, [1], [0]), rows, tmp_path)
    inputs = {"packs": {}, "age": {"min": 18, "max": 90}}
    rules = [{"when": f"age > 55 and packs == {k}", "always": "high"} for k in (5, 0)]
    kept, broken = certify.prove(head, rules={"inputs": inputs, "rule": rules}, jobs=1).rules
    assert kept.verdict == "holds" and float(broken.inputs["packs"]) == 0
    assert broken.counterexamples[0].replay.confirmed


@pytest.mark.parametrize("first", [StandardScaler(), SimpleImputer()])
def test_named_numbers_without_a_column_transformer(first, tmp_path):
    rows = ROWS[["body weight", "age"]].astype("f4")
    model = make_pipeline(first, LogisticRegression()).fit(rows, RISK)
    head = in_form("onnx", model, rows, tmp_path)
    rules = [{"when": f"age > {age}", "always": "high"} for age in (85, 30)]
    kept, broken = certify.prove(head, rules={"data": ROWS, "rule": rules}, jobs=1).rules
    assert kept.verdict == "holds" and broken.counterexamples[0].replay.confirmed
    assert model.predict(pd.DataFrame([broken.inputs])) == ["low"]


def test_dummy_columns_are_joined_by_name():
    rows = pd.get_dummies(ROWS[["smoker", "age"]], dtype=float)
    rows = rows[["smoker_never", "age", "smoker_current", "smoker_former"]]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, RISK)
    inputs = {"smoker": {"one_of": ["current", "never", "former"]}}
    when = "age > 55 and smoker != 'former'"
    rules = {"data": rows, "inputs": inputs, "rule": [RULES[0], {"when": when, "never": "low"}]}
    kept, broken = certify.prove(model, rules=rules, jobs=1).rules
    assert kept.verdict == "holds" and broken.inputs["smoker"] == "never" and broken.point[0] == 1


@pytest.mark.parametrize("form", ["live", "onnx"])
def test_a_column_of_truth_values_that_is_passed_through(form, tmp_path):
    rows = ROWS[["age", "zone"]].assign(smokes=ROWS.smoker == "current")
    columns = ColumnTransformer([("a", StandardScaler(), ["age"])], remainder="passthrough")
    head = in_form(
        form, make_pipeline(columns, LogisticRegression()).fit(rows, RISK), rows, tmp_path
    )
    rules = [{"when": f"age > 55 and smokes == {x}", "always": "high"} for x in (True, False)]
    kept, broken = certify.prove(head, rules={"data": rows, "rule": rules}, jobs=1).rules
    assert kept.verdict == "holds" and broken.counterexamples[0].replay.confirmed
