"""Can each label of a multi-label head be on, and can it be off?"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats, Indices, frozen_vector
from certify.kernel.questions import EachLabel
from certify.kernel.rules.combination import Refutation
from certify.model.head import Head
from certify.questions.inquiry import Flag, Given, Inquiry, ReportGoal, Sides
from certify.text import counted, shown_label

ON_OR_OFF = "The model gives each label a score, and the label is on if that is above a threshold."


class ThresholdInquiry(Inquiry):
    """The base of the questions that compare each logit with a threshold."""

    also_takes = ("logit_threshold",)

    @staticmethod
    def _thresholds(head: Head, given: Given) -> Floats:
        n, asked = head.shape[0], given.get("logit_threshold", head.origin.logit_threshold)
        thresholds = frozen_vector(asked, "the logit threshold")
        require(len(thresholds) in (1, n), f"there are {len(thresholds)} thresholds for {n} labels")
        return np.broadcast_to(thresholds, n)

    def keywords(self) -> dict[str, Any]:
        return {"logit_threshold": self.question.thresholds, **super().keywords()}

    def _threshold(self) -> str:
        assert self.question.thresholds is not None
        low, high = self.question.thresholds.min(), self.question.thresholds.max()
        return f"a logit of {low:g}" if low == high else f"its threshold ({low:g} to {high:g})"

    def _conflict(self, sides: Sides) -> str:
        on = [above for above, _ in sides if above < self.n]
        off = [below for _, below in sides if below < self.n]
        first, state = (on, "on") if on else (off, "off")
        text = f"{self._group('label', first)} cannot {'all ' * (len(first) > 1)}be {state}"
        if on and off:
            text += f" while {self._group('label', off)} {'are' if len(off) > 1 else 'is'} off"
        return text


class EachLabelInquiry(ThresholdInquiry):
    kernel, pricing, one_row = EachLabel, "EachLabelPricing", True
    flags = (
        Flag(
            "logit_threshold",
            Floats,
            "A label is on above T: a number, or a file of n.",
            "T",
            about_labels=True,
        ),
    )

    @classmethod
    def posed(cls, head: Head, given: Given) -> EachLabel | None:
        by_default = head.multi_label and not given.keys() & {"argmax", "argmin"}
        if "logit_threshold" not in given and not by_default:
            return None
        require(
            "duplicates" not in given, "the head is multi-label, so --duplicates needs --argmax"
        )
        return EachLabel(head.shape[0], cls._thresholds(head, given))

    def implied(self, claims: Indices) -> Indices:
        """Naming a label asks both if it can be on and if off."""
        return np.union1d(claims, claims[claims < self.n] + self.n)

    def state(self, claim: int) -> str:
        return " on" if claim < self.n else " off"

    def asks(self) -> str:
        return (
            f"can each label be on, above {self._threshold()} (claim i), and can it be off "
            f"(claim {self.n} + i); for several labels together, use --label-sets"
        )

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        [k] = self.members(claim)
        name = shown_label(self.labels[k], width) if self.labels else f"label {k}"
        return name + self.state(claim)

    def goal(self, head: Head) -> ReportGoal:
        return ReportGoal(
            noun="label state",
            in_full="occur",
            meaning=f"{ON_OR_OFF} Each label has two states, on and off.",
            caveat="Each label was examined alone. Labels that can each be on may still be "
            "impossible together.",
        )

    def why(self, refutation: Refutation, *, always_loses: bool) -> str:
        side = "above" if refutation.claim < self.n else "below"
        enough = "far enough " * (self.statement.margin > 0)
        return f"Its score never gets {enough}{side} the threshold"

    def in_common(self, found: Sequence[int]) -> str:
        never_on = sum(k < self.n for k in found)
        stuck = {"on": never_on, "off": len(found) - never_on}
        counts = [f"{counted(k, 'label')} can never be {state}" for state, k in stuck.items() if k]
        return f"{' and '.join(counts)}."
