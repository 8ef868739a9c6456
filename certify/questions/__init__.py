"""The questions as users meet them. Each has a module here, and a `Question` in the kernel."""

from collections.abc import Sequence

from certify.kernel.statement import Statement
from certify.questions import (
    argmax,
    each_label,
    label_sets,
    probability,
    rankings,
    rules,
    top_k,
    top_sets,
)
from certify.questions.inquiry import Inquiry

# The first that a user's options pose is the one that is asked, so the default comes last.
QUESTIONS: tuple[type[Inquiry], ...] = (
    rules.RuleInquiry,
    label_sets.LabelSetInquiry,
    top_sets.TopSetInquiry,
    rankings.RankingInquiry,
    probability.ProbabilityInquiry,
    top_k.TopKInquiry,
    each_label.EachLabelInquiry,
    argmax.ArgmaxInquiry,
)
FLAGS = {flag.name: flag for inquiry in QUESTIONS for flag in inquiry.flags}


def inquiry_of(statement: Statement, labels: Sequence[str] | None = None) -> Inquiry:
    [inquiry] = (x for x in QUESTIONS if x.kernel.kind == statement.question.kind)
    return inquiry(statement, labels)
