"""A long table of data is read in one call, and gives what reading it cell by cell would."""

import numpy as np
import pytest

from certify import InputError
from certify.machine.budget import Budget
from certify.sources import data
from certify.sources.formats import long_table

VALUES = np.random.default_rng(0).normal(size=(1200, 3))
LINES = [",".join(map(repr, row)) for row in VALUES.tolist()]


@pytest.fixture
def read(tmp_path):
    def call(lines, budget=None):
        (tmp_path / "data.csv").write_text("\n".join(lines) + "\n")
        warnings = []
        found = data.read_table(
            tmp_path / "data.csv", 3, "inputs", warnings.append, budget or Budget()
        )
        return found.names, found.rows, warnings

    return call


@pytest.mark.parametrize("delimiter", ",;\t ")
def test_a_plain_table_is_not_parsed_cell_by_cell(delimiter, read, monkeypatch):
    monkeypatch.delattr(long_table, "parse_numbers")
    lines = ["id,a,b,c,label", *(f'{k},{line},"sea lion"' for k, line in enumerate(LINES))]
    names, values, [warning] = read(line.replace(",", delimiter) for line in lines)
    assert names == ["a", "b", "c"] and np.array_equal(values, VALUES)
    assert "id, label is not taken" in warning


def test_decimal_commas(read):
    names, values, warnings = read(line.replace(",", ";").replace(".", ",") for line in LINES)
    assert (names, warnings) == (None, []) and np.array_equal(values, VALUES)


@pytest.mark.parametrize(
    "form",
    [
        lambda line: f",{line},",
        lambda line: f"{line}\n  ",
        lambda line: f"{line}\n,,",
        lambda line: ('"two\nlines",' if line in (LINES[0], LINES[998]) else "one,") + line,
        lambda line: line.replace("-", "\N{MINUS SIGN}"),
        lambda line: '"' + line.replace(",", '","').replace(".", ",") + '"',
    ],
)
def test_a_long_table_may_take_the_forms_of_a_short_one(form, read):
    assert np.array_equal(read(map(form, LINES))[1], VALUES)


def test_a_point_among_decimal_commas_is_refused(read):
    lines = [line.replace(",", ";").replace(".", ",") for line in LINES]
    with pytest.raises(InputError, match=r"line 1201 has '1\.000'; use one decimal mark"):
        read([*lines, "1;1.000;2"])


def test_reading_stops_at_the_time_limit(read):
    assert len(read(LINES * 5, Budget(0))[1]) < 2 * long_table.SAMPLE_LINES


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
