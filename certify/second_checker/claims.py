"""Claims and their verdicts by name, for an assessor."""

import json
from collections.abc import Iterable

from .questions import WITH_THRESHOLDS
from .statement import Statement
from .verdicts import ALWAYS_LOSES, HOLDS, MAY_TIE


def named(classes: Iterable[int], labels: list[str]) -> str:
    return ", ".join(
        f"{k} {json.dumps(labels[k], ensure_ascii=False)}" if k < len(labels) else str(k)
        for k in classes
    )


def claim_in_words(statement: Statement, labels: list[str], k: int) -> str:
    question, n = statement.question, statement.n
    if question.kind == "each-label":
        words = f"label {named([k % n], labels)} is {'on' if k < n else 'off'}"
    elif question.kind == "top-k":
        words = f"class {named([k], labels)} is among the top {question.top}"
    elif question.kind == "probability":
        words = f"class {named([k], labels)} gets more than {float(question.probability)}"
    elif question.kind == "argmax":
        words = f"class {named([k], labels)} {'is lowest' if question.argmin else 'wins'}"
    else:
        outcome = "just these labels are on" if question.kind in WITH_THRESHOLDS else "on top are"
        order = ", in order" * (question.kind == "rankings")
        words = f"claim {k}, {outcome}{order}: {named(question.lists[k], labels) or 'none'}"
    margin = float(statement.margin)
    return f"{words}, by a margin over {margin}" if margin else words


def verdict_in_words(verdict: str) -> str:
    """A claim that may tie is refuted too: only a gate tells the two apart."""
    return {HOLDS: "possible", ALWAYS_LOSES: "impossible", MAY_TIE: "impossible"}.get(
        verdict, verdict
    )
