"""A bundle's gates, and the exit code."""

from typing import Any

from .questions import WITH_OWN_REFUTATIONS, Question
from .rulebook import BROKEN, RULE_HOLDS, worst
from .verdicts import ALWAYS_LOSES, HOLDS, MAY_TIE, UNDECIDED, WITHIN_ROUNDING

PASSED, FAILED, NOT_DECIDED = 0, 1, 3
# The causes of failure that follow from the verdicts. A bundle's maker reports any others.
CAUSES = ("unargmaxable", "within_rounding", "undecided", "uncovered", "forbidden_but_possible")


def failures(
    gates: dict[str, Any], question: Question, verdicts: dict[int, str], skipped: set[int]
) -> dict[str, list[int]]:
    """By cause. Those that the assessor `skipped` neither pass nor fail."""

    def having(*wanted: str) -> set[int]:
        return {k for k, verdict in verdicts.items() if verdict in wanted}

    required, forbidden, watched, allowed, seen = (
        set(gates[name]) for name in ("require", "forbid", "watch", "allow", "require_seen")
    )
    must_win, must_be_decided = required | (watched - allowed), required | watched | forbidden
    possible = having(HOLDS, WITHIN_ROUNDING)
    if question.kind not in WITH_OWN_REFUTATIONS:
        possible |= having(MAY_TIE)
    found = {
        "unargmaxable": must_win & having(ALWAYS_LOSES, MAY_TIE),
        "within_rounding": must_win & having(WITHIN_ROUNDING),
        "undecided": must_be_decided & having(UNDECIDED),
        "uncovered": (must_be_decided | seen).difference(verdicts, skipped),
        "forbidden_but_possible": forbidden & possible,
    }
    return gates["reported_failures"] | {why: sorted(ks) for why, ks in found.items() if ks}


def exit_code(report: dict[str, Any]) -> int:
    gate = report.get("gate") or {}
    rules = worst(rule["verdict"] for rule in report.get("rules", ()))
    if rules == BROKEN or gate.get("passed") is False:
        return FAILED
    undecided = rules != RULE_HOLDS if "rules" in report else report["undecided"]
    return NOT_DECIDED if undecided or gate.get("passed", True) is None else PASSED
