"""A long table of data is read in one call, and gives what reading it cell by cell would."""

import numpy as np
import pytest

from certify import InputError
from certify.sources import data

VALUES = np.random.default_rng(0).normal(size=(1200, 3))
LINES = [",".join(map(repr, row)) for row in VALUES.tolist()]


@pytest.fixture
def read(tmp_path):
    def call(lines):
        (tmp_path / "data.csv").write_text("\n".join(lines) + "\n")
        warnings = []
        found = data.read_table(tmp_path / "data.csv", 3, "inputs", warnings.append)
        return found.names, found.rows, warnings

    return call


@pytest.mark.parametrize("delimiter", ",;\t ")
def test_a_plain_table_is_not_parsed_cell_by_cell(delimiter, read, monkeypatch):
    monkeypatch.delattr(data, "parse_numbers")
    lines = ["id,a,b,c,label", *(f'{k},{line},"sea lion"' for k, line in enumerate(LINES))]
    names, values, [warning] = read(line.replace(",", delimiter) for line in lines)
    assert names == ["a", "b", "c"] and np.array_equal(values, VALUES)
    assert "id, label is not taken" in warning


def test_decimal_commas(read):
    names, values, warnings = read(line.replace(",", ";").replace(".", ",") for line in LINES)
    assert (names, warnings) == (None, []) and np.array_equal(values, VALUES)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,2", "2 cells"),
        ("1,2,3,4", "4 cells"),
        ("1,inf,3", "'inf' is not a finite"),
        ("1,1_0,3", "'1_0' is not a plain"),
        ("1,9007199254740993,3", "'9007199254740993' is an integer"),
    ],
)
def test_a_fault_far_down_is_named_by_its_line(line, cause, read):
    with pytest.raises(InputError, match=f"line 1101: {cause}"):
        read([*LINES[:1100], line, *LINES[1100:]])
