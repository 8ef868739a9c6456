"""Names in bounds and data, and labels, are matched with the model's, and never dropped."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import certify as package
from certify.model.operators import Dense
from certify.pipeline.asking import state
from tests.network.networks import model

ROWS = pd.DataFrame({"weight": [1.0, 2, 3, 4], "age": [10.0, 40, 20, 30]})
LOWER, UPPER = [1, 10], [4, 40]


@pytest.fixture
def named(here):
    head = package.load(LogisticRegression().fit(ROWS, [0, 0, 1, 1]))
    package.export(head, "named.npz")
    package.export(model((2,), Dense(np.eye(2), np.zeros(2))), "unnamed.npz")
    (here / "head.csv").write_text("weight,age,bias\n1.5,0,0\n0,1.5,0\n")
    return head


def bounds(certify, source, prefix, lower, upper, code=0):
    for name, text in (("lower.csv", lower), ("upper.csv", upper)):
        Path(name).write_text(text)
    flags = f"--{prefix}lower", "lower.csv", f"--{prefix}upper", "upper.csv"
    found = certify("prove", source, *flags, *["--json"] * (not code), code=code)
    return found if code else [found["statement"]["domain"][x] for x in ("lower", "upper")]


@pytest.mark.parametrize(("source", "prefix"), [("named.npz", "input-"), ("head.csv", "")])
@pytest.mark.parametrize(
    "texts",
    [
        ["age,weight\n10,1\n", "weight,age\n4,40\n"],
        ["feature,least\nage,10\nweight,1\n", ROWS.max().to_csv()],
        ["unit,max,feature,min\n3,40,age,10\n5,4,weight,1\n"] * 2,
        [ROWS[["age", "weight"]].describe().to_csv()] * 2,
        [ROWS[["age", "weight"]].describe().T.to_csv()] * 2,
    ],
)
def test_files_are_put_in_the_models_order(certify, named, source, prefix, texts):
    assert bounds(certify, source, prefix, *texts) == [LOWER, UPPER]


@pytest.mark.parametrize(
    ("source", "lower", "cause"),
    [
        ("named.npz", "aeg,weight\n10,1\n", "is 'aeg' a misspelling"),
        ("named.npz", "age,age\n10,1\n", "twice"),
        ("named.npz", "name,upper\nage,10\nweight,1\n", "the other bound"),
        ("unnamed.npz", "age,weight\n1,1\n", "has 'age' where the upper has 'weight'"),
    ],
)
def test_names_that_do_not_match(certify, named, source, lower, cause):
    assert cause in bounds(certify, source, "input-", lower, "weight,age\n4,40\n", code=2)


@pytest.mark.parametrize("kind", [package.InputBox, package.Box])
def test_series(named, kind):
    rows = ROWS[["age", "weight"]]
    assert state(named, kind(rows.min(), rows.max())).domain == kind(LOWER, UPPER)
    with pytest.raises(package.InputError, match="another order"):
        kind(rows.min(), ROWS.max())


def test_names_that_cannot_be_matched_get_a_warning(named):
    result = package.prove("unnamed.npz", package.InputBox(ROWS.min(), ROWS.max()))
    assert "in the order given: weight, age" in result.warnings[0]


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("domain", [None, package.InputBox(0, 50)])
@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_data_is_put_in_the_models_order(here, steps, domain, as_file):
    labels = [0, 0, 1, 1]
    fitted = make_pipeline(*steps, LogisticRegression(C=100)).fit(ROWS, labels)

    def passes(rows):
        rows.assign(label=labels).to_csv("rows.csv", index=False)
        data = "rows.csv" if as_file else (rows, labels)
        return package.prove(fitted, domain, data=data, min_recall=1, jobs=1).passed

    assert passes(ROWS[["age", "weight"]])
    assert not passes(ROWS.set_axis(["age", "weight"], axis=1))
    with pytest.raises(package.InputError, match="is 'aeg' a misspelling"):
        passes(ROWS.rename(columns={"age": "aeg"}))


def test_a_gate_notices_labels_that_changed_places():
    def head(*labels):
        return package.Head(np.array([[-1.0], [0], [1]]), np.array([0, -1.0, 0]), labels=labels)

    proof = package.prove(head("cat", "dog", "fox"), jobs=1)
    assert package.check(proof, head("cat", "dog", "fox"), allow="1").passed
    assert package.check(proof, head("Katze", "Hund", "Fuchs"), allow="Hund").passed
    with pytest.raises(package.Rejected, match="labels are in another order"):
        package.check(proof, head("dog", "cat", "fox"), allow="1")
    assert "another order" in package.check(proof, head("dog", "cat", "fox")).warnings[0]


@pytest.mark.parametrize("text", ["1,,,,\n,1,,,\n", "1\n,1\n,,1\n", "a,b,c,d,e\n1,,1,,\n"])
def test_blank_cells_do_not_shift_a_matrix(certify, here, text):
    (here / "sets.csv").write_text(text)
    assert "a cell is blank" in certify("prove", "five.npz", "--label-sets", "sets.csv", code=2)
