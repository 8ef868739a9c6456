"""Files that name the classes."""

import re
from pathlib import Path

from certify.kernel.errors import InputError, require
from certify.sources.formats.table_layout import INDEX_NAME, LABEL_NAME
from certify.sources.guards import first_bytes, quoted
from certify.sources.numerals import counts_up
from certify.sources.text import Row, Warn, read_json, read_text, split_rows

_INDEX = re.compile(r"\s*[0-9]{1,18}\s*")


def read_labels(path: Path, count: int, warn: Warn) -> list[str]:
    """Exactly `count` labels: one a line, a column of a table, or a JSON list or mapping."""
    first_bytes(path)
    if path.suffix.lower() == ".json":
        labels = _from_json(path)
    else:
        text = read_text(path, warn)
        is_table = path.suffix.lower() in (".csv", ".tsv") or _is_numbered(text)
        rows = split_rows(text, str(path), spaces=False) if is_table else _lines(text, count)
        labels = _from_rows([row for row in rows if row.filled or not is_table], count, path, warn)
    require(len(labels) == count, f"{path} has {len(labels)} labels for {count} classes")
    return labels


def _from_json(path: Path) -> list[str]:
    value = read_json(path)
    if isinstance(value, dict):
        value = value.get("id2label", value)
    if isinstance(value, dict):
        by_label = all(isinstance(index, int) for index in value.values())
        names = {str(index): label for label, index in value.items()} if by_label else value
        value = [names.get(str(k)) for k in range(len(value))]
    if not isinstance(value, list) or not all(isinstance(x, str | int) for x in value):
        raise InputError(f"{path} must hold a list of labels, or map each index from 0 to a label")
    return list(map(str, value))


def _is_numbered(text: str) -> bool:
    """Whether every line, perhaps below a header, starts with an index and a delimiter."""
    lines = [line for line in text.split("\n") if line.strip()][1:]
    return bool(lines) and all(re.match(r'\s*"?\d+"?[\t;,|]\s*[^\d\s]', line) for line in lines)


def _lines(text: str, count: int) -> list[Row]:
    rows = [Row(k, [line]) for k, line in enumerate(text.rstrip("\n").split("\n"), 1)]
    # A token can be blank, so blank lines count when that is what makes the number right.
    return rows if len(rows) == count else [row for row in rows if row.filled]


def _is_header(row: Row) -> bool:
    return any(LABEL_NAME.fullmatch(cell) or INDEX_NAME.fullmatch(cell) for cell in row.filled)


def _from_rows(rows: list[Row], count: int, path: Path, warn: Warn) -> list[str]:
    names: list[str] = []
    extra = len(rows) - count
    if extra > 0 and extra <= 5 and _is_header(rows[extra - 1]):
        for title in rows[: extra - 1]:
            warn(f"{path}, line {title.line}: {quoted(title.filled[0])} is skipped as a title")
        names, rows = [cell.strip() for cell in rows[extra - 1].cells], rows[extra:]
    elif extra > 0:
        raise InputError(
            f"{path} has {len(rows)} labels for {count} classes; if line {rows[0].line}, "
            f"{quoted(rows[0].filled[0])}, is a heading, remove it or make it read 'label'"
        )
    elif rows and _is_header(rows[0]):
        warn(f"{path}, line {rows[0].line}: {quoted(rows[0].filled[0])} is read as a label")
    require(len(rows) == count, f"{path} has {len(rows)} labels for {count} classes")
    blank = next((row for row in rows if not row.filled), None)
    if blank is not None:
        warn(f"{path}, line {blank.line}: this blank line is read as a label")
    return _label_column(rows, names, path)


def _label_column(rows: list[Row], names: list[str], path: Path) -> list[str]:
    width = max(len(row.cells) for row in rows)
    padded = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    columns = {j: list(c) for j, c in enumerate(zip(*padded, strict=True)) if "".join(c).strip()}
    indices = [j for j, cells in columns.items() if all(map(_INDEX.fullmatch, cells))]
    texts = [j for j in columns if j not in indices] or indices[-1:]
    titled = [j for j in texts if j < len(names) and LABEL_NAME.fullmatch(names[j])]
    if len(titled or texts) != 1:
        row = max(rows, key=lambda row: len(row.filled))
        raise InputError(
            f"{path}, line {row.line}: it is unclear which cell is the label; quote labels that "
            "hold a delimiter, or give the column the header 'label'"
        )
    for j, title in enumerate(names):
        if LABEL_NAME.fullmatch(title) and j not in columns:
            raise InputError(f"{path}: the column {quoted(title)} is empty")
    column = (titled or texts)[0]
    labels = _unpadded(columns[column])
    if not indices or indices[0] == column or counts_up(columns[indices[0]]):
        return labels
    order = [int(cell) for cell in columns[indices[0]]]
    if sorted(order) != list(range(len(rows))):
        row = next(
            row for k, row in enumerate(rows) if order[k] >= len(rows) or order[k] in order[:k]
        )
        raise InputError(
            f"{path}, line {row.line}: the indices must be 0 to {len(rows) - 1}, once each"
        )
    return [label for _, label in sorted(zip(order, labels, strict=True))]


def _unpadded(labels: list[str]) -> list[str]:
    """A leading space belongs to a token, unless every label has one."""
    if all(label[:1].isspace() for label in labels):
        return [label.strip() or label for label in labels]
    return [label.rstrip() or label for label in labels]
