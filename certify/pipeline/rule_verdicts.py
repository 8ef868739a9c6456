"""The verdicts on the user's rules, from those on their claims."""

import csv
import io
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from certify.kernel.certificate import Verdicts
from certify.kernel.rules.point import Witness
from certify.machine.files import atomic_write, require_distinct
from certify.machine.outputs import REPORT_TABLE
from certify.model.head import Head
from certify.model.operators import Column
from certify.pipeline.replay import Replay, replayed
from certify.pipeline.tabular import FrozenMapping
from certify.sources.numerals import is_number
from certify.sources.rules.book import Rule, RuleBook
from certify.text import printable

HOLDS, BROKEN, UNDECIDED = "holds", "broken", "undecided"

Cell = str | int | float


@dataclass(frozen=True)
class Counterexample:
    # The model's flattened input, exactly.
    point: tuple[Fraction, ...] = field(repr=False)
    # The same by column.
    inputs: Mapping[str, Cell]
    # In an `around`: the row that it is near, counting from 0.
    row: int | None
    replay: Replay

    def shown_inputs(self) -> dict[str, str]:
        """A number that float32 holds is shown with just the digits that tell it from the next."""
        with np.errstate(over="ignore"):
            return {
                name: str(
                    np.float32(x) if isinstance(x, float) and float(np.float32(x)) == x else x
                )
                for name, x in self.inputs.items()
            }


@dataclass(frozen=True)
class RuleVerdict:
    name: str
    verdict: str
    # What the rule demands.
    words: str
    # One if it is broken; in an `around`, one for each broken row.
    counterexamples: tuple[Counterexample, ...] = field(repr=False)
    # In an `around`: the verdict on each row.
    rows: tuple[str, ...] | None = field(repr=False)
    # Why a part of it is undecided, if one is.
    reason: str | None = field(repr=False)

    @property
    def point(self) -> tuple[Fraction, ...] | None:
        return self.counterexamples[0].point if self.counterexamples else None

    @property
    def inputs(self) -> dict[str, Cell] | None:
        return dict(self.counterexamples[0].inputs) if self.counterexamples else None

    @property
    def counts(self) -> dict[str, int] | None:
        """Of the rows of an `around`."""
        names = {"stable": HOLDS, "broken": BROKEN, "undecided": UNDECIDED}
        return self.rows and {name: self.rows.count(x) for name, x in names.items()}  # type: ignore[return-value]

    def counts_in_words(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in (self.counts or {}).items())

    def row(self) -> dict[str, Any]:
        return {"rule": self.name, "verdict": self.verdict, "counterexample": self.inputs}


def rule_verdicts(
    head: Head, verdicts: Verdicts, replays: Mapping[int, Replay] | None = None
) -> tuple[RuleVerdict, ...]:
    """Empty unless the question is a rule file's."""
    book = verdicts.certificate.statement.question
    if not isinstance(book, RuleBook):
        return ()
    witnessed, refuted = set(verdicts.witnessed.tolist()), set(verdicts.refuted.tolist())
    witnesses = verdicts.certificate.evidence.about(verdicts.witnessed).of_kind(Witness)
    points = {x.claim: tuple(Fraction(p, x.denominator) for p in x.numerators) for x in witnesses}
    if replays is None:
        replays = replayed(head, verdicts.certificate.statement, witnesses)

    def verdict(claims: Sequence[int]) -> str:
        return (
            BROKEN
            if witnessed.intersection(claims)
            else HOLDS
            if refuted.issuperset(claims)
            else UNDECIDED
        )

    def judged(rule: Rule, parts: list[range]) -> RuleVerdict:
        examples, reasons = [], []
        for row, claims in enumerate(parts):
            if found := [k for k in claims if k in witnessed]:
                k = max(found, key=lambda k: bool(replays[k].confirmed))
                near = row if rule.predicted else None
                examples.append(
                    Counterexample(points[k], _named(book, points[k]), near, replays[k])
                )
            else:
                stated = verdicts.certificate.undecided
                reasons += [
                    stated.get(k, "the certificate leaves it out")
                    for k in claims
                    if k not in refuted
                ]
        rows = tuple(map(verdict, parts)) if rule.predicted else None
        overall = verdict([k for claims in parts for k in claims])
        reason = reasons[0][:200] if reasons else None
        return RuleVerdict(rule.name, overall, rule.words, tuple(examples), rows, reason)

    return tuple(map(judged, book.rules, book.claims_by_part))


def tally(rules: Sequence[RuleVerdict]) -> str:
    count = Counter(rule.verdict for rule in rules)
    held = "1 rule holds" if count[HOLDS] == 1 else f"{count[HOLDS]:,} rules hold"
    return f"{held}, {count[BROKEN]:,} broken, {count[UNDECIDED]:,} undecided"


def _columns(book: RuleBook) -> Sequence[Column]:
    return book.columns or [Column(f"x{j}") for j in range(len(book.breaches[0].lower))]


def _named(book: RuleBook, point: Sequence[Fraction]) -> Mapping[str, Cell]:
    entries, cells = (point[j] for j in book.notes.order or range(len(point))), dict[str, Cell]()
    for column in _columns(book):
        own = list(islice(entries, len(column.entry_names)))
        if column.categories:
            cells[column.name] = _category(column, own.index(Fraction(1)))
        else:
            cells[column.name] = int(own[0]) if column.whole else float(own[0])
    return FrozenMapping(cells)


def _category(column: Column, k: int) -> Cell:
    """A number stays one, or else the model would take it for an unknown category."""
    assert column.categories
    value = np.asarray(column.values[k]).item() if column.values else None
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    return column.categories[k]


def save_counterexamples(
    book: RuleBook, rules: Sequence[RuleVerdict], path: str | os.PathLike[str]
) -> None:
    """As CSV, with every digit that the model needs."""
    require_distinct(path, *book.files)
    text, names = io.StringIO(), [column.name for column in _columns(book)]
    table: list[list[Any]] = [["broken rule", "near row", *names]]
    table += [
        [rule.name, x.row, *x.inputs.values()] for rule in rules for x in rule.counterexamples
    ]
    csv.writer(text).writerows(map(_inert, row) for row in table)
    with atomic_write(path, REPORT_TABLE) as file:
        # The byte order mark tells Excel that this is UTF-8.
        file.write(text.getvalue().encode("utf-8-sig"))


def _inert(cell: object) -> object:
    """Text that a spreadsheet would take for a formula gets an apostrophe."""
    if not isinstance(cell, str) or (
        is_number(cell) and cell.isprintable() and "inf" not in cell.lower()
    ):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
