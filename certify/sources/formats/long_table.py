"""A table with many rows. Its first lines show how it is laid out, and NumPy reads it."""

import math
import string
from collections.abc import Iterator
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.machine.budget import Budget
from certify.sources.formats.table_layout import Layout
from certify.sources.numerals import is_missing, parse_numbers
from certify.sources.text import MOST_BREAKS, Row, delimiter_of, split_rows
from certify.text import counted

# A sample is read cell by cell, so that of a wide table has fewer lines.
FEWEST_LINES, SAMPLE_LINES, SAMPLE_CHARACTERS = 50, 1000, 2**19
_SWAP_MARKS = str.maketrans(",.", ".,")
# Up to here, every integer is a float64.
_EXACT = 2.0**53


def sample_of(lines: list[str]) -> list[str]:
    """The first lines, ending outside any quoted cell."""
    longest = max(map(len, lines[:FEWEST_LINES]))
    count = min(max(SAMPLE_CHARACTERS // (longest + 1), FEWEST_LINES), SAMPLE_LINES)
    quotes = np.cumsum([line.count('"') for line in lines[: count + MOST_BREAKS]])
    ends = (end for end in range(count, len(quotes) + 1) if quotes[end - 1] % 2 == 0)
    return lines[: next(ends, count)]


class LongTable:
    def __init__(self, name: str, lines: list[str], layout: Layout, numeric: list[int]) -> None:
        self.name, self.lines, self.layout, self.numeric = name, lines, layout, numeric
        # The number of the line that is being read.
        self.line = layout.body[0].line
        self.delimiter = delimiter_of("\n".join(sample_of(lines)))
        # The layout leaves out empty columns at either edge.
        written, kept = self._cells(), layout.body[0].cells
        self.width = len(written)
        self.margin = next((j for j in range(self.width) if written[j : j + len(kept)] == kept), 0)
        cells = (Row(row.line, [row.cells[j]]) for row in layout.body for j in numeric)
        # One number that shows the table's decimal mark.
        self.marked = next((row for row in cells if {",", "."} & set(row.cells[0])), None)
        self.commas = self.marked is not None and "," in self.marked.cells[0]

    def read(self, budget: Budget) -> list[np.ndarray]:
        """The layout's columns: numbers with NaN for a gap, or else text."""
        numbers: dict[Any, Any] = {self.margin + j: self._number for j in self.numeric}
        record = [(str(j), float if j in numbers else object) for j in range(self.width)]
        lines = self._lines(budget)
        try:
            table = np.loadtxt(lines, record, None, self.delimiter, numbers, ndmin=1, quotechar='"')
        except ValueError as error:
            raise self._fault(error) from None
        return [table[str(self.margin + j)] for j in range(self.layout.width)]

    def _lines(self, budget: Budget) -> Iterator[str]:
        blank = string.whitespace + (self.delimiter or "")
        for number in range(self.line, len(self.lines) + 1):
            if number > SAMPLE_LINES and number % FEWEST_LINES == 0 and budget.spent:
                return
            self.line, line = number, self.lines[number - 1]
            if line.strip(blank):
                yield line

    def _number(self, cell: str) -> float:
        try:
            value = float(cell.translate(_SWAP_MARKS) if self.commas else cell)
        except ValueError:
            value = math.nan
        # Python's float also takes underscores and the digits of other scripts.
        if abs(value) < _EXACT and cell.isascii() and "_" not in cell:
            return value
        if is_missing(cell):
            return math.nan
        rows = [*filter(None, [self.marked]), Row(self.line, [cell])]
        return float(parse_numbers(rows, self.name)[-1, 0])

    def _cells(self) -> list[str]:
        """Those of the row that starts on this line, which a quoted cell may carry over."""
        declared = [f"sep={self.delimiter}"] if self.delimiter else []
        text = "\n".join(declared + self.lines[self.line - 1 : self.line + MOST_BREAKS])
        return split_rows(text, self.name)[0].cells

    def _fault(self, error: ValueError) -> InputError:
        if isinstance(error.__cause__, InputError):
            return error.__cause__
        count = len(self._cells())
        return InputError(
            f"{self.name}, line {self.line}: {counted(count, 'cell')}, where other rows have "
            f"{self.width}"
        )
