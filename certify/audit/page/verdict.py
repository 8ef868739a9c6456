"""The sentence that a report opens with, and what that sentence does not say."""

from dataclasses import dataclass

import numpy as np

from certify.audit.deployment import rounding_error
from certify.audit.findings import Findings
from certify.audit.page.goals import Goal
from certify.base.rounding import shown_above
from certify.base.text import counted
from certify.kernel.questions import Argmax, Listed


@dataclass(frozen=True)
class Count:
    number: int
    text: str
    # "good", "bad" or "open", which chooses the colour.
    tone: str


def headline(findings: Findings, goal: Goal) -> str:
    result, total, examined = findings.result, findings.question.count, len(findings.verdicts)
    if examined < total:
        whole = f"the {counted(examined, goal.noun)} examined"
    elif isinstance(findings.question, Listed):
        whole = f"the {counted(total, goal.noun)} asked about"
    else:
        whole = f"this model's {counted(total, goal.noun)}"
    in_full = goal.in_full.replace("its ", "this model's ") if examined < total else goal.in_full
    statement = findings.statement
    dead, live = len(result.unargmaxable), len(result.argmaxable)
    if examined == 1 and (dead or live):
        first = f"{whole[0].upper()}{whole[1:]} can {'never ' * dead}{in_full}"
    elif dead:
        first = f"{dead:,} of {whole} can never {in_full}"
    elif live:
        first = f"{'Each' if live == examined else f'{live:,}'} of {whole} can {in_full}"
    else:
        first = f"None of {whole} was shown to be able to {in_full}"
    if statement.precision:
        first = f"In {statement.precision.name} arithmetic, {first[0].lower()}{first[1:]}"
    if findings.head.network:
        first += f" for {'any' if dead else 'some'} input within the limits that were set"
    elif _has_set_limits(findings):
        first += " within the limits that were set"
    clauses = [first]
    if result.within_rounding:
        clauses.append(f"rounding could tip {len(result.within_rounding):,} either way")
    if result.data and result.data.never_seen:
        clauses.append(f"{_are(len(result.data.never_seen))} possible but never seen in the data")
    if result.undecided:
        clauses.append(f"{_are(len(result.undecided))} undecided")
    if examined < total:
        clauses.append(f"the other {_are(total - examined)} not covered")
    *others, last = clauses
    return f"{', '.join(others)}, and {last}." if others else f"{last}."


def counts(findings: Findings, goal: Goal) -> list[Count]:
    result = findings.result
    tiles = [
        Count(len(result.argmaxable), f"can {goal.verb}", "good"),
        Count(len(result.unargmaxable), f"can never {goal.verb}", "bad"),
        Count(len(result.undecided), "undecided: no proof either way", "open"),
    ]
    if data := result.data:
        tiles[:2] = [
            Count(len(data.seen), "seen in the data", "good"),
            Count(len(data.never_seen), "possible but never seen", "open"),
            Count(len(result.unargmaxable), f"impossible: can never {goal.verb}", "bad"),
        ]
    if findings.statement.precision:
        tiles.insert(
            -1, Count(len(result.within_rounding), "within rounding: could go either way", "open")
        )
    if uncovered := findings.question.count - len(findings.verdicts):
        tiles.append(Count(uncovered, "not covered: nothing is known of them", "open"))
    return tiles


def caveats(findings: Findings, goal: Goal) -> list[str]:
    """What the verdict does not say. The first is the one that matters most for this statement."""
    result, statement = findings.result, findings.statement
    of_findings = _of_findings(findings, goal) if result.unargmaxable else []
    notes = [*of_findings, _of_passes(findings, goal)]
    if not result.unargmaxable and statement.question.kind != Argmax.kind:
        notes.append(goal.caveat)
    if statement.precision:
        notes.insert(0 if result.within_rounding else len(notes), _of_precision(findings, goal))
    if statement.margin < 0:
        notes.append(f"A {goal.noun} that passes may only come close, and never get there.")
    if excluded := len(statement.excluded):
        outputs = counted(excluded, "output")
        note = f"No comparison was made with {outputs}, so this holds only if they are never used."
        notes.insert(len(of_findings), note.replace("they are", "it is") if excluded == 1 else note)
    if findings.head.own_range is not None and not (result.own_range or findings.head.network):
        notes.insert(
            0,
            "The range of features that was examined is not the model's own, so this verdict may "
            "not describe the model as it runs.",
        )
    return notes


def scope(findings: Findings) -> str:
    """Which features or inputs the proof is about."""
    if findings.head.network:
        return "The proof follows every layer, for all inputs within limits chosen for this audit."
    if findings.result.own_range:
        return "The proof covers all features that the layer before the last is able to put out."
    if _has_set_limits(findings):
        return "The proof covers all features within limits that were chosen for this audit."
    return "The proof covers all features, however large."


def hashed(findings: Findings) -> str:
    """What the hash covers."""
    layers = "every layer" if findings.head.network else "the last layer alone"
    return (
        f"It covers the shape, weights and biases of {layers}. It is not the checksum of the "
        "model's file, and stays the same if the same numbers are saved in another format."
    )


def is_bounded(findings: Findings) -> bool:
    domain = findings.statement.domain
    ends = domain.ends(findings.head.shape[1])
    return domain.radius_squared is not None or bool(np.isfinite(ends).all())


def _has_set_limits(findings: Findings) -> bool:
    domain = findings.statement.domain
    has_ends = np.isfinite(domain.ends(findings.head.shape[1])).any()
    return not findings.result.own_range and bool(has_ends or is_bounded(findings))


def _of_findings(findings: Findings, goal: Goal) -> list[str]:
    result, statement = findings.result, findings.statement
    rounding = (
        "“Never” is proved for exact arithmetic. A computer rounds as it runs the model, so a "
        f"{goal.noun} that misses by very little may still {goal.verb} now and then."
    )
    is_plain = statement.question.kind == Argmax.kind and statement.margin <= 0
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
    if _has_set_limits(findings):
        bounded = "inputs" if findings.head.network else "features"
        notes.insert(
            0 if statement.question.kind == Argmax.kind and statement.margin <= 0 else 1,
            f"“Never” holds only while the {bounded} stay within the limits that were set. The "
            "proof does not show that they do, so ask whoever chose the limits.",
        )
    return notes


def _of_precision(findings: Findings, goal: Goal) -> str:
    assert findings.statement.precision
    error = shown_above(rounding_error(findings.head, findings.statement))
    return (
        f"Rounding in {findings.statement.precision.name} can move a lead by up to {error} logits, "
        f"if sums are kept in 32 bits as is usual. That is a worst case. A {goal.noun} that is "
        f"closer than this is “within rounding”: do not rely on it to {goal.verb}, or to fail."
    )


def _of_passes(findings: Findings, goal: Goal) -> str:
    if findings.head.network:
        return (
            f"“Can {goal.verb}” means that some input within the limits would do it. That input "
            "may look like nothing in real life, and the answer need not be right."
        )
    return (
        f"“Can {goal.verb}” is about the last layer alone. It means that some features would do "
        "it, not that any real input leads to them, nor that the answer would be right."
    )


def _are(count: int) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'}"
