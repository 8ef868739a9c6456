"""Coefficients as R's nnet and statsmodels write them, without the reference class."""

import numpy as np
import pandas as pd
import pytest

from certify import Head, load
from tests.sources.folders import refusal

FULL = Head([[0, 0], [1.5, -2], [0.25, 3]], [0, 0.5, -1])
R = '"","(Intercept)","x","y"\n"dog",0.5,1.5,-2\n"eel",-1,0.25,3\n'
STATSMODELS = ",0,1\nconst,0.5,-1.0\nx,1.5,0.25\ny,-2.0,3.0\n"
BY_ROWS = [
    R,
    R.replace("(Intercept)", "X.Intercept."),  # through data.frame
    R.replace("(Intercept)", " (INTERCEPT) "),
    R.replace(",", ";").replace(".", ","),  # write.csv2
    R.removeprefix('"",').replace(",", " "),  # write.table
    '"(Intercept)","x","y"\n0.5,1.5,-2\n-1,0.25,3\n',
    '"","(Intercept)","x","y"\n"2",0.5,1.5,-2\n"3",-1,0.25,3\n',
    ",const,x1,x2\n0,0.5,1.5,-2.0\n1,-1.0,0.25,3.0\n",
    ",Intercept,x,y\n0,0.5,1.5,-2.0\n1,-1.0,0.25,3.0\n",
]
BY_COLUMNS = [
    STATSMODELS,
    STATSMODELS.replace("const", "Intercept"),  # from a formula
    '"","2","3"\n"(Intercept)",0.5,-1\n"x",1.5,0.25\n"y",-2,3\n',
    ",0,1\nx,1.5,0.25\ny,-2.0,3.0\nconst,0.5,-1.0\n",
    ",0,1\nx,1.5,0.25\nconst,0.5,-1.0\ny,-2.0,3.0\n",
    "          0     1\nconst   0.5 -1.00\nx       1.5  0.25\ny      -2.0  3.00",  # printed
    '"","dog","eel"\n"(Intercept)",0.5,-1\n"x",1.5,0.25\n"y",-2,3\n',
]


@pytest.fixture
def table(tmp_path):
    def write(text):
        (tmp_path / "coef.csv").write_text(text)
        return tmp_path / "coef.csv"

    return write


@pytest.mark.parametrize("text", BY_ROWS + BY_COLUMNS)
def test_one_message_asks_for_all_that_is_needed(text, table):
    path, transpose = table(text), text in BY_COLUMNS
    assert "--reference-class first" in refusal(path)
    assert ("--transpose" in refusal(path)) == transpose
    assert "--reference-class first" in refusal(path, transpose=transpose)
    assert load(path, reference_class="first", transpose=transpose).sha256 == FULL.sha256
    assert "--transpose" in refusal(path, reference_class="first", transpose=not transpose)


def test_last_and_none(table):
    last = load(table(R), reference_class="last")
    assert last.sha256 == Head(FULL.weights[[1, 2, 0]], FULL.bias[[1, 2, 0]]).sha256
    assert last.labels == ("dog", "eel", "(reference)")
    whole = load(table(R), reference_class="none")
    assert whole.sha256 == Head(FULL.weights[1:], FULL.bias[1:]).sha256


def test_labels(table):
    assert load(table(R), reference_class="first").labels == ("(reference)", "dog", "eel")
    assert load(table(R), reference_class="first", labels=[*"abc"]).labels == ("a", "b", "c")
    assert load(table(STATSMODELS), reference_class="first", transpose=True).labels is None


@pytest.mark.parametrize("text", ['"","x"\n"(Intercept)",0.5\n"w",2\n', ",0\nconst,0.5\nw,2.0\n"])
def test_two_classes_are_one_column(text, table):
    assert "--reference-class" in refusal(table(text))
    head = load(table(text), reference_class="first", transpose=True)
    assert head.sha256 == Head([[0], [2]], [0, 0.5]).sha256


def test_a_row_of_zeros_is_the_reference_already(table):
    head = load(table(R.replace('"dog"', '"cat",0,0,0\n"dog"')))
    assert head.sha256 == FULL.sha256
    assert "class 0 is all zeros" in head.origin.warnings[-1]


def test_other_tables_are_not_asked(table):
    assert load(table(R.replace("(Intercept)", "intercept"))).shape == (2, 2)
    assert load(table(R), multi_label=True).shape == (2, 2)
    assert load(table("token,x\nlet,1\nconst,2\nvar,3\n")).shape == (3, 1)
    doubtful = load(table(R.replace("(Intercept)", "Intercept")))
    assert "see --reference-class" in doubtful.origin.warnings[-1]


def test_fits_without_an_intercept_are_doubted_where_their_names_tell(table):
    from_r = load(table('"","x","y"\n"2",1.5,-2\n"3",0.25,3\n'))
    assert "see --reference-class" in from_r.origin.warnings[-1]
    path = table(",0,1\nx1,1.5,0.25\nx2,-2.0,3.0\n")
    assert "pass --transpose and see --reference-class" in load(path).origin.warnings[-1]
    head = load(path, transpose=True, reference_class="first")
    assert np.array_equal(head.weights, FULL.weights)


def test_a_row_of_units_does_not_hide_the_header(table):
    path = table(R.replace('"dog"', ',odds,cm,cm\n"dog"'))
    assert "line 1: this names a bias" in refusal(path, reference_class="first")


@pytest.mark.parametrize("intercept", ["const", "Intercept"])
def test_statsmodels_params_in_memory(intercept):
    params = pd.DataFrame([[0.5, -1], [1.5, 0.25], [-2, 3]], index=[intercept, "x", "y"])
    assert "--transpose" in refusal(params)
    assert "--reference-class first" in refusal(params.T)
    assert load(params, transpose=True, reference_class="first").sha256 == FULL.sha256
    assert load(params.T, reference_class="first").sha256 == FULL.sha256


def test_arrays():
    rows, bias = FULL.weights[1:], FULL.bias[1:]
    assert load(np.array(rows), bias=bias, reference_class="first").sha256 == FULL.sha256
    assert "other than the reference" in refusal(rows, bias=FULL.bias, reference_class="first")
    assert "first, last or none" in refusal(rows, reference_class="0")
    assert "does not apply" in refusal(rows, reference_class="first", multi_label=True)


def test_a_dead_reference_class_is_found_and_checked(certify, here, table):
    path = table('"","(Intercept)","x"\n"b",1,1\n"c",1,-1\n')
    assert "--reference-class" in certify("prove", path, "-o", "c.cert", code=2)
    proved = certify("prove", path, "--reference-class", "first", "-o", "c.cert", "--json")
    assert proved["unargmaxable"] == [0]
    certify("check", "c.cert", path, "--reference-class", "first")
