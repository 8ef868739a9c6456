"""The tables that a rule file names. Their cells stay text until a column is asked for."""

import os
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.sources.files import TABLE, format_of
from certify.sources.formats.table_layout import Layout, lay_out
from certify.sources.guards import quoted
from certify.sources.numerals import is_missing, is_number, parse_numbers, plain
from certify.sources.text import Row, Warn, read_text, split_rows

_TRUTH = {"true": "1", "false": "0"}
# Beyond any float. The exact value of 1e999999999 would fill the memory.
_MOST_DIGITS = 400


def decimal(text: str) -> Decimal:
    too_long = InputError(f"the number {quoted(text)} is over the limit of {_MOST_DIGITS} digits")
    try:
        value = Decimal(plain(text))
    except InvalidOperation:
        raise too_long from None
    if max(abs(value.adjusted()), len(text)) > _MOST_DIGITS:
        raise too_long
    return value


def exact(number: object) -> Fraction:
    """A float stands for the decimal that it is printed as."""
    text, is_text = str(number), isinstance(number, str)
    require(is_number(text) and not is_text, f"{quoted(text) if is_text else text} is not a number")
    require((value := decimal(text)).is_finite(), f"{text} is not a finite number")
    return Fraction(value)


@dataclass(frozen=True)
class Table:
    name: str
    layout: Layout

    def has_numbers(self, j: int) -> bool:
        return any(is_number(x) or x.strip().lower() in _TRUTH for x in self.layout.column(j))

    def numbers(self, j: int) -> list[Fraction]:
        return list(map(Fraction, self._decimals(j, self.layout.body)))

    def span(self, j: int) -> tuple[Fraction, Fraction]:
        """The least and the greatest number of a column, in which some may be missing."""
        rows = [row for row in self.layout.body if not is_missing(row.cells[j])]
        require(rows, f"{self.name}: column {j + 1} is empty")
        numbers = self._decimals(j, rows)
        return Fraction(min(numbers)), Fraction(max(numbers))

    def _decimals(self, j: int, rows: list[Row]) -> list[Decimal]:
        cells = [_TRUTH.get(row.cells[j].strip().lower(), row.cells[j]) for row in rows]
        # This says where a cell is no number, or has an unclear decimal mark.
        parse_numbers([Row(row.line, [x]) for row, x in zip(rows, cells, strict=True)], self.name)
        return list(map(decimal, cells))


def open_table(given: Any, key: str, folder: Path, warn: Warn) -> Table:
    """From a text file, a DataFrame or rows of values."""
    if isinstance(given, str | os.PathLike):
        path = folder / given
        require(format_of(path) is TABLE, f"{path} is not a table: save it as CSV")
        rows = split_rows(read_text(path, warn), str(path))
        if len(rows) > 1 and not any(is_number(cell) for row in rows for cell in row.cells):
            # With categories alone, nothing tells a title from a row.
            return _rectangle(str(path), [cell.strip() for cell in rows[0].cells], rows[1:])
        return Table(str(path), lay_out(rows, str(path), None, warn))
    titles = list(getattr(given, "columns", ()))
    try:
        # Column by column, each number keeps its own type, and so the digits that it prints.
        columns = [np.asarray(given[title]) for title in titles]
        values = zip(*columns, strict=True) if titles else given
        rows = [Row(line, list(map(str, row))) for line, row in enumerate(values, 1)]
    except TypeError as error:
        raise InputError(f"{key} must be a file, a DataFrame or rows of values") from error
    named = titles and all(isinstance(title, str) for title in titles)
    return _rectangle(f"the table of {key}", titles if named else None, rows)


def _rectangle(name: str, titles: list[str] | None, rows: list[Row]) -> Table:
    require(rows, f"{name} has no rows")
    width = len(titles or rows[0].cells)
    for row in rows:
        require(len(row.cells) == width, f"{name}, line {row.line}: it does not have {width} cells")
    return Table(name, Layout(titles, rows))
