"""The sentence and the counts that a report opens with."""

from dataclasses import dataclass

from certify.audit.findings import Findings
from certify.reporting.scope import has_set_limits
from certify.text import counted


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
    elif findings.inquiry.listed:
        whole = f"the {counted(total, goal.noun)} asked about"
    else:
        whole = f"this model's {counted(total, goal.noun)}"
    in_full = goal.in_full.replace("its ", "this model's ") if examined < total else goal.in_full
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
        name = statement.precision.name
        first = f"Run with {name[2:]}-bit numbers ({name}), {first[0].lower()}{first[1:]}"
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
    if findings.statement.precision:
        tiles.insert(
            -1, Count(len(result.within_rounding), "within rounding: could go either way", "open")
        )
    if uncovered := findings.question.count - len(findings.verdicts):
        tiles.append(Count(uncovered, "not covered: nothing is known of them", "open"))
    return tiles


def _are(count: int) -> str:
    return f"{count:,} {'is' if count == 1 else 'are'}"
