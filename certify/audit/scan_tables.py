"""A scanner's claims as lines or a table, as people, NumPy and pandas write them."""

import re
from dataclasses import dataclass

from certify.audit.scans import FLAG_KEYS, TRUTH, VERDICTS, Scan, word
from certify.kernel.errors import InputError
from certify.sources.numerals import counts_up, is_number, is_word
from certify.sources.text import Row
from certify.text import shown_label

# The surest first: "index" and "id" may only number the rows.
_CLASS_COLUMNS = ("class", "classes", "class_id", "token_id", "index", "id")
_LABEL_COLUMNS = ("label", "token", "name")
_NEGATED = {text: not flags for text, flags in TRUTH.items()}
# For each column that may hold verdicts: whether each of its values flags the class.
_VERDICT_COLUMNS = {
    "verdict": VERDICTS,
    **dict.fromkeys((*FLAG_KEYS, "is_unargmaxable", "mask"), TRUTH),
    **dict.fromkeys(("argmaxable", "is_argmaxable"), _NEGATED),
}
_KNOWN = {*_CLASS_COLUMNS, *_LABEL_COLUMNS, *_VERDICT_COLUMNS}
_COORDINATE = re.compile(r"(?:z|u|x|point|witness)[_.\[]?([0-9]{1,9})\]?")
_NO_COORDINATE = re.compile(r"score|margin|gap|norm|iter|step|time|second|prob|conf|radius|reason")
_NAME_IT = 'name the one that does "class", and any that says which are flagged "flagged"'
_RATIO = re.compile(r"\s*[+-]?[0-9]+/[0-9]+\s*")


@dataclass(frozen=True)
class _Table:
    header: list[str]
    rows: list[Row]

    def column(self, j: int) -> list[str]:
        return [_cell(row, j) for row in self.rows]

    def is_whole(self, j: int) -> bool:
        return all(word(cell).isdigit() for cell in self.column(j))

    def first_of(self, *names: str) -> int | None:
        return next((self.header.index(name) for name in names if name in self.header), None)


def read_table(scan: Scan, rows: list[Row]) -> None:
    # `np.savetxt` writes its header as a comment.
    rows = [_uncommented(row) for row in rows if row.filled]
    rows = [row for row in rows if not row.filled[0].startswith("# ") and row.filled[0] != "#"]
    # Titles may stand above a header, but only a header can vouch for them.
    for position, row in enumerate(rows):
        names = [cell.strip().casefold() for cell in row.cells]
        if _is_header(names):
            scan.where = f"line {row.line}"
            return _read_columns(scan, _Table(names, rows[position + 1 :]))
        if not is_word(row.filled[0]):
            break
    _read_bare(scan, rows)


def _uncommented(row: Row) -> Row:
    cells = (
        row.cells[1:] if row.cells[0] == "#" else [row.cells[0].removeprefix("# "), *row.cells[1:]]
    )
    is_header = cells and cells[0].strip().casefold() in _KNOWN and cells != row.cells
    return Row(row.line, cells) if is_header and not any(map(str.isspace, "".join(cells))) else row


def _is_header(names: list[str]) -> bool:
    # pandas leaves its index unnamed, and calls an unnamed column 0.
    return bool(_KNOWN.intersection(names)) or (len(names) == 2 and not names[0])


def _read_bare(scan: Scan, rows: list[Row]) -> None:
    """Values in one line or one column, or else lines of a class and perhaps its point."""
    one_line = len(rows) == 1 and len(rows[0].filled) > 1
    if one_line and len(rows[0].filled) == scan.point_size + 1 and is_number(rows[0].filled[0]):
        scan.where = f"line {rows[0].line}"
        raise InputError(
            f"this could be {scan.point_size + 1} flagged classes, or one class and its point: "
            'write one index a line, or add a header that begins with "class"'
        )
    if one_line or all(len(row.filled) == 1 for row in rows):
        return scan.add_values([(f"line {row.line}", x) for row in rows for x in row.filled])
    for row in rows:
        scan.where = f"line {row.line}"
        k = scan.index(row.cells[0])
        if point := row.filled[1:]:
            scan.add_witness(k, point)
        else:
            scan.flagged.add(k)


def _read_columns(scan: Scan, table: _Table) -> None:
    header = table.header
    named = [j for j, name in enumerate(header) if name]
    index, label, verdict = _key_columns(scan, table, named)
    meanings = TRUTH if verdict is None else _VERDICT_COLUMNS.get(header[verdict], TRUTH)
    others = [j for j in named if j not in (index, verdict) and header[j] not in _KNOWN]
    point = _point_columns(scan, table, others)
    if verdict is None:
        _require_only_flagged(scan, table, [j for j in others if j not in point], point)
    for position, row in enumerate(table.rows):
        scan.where = f"line {row.line}"
        if index is not None:
            k = scan.index(_cell(row, index))
        else:
            k = position if label is None else scan.names.one(_cell(row, label))
        numbers = [_cell(row, j) for j in point] + row.cells[len(header) :]
        if numbers := [cell for cell in numbers if cell.strip()]:
            scan.add_witness(k, numbers)
        if verdict is not None:
            scan.add_verdict(k, _cell(row, verdict), meanings)
        elif not numbers:
            scan.flagged.add(k)


def _key_columns(
    scan: Scan, table: _Table, named: list[int]
) -> tuple[int | None, int | None, int | None]:
    """Those of indices, labels and verdicts. With neither of the first, row k is class k."""
    header, rows = table.header, table.rows
    index, verdict = table.first_of(*_CLASS_COLUMNS), table.first_of(*_VERDICT_COLUMNS)
    label = table.first_of(*_LABEL_COLUMNS) if scan.names.labels else None
    if index is not None:
        rivals = [j for j in named if j != index and (j == label or table.is_whole(j))]
        may_number_rows = header[index] in ("index", "id") and counts_up(table.column(index))
        if may_number_rows and rows and rivals and verdict is None and len(rows) < scan.names.count:
            raise InputError(f'"{header[index]}" may not hold the classes, so {_NAME_IT}')
        return index, None, verdict
    # Alone, "flagged" or pandas' "0" may stand above indices as well as above a mask.
    bare = table.first_of(*FLAG_KEYS, *["0"] * (len(named) == 1))
    if bare is not None:
        values = [word(x) for x in table.column(bare)]
        in_words = TRUTH.keys() >= set(values) and not table.is_whole(bare)
        if not in_words and not scan.is_mask(values):
            return bare, None, None
        verdict = bare
    # Numbers under "token" could be indices or labels.
    if label is not None and not (rows and table.is_whole(label)):
        return None, label, verdict
    has_pandas_index = not header[0]
    if verdict is not None and (has_pandas_index or len(rows) == scan.names.count):
        return 0 if has_pandas_index else None, None, verdict
    if has_pandas_index and len(named) == 1 and verdict is None and label is None:
        values = table.column(named[0])
        plain = counts_up(table.column(0)) and table.is_whole(named[0])
        if plain and len(set(values)) == len(values) < scan.names.count:
            return named[0], None, None
    raise InputError(f"no column is known to hold the classes, so {_NAME_IT}")


def _point_columns(scan: Scan, table: _Table, others: list[int]) -> list[int]:
    header = table.header
    numbered = [(int(found[1]), j) for j in others if (found := _COORDINATE.fullmatch(header[j]))]
    if numbered:
        return [j for _, j in sorted(numbered)]
    numeric = [
        j
        for j in others
        if not _NO_COORDINATE.search(header[j])
        and all(is_number(x) or _RATIO.fullmatch(x) or not x.strip() for x in table.column(j))
    ]
    if len(numeric) != scan.point_size or not any(any(table.column(j)) for j in numeric):
        return []
    first, last = (shown_label(header[j]) for j in (numeric[0], numeric[-1]))
    scan.warnings.append(
        f"the columns from {first} to {last} are read as a point, since there are as many as it "
        "has numbers; name them z0, z1, … if they are one, and leave them out if not"
    )
    return numeric


def _require_only_flagged(scan: Scan, table: _Table, extra: list[int], point: list[int]) -> None:
    """With no verdicts, each row is a flag, which another column could contradict."""
    has_points = any(any(table.column(j)) for j in point)
    for j in extra:
        words, name = {word(x) for x in table.column(j)} - {""}, shown_label(table.header[j])
        are_verdicts = words and (words <= VERDICTS.keys() or words <= TRUTH.keys())
        mixed = len(words) > 1 or not words <= {"0", "1"}
        lists_all = len(table.rows) >= scan.names.count and not has_points
        if lists_all or (are_verdicts and mixed):
            raise InputError(
                f"either every row is flagged, or the column {name} says which are: list only the "
                'flagged classes, or add a column "flagged" of true and false'
            )


def _cell(row: Row, j: int) -> str:
    return row.cells[j] if j < len(row.cells) else ""
