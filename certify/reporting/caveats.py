"""What a verdict does not say."""

from certify.audit.findings import Findings
from certify.reporting.scope import has_set_limits
from certify.rounding import shown_above
from certify.text import counted


def caveats(findings: Findings) -> list[str]:
    """The first is the one that matters most for this statement."""
    result, statement, goal = findings.result, findings.statement, findings.goal
    of_findings = _of_findings(findings) if result.unargmaxable else []
    notes = [*of_findings, _of_passes(findings)]
    if not result.unargmaxable and not findings.inquiry.plain:
        notes.append(goal.caveat)
    if result.argmaxable and not statement.precision and statement.margin <= 0:
        notes.append(f"A {goal.noun} that passes by very little may still fail after rounding.")
    if statement.precision:
        notes.insert(0 if result.within_rounding else len(notes), _of_precision(findings))
    if statement.margin < 0:
        note = f"A {goal.noun} that passes may only come close, and never get there."
        notes.insert(len(of_findings), note)
    if excluded := len(statement.excluded):
        outputs = counted(excluded, "output")
        note = f"No comparison was made with {outputs}, so this holds only if they are never used."
        notes.insert(len(of_findings), note.replace("they are", "it is") if excluded == 1 else note)
    if findings.head.graph and findings.head.graph.clipping and not findings.model.network:
        notes.insert(
            0,
            "The model clips its scores afterwards, which makes ties. That was not examined, so "
            f"a {goal.noun} that passes here may still never {goal.verb}.",
        )
    if findings.head.own_range is not None and not (result.own_range or findings.model.network):
        notes.insert(
            0,
            "The range of features that was examined is not the model's own, so this verdict may "
            "not describe the model as it runs.",
        )
    return notes


def _of_findings(findings: Findings) -> list[str]:
    result, statement, goal = findings.result, findings.statement, findings.goal
    rounding = (
        "“Never” is proved for exact arithmetic. A computer rounds as it runs the model, so a "
        f"{goal.noun} that misses by very little may still {goal.verb} now and then."
    )
    is_plain = findings.inquiry.plain and statement.margin <= 0
    notes = [rounding, goal.caveat] if is_plain else [goal.caveat, rounding]
    if statement.precision:
        notes.remove(rounding)
    ties = 0 if statement.precision else len(result.unargmaxable) - len(result.always_loses)
    if is_plain and ties and not statement.margin and not statement.first_duplicate_wins:
        notes.insert(
            0,
            f"{ties:,} of the listed {goal.nouns} may tie for first place. A tie counts as no win "
            "here, but software that breaks ties by position may still pick one of those that tie.",
        )
    if has_set_limits(findings):
        bounded = "inputs" if findings.model.network else "features"
        notes.insert(
            0 if is_plain else 1,
            f"“Never” holds only while the {bounded} stay within the limits that were set. The "
            "proof does not show that they do, so ask whoever chose the limits.",
        )
    return notes


def _of_precision(findings: Findings) -> str:
    assert findings.statement.precision
    error, goal = shown_above(findings.rounding_error), findings.goal
    return (
        f"Rounding in {findings.statement.precision.name} can move a lead by up to {error} logits, "
        f"if sums are kept in 32 bits as is usual. That is a worst case. A {goal.noun} that is "
        f"closer than this is “within rounding”: do not rely on it to {goal.verb}, or to fail."
    )


def _of_passes(findings: Findings) -> str:
    verb = findings.goal.verb
    if findings.model.network:
        return (
            f"“Can {verb}” means that some input within the limits would do it. That input "
            "may look like nothing in real life, and the answer need not be right."
        )
    return (
        f"“Can {verb}” is about the last layer alone. It means that some features would do "
        "it, not that any real input leads to them, nor that the answer would be right."
    )
