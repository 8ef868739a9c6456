"""Can each class have the highest logit?"""

from typing import ClassVar, Literal

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, canonical_bytes
from certify.kernel.problem import Problem
from certify.kernel.questions import Argmax, Question
from certify.kernel.rules.combination import Refutation
from certify.model.head import Head
from certify.questions.inquiry import Flag, Given, Holding, Inquiry, ReportGoal
from certify.text import counted, plural, shown_class, shown_label


class ArgmaxInquiry(Inquiry):
    """Also the base of the other questions about one class among its rivals."""

    kernel: ClassVar[type[Question]] = Argmax
    pricing, plain = "ArgmaxPricing", True
    flags: ClassVar[tuple[Flag, ...]] = (
        Flag("argmax", bool, "The highest logit wins, even in a multi-label head.", winning=True),
        Flag("argmin", bool, "The lowest logit wins.", winning=True),
        Flag(
            "duplicates",
            Literal["tie", "first"],
            "Equal classes tie (the default), or the first wins.",
            "tie|first",
            winning=True,
        ),
    )
    verb = "wins"
    mixture = "Its logit never beats this weighted mean of its rivals' logits by enough to win:"

    @classmethod
    def posed(cls, head: Head, given: Given) -> Question | None:
        return Argmax(head.shape[0])

    def holding(self, problem: Problem, logits: Floats) -> Holding:
        # A class must beat the K-th best of the others: one place lower if it is among them.
        last, next_best = _ranked(rival_logits(problem, logits), self.question.spare)
        margin = self.statement.margin
        points, classes = places_of(logits > next_best[:, None] + margin)
        own = logits[points, classes]
        is_among = problem.contenders[classes] & (own >= last[points])
        leads = own - np.where(is_among, next_best[points], last[points]) - margin
        return points[leads > 0], classes[leads > 0], leads[leads > 0]

    def asks(self) -> str:
        ties = "; of duplicates, the first wins" if self.statement.first_duplicate_wins else ""
        return f"can each class have the {self.highest} logit{ties}"

    def label(self, claim: int) -> str | None:
        return self.labels[claim] if self.labels else None

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        return shown_label(self.labels[claim], width) if self.labels else ""

    def shown_row(self, claim: int, row: int) -> str:
        return f"class {shown_class(self, row)}"

    def reason(self, head: Head, refutation: Refutation, *, always_loses: bool) -> str:
        fate, rivals = self._fate(always_loses), refutation.rows
        if len(rivals) > 1:
            return f"{fate}: buried by a mix of {counted(len(rivals), 'rival')}"
        own, other = (canonical_bytes(head.weights[k]) for k in (refutation.claim, rivals[0]))
        relation = "same row as" if own == other else "buried by class"
        return f"{fate}: {relation} {shown_class(self, rivals[0])}"

    def tree_reason(self, head: Head, used: Refutation, *, always_loses: bool) -> str:
        return f"{self._fate(always_loses)}: buried by {self._rivals(used)} all over the box"

    def within_rounding(self, refutation: Refutation) -> str:
        return f"rounding could tip it either way against {self._rivals(refutation)}"

    def goal(self, head: Head) -> ReportGoal:
        noun, statement = output_noun(head), self.statement
        predicts = not (head.multi_label or head.argmin or statement.argmin)
        ties = "A tie is no win."
        if statement.first_duplicate_wins:
            ties = f"Of identical {plural(noun)} the first one wins, and any other tie is no win."
        return ReportGoal(
            noun=noun,
            in_full="be its top prediction" if predicts else f"have the {self.highest} score",
            verb="win",
            meaning=f"The model gives each {noun} a score, and here the {self.highest} one wins. "
            + ties * (statement.margin >= 0),
            caveat=f"A listed {noun} may still be drawn where the output is sampled at random, or "
            "be offered as a runner-up.",
        )

    def why(self, refutation: Refutation, *, always_loses: bool) -> str:
        count, margin = len(refutation.rows), self.statement.margin
        who = "One rival" if count == 1 else f"One or another of {counted(count, 'rival')}"
        if margin > 0:
            return f"{who} always beats it or comes within {margin:g}"
        if margin < 0:
            return f"{who} always is {-margin:g} or more ahead"
        return f"{who} always {'beats' if always_loses else 'beats or ties'} it"

    def _rivals(self, refutation: Refutation) -> str:
        first, *others = refutation.rows
        return counted(len(refutation.rows), "rival") if others else f"class {self._named(first)}"

    def _fate(self, always_loses: bool) -> str:
        margin = self.statement.margin
        if margin > 0:
            return f"cannot win by {margin:g}"
        if margin < 0:
            return f"always loses by {-margin:g} or more"
        return "always loses" if always_loses else "never wins, may tie"


def rival_logits(problem: Problem, logits: Floats) -> Floats:
    return logits if problem.contenders.all() else np.where(problem.contenders, logits, -np.inf)


def places_of(mask: Mask) -> tuple[Indices, Indices]:
    """As `np.nonzero`, which is many times slower on a matrix."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _ranked(logits: Floats, place: int) -> tuple[Floats, Floats]:
    """Each point's logit at this place from the top, from 0, and the one below it."""
    if place:
        behind = max(0, logits.shape[1] - place - 2)
        leaders = np.sort(np.partition(logits, behind, axis=1)[:, behind:])[:, ::-1]
        padded = np.pad(leaders, ((0, 0), (0, 1)), constant_values=-np.inf)
        place = min(place, logits.shape[1] - 1)
        at, below = padded[:, place : place + 2].T
        return at, below
    tops = np.arange(len(logits)), logits.argmax(axis=1)
    best, logits[tops] = logits[tops], -np.inf
    second, logits[tops] = logits.max(axis=1), best
    return best, second


def output_noun(head: Head) -> str:
    return "token" if head.origin.vocabulary else "class"
