"""The rows of the page's tables."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from certify.audit.findings import Findings, shares
from certify.kernel.decoders import Probability, TopK
from certify.kernel.questions import Argmax, EachLabel
from certify.kernel.rules.combination import Refutation
from certify.reporting.causes import Traits
from certify.reporting.goals import Goal
from certify.reporting.names import MOST_MEMBERS, Names, Parts
from certify.reporting.revival import Revival
from certify.text import counted

MOST_ROWS, MOST_RIVALS = 100, 3
# A share that rounds to 0%.
LEAST_SHARE = 0.005


@dataclass(frozen=True)
class Finding:
    """One refuted claim, or all the refuted classes that share a row."""

    name: Parts
    # How many claims the name spells out.
    listed: int
    why: str
    # The main rivals or conditions, each with its share of the proof.
    against: list[Parts]
    remedy: str | None


def finding_rows(
    findings: Findings,
    goal: Goal,
    names: Names,
    traits: Traits,
    revival: Revival,
    duplicates: list[list[int]],
    most: int,
) -> list[Finding]:
    """At most `most` rows. The largest groups come first."""
    group_of = {k: group for group in duplicates for k in group}
    groups, is_argmax = defaultdict(list), findings.question.kind == Argmax.kind
    for k in findings.result.unargmaxable:
        rival, *others = findings.refutations[k].rows
        by_twin = is_argmax and not others and k in group_of and group_of[k] is group_of.get(rival)
        groups[(group_of[k][0], True) if by_twin else (k, False)].append(k)
    rows = []
    for (k, by_twin), dead in sorted(groups.items(), key=lambda item: -len(item[1]))[:most]:
        if by_twin:
            rows.append(_twins(goal, names, dead, group_of[k]))
        else:
            lines = against(findings, names, k)
            why = _why(findings, traits, k) + _leading_to(lines, findings.refutations[k])
            rows.append(Finding(names.of_claim(k), 1, why, lines, revival.advice(k)))
    return rows


def _twins(goal: Goal, names: Names, dead: list[int], group: list[int]) -> Finding:
    others = sorted(set(group).difference(dead))
    why = f"{len(group):,} {goal.nouns} have exactly the same weights, so their order is fixed."
    return Finding(
        names.of_classes(dead),
        min(len(dead), MOST_MEMBERS),
        why + " The group also has:" * bool(others),
        [names.of_classes(others)] if others else [],
        "Give each its own weights, or merge them. A change of bias only chooses which one leads.",
    )


def _why(findings: Findings, traits: Traits, claim: int) -> str:
    count, margin = len(findings.refutations[claim].rows), findings.statement.margin
    if findings.question.kind == EachLabel.kind:
        side = "above" if claim < findings.question.n else "below"
        return f"Its score never gets {'far enough ' * (margin > 0)}{side} the threshold"
    if not findings.question.about_classes:
        enough = " with enough of a lead" * (margin > 0)
        if count == 1:
            return f"This never holds{enough}"
        return f"{count:,} conditions never hold together{enough}"
    copied = "It is nearly a copy of its main rival. " * (claim in traits.near_copies)
    if isinstance(findings.question, TopK):
        k = findings.question.k
        return f"{copied}At least {k:,} of {count:,} rivals always keep it out"
    if isinstance(findings.question, Probability):
        takes = "One rival always takes" if count == 1 else f"{count:,} rivals always take"
        return f"{copied}{takes} too much of the probability"
    does = "beats it" if claim in findings.always_loses else "beats or ties it"
    if margin:
        does = (
            f"beats it or comes within {margin:g}"
            if margin > 0
            else f"is {-margin:g} or more ahead"
        )
    if count == 1:
        return f"{copied}One rival always {does}"
    return f"{copied}One or another of {counted(count, 'rival')} always {does}"


def _leading_to(lines: list[Parts], refutation: Refutation) -> str:
    if not lines:
        return ". None of them stands out." if len(refutation.rows) > 1 else "."
    return ", chiefly:" if len(lines) < len(refutation.rows) else ":"


def against(findings: Findings, names: Names, claim: int) -> list[Parts]:
    """The rivals or conditions with the largest shares of the refutation."""
    if findings.question.kind == EachLabel.kind:
        return []
    pairs, lines = shares(findings.refutations[claim]), []
    for row, share in pairs[:MOST_RIVALS]:
        if share >= LEAST_SHARE:
            above, below = findings.question.sides(claim, np.array([row]))
            percent = [f" ({share:.0%})"] * (len(pairs) > 1)
            lines.append(names.of_condition(int(above[0]), int(below[0])) + percent)
    return lines
