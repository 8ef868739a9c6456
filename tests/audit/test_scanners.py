"""Claims as scanners really write them, and what a grade is a grade of."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from certify import Ball, Head, InputError, Rejected, compare, prove, report
from tests.cases import FIVE

HEAD = Head(FIVE, labels="abcde")
MASK = np.arange(5) == 4


@pytest.fixture(scope="module")
def proof():
    return prove(HEAD, Ball(2))


def is_perfect(graded):
    return (graded.found, graded.errors, graded.precision, graded.recall) == ((4,), 0, 1, 1)


WRITERS = {
    "savetxt": lambda path: np.savetxt(path, [4]),
    "savetxt with a header": lambda path: np.savetxt(path, [4], header="class"),
    "savetxt with a comment": lambda path: np.savetxt(path, [4], header="class 4 is dead"),
    "savetxt of a mask": lambda path: np.savetxt(path, MASK),
    "savetxt of a row": lambda path: np.savetxt(path, MASK[None], fmt="%d"),
    "savetxt with a score": lambda path: np.savetxt(path, [[4, 0.1]], header="class score"),
    "a series": pd.Series([4]).to_csv,
    "a series of booleans": pd.Series(MASK).to_csv,
    "a series of 0 and 1": pd.Series(MASK.astype(int)).to_csv,
    "a part of a series": pd.Series(MASK, name="flagged")[3:].to_csv,
    "a frame": pd.DataFrame({"class": [4], "score": [-0.1]}).to_csv,
    "a frame of verdicts": pd.DataFrame({"score": range(5), "unargmaxable": MASK}).to_csv,
    "a frame of labels": pd.DataFrame({"token": ["e"]}).to_csv,
    "a frame, reset": pd.DataFrame({"class": [4]}).reset_index().to_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_text_from_numpy_and_pandas(proof, tmp_path, name):
    WRITERS[name](tmp_path / "claims")
    assert is_perfect(compare(proof, HEAD, tmp_path / "claims"))


@pytest.mark.parametrize("array", [[4], [4.0], 4, [[4]], MASK, MASK.astype("u1"), MASK[:, None]])
def test_npy_and_npz_files(proof, tmp_path, array):
    np.save(tmp_path / "claims.npy", array)
    np.savez(tmp_path / "claims.npz", scores=np.zeros(5), flagged=array)
    assert all(is_perfect(compare(proof, HEAD, path)) for path in tmp_path.iterdir())


def test_our_own_tables(proof, tmp_path):
    report(proof, HEAD, csv=tmp_path / "report.csv", weakest=1)
    pd.DataFrame(proof.rows()).to_csv(tmp_path / "rows.csv")
    for claims in (*tmp_path.iterdir(), proof.rows(), pd.DataFrame(proof.rows())):
        graded = compare(proof, HEAD, claims)
        assert is_perfect(graded) and not graded.witnesses and not graded.warnings


@pytest.mark.parametrize(
    "claims", [[4], {4}, ["e"], range(4, 5), MASK, list(MASK), np.where(MASK), pd.Series(MASK)]
)
def test_claims_in_memory(proof, claims):
    assert is_perfect(compare(proof, HEAD, claims))


def test_witnesses_in_memory_are_exact(proof):
    points = {"a": proof.witness("a"), 1: np.float32([1, 0]), 2: [Fraction(1, 3), 0]}
    graded = compare(proof, HEAD, [4], witnesses=points)
    [wrong] = graded.invalid_witnesses
    assert (graded.witnesses, wrong.index, wrong.point) == (3, 2, (Fraction(1, 3), 0))
    assert wrong.gap <= 0
    assert {"class": 2, "label": "c", "grade": "invalid witness"} in graded.rows()


def test_zero_and_one_are_indices_unless_they_could_be_a_mask(proof):
    assert compare(proof, HEAD, [0, 1]).false_alarms == (0, 1)
    assert "read as a mask" in compare(proof, HEAD, MASK).warnings[0]
    two = Head([[0], [1]], [0, -9])
    proved = prove(two, Ball(1))
    with pytest.raises(InputError, match="could be a mask or indices"):
        compare(proved, two, [0, 1])
    assert compare(proved, two, [False, True]).errors == 0
    with pytest.raises(InputError, match="neither indices nor a mask"):
        compare(proof, HEAD, np.zeros((5, 2)))


def test_numbers_under_token_could_be_labels(proof):
    with pytest.raises(InputError, match="no column is known to hold the classes"):
        compare(proof, Head(FIVE, labels="43210"), pd.DataFrame({"token": [4]}))


def test_a_huge_margin_does_not_quietly_pass_a_scanner_that_flags_everything(certify, here):
    certify("prove", "five.npz", "--radius", 2, "--margin", 1e9, "-o", "c")
    Path("all").write_text("class\n0\n1\n2\n3\n4\n")
    grading = ["compare", "c", "five.npz", "all"]
    assert "not the usual one: its margin is 1000000000.0" in certify(*grading)
    assert "its margin is" in certify(*grading, "--json")["warnings"][0]
    assert "warning" not in certify(*grading, "--radius", 2, "--margin", 1e9)
    others = ["report", "c", "five.npz", "-o", "r.html"], ["diff", *["c", "five.npz"] * 2]
    for command in (grading, *others):
        assert "its margin is 1000000000.0, not 0" in certify(*command, "--radius", 2, code=1)
    assert not Path("r.html").exists()
    with pytest.raises(Rejected, match="its margin"):
        compare("c", "five.npz", range(5), domain=Ball(2))
