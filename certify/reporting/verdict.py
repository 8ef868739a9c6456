"""What a report opens with: its verdict, what that covers, and what it does not say."""

from dataclasses import dataclass

import numpy as np

from certify.audit.findings import Findings
from certify.audit.rounding_notice import stored_precision, within_own_rounding
from certify.kernel.domains import Ball, Box, Domain, InputBox
from certify.kernel.floats import Mask
from certify.reporting.names import MOST_ROWS
from certify.rounding import shown_above
from certify.text import counted

# A headline is quoted without the rest of its page, so it begins with its scope.
LAST_LAYER, EVERY_LAYER = "Looking at the last layer alone", "Looking at every layer"


@dataclass(frozen=True)
class Count:
    number: int
    text: str
    # "good", "bad" or "open", which chooses the colour.
    tone: str


def headline(findings: Findings) -> str:
    result, total, examined = findings.result, findings.question.count, len(findings.verdicts)
    goal, statement = findings.goal, findings.statement
    if examined < total:
        whole = f"the {counted(examined, goal.noun)} examined"
    elif findings.question.is_listed:
        whole = f"the {counted(total, goal.noun)} asked about"
    else:
        whole = f"this model's {counted(total, goal.noun)}"
    in_full = goal.in_full.replace("its ", "this model's ") if examined < total else goal.in_full
    dead, live = len(result.unargmaxable), len(result.argmaxable)
    if examined == 1 and (dead or live):
        first = f"{whole} can {'never ' * dead}{in_full}"
    elif dead:
        first = f"{dead:,} of {whole} can never {in_full}"
    elif live:
        first = f"{'each' if live == examined else f'{live:,}'} of {whole} can {in_full}"
    else:
        first = f"none of {whole} was shown to be able to {in_full}"
    # From the inputs, only a refutation allows for the precision.
    if statement.precision and (dead or not findings.model.network):
        name = statement.precision.name
        first = f"run with {name[2:]}-bit numbers ({name}), {first}"
    first = f"{EVERY_LAYER if findings.model.network else LAST_LAYER}, {first}"
    if findings.model.network:
        first += f" for {'any' if dead else 'some'} input within the limits that were set"
    elif has_set_limits(findings):
        first += " within the limits that were set"
    if excluded := len(statement.excluded):
        first += f" with {counted(excluded, 'output')} left out of the comparison"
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


def counts(findings: Findings) -> list[Count]:
    result, goal = findings.result, findings.goal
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
    if findings.statement.two_parts:
        tiles.insert(
            -1, Count(len(result.within_rounding), "within rounding: could go either way", "open")
        )
    if uncovered := findings.question.count - len(findings.verdicts):
        tiles.append(Count(uncovered, "not covered: nothing is known of them", "open"))
    return tiles


def _are(count: int) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'}"


def scope(findings: Findings) -> str:
    """Which features or inputs the proof is about."""
    limits = f"within the limits chosen for this audit{_limits(findings.statement.domain)}"
    if findings.model.network:
        return f"The proof follows every layer, for all inputs {limits}."
    if findings.result.own_range:
        return "The proof covers all features that the layer before the last is able to put out."
    if has_set_limits(findings):
        return f"The proof covers all features {limits}."
    return "The proof covers all features, however large."


def hashed(findings: Findings) -> str:
    """What the hash covers."""
    layers = "every layer" if findings.model.network else "the last layer alone"
    return (
        f"It covers the shape, weights and biases of {layers}. It is not the checksum of the "
        "model's file, and stays the same if the same numbers are saved in another format."
    )


def is_bounded(findings: Findings) -> bool:
    return findings.statement.domain.radius_squared is not None or bool(_has_ends(findings).all())


def _has_ends(findings: Findings) -> Mask:
    domain = findings.statement.domain
    return np.isfinite(
        [domain.lower, domain.upper] if isinstance(domain, Box | InputBox) else [np.inf]
    )


def has_set_limits(findings: Findings) -> bool:
    return not findings.result.own_range and (
        bool(_has_ends(findings).any()) or is_bounded(findings)
    )


def _limits(domain: Domain) -> str:
    if isinstance(domain, Ball):
        return f": a total size of at most {domain.radius:g}"
    if not isinstance(domain, Box | InputBox):
        return ""
    if len(np.unique(domain.lower)) > 1 or len(np.unique(domain.upper)) > 1:
        return ": each has its own"
    ends = {"at least": domain.lower[0], "at most": domain.upper[0]}
    return ": each is " + " and ".join(
        f"{x} {end:g}" for x, end in ends.items() if np.isfinite(end)
    )


def caveats(findings: Findings) -> list[str]:
    """The first is the one that matters most for this statement."""
    result, statement, goal = findings.result, findings.statement, findings.goal
    of_findings = _of_findings(findings) if result.unargmaxable else []
    of_findings = _of_own_rounding(findings) + of_findings
    notes = [*of_findings, _of_passes(findings)]
    if not result.unargmaxable and not findings.inquiry.plain:
        notes.append(goal.caveat)
    if result.argmaxable and not statement.two_parts and statement.margin <= 0:
        notes.append(f"A {goal.noun} that passes by very little may still fail after rounding.")
    if statement.two_parts:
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
    if covered := covered_rounding(findings):
        rounding = f"“Never” allows for {covered}."
    is_plain = findings.inquiry.plain and statement.margin <= 0
    notes = [rounding, goal.caveat] if is_plain else [goal.caveat, rounding]
    if statement.two_parts:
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


def covered_rounding(findings: Findings) -> str | None:
    """What a refutation through a whole network allows for, if anything."""
    if not findings.model.network:
        return None
    kinds = ["sums in float32, in any order"] * bool(findings.statement.precision)
    if findings.quantises:
        kinds.append("each value that the model turns into an integer, by up to one step")
    return f"the rounding of {' and of '.join(kinds)}" if kinds else None


def _of_own_rounding(findings: Findings) -> list[str]:
    dead, goal = findings.result.unargmaxable, findings.goal
    close, precision = within_own_rounding(findings, dead[:MOST_ROWS]), stored_precision(findings)
    if not (close and precision):
        return []
    some = "All" if len(close) == len(dead) else f"At least {len(close):,} of the"
    which = f"{some} {len(dead):,} findings {'is' if len(close) == 1 else 'are'}"
    return [
        f"{'The finding is' if len(dead) == 1 else which} within the rounding of "
        f"{findings.head.origin.dtype}, the type that the model is stored in. Run in that type, "
        f"such a {goal.noun} may {goal.verb} or tie after all. A proof with --precision "
        f"{precision.name} allows for that."
    ]


def _of_precision(findings: Findings) -> str:
    assert findings.statement.precision
    error, goal = shown_above(findings.rounding_error), findings.goal
    return (
        f"Rounding in {findings.statement.precision.name} can move a lead by up to {error} logits, "
        f"if sums are kept in 32 bits as is usual. That is a worst case. A {goal.noun} that is "
        "closer than the bound for its own lead is “within rounding”: do not rely on it to "
        f"{goal.verb}, or to fail."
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
