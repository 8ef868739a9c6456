"""Text files as editors and spreadsheets save them."""

import csv
import io
import json
import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from certify.kernel.errors import InputError, require
from certify.sources.guards import accessing, first_bytes

Warn = Callable[[str], None]

# A comma comes last, because it may be the decimal mark beside any of the others.
_DELIMITERS = "\t;|,"
# Excel's way to name the delimiter.
_DECLARED = re.compile(r'\A"?sep=(.)"?(?=\n)')
_SAMPLE_CHARACTERS = 2**20
# The line breaks in one row's quoted cells. More are taken for a quote that was never closed.
MOST_BREAKS = 8
# The decoder complains of empty text.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Row:
    # Where the row starts in the file, counting from 1.
    line: int
    # As written, less their quotes.
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def read_text(path: str | os.PathLike[str], warn: Warn = lambda _: None) -> str:
    """Unicode or Windows-1252 text, with every line ending as a newline.

    Another code page looks like the latter, so `warn` where misread names would go unnoticed.
    """
    from bs4.dammit import UnicodeDammit

    with accessing(Path(path)):
        data = Path(path).read_bytes()
    # Detectors that go by statistics misread short files, or refuse those with control characters.
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if not encoding.startswith("utf"):
        require("\0" not in text, f"{path} is cut off, or is not a text file")
        warn(f"{path}: the text is not UTF-8, so it is read as {encoding}")
    # DOS tools may end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    first_bytes(path)
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or is not valid JSON ({error})") from error


def split_rows(text: str, name: str, *, spaces: bool = True, ragged: bool = False) -> list[Row]:
    """The rows of a table, split at whichever delimiter it uses. Blank lines are left out.

    With `spaces`, a table that has no other delimiter is split at runs of spaces. With
    `ragged`, most rows may have a single cell.
    """
    delimiter, text = delimiter_of(text, ragged), _DECLARED.sub("", text, count=1)
    if delimiter is None and spaces:
        lines = text.replace("\t", " ").split("\n")
        text, delimiter = "\n".join(line.strip(" ") for line in lines), " "
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter or "\x1f", skipinitialspace=delimiter == " "
    )
    rows, line = [], 1
    try:
        for cells in reader:
            if reader.line_num > line and "".join(cells).count("\n") > MOST_BREAKS:
                raise InputError(f"{name}, line {line}: a quote is opened and not closed")
            if len(cells) > 1 or (cells and cells[0].strip()):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: not a row of a table ({error})") from error
    return rows


def delimiter_of(text: str, ragged: bool = False) -> str | None:
    """The first that splits most lines, or the last two: titles may outnumber the rows."""
    if declared := _DECLARED.match(text):
        return declared[1]
    unquoted = re.sub(r'"[^"\n]*"', "x", text[-_SAMPLE_CHARACTERS:])
    lines = [line.strip() for line in unquoted.split("\n") if line.strip()]
    for delimiter in _DELIMITERS:
        splits = [delimiter in line for line in lines]
        if ragged:
            splits = [delimiter in line for line in lines if set(line) & set(_DELIMITERS)]
        if splits and (2 * sum(splits) > len(splits) or all(splits[-2:])):
            return delimiter
    # A single row of numbers below some titles.
    last = lines[-1] if lines and not re.search(r"[A-Za-z]{4}", lines[-1]) else ""
    return next((delimiter for delimiter in _DELIMITERS if delimiter in last), None)
