"""Files that hold one list of numbers, such as a bound for each feature."""

import os
import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, widen
from certify.sources.files import TABLE, format_of, open_tensors
from certify.sources.guards import first_bytes, quoted
from certify.sources.numerals import counts_up, is_number, is_word, parse_numbers
from certify.sources.text import Row, read_text, split_rows

# The headings of a table that holds both ends of a box.
_SIDES = {
    "lower": re.compile(r"(?i)(low(er|est)?|lo|lb|min(imum)?|least)([ _-]?(bound|limit|value)s?)?"),
    "upper": re.compile(
        r"(?i)(upper|high(est)?|hi|ub|max(imum)?|most)([ _-]?(bound|limit|value)s?)?"
    ),
}


class Vector(NamedTuple):
    numbers: Floats
    # One for each, if the file names them.
    names: list[str] | None = None


def read_numbers(path: str | os.PathLike[str]) -> Floats:
    """One row or one column of numbers, from text or an array file. They may be infinite."""
    return read_vector(Path(path)).numbers


def read_vector(path: Path, side: str | None = None) -> Vector:
    """`side` is "lower" or "upper", and picks that column or row from a table of bounds."""
    first_bytes(path)
    if path.suffix.lower() != ".json" and format_of(path) is not TABLE:
        tensors = list(open_tensors(path).values())
        if len(tensors) != 1:
            raise InputError(f"{path} holds {len(tensors)} arrays, where one vector is needed")
        if tensors[0].shape and tensors[0].length is None:
            raise InputError(f"{path} holds an array of shape {tensors[0].shape}, not a vector")
        return Vector(widen(tensors[0].floats().reshape(-1)))
    text = read_text(path)
    if text.lstrip().startswith("[") and text.rstrip().endswith("]"):
        text = text.replace("[", " ", 1).rstrip()[:-1].replace(",", " ")
    rows = [x for x in split_rows(text, str(path)) if x.filled and not x.filled[0].startswith("# ")]
    rows, names = _numeric_rows(_one_side(rows, side, path) if side else rows, path)
    numbers = parse_numbers(rows, str(path), infinite=True).reshape(-1)
    return Vector(numbers, names if len(names) == len(numbers) > 1 else None)


def _one_side(rows: list[Row], side: str, path: Path) -> list[Row]:
    """The numbers that are headed by this side, with their names."""

    def headed(cells: list[str]) -> dict[str, int]:
        each = (
            (x, j)
            for j, cell in enumerate(cells)
            for x in _SIDES
            if _SIDES[x].fullmatch(cell.strip())
        )
        return dict(each)

    top = next(
        (row for row in rows if headed(row.cells) and not any(map(is_number, row.cells))), None
    )
    body = rows[rows.index(top) + 1 :] if top else []
    if top and (len(body) > 1 or len(headed(top.cells)) == 2):
        require(
            side in (found := headed(top.cells)),
            f"{path} is headed as the other bound, not the {side}",
        )
        if len(top.cells) > 1 and all(len(row.cells) == len(top.cells) for row in body):
            named = [j for j in range(len(top.cells)) if all(is_word(row.cells[j]) for row in body)]
            chosen = [*named[:1], found[side]]
            return [Row(row.line, [row.cells[j] for j in chosen]) for row in (top, *body)]
    # As pandas' `describe` has them.
    if len(found := headed([row.cells[0] for row in rows])) == 2 and len(rows[-1].cells) > 2:
        return [*takewhile(lambda row: not any(map(is_number, row.cells)), rows), rows[found[side]]]
    return rows


def _numeric_rows(rows: list[Row], path: Path) -> tuple[list[Row], list[str]]:
    """And what may be the names of their numbers."""
    header = None
    # Dropping a number by mistake would change the count, which the caller checks.
    while rows and _is_heading(rows[0], rows[1:]):
        header, rows = rows[0], rows[1:]
    require(rows, f"{path} holds no numbers")
    rows = [Row(row.line, _trimmed(row.cells, is_column=len(rows) > 1)) for row in rows]
    first = [row.cells[0] for row in rows]
    is_index = header is not None and len(rows) > 1 and counts_up(first)
    are_names = all(is_word(cell) for cell in first)
    # Under no header, "about 1,2" may be a number with a remark.
    are_names &= header is not None or not any(
        is_number(cell.split()[-1]) for cell in first if cell.strip()
    )
    names = header.filled if header and len(rows) == 1 else []
    if all(len(row.cells) > 1 for row in rows) and (is_index or are_names):
        rows = [Row(row.line, row.cells[1:]) for row in rows]
        if len(rows) == 1:
            names = names[-len(rows[0].cells) :]
        elif are_names:
            names = [cell.strip() for cell in first]
    wide = next((row for row in rows if len(row.cells) > 1), None)
    if wide is not None and len(rows) > 1:
        raise InputError(
            f"{path}, line {wide.line}: {quoted(', '.join(wide.cells))} is several cells in one of "
            "several rows; write one row or one column of numbers, with decimal points"
        )
    return rows, names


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
