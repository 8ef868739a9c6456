import numpy as np
import pytest

from certify import Head, InputError
from certify.sources.class_lists import read_classes

HEAD = Head(np.eye(6), labels=["cat", " cat", "7", "a, b", "café", "name"])


def read(tmp_path, text, head=HEAD, encoding="utf-8"):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    return read_classes(tmp_path / "list", head)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\n\n3-4\n", [1, 3, 4]),
        ("# accepted\nclass\n1, 3;4\n", [1, 3, 4]),
        ("cat\ncafé\na, b\n", [0, 3, 4]),
        ('" cat"\n"7"\n"a, b"\n', [1, 2, 3]),
        ("1.0,,\ncat;;\n", [0, 1]),
        ('[1, "7", "cat"]', [0, 1, 2]),
        ("name\n", [5]),
        ("", []),
    ],
)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_forms(tmp_path, text, expected, encoding, ending):
    assert read(tmp_path, text.replace("\n", ending), encoding=encoding) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\nCat\n", 'line 2: no class is labelled "Cat"; did you mean "cat"'),
        ("8\n", "line 1: class 8 is out of range"),
        ("1\nclass\n", "line 2"),
        ("1.5\n", "line 1"),
        ("[1, null]", "entry 2"),
    ],
)
def test_mistakes_name_their_line(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_numbers_that_could_be_labels_or_indices_are_not_guessed(tmp_path):
    head = Head(np.eye(3), labels=[1, 2, 3])
    with pytest.raises(InputError, match='write "2" for a label or #2 for an index'):
        read(tmp_path, "2\n", head)
    assert read(tmp_path, '"1"\n#2\n', head) == [0, 2]


@pytest.mark.parametrize(("label", "as_index"), [("0-1", [0, 1]), ("1", [1])])
def test_a_label_such_as_an_age_band_is_not_taken_for_indices(tmp_path, label, as_index):
    head = Head(np.eye(3), labels=["none", "many", label])
    with pytest.raises(InputError, match="for a label or"):
        read(tmp_path, label, head)
    assert read(tmp_path, f'"{label}"', head) == [2]
    assert read(tmp_path, f"#{label}", head) == as_index


def test_in_a_vocabulary_a_number_is_an_index(tmp_path):
    head = Head(np.zeros((20_000, 1)), labels=["1", *(f"t{k}" for k in range(19_999))])
    assert read(tmp_path, "1\n", head) == [1]
