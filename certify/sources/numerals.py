"""Numbers as people write them in the cells of a table."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.sources.guards import quoted
from certify.sources.text import Row

# The repeats are possessive, so that a very long cell is not tried again at each digit.
_NUMBER = re.compile(r"(?ai)[+-]?((\d++([.,]\d*+)?|[.,]\d++)(e[+-]?\d+)?|inf(inity)?|nan)")
_INTEGER = re.compile(r"\s*[+-]?\d+\s*")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# A number that went wrong, or a spreadsheet's word for a missing one.
_BROKEN = re.compile(
    r"(?i)\W*+\d[\W\d_]*+(e[+-]?\d*)?|[+-]?\d*+[.,]\d.*|n/?a|null|none|#[A-Z/0]+[!?]"
)
# How pandas, R, spreadsheets and databases write a missing value, in lower case.
_MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf"})


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip().translate(_SIGNS)))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def plain(number: str) -> str:
    """As Python writes it."""
    return number.strip().translate(_SIGNS).replace(",", ".")


def is_word(cell: str) -> bool:
    """Whether the cell is text that nobody meant as a number."""
    return bool(cell.strip()) and not is_number(cell) and not _BROKEN.fullmatch(cell.strip())


def counts_up(cells: Sequence[str], starts: tuple[int, ...] = (0, 1)) -> bool:
    """Whether the cells are 0, 1, 2, … or 1, 2, 3, …"""
    return any(all(c.strip() == str(k) for k, c in enumerate(cells, start)) for start in starts)


def parse_numbers(rows: Sequence[Row], name: str, *, infinite: bool = False) -> Floats:
    """The nearest float64 to every cell. Rows are equally long and use one decimal mark."""
    _check_decimal_mark(rows, name)
    values = np.empty((len(rows), len(rows[0].cells)))
    for row, out in zip(rows, values, strict=True):
        written = "".join(row.cells)
        cells = row.cells
        if "," in written or not written.isascii():
            cells = list(map(plain, cells))
        try:
            out[:] = [float(cell) for cell in cells]
        except ValueError:
            out[:] = np.nan
        # Python's float also takes underscores and the digits of other scripts.
        if "_" in written or not written.isascii() or not np.isfinite(out).all():
            _check_cells(row, out, name, infinite)
        for j in np.flatnonzero(np.abs(out) >= 2**53):
            if _INTEGER.fullmatch(cells[j]) and Decimal(cells[j].strip()) != Decimal(out[j]):
                raise InputError(
                    f"{name}, line {row.line}: {quoted(cells[j])} is an integer that float64 "
                    "cannot hold exactly; write it with a decimal point to have it rounded"
                )
    return values


def parse_with_gaps(rows: Sequence[Row], name: str) -> Floats:
    """A missing value is NaN."""
    gaps = np.array([list(map(is_missing, row.cells)) for row in rows])
    filled = [Row(row.line, ["0" if is_missing(x) else x for x in row.cells]) for row in rows]
    return np.where(gaps, np.nan, parse_numbers(filled, name))


def _check_cells(row: Row, values: Floats, name: str, infinite: bool) -> None:
    for cell in row.cells:
        if not cell.strip():
            raise InputError(f"{name}, line {row.line}: a cell is empty where a number belongs")
        if not is_number(cell):
            raise InputError(f"{name}, line {row.line}: {quoted(cell)} is not a plain number")
    for cell, value in zip(row.cells, values, strict=True):
        if np.isnan(value) or (np.isinf(value) and not infinite):
            raise InputError(f"{name}, line {row.line}: {quoted(cell)} is not a finite number")


def _check_decimal_mark(rows: Sequence[Row], name: str) -> None:
    commas, points = _marked(rows, ","), None
    if commas:
        points = _marked(rows, ".")
    if points:
        raise InputError(
            f"{name}: line {commas[0][0]} has {quoted(commas[0][1])} and line {points[0][0]} has "
            f"{quoted(points[0][1])}; use one decimal mark, and no mark for thousands"
        )
    if commas and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        line, cell = commas[0]
        raise InputError(
            f"{name}, line {line}: {quoted(cell)} could be {cell.replace(',', '.')} or "
            f"{cell.replace(',', '')}; write it one of those ways"
        )


def _marked(rows: Sequence[Row], mark: str) -> list[tuple[int, str]]:
    return [
        (row.line, cell.strip().translate(_SIGNS))
        for row in rows
        if mark in "".join(row.cells)
        for cell in row.cells
        if mark in cell and is_number(cell)
    ]
