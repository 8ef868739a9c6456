"""Tells a table's titles and header from its body."""

import re
from collections import Counter
from dataclasses import dataclass

from certify.sources.guards import listed, quoted
from certify.sources.numerals import counts_up, is_number, is_word
from certify.sources.text import Row, Warn
from certify.statement.errors import InputError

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


def lay_out(rows: list[Row], name: str, header: bool | None, warn: Warn) -> Layout:
    """`header` is the user's word on whether the first full row names the columns."""
    rows = _without_gaps(rows, name, warn)
    width = _usual_width(rows)
    start = 0
    while start < min(len(rows) - 1, _MOST_TITLES) and _is_title(rows, start, width):
        start += 1
    for title in rows[:start]:
        if len(title.filled) > 1 and any(BIAS_NAME.fullmatch(cell) for cell in title.filled[1:]):
            raise InputError(
                f"{name}, line {title.line}: this names a bias, but is not one header of "
                f"{width} cells just above the numbers"
            )
        warn(f"{name}, line {title.line}: {quoted(' '.join(title.filled))} is skipped as a title")
    top, body = rows[start], rows[start:]
    names = None
    if header or (header is None and _is_header(top)):
        names, body = [cell.strip() for cell in top.cells], body[1:]
        names[0] = re.sub(r"^#\s*(?=\S)", "", names[0])
    if not body:
        raise InputError(f"{name} holds no rows of numbers")
    body = [_fitted(row, width, name) for row in body]
    if names is not None:
        names = _fitted_names(Row(top.line, names), body, name)
    return _without_empty_columns(Layout(names, body), name, warn)


def _without_gaps(rows: list[Row], name: str, warn: Warn) -> list[Row]:
    kept = [row for row in rows if any(map(str.strip, row.cells))]
    if not kept:
        raise InputError(f"{name} holds no rows of numbers")
    # A row of missing values is saved as bare delimiters too.
    gaps = [str(row.line) for row in rows if not any(map(str.strip, row.cells))]
    if gaps:
        warn(f"{name}, line {listed(gaps)}: skipped, as every cell is empty")
    return kept


def _used_width(row: Row) -> int:
    width = len(row.cells)
    while width and not row.cells[width - 1].strip():
        width -= 1
    return width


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


def _is_title(rows: list[Row], at: int, width: int) -> bool:
    filled = rows[at].filled
    if is_number(filled[0]):
        return False
    if any(
        _is_header(row) and _is_full(row, width) for row in rows[at + 1 : at + _MOST_TITLES][:4]
    ):
        # Above a header, anything is a title unless it could be a class.
        is_class = _is_full(rows[at], width) and sum(map(is_number, filled)) >= max(2, width - 1)
        between = (
            row for row in rows[at + 1 : at + 5] if _is_header(row) or is_number(row.filled[0])
        )
        return not is_class and _is_header(next(between)) and not _is_data(rows[at], width)
    if any(map(is_number, filled)):
        return _used_width(rows[at]) != width and filled[0].startswith("#")
    return (
        len(filled) == 1
        and width > 1
        and rows[at].cells[0].strip() != ""
        and (is_word(filled[0]) or len(filled[0]) > 7)
    )


def _is_full(row: Row, width: int) -> bool:
    return len(row.filled) >= max(width - 1, min(width, 2))


def _is_data(row: Row, width: int) -> bool:
    return _used_width(row) == width and sum(map(is_number, row.cells)) >= max(1, width - 1)


def _fitted(row: Row, width: int, name: str) -> Row:
    if len(row.cells) < width or _used_width(row) > width:
        raise InputError(
            f"{name}, line {row.line}: {_used_width(row)} cells, starting {quoted(row.filled[0])}, "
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
    if len(names) != width:
        raise InputError(
            f"{name}, line {top.line}: the header has {len(names)} cells, but the rows have {width}"
        )
    return names


def _without_empty_columns(layout: Layout, name: str, warn: Warn) -> Layout:
    """Only those at the left edge: one between numbers is a feature that has gone missing."""
    names, body = layout.names, layout.body
    margin = 0
    while not (names and names[margin]) and not any(row.cells[margin].strip() for row in body):
        margin += 1
    if not margin:
        return layout
    warn(f"{name}: the table starts in column {margin + 1}, after empty columns")
    return Layout(names and names[margin:], [Row(row.line, row.cells[margin:]) for row in body])
