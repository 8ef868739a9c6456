"""Whole networks from the command line, and in long runs."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

from certify import InputBox, InputError, as_cvxpy, check, export, prove
from tests.cases import LOOPBACK
from tests.network.networks import dense_model, random_matrices

# Features: x0, x1, a dead ReLU and the constant 2. Class 2 needs the dead one, and class 3 is
# always behind class 0. Over the unit square, the best margins are 1, 1, -0.25 and -1.
FIRST = np.array([[1, 0, 0], [0, 1, 0], [1, 1, -3], [0, 0, 2.0]])
LAST = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, -0.25], [1, 0, 0, 0, -1]])
BOX = ("--input-lower", 0, "--input-upper", 1)
HARD = dense_model(random_matrices((3, 8, 8, 6), seed=1))


@pytest.fixture
def proved(certify, here):
    export(dense_model([FIRST, LAST]), "net.npz")
    return certify("prove", "net.npz", *BOX, "-o", "c", "--json")


def test_the_statement_is_stored_and_enforced(certify, proved):
    assert proved["unargmaxable"] == [2, 3] and proved["statement"]["domain"]["kind"] == "inputs"
    Path("upper.txt").write_text("1\n1\n")
    said = certify("check", "c", "net.npz", "--input-lower", 0, "--input-upper", "upper.txt")
    assert "inputs in a box from 0 to 1" in said and "2 inputs and 4 ReLU units" in said
    for other in (["--input-lower", 0, "--input-upper", 2], ["--lower", 0], ["--margin", 0]):
        assert "another statement" in certify("check", "c", "net.npz", *other, code=1)
    assert certify("prove", "net.npz", "-o", "head", "--json")["unargmaxable"] == [3]
    assert "another statement" in certify("check", "head", "net.npz", *BOX, code=1)


def test_gates(certify, proved):
    Path("allowed.txt").write_text("2\n3\n")
    assert "FAILED" in certify("check", "c", "net.npz", *BOX, "--fail-on-unargmaxable", code=1)
    assert "passed" in certify("check", "c", "net.npz", *BOX, "--allow", "allowed.txt")
    assert "another statement" in certify("check", "c", "net.npz", "--allow", "allowed.txt", code=1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--input-lower", 0], "give both"),
        (["--input-lower", 0, "--input-upper", "inf"], "finite"),
        (["--input-lower", 1, "--input-upper", 0], "empty"),
        (["--input-lower", 0, "--input-upper", "three.txt"], "3 numbers for 2 inputs"),
        ([*BOX, "--radius", 1], "different domains"),
        ([*BOX, "--top-k", 2], "top-k"),
        ([*BOX, "--min-probability", 0.5], "probability"),
        ([*BOX, "--precision", "bf16"], "precision"),
        ([*BOX, "--solver", "scs"], "HiGHS"),
        ([*BOX, "--data", "three.txt", "-o", "three.txt"], "also an input"),
    ],
)
def test_bad_flags(certify, here, flags, cause):
    export(dense_model([FIRST, LAST]), "net.npz")
    Path("three.txt").write_text("1\n1\n1\n")
    assert cause in certify("prove", "net.npz", *flags, code=2)


def test_a_network_is_no_convex_problem():
    with pytest.raises(InputError, match="not a convex problem"):
        as_cvxpy(HARD, 0, InputBox(0, 1))


def test_explain_says_where_a_class_is_lost(certify, proved):
    found = certify("explain", "c", "net.npz", "--json")
    assert [entry["buried_by"] for entry in found["classes"]] == ["layers", "head"]
    assert found["constant_features"] == [{"feature": 2, "value": 0}, {"feature": 3, "value": 2}]
    said = certify("explain", "c", "net.npz")
    assert "1 feature always 0 (2)" in said and "The head alone buries it" in said


def test_a_feature_that_sampling_takes_for_dead_is_not_called_constant(certify, here):
    sliver = np.array([[1, -0.3], [-1, 0.3], [0, 1.0]]), np.array([[-1, -1, 1e-9, 0]])
    export(dense_model([*sliver, np.array([[1.0, 0], [0, 1]])]), "net.npz")
    certify("prove", "net.npz", *BOX, "-o", "c")
    found = certify("explain", "c", "net.npz", "--json")
    assert found["constant_features"] == found["perhaps_constant_features"] == []


def test_explain_saves_inputs(certify, proved):
    found = certify(
        "explain", "c", "net.npz", "--classes", "0-2", "--save-input", "x.npy", "--json"
    )
    points = [list(map(Fraction, entry["point"])) for entry in found["classes"][:2]]
    assert np.load("x.npy").dtype == np.float32 and np.load("x.npy").tolist() == points
    assert "name one" in certify("explain", "c", "net.npz", "--save-input", "y.npy", code=2)
    assert "also an input" in certify("explain", "c", "net.npz", "--save-input", "c", code=2)


def test_refined_margins_come_with_certificates(certify, proved):
    found = certify("explain", "c", "net.npz", "--classes", "0-3", "--save-bounds", "b", "--json")
    for entry, best in zip(found["classes"], (1, 1, -0.25, -1), strict=True):
        assert (
            best - 0.02 < entry["margin"]["lower"] < best <= entry["margin"]["upper"] < best + 0.02
        )
    for k in range(4):
        assert check(f"b/{k}-margin-lower.cert", "net.npz").argmaxable == (k,)
        assert check(f"b/{k}-margin-upper.cert", "net.npz").unargmaxable == (k,)


def test_the_three_answers_are_shown(certify, proved):
    np.save("rows.npy", [[0.9, 0.1], [2, 2]])
    said = certify("check", "c", "net.npz", "--data", "rows.npy")
    assert "1 seen in the data, 1 possible but never seen, 2 impossible (2 rows, of which 1" in said
    found = certify("report", "c", "net.npz", "--data", "rows.npy", "-o", "r.html", "--json")
    expected = {"rows": 2, "outside": 1, "seen": [0], "never_seen": [1], "impossible": [2, 3]}
    assert found["data"] == expected and "possible but never seen" in Path("r.html").read_text()
    assert "never seen in the data" in certify("explain", "c", "net.npz", "--data", "rows.npy")


def test_dask(tmp_path):
    export(HARD, path := tmp_path / "net.npz")
    expected = prove(HARD, InputBox(-1, 1)).unargmaxable
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
    ):
        for source in (path, HARD):
            result = prove(source, InputBox(-1, 1), client=client, progress=lambda *_: None)
            checked = check(result, source, client=client)
            assert (checked.unargmaxable, checked.undecided) == (expected, ())
