"""Reads what a scanner claims: the classes that it flagged, and any witness points."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from certify.base.head import Head
from certify.base.text import shown_label
from certify.kernel.errors import InputError
from certify.kernel.questions import Question
from certify.kernel.rules.point import Witness
from certify.sources.class_lists import ClassNames
from certify.sources.numerals import is_word, parse_numbers
from certify.sources.text import Row, read_json, read_text, split_rows

_FLAG_KEYS = ("unargmaxable", "flagged")
_CLASS_COLUMNS = frozenset({"class", "classes", "index", "id", "class_id", "token_id", *_FLAG_KEYS})
_VERDICTS = {"unargmaxable": True, "argmaxable": False, "undecided": False}
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
# For each column that may hold verdicts: whether each of its values flags the class.
_VERDICT_COLUMNS = {
    "verdict": _VERDICTS,
    **dict.fromkeys(_FLAG_KEYS, _TRUTH),
    "argmaxable": {word: not truth for word, truth in _TRUTH.items()},
}


@dataclass
class Scan:
    flagged: set[int] = field(default_factory=set)
    witnesses: dict[int, Witness] = field(default_factory=dict)


def read_scan(path: Path, head: Head, question: Question | None = None) -> Scan:
    reader, text = _Reader(head, question), read_text(path, warn=lambda _: None)
    is_json = text.lstrip().startswith(("[", "{"))
    content = read_json(path) if is_json else split_rows(text, str(path), ragged=True)
    try:
        (reader.document if is_json else reader.table)(content)
    except InputError as error:
        raise InputError(f"{path}, {reader.where}: {error}") from error
    return reader.scan


class _Reader:
    def __init__(self, head: Head, question: Question | None) -> None:
        self.names, self.d = ClassNames(head, question), head.shape[1]
        self.scan, self.where = Scan(), "at the top"

    def document(self, document: Any) -> None:
        entries, witnesses = document, {}
        if isinstance(document, dict):
            key = next((key for key in (*_FLAG_KEYS, "classes") if key in document), None)
            entries, witnesses = document.get(key), document.get("witnesses", {})
        if not isinstance(entries, list) or not isinstance(witnesses, dict):
            raise InputError(
                'expected a list, or {"unargmaxable": [4], "witnesses": {"0": [1, 2]}}'
            )
        for number, entry in enumerate(entries, 1):
            self.where = f"entry {number}"
            if not isinstance(entry, dict):
                self.scan.flagged.add(self._index(entry))
                continue
            k = self._index(entry.get("class"))
            if "point" in entry:
                self._witness(k, entry["point"])
            if "verdict" in entry or "point" not in entry:
                self._verdict(k, str(entry.get("verdict")), _VERDICTS)
        for key, point in witnesses.items():
            self.where = f"witness {shown_label(key)}"
            self._witness(self._index(key), point)

    def table(self, rows: list[Row]) -> None:
        rows = [row for row in rows if row.filled and not row.filled[0].startswith("# ")]
        header: list[str] = []
        # Titles may stand above a header, but only a header can vouch for them.
        for position, row in enumerate(rows):
            self.where = f"line {row.line}"
            if row.cells[0].strip().casefold() in _CLASS_COLUMNS:
                header, rows = [cell.strip().casefold() for cell in row.cells], rows[position + 1 :]
            elif "class" in row.cells:
                raise InputError('the column "class" must come first')
            if header or not is_word(row.filled[0]):
                break
        if not header and len(rows) == 1 and len(rows[0].filled) > 1:
            return self._one_line(rows[0])
        verdict = next((j for j, name in enumerate(header) if j and name in _VERDICT_COLUMNS), None)
        named = {0, verdict, *(j for j, name in enumerate(header) if name == "label")}
        for row in rows:
            self.where = f"line {row.line}"
            k = self._index(row.cells[0])
            point = [cell for j, cell in enumerate(row.cells) if j not in named and cell.strip()]
            if point:
                self._witness(k, point)
            if verdict is not None:
                word = "".join(row.cells[verdict : verdict + 1])
                self._verdict(k, word, _VERDICT_COLUMNS[header[verdict]])
            elif not point:
                self.scan.flagged.add(k)

    def _one_line(self, row: Row) -> None:
        if len(row.filled) == self.d + 1:
            raise InputError(
                f"this could be {self.d + 1} flagged classes, or one class and its point: "
                'write one index a line, or add a header that begins with "class"'
            )
        self.scan.flagged.update(map(self._index, row.filled))

    def _index(self, value: object) -> int:
        if not re.fullmatch(r"-?[0-9]+(\.0+)?", text := str(value).strip()):
            raise InputError(f"{shown_label(text)} is not a class index")
        return self.names.indices(text)[0]

    def _verdict(self, k: int, word: str, meanings: dict[str, bool]) -> None:
        if (word := word.strip().casefold()) not in meanings:
            raise InputError(f"the verdict {shown_label(word)} is not one of {', '.join(meanings)}")
        if meanings[word]:
            self.scan.flagged.add(k)

    def _witness(self, k: int, point: object) -> None:
        if not isinstance(point, list) or len(point) != self.d:
            found = len(point) if isinstance(point, list) else "no list of"
            raise InputError(f"class {k} has {found} numbers, and a point has {self.d}")
        if k in self.scan.witnesses:
            raise InputError(f"class {k} has a second point")
        values = [_number(value) for value in point]
        q = math.lcm(*(value.denominator for value in values))
        numerators = tuple(value.numerator * (q // value.denominator) for value in values)
        self.scan.witnesses[k] = Witness(k, numerators, q)


def _number(value: object) -> Fraction:
    """Whole numbers and `p/q` are exact, and decimals mean the nearest float64."""
    if isinstance(value, float) and math.isfinite(value):
        return Fraction(value)
    text = str(value).strip()
    if ratio := re.fullmatch(r"([+-]?[0-9]+)(?:/(0*[1-9][0-9]*))?", text):
        return Fraction(int(Decimal(ratio[1])), int(Decimal(ratio[2] or 1)))
    try:
        return Fraction(parse_numbers([Row(0, [text])], "")[0, 0])
    except InputError as error:
        raise InputError(str(error).partition(": ")[2]) from error
