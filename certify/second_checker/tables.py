"""Decimals, and the plain tables that a rule file names."""

import csv
import io
import re
from fractions import Fraction
from typing import NamedTuple

from .verdicts import form

DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?0*[0-9]{1,4})?")
TRUTH_VALUES = {"true": Fraction(1), "false": Fraction(0)}
GAPS = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")


def number_in(text: str) -> Fraction | None:
    return Fraction(text) if DECIMAL.fullmatch(text) else TRUTH_VALUES.get(text.lower())


def number(text: str) -> Fraction:
    if (found := number_in(text)) is None:
        raise ValueError(f"{text!r} is not a number")
    return found


class Table(NamedTuple):
    header: list[str] | None
    columns: list[tuple[str, ...]]


def read_table(data: bytes) -> Table:
    lines = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), skipinitialspace=True)
    rows = [cells for line in lines if any(cells := [cell.strip() for cell in line])]
    form(len({len(row) for row in rows}) == 1, "a table is empty, or its rows differ in length")
    header = None if any(map(DECIMAL.fullmatch, rows[0])) else rows.pop(0)
    form(rows, "a table has no row")
    return Table(header, list(zip(*rows, strict=True)))
