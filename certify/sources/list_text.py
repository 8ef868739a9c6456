"""The lines of a file of lists. Unlike a table's, they differ in length and keep their quotes."""

import re
from collections.abc import Collection

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Indices
from certify.sources.text import Row

# What spreadsheets use in place of the comma.
_OTHER_SEPARATORS = "\t;|"
_QUOTED = r'"(?:[^"\\\n]|\\.|"")*"'
_NUMBERS = re.compile(r"[-+.eE0-9 ]+")
_WHOLE_NUMBER = re.compile(r"[0-9](\.[0-9]+)?[eE]\+[0-9]{2}")
_BIT = re.compile(r'(?i)"?(?:(1(?:\.0*)?(?:e\+0+)?|true)|0(?:\.0*)?(?:e\+0+)?|false)"?')


def split_lines(text: str, labels: Collection[str]) -> list[Row]:
    """The lines that hold something, other than comments."""
    text = re.sub(r'(?m)^ *# .*|\A"?sep=."?$', "", text)
    if not any(label.isdigit() for label in labels):
        # Some programs quote every cell.
        text = re.sub(r'(?m)(?<![^,;|\t\n])"([0-9]+)"(?![^,;|\t\n])', r"\1", text)
    separator, lines = _separator(text, labels), []
    for number, written in enumerate(text.split("\n"), 1):
        line = Row(number, _cells(written, separator))
        if len(line.filled) == 1:
            line = _unpacked(line, labels)
        if line.filled:
            lines.append(line)
    return lines


def _separator(text: str, labels: Collection[str]) -> str:
    """The comma, unless another separator stands outside quotes and is no part of a label."""
    unquoted = re.sub(r"(?m)^\t+|\t+$", "", re.sub(_QUOTED, "x", text))
    for separator in _OTHER_SEPARATORS:
        rest = unquoted
        for label in labels if separator in unquoted else ():
            if separator in label and label != separator:
                rest = rest.replace(label, "")
        if separator in rest:
            return separator
    return ","


def _unpacked(line: Row, labels: Collection[str]) -> Row:
    """A spreadsheet may hold a whole list in one cell."""
    [only] = line.filled
    if only[0] == only[-1] == '"':
        only = only[1:-1].replace('""', '"')
    cells = [] if only in labels else _cells(only, ",")
    return Row(line.line, cells) if len(cells) > 1 or cells == ["-"] else line


def _cells(written: str, separator: str) -> list[str]:
    bare, split = written.strip(), re.escape(separator)
    if _NUMBERS.fullmatch(bare):
        cells = re.sub(r"(?<=[0-9]) *- *(?=[0-9])", "-", bare).split()
    elif '"' in written:
        cell = rf" *({_QUOTED} *(?={split})|[^{split}]*){split}"
        quoted = (found.strip() for found in re.findall(cell, written + separator))
        cells = ["" if found == '""' else found for found in quoted]
    else:
        cells = [cell.strip() for cell in written.split(separator)]
    return [_plain(cell) for cell in cells] if "e+" in written.lower() else cells


def _plain(cell: str) -> str:
    """`numpy.savetxt` writes 3 as 3.000000000000000000e+00."""
    whole = _WHOLE_NUMBER.fullmatch(cell) and float(cell).is_integer()
    return str(int(float(cell))) if whole else cell


def matrix_rows(
    lines: list[Row], n: int, name: str
) -> tuple[list[str], list[tuple[int, Indices]]] | None:
    """If the lines are a 0/1 matrix with n columns: its header, and where each line has ones."""
    if not lines:
        return None
    header: list[str] = []
    # pandas and R head a column of row names with nothing.
    named_rows = len(lines[0].cells) == n + 1 and not lines[0].cells[0]
    rows = [line.cells[1:] if named_rows else line.filled for line in lines]
    is_list = rows[0][:1] in (["-"], ["#0"], ["#1"])
    if named_rows or (len(rows[0]) == n and not is_list and _ones(rows[0], n) is None):
        header = [cell.removeprefix('"').removesuffix('"') for cell in rows[0]]
        lines, rows = lines[1:], rows[1:]
    _refuse_blanks(lines, n + named_rows, name, named_rows)
    found = []
    for line, row in zip(lines, rows, strict=True):
        if (ones := _ones(row, n)) is None:
            return None
        found.append((line.line, ones))
    if not found:
        return None
    could_be_indices = all(sorted(row) == [str(k) for k in range(n)] for row in rows)
    if could_be_indices and not header:
        raise InputError(
            f"{name}, line {lines[0].line}: this could be indices or a 0/1 matrix: write an "
            "index as #0, or head the matrix's columns with their labels"
        )
    return header, found


def _refuse_blanks(lines: list[Row], width: int, name: str, named_rows: bool) -> None:
    """Zeros and ones among blank cells could be a matrix, or lists of the classes 0 and 1."""
    rows = [line.cells[named_rows:] for line in lines]
    if all(not cell or _BIT.fullmatch(cell) for row in rows for cell in row):
        starts = {next(j for j, cell in enumerate(line.cells) if cell) for line in lines}
        for line, row in zip(lines, rows, strict=True):
            lacks_some = "" in row and sum(map(bool, row)) + named_rows < width
            if lacks_some and (len(line.cells) == width or len(starts) > 1):
                raise InputError(
                    f"{name}, line {line.line}: a cell is blank. In a 0/1 matrix, write 0 there; "
                    "in a list, write an index as #0"
                )


def _ones(cells: list[str], n: int) -> Indices | None:
    """Where the ones are, if the cells are n zeros and ones."""
    matches = {cell: _BIT.fullmatch(cell) for cell in set(cells)}
    if len(cells) != n or not all(matches.values()):
        return None
    ones = {cell for cell, match in matches.items() if match and match[1]}
    return np.flatnonzero([cell in ones for cell in cells])
