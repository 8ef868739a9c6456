"""Files of bounds and files of labels."""

import numpy as np
import pytest

from certify.kernel.errors import InputError
from certify.sources import load, read_numbers
from tests.sources.folders import refusal

NUMBERS = [-1.5, 0, np.inf]


@pytest.mark.parametrize(
    "text",
    [
        "-1.5\n0\ninf\n",
        "\ufeff-1.5\r\n\r\n0\r\n+Infinity",
        "-1.5,0,inf",
        "-1.5 0 ∞\n",
        "-1,5;0;inf\n",
        "[-1.5, 0, Infinity]\n",
        "Upper bounds for 3 features\n-1.5\n0\ninf\n",
        "x,y,z\n-1.5,0,inf\n",
        "upper,-1.5,0,inf\n",
        "feature,upper\nx,-1.5\ny,0\nz,inf\n",
        ",0\n0,-1.5\n1,0\n2,inf\n",
    ],
)
def test_numbers_in_text(text, tmp_path):
    (tmp_path / "bounds").write_bytes(text.encode())
    assert read_numbers(tmp_path / "bounds").tolist() == NUMBERS


@pytest.mark.parametrize("shape", [3, (1, 3), (3, 1)])
def test_numbers_in_npy(shape, tmp_path):
    np.save(tmp_path / "bounds.npy", np.reshape(NUMBERS, shape).astype(np.float32))
    numbers = read_numbers(tmp_path / "bounds.npy")
    assert (numbers.tolist(), numbers.dtype) == (NUMBERS, np.float64)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\n", "one row or one column"),
        ("1\nnan\n", "line 2"),
        ("1\ntwo\n3\n", "line 2"),
        (",2,3\n", "empty"),
        ("about 1,2,3\n", "'about 1'"),
        ("lower\n", "no numbers"),
    ],
)
def test_bad_numbers(text, cause, tmp_path):
    (tmp_path / "bounds.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_numbers(tmp_path / "bounds.csv")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", "cat\nsea, lion\n7\n"),
        ("txt", "\ufefflabel\r\ncat\r\n\r\nsea, lion\r\n7\r\n\r\n"),
        ("csv", 'cat\n"sea, lion"\n7\n'),
        ("csv", "My classes\nid;name\n0;cat\n1;sea, lion\n2;7\n"),
        ("tsv", "2\t7\n0\tcat\n1\tsea, lion\n"),
        ("json", '["cat", "sea, lion", 7]'),
        ("json", '{"id2label": {"1": "sea, lion", "0": "cat", "2": "7"}}'),
        ("json", '{"7": 2, "cat": 0, "sea, lion": 1}'),
    ],
)
def test_labels(suffix, text, tmp_path):
    path = tmp_path / f"labels.{suffix}"
    path.write_bytes(text.encode())
    assert load(np.eye(3), labels=path).labels == ("cat", "sea, lion", "7")


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("txt", "a\nb\n", "2 labels for 3 classes"),
        ("txt", "a\nb\nc\nd\n", "4 labels for 3 classes"),
        ("txt", "0,a\n1,b\n1,c\n", "line 3: the indices"),
        ("csv", "a,x\nb,y\nc,z\n", "which cell"),
        ("csv", "id,label\n0,\n1,\n2,\n", "'label' is empty"),
        ("json", '{"1": "a", "2": "b", "3": "c"}', "from 0"),
        ("json", "[", "not valid JSON"),
    ],
)
def test_bad_labels(suffix, text, cause, tmp_path):
    (tmp_path / f"labels.{suffix}").write_text(text)
    assert cause in refusal(np.eye(3), labels=tmp_path / f"labels.{suffix}")
