"""Tables as people save them: the clean file's head, or a message that names the cause."""

import numpy as np
import pytest

from certify.sources import load
from certify.sources.text import read_text
from tests.sources.folders import refusal

ROWS = [[1.5, -2.0], [0.25, 3.0], [-1.0, 0.5]]
NAMES = ("cat", "dog", "café")


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "head.csv").write_bytes(text.encode(encoding))
        return tmp_path / "head.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,3\n-1,0.5\n",
        "1.5\t-2\r\n0.25\t3\r\n-1\t0.5",
        "1.5,-2\r0.25,3\r-1,0.5\r",
        "\n\n1.5, -2\n\n.25, +3e0\n  \n\N{MINUS SIGN}1, 5E-1\n\n",
        "  1.5   -2\n 0.25    3\n   -1  0.5\n",
        "1,5;-2\n0,25;3\n-1;0,5\n",
        '"1,5","-2"\n"0,25","3"\n"-1","0,5"\n',
        "sep=;\nx;y\n1,5;-2\n0,25;3\n-1;0,5\n",
        "# w0 w1\n1.5 -2\n0.25 3\n-1 0.5\n",
        "x,y,\n1.5,-2,\n0.25,3,\n-1,0.5,\n",
    ],
)
def test_forms_that_need_no_remark(text, table):
    head = load(table(text))
    assert (head.weights.tolist(), head.labels, head.origin.warnings) == (ROWS, None, ())


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
def test_labels_and_bias_in_any_encoding(encoding, table):
    head = load(table("Label;x;Bias;y\ncat;1,5;1;-2\ndog;0,25;2;3\ncafé;-1;3;0,5\n", encoding))
    assert (head.weights.tolist(), head.bias.tolist(), head.labels) == (ROWS, [1, 2, 3], NAMES)
    assert bool(head.origin.warnings) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("My head\n1.5,-2\n0.25,3\n-1,0.5\n", "line 1: 'My head' is skipped"),
        ("My head,\nSaved,today\n\nx,y\n1.5,-2\n0.25,3\n-1,0.5\n", "line 2: 'Saved today' is"),
        (",0,1\n0,1.5,-2.0\n1,0.25,3.0\n2,-1.0,0.5\n", "column 1 is read as an index"),
        ('"x","y"\n"1",1.5,-2\n"2",0.25,3\n"3",-1,0.5\n', "column 1 is read as an index"),
        ("class,x,y\n7,1.5,-2\n3,0.25,3\n5,-1,0.5\n", "column 1 is read as an index"),
        ("1.5,-2,cat\n0.25,3,dog\n-1,0.5,eel\n", "column 3 is read as labels"),
        ("name,x,y,note\na,1.5,-2,ok\nb,0.25,3,ok\nc,-1,0.5,ok\n", "column 4 holds text"),
        ("1.5,-2\n,\n0.25,3\n-1,0.5\n", "line 2: skipped"),
        ("1.5,-2,\n0.25,3,\n-1,0.5,\n", "column 3 is skipped"),
        (",,x,y\n,,1.5,-2\n,,0.25,3\n,,-1,0.5\n", "starts in column 3"),
        ("w0,w1,b\n1.5,-2,9\n0.25,3,9\n-1,0.5,9\n", "b is read as the bias"),
        ("a,b\n1.5,-2\n0.25,3\n-1,0.5\n", "b is read as a feature"),
        ("w1,w0\n1.5,-2\n0.25,3\n-1,0.5\n", "the file's order"),
    ],
)
def test_nothing_is_left_out_in_silence(text, remark, table):
    head = load(table(text))
    assert head.weights.tolist() == ROWS
    assert remark in " ".join(head.origin.warnings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3\n4,5\n", "line 2: 1 cell"),
        ("1,2\n\n3,4,5\n4,5\n", "line 3: 3 cells"),
        ("1,2\n3,\n4,5\n", "line 2: a cell is empty"),
        ("1,,2\n3,,4\n", "line 1: a cell is empty"),
        ("1,oops\n3,4\n5,6\n", "line 1: 'oops' is not"),
        ("oops,1\n3,4\n5,6\n", "line 1: 'oops' is not"),
        ("NA,NA\n3,4\n5,6\n", "line 1: 'NA' is not"),
        ("nan,nan\n3,4\n5,6\n", "line 1: 'nan' is not a finite"),
        ("1,2\n3,1e999\n", "line 2: '1e999' is not a finite"),
        ("1,2\n3,1_0\n", "line 2: '1_0' is not"),
        ("5%,2\n7%,1\n", "line 1: '5%' is not"),
        ("1,234;2\n3;4\n", "could be 1.234 or 1234"),
        ("1,5;2\n3.5;4\n", "one decimal mark"),
        (",2,3\nx,1,2\ny,3,4\n", "--label-column, and --header if line 1 is one"),
        ("x,y\n", "no rows of numbers"),
        ("x,y,z\n1,2\n3,4\n", "'z' has no numbers"),
        ("x,bias\nm,m\n1,2\n3,4\n", "line 1: this names a bias"),
        ("name,x\na,1\nb,2\nTotal,3\n", "line 4: this row is the others' total"),
        ("1,2\n3,4\nThe end\n", "line 3"),
        ("r,g,b\n1,2,3\n3,4,5\n", "--bias b or --bias none"),
        ("1,2\n", "at least two classes"),
        ("1,2\n0.5,9007199254740993\n", "line 2: '9007199254740993' is an integer that float64"),
        ("1,5;2\n0,5; \N{MINUS SIGN}9007199254740993\n", "is an integer that float64"),
    ],
)
def test_refusals(text, cause, table):
    assert cause in refusal(table(text))


def test_numbered_header_needs_a_decision(table):
    path = table("0,1\n1.5,-2.0\n0.25,3.0\n-1.0,0.5\n")
    assert "pass --header" in refusal(path)
    assert load(path, header=True).weights.tolist() == ROWS
    assert load(path, header=False).weights.tolist() == [[0, 1], *ROWS]


def test_unnamed_index_needs_a_decision(table):
    path = table("0,1.5,-2.0\n1,0.25,3.0\n2,-1.0,0.5\n")
    assert "pass --label-column" in refusal(path)
    assert load(path, label_column=True).weights.tolist() == ROWS
    assert load(path, label_column=False).shape == (3, 3)


def test_small_heads_written_by_hand_keep_every_number(table):
    five = load(table("1,2\n2,1\n1,0\n0,1\n1,1\n"))
    assert (five.shape, five.origin.warnings) == ((5, 2), ())
    doubtful = load(table("0,1\n1,0\n2,2\n"))
    assert (doubtful.shape, len(doubtful.origin.warnings)) == ((3, 2), 2)


def test_tokens_as_labels_keep_their_spelling(table):
    head = load(table('token,x\n the,1\n12,2\n",",3\nnan,5\n'))
    assert head.labels == (" the", "12", ",", "nan")


def test_classes_as_columns(table):
    path = table("name,cat,dog,café\nx,1.5,0.25,-1\ny,-2,3,0.5\nbias,1,2,3\n")
    assert "pass --transpose" in refusal(path)
    head = load(path, transpose=True)
    assert (head.weights.tolist(), head.bias.tolist(), head.labels) == (ROWS, [1, 2, 3], NAMES)


def test_bias_column_by_name(table):
    path = table("r,g,b\n1.5,-2,1\n0.25,3,2\n-1,0.5,3\n")
    assert load(path, bias="b").bias.tolist() == [1, 2, 3]
    assert load(path, bias="none").shape == (3, 3)


def test_large_numbers_that_are_exact_or_written_as_floats(table):
    head = load(table("9007199254740992,1e23\n-18014398509481988,9007199254740993.0\n"))
    assert head.weights.tolist() == [[2**53, 1e23], [-(2**54) - 4, 2**53]]


@pytest.mark.parametrize("large", [2**53 + 1, np.int64(-(2**53) - 1), 2**63 + 1])
def test_an_integer_beside_floats_in_a_list_is_not_rounded(large):
    assert "cannot hold exactly" in refusal([[0.5, large], [1, 2]])
    assert "cannot hold exactly" in refusal([[1], [2]], bias=[0.5, large])
    assert load([[0.5, 2**60], [1e300, 2]]).weights[0, 1] == 2**60


@pytest.mark.parametrize("around", ["{}", "{}\n1,2\n3,4\n", "1,2\n{}"])
def test_one_long_line_is_refused_before_its_cells_are_read(around, table, monkeypatch):
    monkeypatch.delattr("certify.sources.formats.table.lay_out")
    assert "no other row is nearly as long" in refusal(table(around.format("1," * 500_000)))


def test_long_runs_of_one_character(table):
    assert "at least two classes" in refusal(table("1" + " " * 10**6 + "2"))
    assert "is not a plain number" in refusal(table("1,2\n3," + "1" * 10**5 + "x\n5,6\n"))


def test_wide_tables_are_still_read(table):
    row = ",".join(["0.5"] * 10_001) + "\n"
    assert load(table(row * 2)).shape == (2, 10_001)
    assert load(table(row), transpose=True).shape == (10_001, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("text", ["5,∞", "1", "café\x1b[0m\n", "\ufeff猫", ""])
def test_short_text_is_never_taken_for_another_encoding(text, encoding, tmp_path):
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.txt") == text.lstrip("\ufeff")
