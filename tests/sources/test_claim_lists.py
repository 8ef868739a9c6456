"""Label sets, top sets and rankings, as people save them."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from certify import Head, InputError
from certify.kernel.questions import LabelSets, Rankings, TopSets
from certify.sources.claim_lists import read_lists

LABELS = ["flu", "heart failure", "a, b", "é"]
HEAD = Head(np.eye(4), labels=LABELS)
SETS = [[0, 1], [], [2, 3], [1]]
MATRIX = np.array([[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 0]])
FRAME = pd.DataFrame(MATRIX, columns=LABELS)


def lists(given, head=HEAD, kind=LabelSets):
    sizes, members = read_lists(given, head, kind)
    return [part.tolist() for part in np.split(members, sizes.cumsum()[:-1])]


@pytest.fixture
def read(tmp_path):
    def call(text, head=HEAD, kind=LabelSets, encoding="utf-8"):
        (tmp_path / "l.txt").write_bytes(text.encode(encoding))
        return lists(tmp_path / "l.txt", head, kind)

    return call


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.rename(columns=str.upper).iloc[:, ::-1],
        FRAME.assign(note=["a, b", "", "flu", "1"]),
        FRAME.rename(columns=str.title).reset_index(names="id"),
    ],
)
def test_a_matrix_is_matched_by_its_headings_in_any_case_and_among_others(frame, read):
    assert lists(frame) == read(frame.to_csv(index=False)) == read(frame.to_csv()) == SETS


def savetxt(table, **options):
    np.savetxt(text := io.StringIO(), table, **options)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "0,1\n-\n2,3\n1\n",
        "1, 0\r\n\r\n - \r\n3 ,2\r\n1",
        "\ufeff# sets\n0;1;;\n-;;;\n;;;\n2;3;;\n1;;;\n",
        "sep=;\nlabel 1;label 2\n0;1\n-;\n2;3\n1;\n",
        "0\t1\n-\n2-3\n#1\n",
        '"0",1E+00\n-\n"2","3"\n"1"\n',
        "0 1\n-\n2 3\n1.0\n",
        'flu,heart failure\n-\n"a, b",é\nheart failure\n',
        '"flu","heart failure"\n"-",""\n"a, b","é"\n"heart failure",""\n',
        'labels\n"0,1"\n-\n"2,3"\n1\n',
        '[[0, "heart failure"], [], ["a, b", 3], [1]]',
        savetxt(MATRIX),
        savetxt(MATRIX, fmt="%d", delimiter=","),
        FRAME.to_csv(),
        FRAME.astype(bool).to_csv(index=False, sep=";"),
        FRAME[LABELS[::-1]].astype(float).to_csv(index=False),
        pd.DataFrame(MATRIX).to_csv(index=False),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_ways_to_write_the_same_sets(read, text, encoding):
    assert read(text, encoding=encoding) == SETS


@pytest.mark.parametrize(
    "given",
    [
        SETS,
        [{1, 0}, (), ["a, b", "é"], np.array([1])],
        MATRIX,
        MATRIX.tolist(),
        MATRIX.astype(bool),
        torch.tensor(MATRIX).float(),
        scipy.sparse.csr_matrix(MATRIX),
        FRAME[LABELS[::-1]],
    ],
    ids=lambda given: type(given).__name__,
)
def test_sets_in_python(given):
    assert lists(given) == SETS


def test_arrays_on_disk(tmp_path, read):
    np.save(tmp_path / "sets.npy", MATRIX.astype(bool))
    np.save(tmp_path / "ranks.npy", [[3, 1], [0, 2]])
    assert lists(tmp_path / "sets.npy") == SETS
    assert lists(tmp_path / "ranks.npy", kind=Rankings) == [[3, 1], [0, 2]]
    assert read(savetxt([[3, 1], [0, 2]]), kind=Rankings) == [[3, 1], [0, 2]]


def test_a_separator_inside_a_label_is_none(read):
    head = Head(np.eye(3), labels=["a;b", "c|d", "e"])
    assert read("a;b,c|d\ne\n", head) == [[0, 1], [2]]


def test_two_labels_can_be_read_both_ways(read):
    two = Head(np.eye(2))
    with pytest.raises(InputError, match="line 1: this could be indices or a 0/1 matrix"):
        read("0,1\n1,0\n", two)
    assert read("#0,#1\n", two) == read("a,b\n1,1\n", two) == [[0, 1]]
    assert read("-\n0,1\n", two) == read("0,0\n1,1\n", two) == [[], [0, 1]]


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (LabelSets, "flu\nFlu,é\n", 'line 2: no class is labelled "Flu"; did you mean "flu"'),
        (LabelSets, "gout\nflu\n", 'line 1: no class is labelled "gout"'),
        (LabelSets, "0\n\n1,flu,0\n", 'line 3: class 0 "flu" is listed twice'),
        (LabelSets, "0,4\n", "line 1: class 4 is out of range"),
        (LabelSets, "0,1,0\n1,1,0\n", "line 1: .* a 0/1 matrix needs 4 columns, and this has 3"),
        (LabelSets, 'flu,gout,"a, b",é\n0,1,0,0\n', 'no class is labelled "gout"'),
        (LabelSets, "", "holds no label set"),
        (LabelSets, "# nothing\n\n", "holds no label set"),
        (LabelSets, "[[0, 1], [2", "not valid JSON"),
        (LabelSets, "[[0], 1]", "entry 1: a label set must be a list"),
        (LabelSets, "[[0.5]]", "entry 0: .*whole numbers"),
        (TopSets, "0\n0-3\n", "line 2: a top set of all 4 classes has nothing to beat"),
        (TopSets, "-\n", "line 1: a top set cannot be empty"),
        (Rankings, "2,1,2\n", "line 1: class 2 .* is listed twice"),
    ],
)
def test_bad_lists_get_the_line_and_the_cause(read, kind, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, kind=kind)


def test_a_label_must_name_one_class_and_not_look_like_an_index(read):
    with pytest.raises(InputError, match="2 classes are labelled"):
        read("x\n", Head(np.eye(3), labels="xyx"))
    numbered = Head(np.eye(3), labels=[1, 2, 3])
    with pytest.raises(InputError, match="labels like 1"):
        read("1,2\n", numbered)
    assert read('"1",#2\n', numbered) == [[0, 2]]


@pytest.mark.parametrize(
    ("given", "kind", "cause"),
    [
        (3, TopSets, "must be a file, or lists"),
        ([], TopSets, "no top set is given"),
        (["flu"], LabelSets, "must be a list of classes"),
        ([{0, 1}], Rankings, "has no order"),
        ([[True, False]], LabelSets, "a column for each class"),
    ],
)
def test_bad_lists_in_python(given, kind, cause):
    with pytest.raises(InputError, match=cause):
        lists(given, kind=kind)


def test_a_bad_list_is_exit_2(certify, here):
    (here / "l.txt").write_text("0,1\n0,0\n")
    assert "l.txt, line 2" in certify("prove", "five.npz", "--rankings", "l.txt", code=2)
