"""Tells a table's titles and header from its body."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import mode

from certify.kernel.errors import InputError, require
from certify.sources.guards import listed, quoted
from certify.sources.numerals import counts_up, is_number, is_word
from certify.sources.reference import is_intercept
from certify.sources.text import Row, Warn

INDEX_NAME = re.compile(
    r"(?i)((class|token|label|row)[ _-]?)?(id|idx|index|no\.?|#)|row|unnamed: 0|"
)
LABEL_NAME = re.compile(r"(?i)(class|token|label|name|word|category)(s|es)?([ _-]?(name|label)s?)?")
BIAS_NAME = re.compile(r"(?i)(.*[\W_])?(bias(es)?|intercept)([\W_].*)?")
_MOST_TITLES = 20


@dataclass(frozen=True)
class Layout:
    # One for each column, or None without a header.
    names: list[str] | None
    # Equally long.
    body: list[Row]

    @property
    def width(self) -> int:
        return len(self.body[0].cells)

    def column(self, j: int) -> list[str]:
        return [row.cells[j] for row in self.body]

    def only(self, columns: Sequence[int]) -> "Layout":
        body = [Row(row.line, [row.cells[j] for j in columns]) for row in self.body]
        return Layout(self.names and [self.names[j] for j in columns], body)


def lay_out(
    rows: list[Row], name: str, header: bool | None, warn: Warn, *, gaps: bool = False
) -> Layout:
    """`header` is the user's word on whether the first full row names the columns.

    With `gaps`, most cells of the last column may be empty.
    """
    rows = _without_gaps(rows, name, warn)
    width = _usual_width(rows)
    if gaps:
        length = mode(len(row.cells) for row in rows)
        width = max(width, *(_used_width(row) for row in rows if len(row.cells) == length))
    start = _count_titles(rows, width)
    for title in rows[:start]:
        names_a_bias = any(BIAS_NAME.fullmatch(cell.strip()) for cell in title.cells[1:])
        if len(title.filled) > 1 and (names_a_bias or any(map(is_intercept, title.cells))):
            raise InputError(
                f"{name}, line {title.line}: this names a bias, but is not one header of "
                f"{width} cells just above the numbers"
            )
        warn(f"{name}, line {title.line}: {quoted(' '.join(title.filled))} is skipped as a title")
    top, body = rows[start], rows[start:]
    names = None
    if header or (header is None and (_is_header(top) or _numbers_columns(body))):
        names, body = [cell.strip() for cell in top.cells], body[1:]
        names[0] = re.sub(r"^#\s*(?=\S)", "", names[0])
    require(body, f"{name} holds no rows of numbers")
    if names is None and all(len(row.cells) > width for row in body):
        warn(f"{name}: column {width + 1} is skipped, as it is empty")
    body = [_fitted(row, width, name) for row in body]
    if names is not None:
        names = _fitted_names(Row(top.line, names), body, name)
    return _without_empty_columns(Layout(names, body), name, warn)


def _without_gaps(rows: list[Row], name: str, warn: Warn) -> list[Row]:
    kept = [row for row in rows if any(map(str.strip, row.cells))]
    require(kept, f"{name} holds no rows of numbers")
    # A row of missing values is saved as bare delimiters too.
    gaps = [str(row.line) for row in rows if not any(map(str.strip, row.cells))]
    if gaps:
        warn(f"{name}, line {listed(gaps)}: skipped, as every cell is empty")
    return kept


def _used_width(row: Row) -> int:
    return next((j for j in range(len(row.cells), 0, -1) if row.cells[j - 1].strip()), 0)


def _usual_width(rows: list[Row]) -> int:
    numeric = [row for row in rows if is_number(row.cells[_used_width(row) - 1])]
    numeric = numeric if 2 * len(numeric) > len(rows) else []
    numeric = numeric or [row for row in rows if any(map(is_number, row.cells))] or rows
    counts = Counter(map(_used_width, numeric))
    return max(counts, key=lambda width: (counts[width], width))


def _is_header(row: Row) -> bool:
    cells = [cell.strip() for cell in row.cells[: _used_width(row)]]
    numbers = [cell for cell in cells if cell and not is_word(cell)]
    if not numbers:
        return True
    # As pandas saves it: numbered features beside an index, a label or a bias.
    named = INDEX_NAME.fullmatch(cells[0]) or LABEL_NAME.fullmatch(cells[0])
    return counts_up(numbers, starts=(0,)) and bool(
        named or any(BIAS_NAME.fullmatch(c) or LABEL_NAME.fullmatch(c) for c in cells[1:])
    )


def _numbers_columns(rows: list[Row]) -> bool:
    """Whether the first row names columns by numbers, with nothing above the rows' names."""
    top, below = rows[0].cells, rows[1:]
    if not below or not all(is_word(row.cells[0]) for row in below):
        return False
    if len(top) == len(below[0].cells) - 1:  # as pandas prints it
        return counts_up(top, starts=(0,))
    return not top[0].strip() and any(is_intercept(row.cells[0]) for row in below)


def _count_titles(rows: list[Row], width: int) -> int:
    """Anything above a header is a title. With no header, only a row that is far too short is."""
    above = list(takewhile(lambda row: not _is_class(row, width), rows[:_MOST_TITLES]))
    if above and _is_header(above[-1]) and _is_full(above[-1], width):
        return len(above) - 1
    return len(list(takewhile(lambda row: not _is_full(row, width), above[: len(rows) - 1])))


def _is_class(row: Row, width: int) -> bool:
    numbers = sum(map(is_number, row.cells))
    fits = _used_width(row) == width and numbers >= max(1, width - 1)
    return not _is_header(row) and (fits or is_number(row.filled[0]))


def _is_full(row: Row, width: int) -> bool:
    is_index_header = not row.cells[0].strip() and _used_width(row) == width
    return is_index_header or len(row.filled) >= max(width - 1, min(width, 2))


def _fitted(row: Row, width: int, name: str) -> Row:
    if len(row.cells) < width or _used_width(row) > width:
        cells = "1 cell" if _used_width(row) == 1 else f"{_used_width(row)} cells"
        raise InputError(
            f"{name}, line {row.line}: {cells}, starting {quoted(row.filled[0])}, "
            f"where other rows have {width}"
        )
    return row if len(row.cells) == width else Row(row.line, row.cells[:width])


def _fitted_names(top: Row, body: list[Row], name: str) -> list[str]:
    names, width = top.cells[: _used_width(top)], len(body[0].cells)
    first_column = [row.cells[0] for row in body]
    if len(names) == width + 1 and names[0] == "#":  # the comment sign, set off by a space
        return names[1:]
    if len(names) == width - 1 and (counts_up(first_column) or all(map(is_word, first_column))):
        return ["", *names]  # R leaves out the name of the row names
    if len(names) > width:
        raise InputError(f"{name}, line {top.line}: the column {quoted(names[-1])} has no numbers")
    if len(names) < width:
        raise InputError(
            f"{name}, line {top.line}: the header has {len(names)} cells, but the rows have {width}"
        )
    return names


def _without_empty_columns(layout: Layout, name: str, warn: Warn) -> Layout:
    """Only those at the left edge: one between numbers is a feature that has gone missing."""
    titles = layout.names or [""] * layout.width
    margin = next(j for j, title in enumerate(titles) if title or "".join(layout.column(j)).strip())
    if margin:
        warn(f"{name}: the table starts in column {margin + 1}, after empty columns")
    return layout.only(range(margin, layout.width)) if margin else layout
