"""Each question's claims, rows and refutations in words."""

from typing import Any

import numpy as np

from certify.kernel.decoders import Probability, TopK
from certify.kernel.floats import canonical_bytes
from certify.kernel.questions import Argmax, EachLabel, LabelSets, Listed, Rankings, TopSets
from certify.kernel.rules.combination import Refutation
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.text import counted, plural, shown_class, shown_label

# How many classes or rows a sentence names.
NAMED = 6
LABEL_WIDTH = 24


class Wording:
    """The words that the questions share."""

    # What a claim does at a witness.
    verb = "holds"
    # What a refutation's weights show.
    mixture = "These cannot all hold at once, as their weighted mean shows:"

    def __init__(self, head: Head, statement: Statement) -> None:
        self.head, self.statement, self.question = head, statement, statement.question
        self.n, self.noun, self.nouns = (
            head.shape[0],
            self.question.noun,
            plural(self.question.noun),
        )
        self.highest, self.beats = ("lowest", "<") if statement.argmin else ("highest", ">")

    @property
    def asks(self) -> str:
        raise NotImplementedError

    def label(self, claim: int) -> str | None:
        """The claim as text, for programs."""
        return self.shown_label(claim, None)

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        """The same for people, with every character visible."""
        raise NotImplementedError

    def shown(self, claim: int, width: int = 40) -> str:
        return f"{claim} {self.shown_label(claim, width)}".rstrip()

    def shown_row(self, claim: int, row: int) -> str:
        [(above, below)] = self._sides(claim, (row,))
        if max(above, below) >= self.n:
            return f"{self._named(min(above, below))} {'on' if above < self.n else 'off'}"
        return f"{self._named(above)} {self.beats} {self._named(below)}"

    def reason(self, refutation: Refutation, *, always_loses: bool) -> str:
        margin = self.statement.margin
        by = f", by more than {margin:g}" if margin > 0 else f", even to within {-margin:g}"
        return self._conflict(self._sides(refutation.claim, refutation.rows)) + by * bool(margin)

    def within_rounding(self, refutation: Refutation) -> str:
        return "rounding could tip it either way"

    def tree_reason(self, used: Refutation, *, always_loses: bool) -> str:
        """`used` has the rows that some leaf of the tree uses."""
        return f"{self.reason(used, always_loses=always_loses)}, for any input in the box"

    def details(self, claim: int, refutation: Refutation | None) -> dict[str, Any]:
        """For JSON: the claim's classes, and the two sides of each row that has a weight."""
        details: dict[str, Any] = {}
        if isinstance(self.question, Listed):
            details["members"] = self.question.listed(claim).tolist()
        if refutation:
            pairs = zip(refutation.rows, self._sides(claim, refutation.rows), strict=True)
            details["rows"] = {
                str(row): {"above": self._side(above), "below": self._side(below)}
                for row, (above, below) in pairs
            }
        return details

    def _conflict(self, sides: list[tuple[int, int]]) -> str:
        raise NotImplementedError

    def _side(self, score: int) -> int | str:
        return score if score < self.n else "threshold"

    def _sides(self, claim: int, rows: tuple[int, ...]) -> list[tuple[int, int]]:
        above, below = self.question.sides(claim, np.array(rows, np.int64))
        return list(zip(above.tolist(), below.tolist(), strict=True))

    def _named(self, k: int) -> str:
        return shown_class(self.head, k, LABEL_WIDTH)

    def _members(self, claim: int, width: int | None, separator: str) -> str:
        assert isinstance(self.question, Listed)
        members, labels = self.question.listed(claim).tolist(), self.head.labels
        shown = members if width is None else members[:NAMED]
        names = [shown_label(labels[k], width) if labels else str(k) for k in shown]
        return separator.join(names + ["…"] * (len(shown) < len(members)))

    def _group(self, noun: str, classes: list[int]) -> str:
        classes = sorted(set(classes))
        names = _some([self._named(k) for k in classes[:NAMED]], len(classes))
        return f"{noun if len(classes) == 1 else plural(noun)} {names}"


class ArgmaxWording(Wording):
    verb = "wins"
    mixture = "Its logit never beats this weighted mean of its rivals' logits by enough to win:"

    @property
    def asks(self) -> str:
        ties = "; of duplicates, the first wins" if self.statement.first_duplicate_wins else ""
        return f"can each class have the {self.highest} logit{ties}"

    def label(self, claim: int) -> str | None:
        return self.head.labels[claim] if self.head.labels else None

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        return shown_label(self.head.labels[claim], width) if self.head.labels else ""

    def shown_row(self, claim: int, row: int) -> str:
        return f"class {shown_class(self.head, row)}"

    def reason(self, refutation: Refutation, *, always_loses: bool) -> str:
        fate, rivals = self._fate(always_loses), refutation.rows
        if len(rivals) > 1:
            return f"{fate}: buried by a mix of {counted(len(rivals), 'rival')}"
        own, other = (canonical_bytes(self.head.weights[k]) for k in (refutation.claim, rivals[0]))
        relation = "same row as" if own == other else "buried by class"
        return f"{fate}: {relation} {shown_class(self.head, rivals[0])}"

    def within_rounding(self, refutation: Refutation) -> str:
        return f"rounding could tip it either way against {self._rivals(refutation)}"

    def tree_reason(self, used: Refutation, *, always_loses: bool) -> str:
        first, *others = used.rows
        rivals = counted(len(used.rows), "rival") if others else f"class {self._named(first)}"
        return f"{self._fate(always_loses)}: buried by {rivals} all over the box"

    def details(self, claim: int, refutation: Refutation | None) -> dict[str, Any]:
        return {}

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


class TopKWording(ArgmaxWording):
    verb = "is among the top"
    mixture = "However a few are let off, a mix of the rest still buries it. Their mean weights:"

    @property
    def asks(self) -> str:
        return f"can each class be among the {self.question.spare + 1} {self.highest} logits"

    def reason(self, refutation: Refutation, *, always_loses: bool) -> str:
        k, margin = self.question.spare + 1, self.statement.margin
        by = f", at a margin of {margin:g}" if margin else ""
        return f"never in the top {k}{by}: {k} of {len(refutation.rows):,} rivals always stop it"


class ProbabilityWording(ArgmaxWording):
    verb = "gets that probability"
    mixture = "These rivals always take too much of the probability, in about these shares:"

    @property
    def asks(self) -> str:
        assert isinstance(self.question, Probability)
        softmax = "softmin" if self.statement.argmin else "softmax"
        return (
            f"can each class get a {softmax} probability above {self.question.probability!r}, "
            f"at temperature {self.question.temperature:g}"
        )

    def reason(self, refutation: Refutation, *, always_loses: bool) -> str:
        assert isinstance(self.question, Probability)
        return f"never above {self.question.probability!r}: held down by {self._rivals(refutation)}"


class _ThresholdWording(Wording):
    @property
    def threshold(self) -> str:
        assert self.question.thresholds is not None
        low, high = self.question.thresholds.min(), self.question.thresholds.max()
        return f"a logit of {low:g}" if low == high else f"its threshold ({low:g} to {high:g})"

    def _conflict(self, sides: list[tuple[int, int]]) -> str:
        on = [above for above, _ in sides if above < self.n]
        off = [below for _, below in sides if below < self.n]
        first, state = (on, "on") if on else (off, "off")
        text = f"{self._group('label', first)} cannot {'all ' * (len(first) > 1)}be {state}"
        if on and off:
            text += f" while {self._group('label', off)} {'are' if len(off) > 1 else 'is'} off"
        return text


class EachLabelWording(_ThresholdWording):
    @property
    def asks(self) -> str:
        return (
            f"can each label be on, above {self.threshold} (claim i), and can it be off "
            f"(claim {self.n} + i); for several labels together, use --label-sets"
        )

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        k, labels = claim % self.n, self.head.labels
        name = shown_label(labels[k], width) if labels else f"label {k}"
        return f"{name} {'on' if claim < self.n else 'off'}"


class LabelSetWording(_ThresholdWording):
    @property
    def asks(self) -> str:
        return f"can exactly the labels of each set be on, above {self.threshold}"

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        return "{" + self._members(claim, width, ", ") + "}"


class TopSetWording(Wording):
    @property
    def asks(self) -> str:
        return f"can the classes of each set have the {self.highest} logits, in any order"

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        return "{" + self._members(claim, width, ", ") + "}"

    def _conflict(self, sides: list[tuple[int, int]]) -> str:
        inside, outside = [above for above, _ in sides], [below for _, below in sides]
        together = "all " * (len(set(inside)) > 1)
        at_once = " at once" * (len(set(outside)) > 1)
        names = self._group("class", inside), self._group("class", outside)
        return f"{names[0]} cannot {together}beat {names[1]}{at_once}"


class RankingWording(Wording):
    @property
    def asks(self) -> str:
        return f"can the classes of each ranking have the {self.highest} logits, in that order"

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        return "(" + self._members(claim, width, f" {self.beats} ") + ")"

    def _conflict(self, sides: list[tuple[int, int]]) -> str:
        steps = [f"{self._named(a)} {self.beats} {self._named(b)}" for a, b in sides[:NAMED]]
        return f"{_some(steps, len(sides))} cannot {'all ' * (len(sides) > 1)}hold"


def _some(names: list[str], total: int) -> str:
    """`a, b and c`, where the names are the first of `total`."""
    *first, last = names + [f"{total - len(names):,} more"] * (total > len(names))
    return f"{', '.join(first)} and {last}" if first else last


WORDINGS: dict[str, type[Wording]] = {
    Argmax.kind: ArgmaxWording,
    TopK.kind: TopKWording,
    Probability.kind: ProbabilityWording,
    EachLabel.kind: EachLabelWording,
    LabelSets.kind: LabelSetWording,
    TopSets.kind: TopSetWording,
    Rankings.kind: RankingWording,
}
