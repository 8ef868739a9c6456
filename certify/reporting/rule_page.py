"""What the report says of rules."""

from collections import Counter
from typing import Any

from certify.audit.findings import Findings
from certify.pipeline.rule_verdicts import BROKEN, HOLDS, UNDECIDED
from certify.reporting.commands import Commands
from certify.reporting.verdict import EVERY_LAYER, Count, covered_rounding
from certify.sources.rules import RuleBook
from certify.text import counted

MOST_EXAMPLES, MOST_INPUTS = 5, 64
TONES = {HOLDS: "good", BROKEN: "bad", UNDECIDED: "open"}


def rule_content(findings: Findings, book: RuleBook, commands: Commands) -> dict[str, Any]:
    result = findings.result
    counts = Counter(rule.verdict for rule in result.rules)
    arithmetic = (
        f"A rule that holds does so despite {covered}."
        if (covered := covered_rounding(findings))
        else "The proofs are about the model in exact arithmetic. Where two scores nearly tie, a "
        "computer's rounding may decide otherwise; --precision fp32 allows for that."
    )
    return {
        "findings": findings,
        "head": findings.head,
        "rules": result.rules,
        "notes": book.notes,
        "headline": _headline(counts),
        "counts": [
            Count(counts[x], "hold" if x == HOLDS and counts[x] != 1 else x, tone)
            for x, tone in TONES.items()
        ],
        "tones": TONES,
        "caveats": [f"{findings.goal.caveat} {arithmetic}"],
        "warnings": findings.head.origin.warnings_for(from_inputs=True) + result.warnings,
        "commands": commands,
        "exit_code": 1 if counts[BROKEN] else 3 if counts[UNDECIDED] else 0,
        "most_examples": MOST_EXAMPLES,
        "most_inputs": MOST_INPUTS,
    }


def _headline(counts: Counter[str]) -> str:
    total, broken, undecided = counts.total(), counts[BROKEN], counts[UNDECIDED]
    rules = "the rule" if total == 1 else f"the {counted(total, 'rule')}"
    some = "" if total == 1 else f"{broken or undecided:,} of "
    if broken:
        found = f"this model breaks {some}{rules}" + f"; {undecided:,} undecided" * bool(undecided)
    elif undecided:
        found = f"it is not known whether this model keeps {some}{rules}"
    else:
        found = f"this model keeps {rules}, for every input within the limits that were set"
    return f"{EVERY_LAYER}, {found}."
