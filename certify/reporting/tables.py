"""The rows of the page's tables."""

from collections import defaultdict
from dataclasses import dataclass

from certify.audit.findings import Findings, shares
from certify.kernel.rules.combination import Refutation
from certify.reporting.causes import Traits
from certify.reporting.names import MOST_MEMBERS, Names, Parts
from certify.reporting.revival import Revival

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
    names: Names,
    traits: Traits,
    revival: Revival,
    duplicates: list[list[int]],
    most: int,
) -> list[Finding]:
    """At most `most` rows. The largest groups come first."""
    group_of = {k: group for group in duplicates for k in group}
    groups, is_argmax = defaultdict(list), findings.inquiry.plain
    for k in findings.result.unargmaxable:
        rival, *others = findings.refutations[k].rows
        by_twin = is_argmax and not others and k in group_of and group_of[k] is group_of.get(rival)
        groups[(group_of[k][0], True) if by_twin else (k, False)].append(k)
    rows = []
    for (k, by_twin), dead in sorted(groups.items(), key=lambda item: -len(item[1]))[:most]:
        if by_twin:
            rows.append(_twins(findings.goal.nouns, names, dead, group_of[k]))
        else:
            lines, refutation = against(findings, names, k), findings.refutations[k]
            why = (
                "It is nearly a copy of its main rival. " * (k in traits.near_copies)
                + findings.inquiry.why(refutation, always_loses=k in findings.always_loses)
                + _leading_to(lines, refutation)
            )
            rows.append(Finding(names.of_claim(k), 1, why, lines, revival.advice(k)))
    return rows


def _twins(nouns: str, names: Names, dead: list[int], group: list[int]) -> Finding:
    others = sorted(set(group).difference(dead))
    why = f"{len(group):,} {nouns} have exactly the same weights, so their order is fixed."
    return Finding(
        names.of_classes(dead),
        min(len(dead), MOST_MEMBERS),
        why + " The group also has:" * bool(others),
        [names.of_classes(others)] if others else [],
        "Give each its own weights, or merge them. A change of bias only chooses which one leads.",
    )


def _leading_to(lines: list[Parts], refutation: Refutation) -> str:
    if not lines:
        return ". None of them stands out." if len(refutation.rows) > 1 else "."
    return ", chiefly:" if len(lines) < len(refutation.rows) else ":"


def against(findings: Findings, names: Names, claim: int) -> list[Parts]:
    """The rivals or conditions with the largest shares of the refutation."""
    if findings.inquiry.one_row:
        return []
    pairs, lines = shares(findings.refutations[claim]), []
    for row, share in pairs[:MOST_RIVALS]:
        if share >= LEAST_SHARE:
            [sides] = findings.inquiry.sides(claim, [row])
            percent = [f" ({share:.0%})"] * (len(pairs) > 1)
            lines.append(names.of_condition(*sides) + percent)
    return lines
