"""What a scanner claims: the classes that it flagged, and any witness points."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.rules.point import Witness
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.sources.class_lists import ClassNames
from certify.sources.numerals import is_number, parse_numbers
from certify.sources.text import Row
from certify.text import plural, shown_label

FLAG_KEYS = ("unargmaxable", "flagged")
# Whether each word flags its class.
VERDICTS = {"unargmaxable": True, "argmaxable": False, "undecided": False, "within_rounding": False}
TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Scan:
    def __init__(self, head: Head, statement: Statement) -> None:
        self.names, self.point_size = ClassNames(head, statement.question), statement.point_size
        self.flagged: set[int] = set()
        # Those with a verdict that does not flag them.
        self.cleared: set[int] = set()
        self.witnesses: dict[int, Witness] = {}
        # How anything that could have had another meaning was read.
        self.warnings: list[str] = []
        # What is being read, for an error.
        self.where = "at the top"

    def add_values(self, values: Sequence[tuple[str, object]], *, labels: bool = False) -> None:
        """Flagged classes, or a mask. Each value comes with its place."""
        if self.is_mask([value for _, value in values]):
            self.warnings.append("the claims are read as a mask, in which 1 or true is flagged")
            self.flagged.update(k for k, (_, value) in enumerate(values) if TRUTH[word(value)])
            return
        for self.where, value in values:
            if labels and isinstance(value, str):
                self.flagged.update(self.names.labelled(value))
            else:
                self.flagged.add(self.index(value))

    def is_mask(self, values: Sequence[object]) -> bool:
        words, count = [word(value) for value in values], self.names.count
        if not words or not TRUTH.keys() >= set(words):
            return False
        could_be_indices = {"0", "1"} >= set(words) and len(set(words)) == len(words)
        if could_be_indices and len(words) == count:
            raise InputError(
                f"{', '.join(words)} could be a mask or indices: write true and false for a mask, "
                'or put the indices under the heading "class"'
            )
        require(
            could_be_indices or len(words) == count,
            f"this is a mask of length {len(words)}, for {count} {plural(self.names.noun)}",
        )
        return not could_be_indices

    def index(self, value: object) -> int:
        """Floats count if they are whole, as `np.savetxt` writes them."""
        if not re.fullmatch(r"-?[0-9]+", text := word(value)):
            raise InputError(f"{shown_label(str(value).strip())} is not a class index")
        return self.names.indices(text)[0]

    def add_verdict(self, k: int, value: object, meanings: Mapping[str, bool]) -> None:
        if (text := word(value)) not in meanings:
            raise InputError(f"the verdict {shown_label(text)} is not one of {', '.join(meanings)}")
        (self.flagged if meanings[text] else self.cleared).add(k)

    @property
    def looked_at(self) -> set[int]:
        """A scanner that says what it cleared has named all that it looked at."""
        if self.cleared:
            return self.flagged | self.cleared | self.witnesses.keys()
        return set(range(self.names.count))

    def add_witness(self, k: int, point: Any) -> None:
        if hasattr(point, "tolist"):
            point = np.ravel(point.tolist()).tolist() if np.ndim(point) > 1 else point.tolist()
        is_list = isinstance(point, Iterable) and not isinstance(point, str | Mapping)
        if not is_list or len(point := list(point)) != self.point_size:
            found = len(point) if is_list else "no list of"
            raise InputError(f"class {k} has {found} numbers, and a point has {self.point_size}")
        require(k not in self.witnesses, f"class {k} has a second point")
        values = [_number(value) for value in point]
        q = math.lcm(*(value.denominator for value in values))
        numerators = tuple(value.numerator * (q // value.denominator) for value in values)
        self.witnesses[k] = Witness(k, numerators, q)


def word(value: object) -> str:
    """In lower case, and a whole number in plain digits."""
    text = str(value).strip().casefold()
    if text.isdigit() or not is_number(text) or not text.isascii() or re.search(r",\d{3}$", text):
        return text
    number = float(text.replace(",", "."))
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else text


def _number(value: object) -> Fraction:
    """Whole numbers and `p/q` are exact, and decimals mean the nearest float64."""
    if isinstance(value, Fraction):
        return value
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return Fraction(float(value))
    text = str(value).strip()
    if ratio := re.fullmatch(r"([+-]?[0-9]+)(?:/(0*[1-9][0-9]*))?", text):
        return Fraction(int(Decimal(ratio[1])), int(Decimal(ratio[2] or 1)))
    try:
        return Fraction(parse_numbers([Row(0, [text])], "")[0, 0])
    except InputError as error:
        raise InputError(str(error).partition(": ")[2]) from error
