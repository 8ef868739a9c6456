"""Files that hold one list of numbers, such as a bound for each feature."""

import os
from pathlib import Path

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, widen
from certify.sources.files import TABLE, format_of, open_tensors
from certify.sources.guards import first_bytes, quoted
from certify.sources.numerals import counts_up, is_number, is_word, parse_numbers
from certify.sources.text import Row, read_text, split_rows


def read_numbers(path: str | os.PathLike[str]) -> Floats:
    """One row or one column of numbers, from text or an array file. They may be infinite."""
    path = Path(path)
    first_bytes(path)
    if path.suffix.lower() != ".json" and format_of(path) is not TABLE:
        tensors = list(open_tensors(path).values())
        if len(tensors) != 1:
            raise InputError(f"{path} holds {len(tensors)} arrays, where one vector is needed")
        if tensors[0].shape and tensors[0].length is None:
            raise InputError(f"{path} holds an array of shape {tensors[0].shape}, not a vector")
        return widen(tensors[0].floats().reshape(-1))
    # Only names can be misread by a wrong code page, and none is kept.
    text = read_text(path, warn=lambda _: None)
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        text = text.replace("[", " ", 1).rstrip()[:-1].replace(",", " ")
    rows = _numeric_rows(split_rows(text, str(path)), path)
    return parse_numbers(rows, str(path), infinite=True).reshape(-1)


def _numeric_rows(rows: list[Row], path: Path) -> list[Row]:
    rows = [row for row in rows if row.filled and not row.filled[0].startswith("# ")]
    header = None
    # Dropping a number by mistake would change the count, which the caller checks.
    while rows and _is_heading(rows[0], rows[1:]):
        header, rows = rows[0], rows[1:]
    require(rows, f"{path} holds no numbers")
    rows = [Row(row.line, _trimmed(row.cells, is_column=len(rows) > 1)) for row in rows]
    first = [row.cells[0] for row in rows]
    is_index = header is not None and len(rows) > 1 and counts_up(first)
    are_names = all(is_word(cell) and not is_number(cell.split()[-1]) for cell in first)
    if all(len(row.cells) > 1 for row in rows) and (is_index or are_names):
        rows = [Row(row.line, row.cells[1:]) for row in rows]
    wide = next((row for row in rows if len(row.cells) > 1), None)
    if wide is not None and len(rows) > 1:
        raise InputError(
            f"{path}, line {wide.line}: {quoted(', '.join(wide.cells))} is several cells in one of "
            "several rows; write one row or one column of numbers, with decimal points"
        )
    return rows


def _is_heading(row: Row, below: list[Row]) -> bool:
    if not row.cells[0].strip() and row.filled == ["0"] and len(row.cells) == 2:
        return bool(below) and all(len(other.filled) == 2 for other in below)  # a pandas Series
    if not any(map(is_number, row.filled)):
        return is_word(row.filled[0])
    # A title such as "Bounds for 3 features", split at its spaces.
    return bool(below) and is_word(row.filled[0]) and sum(map(is_word, row.filled)) > 1


def _trimmed(cells: list[str], is_column: bool) -> list[str]:
    """Without the empty cells around a column, or after a row."""
    filled = [position for position, cell in enumerate(cells) if cell.strip()]
    return cells[filled[0] if is_column else 0 : filled[-1] + 1]
