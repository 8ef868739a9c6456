"""Does any input break one of the user's rules?"""

from functools import cached_property
from pathlib import Path

from certify.kernel.questions import Question
from certify.kernel.requirements import SealedRules
from certify.kernel.rules.combination import Refutation
from certify.model.head import Head
from certify.questions.inquiry import Flag, Given, Inquiry, ReportGoal
from certify.sources.rules import RuleBook, read_rules
from certify.text import counted, shown_label


class RuleInquiry(Inquiry):
    """Users meet its claims only through the verdicts on their rules."""

    kernel, also_takes = SealedRules, ()
    flags = (Flag("rules", Path, "What must never happen: TOML or VNN-LIB. It is a gate.", "FILE"),)

    @classmethod
    def posed(cls, head: Head, given: Given) -> Question | None:
        return read_rules(given["rules"], head) if "rules" in given else None

    @property
    def book(self) -> RuleBook:
        assert isinstance(self.question, RuleBook)
        return self.question

    def why_a_tie_will_do(self) -> str | None:
        return None

    def members(self, claim: int) -> list[int]:
        return []

    def asks(self) -> str:
        count, path = counted(len(self.book.rules), "rule"), self.book.notes.path
        return f"can any input break the {count}{f' of {path}' if path else ''}"

    def label(self, claim: int) -> str | None:
        return self._rule_names[claim]

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        return shown_label(self._rule_names[claim], width)

    def tree_reason(self, head: Head, used: Refutation, *, always_loses: bool) -> str:
        return f"no input in this box breaks the rule {self.shown_label(used.claim)}"

    def goal(self, head: Head) -> ReportGoal:
        return ReportGoal(
            noun="rule",
            in_full="be broken",
            verb="be broken",
            meaning="A rule holds if no input that it covers breaks it.",
            caveat="Nothing is proved about inputs outside the rules' ranges and assumptions.",
        )

    @cached_property
    def _rule_names(self) -> list[str]:
        return [rule.name for rule in self.book.rules for part in rule.parts for _ in part]
