"""CSV and TSV files: one row for each class, one column for each feature."""

import re
from pathlib import Path

import numpy as np

from certify.kernel.errors import InputError, require
from certify.sources.choices import NO_BIAS, Choices
from certify.sources.formats.table_layout import BIAS_NAME, INDEX_NAME, LABEL_NAME, Layout, lay_out
from certify.sources.guards import quoted
from certify.sources.numerals import counts_up, is_number, is_word, parse_numbers
from certify.sources.reading import Reading
from certify.sources.reference import doubt_classes, is_intercept
from certify.sources.tensors import Tensor
from certify.sources.text import Row, Warn, read_text, split_rows

_MAYBE_BIAS = ("b", "offset", "const", "constant")
_LONG_ROW_CELLS = 10_000
_SUMMARY = re.compile(r"(?i)(grand |sub)?totals?:?|sum:?")


def read_head(path: Path, choices: Choices) -> Reading:
    choices.forbid("weight", source=f"{path}, which is a table")
    name = str(path)
    warnings: list[str] = []
    warn = warnings.append
    text = read_text(path, warn)
    if "\0\0" in text[:200]:
        raise InputError(f"{path} is not a text file, nor in another format that can be read")
    lines = split_rows(text, name)
    _refuse_lone_long_row(lines, choices, name)
    layout = lay_out(lines, name, choices.header, warn)
    label, others = _label_columns(layout, choices, name, warn)
    columns = [j for j in range(layout.width) if j != label and j not in others]
    if not columns:
        raise InputError(f"{name}, line {layout.body[0].line}: there is no column of numbers")
    numbers = layout.only(columns)
    rows, column_names, values = numbers.body, numbers.names, parse_numbers(numbers.body, name)
    if layout.names is None and choices.header is None:
        _doubt_first_row(rows, name, warn)

    row_names = None if label is None else _labels(layout, label, rows)
    _doubt_last_row(row_names, values, rows[-1].line, name)
    # An index from 0 is no label, but it is one of the marks of statsmodels.
    index = layout.column(others[0]) if others else None
    classes, features = row_names or index, column_names
    if choices.transpose:
        values, row_names, column_names = values.T, column_names, row_names
        classes, features = features, classes
    warnings += doubt_classes(values, classes, features, choices, name)

    reading = Reading(weights=values, labels=row_names, dtype="text", warnings=warnings)
    _doubt_order(column_names or [], name, warn)
    bias = _bias_column(column_names or [], choices, name, warn)
    if column_names and bias is not None:
        column = Tensor(column_names[bias], (len(values),), "float64", values[:, bias].copy)
        reading.weights, reading.tensors = np.delete(values, bias, axis=1), {column.name: column}
        reading.set_bias(column)
    reading.feature_names = tuple(x for j, x in enumerate(column_names or ()) if j != bias)
    reading.why = f"each {'column' if choices.transpose else 'row'} of the table is a class"
    if layout.names:
        reading.why += ", under a header"
    return reading


def _refuse_lone_long_row(rows: list[Row], choices: Choices, name: str) -> None:
    """By its length alone, since looking at millions of cells takes many seconds."""
    if not rows:
        return
    longest = max(rows, key=lambda row: len(row.cells))
    width = len(longest.cells)
    one_row_will_do = choices.transpose or choices.multi_label or choices.reference_class
    peers = sum(2 * len(row.cells) > width for row in rows)
    if width > _LONG_ROW_CELLS and peers == 1 and not (one_row_will_do and longest is rows[-1]):
        raise InputError(
            f"{name}, line {longest.line}: {width} cells, and no other row is nearly as long; "
            "each class needs a line of its own"
        )


def _label_columns(
    layout: Layout, choices: Choices, name: str, warn: Warn
) -> tuple[int | None, list[int]]:
    """The column that names the rows, and any others that hold no features."""
    labels: list[int] = []
    indices: list[int] = []
    for j, title in enumerate(layout.names or [None] * layout.width):
        cells = layout.column(j)
        if j == 0 and choices.label_column is not None:
            (indices if counts_up(cells) else labels).extend([0] if choices.label_column else [])
        elif title is not None and _names_rows(title, j, cells):
            (indices if all(map(is_number, cells)) else labels).append(j)
            if j in indices:
                warn(f"{name}: column {j + 1} is read as an index, not as a feature")
        elif all(map(is_word, cells)) and not BIAS_NAME.fullmatch(title or ""):
            labels.append(j)
        elif j == 0 and len(cells) > 2 and counts_up(cells):
            _doubt_first_column(layout, name, warn)
        elif j == 0 and any(map(is_word, cells)):
            row = next(row for row in layout.body if is_word(row.cells[0]))
            has_blank_corner = layout.names is None and not cells[0].strip()
            header = f", and --header if line {layout.body[0].line} is one" * has_blank_corner
            raise InputError(
                f"{name}, line {row.line}: {quoted(row.cells[0])} is not a number; if the first "
                f"column holds labels, pass --label-column{header}"
            )
    titled = [j for j in labels if layout.names and LABEL_NAME.fullmatch(layout.names[j])]
    if titled:
        for j in set(labels) - {titled[0]}:
            warn(f"{name}: column {j + 1} holds text, and is left out")
        return titled[0], indices + labels
    if len(labels) == 1 and not (choices.label_column and labels == [0]):
        warn(f"{name}: column {labels[0] + 1} is read as labels, not as a feature")
    if len(labels) > 1:
        row = layout.body[0]
        raise InputError(
            f"{name}, line {row.line}: {quoted(row.cells[labels[0]])} and "
            f"{quoted(row.cells[labels[1]])} are not numbers, and only one column can hold labels"
        )
    # Numbers that differ from the rows' positions are worth keeping as labels.
    labels += [j for j in indices if not counts_up(layout.column(j), (0,))]
    return (labels[0] if labels else None), indices


def _names_rows(title: str, position: int, cells: list[str]) -> bool:
    if LABEL_NAME.fullmatch(title) or (INDEX_NAME.fullmatch(title) and (title or position == 0)):
        has_fractions = any(re.search(r"[.,]\d*[1-9]", cell) for cell in cells)
        return not (has_fractions and all(map(is_number, cells)))
    return False


def _labels(layout: Layout, column: int, numbers: list[Row]) -> list[str]:
    # A token's leading space is part of it, unless the file pads its numbers too.
    padded = any(cell != cell.strip() for row in numbers[:50] for cell in row.cells)
    return [row.cells[column].strip() if padded else row.cells[column] for row in layout.body]


def _has_whole_numbers(cells: list[list[str]]) -> bool:
    return any(cell.strip().lstrip("+-").isdecimal() for row in cells for cell in row)


def _doubt_first_row(rows: list[Row], name: str, warn: Warn) -> None:
    """0, 1, 2 is how pandas names columns, and also a row of a small head written by hand."""
    cells = rows[0].cells
    by_hand = len(cells) < 4 and _has_whole_numbers([row.cells for row in rows[1:]])
    if counts_up(cells, starts=(0,) if by_hand or len(cells) == 1 else (0, 1)) and len(rows) > 2:
        doubt = f"{name}, line {rows[0].line}: these numbers count up like a header"
        require(by_hand, f"{doubt}; pass --header if they are one, or else --no-header")
        warn(f"{doubt}, but are read as a class; pass --header if they are one")


def _doubt_first_column(layout: Layout, name: str, warn: Warn) -> None:
    body = layout.body
    if len(body[0].cells) == 1:
        return
    doubt = f"{name}, line {body[0].line}: the first column counts up like an index"
    if len(body) > 4 or not _has_whole_numbers([row.cells[1:] for row in body]):
        raise InputError(f"{doubt}; pass --label-column if it is one, or else --no-label-column")
    warn(f"{doubt}, but is read as a feature; pass --label-column if it is one")


def _doubt_order(names: list[str], name: str, warn: Warn) -> None:
    """Order matters once bounds or a norm are given feature by feature."""
    numbers = [int(found[1]) for title in names if (found := re.search(r"(\d{1,9})$", title))]
    if numbers != sorted(numbers):
        warn(f"{name}: the features are read in the file's order, not that of their numbers")


def _doubt_last_row(names: list[str] | None, values: np.ndarray, line: int, name: str) -> None:
    is_named_so = names and _SUMMARY.fullmatch(names[-1].strip())
    if is_named_so and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=0.01, atol=0.01):
        raise InputError(f"{name}, line {line}: this row is the others' total; remove it")


def _bias_column(names: list[str], choices: Choices, name: str, warn: Warn) -> int | None:
    if isinstance(choices.bias, str) and choices.bias in names:
        return names.index(choices.bias)
    found = [j for j, title in enumerate(names) if BIAS_NAME.fullmatch(title)]
    if not found and choices.bias is None:
        found = [j for j, title in enumerate(names) if is_intercept(title)]
    require(len(found) <= 1, f"{name}: several columns are named as a bias; name one with --bias")
    if found and choices.bias is not None:
        instead = "" if str(choices.bias) == NO_BIAS else ", for the one that --bias gives"
        warn(f"{name}: the column {quoted(names[found[0]])} is left out{instead}")
    if found or choices.bias is not None:
        return found[0] if found else None
    for j, title in enumerate(names):
        if title.lower() not in _MAYBE_BIAS:
            continue
        if title.lower() == "b" and j and names[j - 1].lower() == "a":
            warn(f"{name}: the column {title} is read as a feature; if it is the bias, pass --bias")
            return None
        if all(other[-1:].isdecimal() for other in names if other != title):
            warn(f"{name}: the column {title} is read as the bias; if it is not, pass --bias none")
            return j
        raise InputError(
            f"{name}: the header's {quoted(title)} could be the bias or a feature; "
            f"pass --bias {title} or --bias none"
        )
    return None
