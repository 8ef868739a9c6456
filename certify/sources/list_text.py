"""The lines of a file of lists. Unlike a table's, they differ in length and keep their quotes."""

import re
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Indices

_SEPARATORS = ",;\t|"
_CELL = re.compile(
    rf' *("(?:[^"\\]|\\.|"")*" *(?=[{_SEPARATORS}]|$)|[^{_SEPARATORS}]*)(?:[{_SEPARATORS}]|$)'
)
_NUMBERS = re.compile(r"[-+.eE0-9 ]+")
_WHOLE_NUMBER = re.compile(r"[0-9]\.[0-9]+[eE]\+[0-9]{2}")
_BIT = re.compile(r'(?i)"?(?:(1(?:\.0*)?(?:e\+0+)?|true)|0(?:\.0*)?(?:e\+0+)?|false)"?')


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        """Without the empty cells that a spreadsheet pads short lines with."""
        return [cell for cell in self.cells if cell not in ("", '""')]


def split_lines(text: str, labels: Container[str]) -> list[Line]:
    """The lines that hold something, other than comments."""
    lines = []
    for number, written in enumerate(text.split("\n"), 1):
        if written.lstrip().startswith("# ") or re.fullmatch(r'"?sep=."?', written):
            continue
        line = Line(number, _cells(written, labels))
        if len(line.filled) == 1:
            only = line.filled[0]
            # A spreadsheet that held the whole list in one cell has quoted it.
            if only[0] == only[-1] == '"' and only[1:-1] not in labels:
                inner = _cells(only[1:-1].replace('""', '"'), labels)
                line = Line(number, inner if len(inner) > 1 or inner == ["-"] else line.cells)
        if line.filled:
            lines.append(line)
    return lines


def _cells(written: str, labels: Container[str]) -> list[str]:
    bare = written.strip()
    if bare in labels and "," not in bare:
        return [bare]
    if _NUMBERS.fullmatch(bare):
        cells = re.sub(r"(?<=[0-9]) *- *(?=[0-9])", "-", bare).split()
    elif '"' in written:
        cells = [cell.strip() for cell in _CELL.findall(written)[:-1]]
    else:
        cells = [cell.strip() for cell in re.split(f"[{_SEPARATORS}]", written)]
    return [_plain(cell) for cell in cells] if "e+" in written.lower() else cells


def _plain(cell: str) -> str:
    """`numpy.savetxt` writes 3 as 3.000000000000000000e+00."""
    whole = _WHOLE_NUMBER.fullmatch(cell) and float(cell).is_integer()
    return str(int(float(cell))) if whole else cell


def matrix_rows(
    lines: list[Line], n: int, name: str
) -> tuple[list[str], list[tuple[int, Indices]]] | None:
    """If the lines are a 0/1 matrix with n columns: its header, and where each line has ones."""
    if not lines:
        return None
    header: list[str] = []
    # pandas and R head a column of row names with nothing.
    named_rows = len(lines[0].cells) == n + 1 and lines[0].cells[0] in ("", '""')
    rows = [line.cells[1:] if named_rows else line.filled for line in lines]
    if named_rows or (len(rows[0]) == n and _ones(rows[0], n) is None):
        header = [cell.removeprefix('"').removesuffix('"') for cell in rows[0]]
        lines, rows = lines[1:], rows[1:]
    found = []
    for line, row in zip(lines, rows, strict=True):
        if (ones := _ones(row, n)) is None:
            return None
        found.append((line.number, ones))
    if not found:
        return None
    could_be_indices = all(sorted(row) == [str(k) for k in range(n)] for row in rows)
    if could_be_indices and not header:
        raise InputError(
            f"{name}, line {lines[0].number}: this could be indices or a 0/1 matrix: write an "
            "index as #0, or head the matrix's columns with their labels"
        )
    return header, found


def _ones(cells: list[str], n: int) -> Indices | None:
    """Where the ones are, if the cells are n zeros and ones."""
    matches = {cell: _BIT.fullmatch(cell) for cell in set(cells)}
    if len(cells) != n or not all(matches.values()):
        return None
    ones = {cell for cell, match in matches.items() if match and match[1]}
    return np.flatnonzero([cell in ones for cell in cells])
