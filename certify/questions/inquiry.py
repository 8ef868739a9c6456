"""What every question provides above the kernel: its flags, its wording and its goal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from certify.kernel.floats import Floats, Indices, row_slices
from certify.kernel.problem import Problem
from certify.kernel.questions import Question
from certify.kernel.rules.combination import Refutation
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.text import plural, shown_class

# How many classes or rows a sentence names.
NAMED = 6
LABEL_WIDTH = 24

# Rows of a claim that are compared at once. Most points fail the first few.
ROWS_AT_ONCE = 32

# For each point at which a claim holds: the point, the claim, and its lead there.
Holding = tuple[Indices, Indices, Floats]
# The flags that a user gave, by keyword.
Given = Mapping[str, Any]
# For some rows of a claim, the score above and the score below.
Sides = list[tuple[int, int]]


@dataclass(frozen=True)
class Flag:
    """A flag of the command line, which is also a keyword of the exported functions."""

    name: str
    # Its type on a command line. `Floats` is a number, or a file of numbers.
    kind: Any
    help: str
    metavar: str | None = None
    # It says what counts as a win, and asks no question of its own.
    winning: bool = False
    # It says that the head is multi-label, and so may have a single output.
    about_labels: bool = False
    # It clashes with any flag that its question does not take.
    exclusive: bool = True


@dataclass(frozen=True, kw_only=True)
class ReportGoal:
    """What a question asks of a claim, in the everyday words of a report."""

    # The word for a claim.
    noun: str
    # Each completes "can never": in the verdict, where "its" is the model's, and in short.
    in_full: str
    verb: str = "occur"
    # What it takes, in a sentence or two.
    meaning: str
    # What a finding does not rule out.
    caveat: str

    @property
    def nouns(self) -> str:
        return plural(self.noun)

    def at_margin(self, margin: float) -> "ReportGoal":
        amount = f"{abs(margin):g}"
        logits = f"{amount} logit{'s' * (amount != '1')}"
        if margin > 0:
            return replace(
                self,
                in_full=f"{self.in_full} with a lead of more than {amount} in score",
                verb=f"{self.verb} by more than {amount}",
                meaning=f"{self.meaning} Here each comparison must be won by more than {logits}.",
                caveat=f"A listed {self.noun} may still {self.verb}, with a lead of {amount} or "
                "less.",
            )
        if margin < 0:
            return replace(
                self,
                in_full=f"{self.in_full}, given {amount} of slack in the scores",
                verb=f"{self.verb} with {amount} of slack",
                meaning=f"{self.meaning} Here a comparison that is lost by less than {logits} "
                "counts as won.",
            )
        return self


class Inquiry:
    """One question. The class says how it is asked; an instance speaks of one statement."""

    kernel: ClassVar[type[Question]]
    flags: ClassVar[tuple[Flag, ...]]
    # The flags of other questions that it can be asked with.
    also_takes: ClassVar[tuple[str, ...]] = ("argmin", "argmax")
    # The class in search/pricing.py that screens it. It is named, as checking loads no search.
    pricing: ClassVar[str]

    # Whether it is the argmax itself, and whether each claim is one row.
    plain, one_row = False, False
    # What a claim does at a witness, and what a refutation's weights show.
    verb = "holds"
    mixture = "These cannot all hold at once, as their weighted mean shows:"

    # What a report puts between the classes of a list.
    separator = ", "

    def __init__(self, statement: Statement, labels: Sequence[str] | None) -> None:
        self.statement, self.question, self.labels = statement, statement.question, labels
        self.n, self.noun = self.question.n, self.question.noun
        self.highest, self.beats = ("lowest", "<") if statement.argmin else ("highest", ">")

    # Asking it.

    @classmethod
    def posed(cls, head: Head, given: Given) -> Question | None:
        """The kernel's question, if these flags ask it of this head."""
        raise NotImplementedError

    def keywords(self) -> dict[str, Any]:
        """The values of its flags that ask it again."""
        return {}

    def flag_needing_scale(self, head: Head) -> str | None:
        """Its flag, if the answer depends on the logits' size. Raises if that cannot be known."""
        return None

    def why_a_tie_will_do(self) -> str | None:
        """What keeps a class from being refuted if it can tie with all its rivals."""
        if self.statement.margin < 0:
            return "a negative margin"
        return "--precision" if self.statement.precision and not self.statement.margin else None

    # Its claims.

    def implied(self, claims: Indices) -> Indices:
        """All the claims that a user means by naming these."""
        return claims

    def members(self, claim: int) -> list[int]:
        """The classes that a claim is about."""
        return [claim % self.n]

    def state(self, claim: int) -> str:
        """What follows their names to tell this claim from another about them."""
        return ""

    def holding(self, problem: Problem, logits: Floats) -> Holding:
        """Where claims hold, in floats and with nothing allowed for rounding."""
        question, margin = self.question, self.statement.margin
        if question.thresholds is not None:
            logits = np.hstack([logits, np.broadcast_to(question.thresholds, logits.shape)])
        found = []
        for claim in self.statement.claims.tolist():
            above, below = question.sides(claim, problem.rows(claim))
            points, leads = np.arange(len(logits)), np.full(len(logits), np.finfo(float).max)
            for part in row_slices(len(above), 1, ROWS_AT_ONCE):
                gaps = logits[np.ix_(points, above[part])] - logits[np.ix_(points, below[part])]
                leads = np.minimum(leads, gaps.min(axis=1) - margin)
                points, leads = points[leads > 0], leads[leads > 0]
                if not len(points):
                    break
            found.append((points, np.full(len(points), claim), leads))
        points, claims, leads = map(np.concatenate, zip(*found, strict=True))
        return points, claims, leads

    def sides(self, claim: int, rows: Sequence[int]) -> Sides:
        above, below = self.question.sides(claim, np.array(rows, np.int64))
        return list(zip(above.tolist(), below.tolist(), strict=True))

    # Its wording in a terminal and in JSON.

    def asks(self) -> str:
        raise NotImplementedError

    def label(self, claim: int) -> str | None:
        """The claim as text, for programs."""
        return self.shown_label(claim, None)

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        """The same for people, with every character visible."""
        raise NotImplementedError

    def shown_row(self, claim: int, row: int) -> str:
        [(above, below)] = self.sides(claim, [row])
        if max(above, below) >= self.n:
            return f"{self._named(min(above, below))} {'on' if above < self.n else 'off'}"
        return f"{self._named(above)} {self.beats} {self._named(below)}"

    def reason(self, head: Head, refutation: Refutation, *, always_loses: bool) -> str:
        margin = self.statement.margin
        by = f", by more than {margin:g}" if margin > 0 else f", even to within {-margin:g}"
        return self._conflict(self.sides(refutation.claim, refutation.rows)) + by * bool(margin)

    def tree_reason(self, head: Head, used: Refutation, *, always_loses: bool) -> str:
        """`used` has the rows that some leaf of the tree uses."""
        return f"{self.reason(head, used, always_loses=always_loses)}, for any input in the box"

    def within_rounding(self, refutation: Refutation) -> str:
        return "rounding could tip it either way"

    def details(self, claim: int, refutation: Refutation | None) -> dict[str, Any]:
        """For JSON: the claim's classes, and the two sides of each row that has a weight."""
        details: dict[str, Any] = (
            {"members": self.members(claim)} if self.question.is_listed else {}
        )
        if refutation and not self.question.about_classes:
            pairs = zip(refutation.rows, self.sides(claim, refutation.rows), strict=True)
            details["rows"] = {
                str(row): {"above": self._side(above), "below": self._side(below)}
                for row, (above, below) in pairs
            }
        return details

    # Its wording in a report.

    def goal(self, head: Head) -> ReportGoal:
        raise NotImplementedError

    def why(self, refutation: Refutation, *, always_loses: bool) -> str:
        """A sentence that the refutation's main rows can follow."""
        count, enough = len(refutation.rows), " with enough of a lead" * (self.statement.margin > 0)
        if count == 1:
            return f"This never holds{enough}"
        return f"{count:,} conditions never hold together{enough}"

    def in_common(self, found: Sequence[int]) -> str | None:
        """What the findings share, if their numbers alone say it."""
        return None

    def _conflict(self, sides: Sides) -> str:
        """That these rows cannot hold together, in words."""
        raise NotImplementedError

    def _side(self, score: int) -> int | str:
        return score if score < self.n else "threshold"

    def _named(self, k: int) -> str:
        return shown_class(self, k, LABEL_WIDTH)

    def _group(self, noun: str, classes: list[int]) -> str:
        classes = sorted(set(classes))
        names = first_of([self._named(k) for k in classes[:NAMED]], len(classes))
        return f"{noun if len(classes) == 1 else plural(noun)} {names}"


def first_of(names: list[str], total: int) -> str:
    """`a, b and c`, where the names are the first of `total`."""
    *first, last = names + [f"{total - len(names):,} more"] * (total > len(names))
    return f"{', '.join(first)} and {last}" if first else last
