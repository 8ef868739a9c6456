"""The rows of the page's tables of findings."""

from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

from certify.audit.findings import Findings, shares
from certify.audit.refinement import Refinement
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.pipeline.asking import all_tie_at_zero
from certify.reporting.causes import Traits
from certify.reporting.names import MOST_MEMBERS, Names, Parts
from certify.rounding import float_below, root_above, shown_above, shown_below

MOST_RIVALS = 3
# A share that rounds to 0%.
LEAST_SHARE = 0.005
# Exact sums are slow, so a page's refutations may hold this many weights of the head together.
MOST_CELLS = 2**20
# A logarithm for each rival costs about as much as this many weights.
CELLS_OF_A_LOGARITHM = 256


class Revival:
    """How far a bias must move to revive a finding. Every number here is proved."""

    def __init__(self, findings: Findings, refined: dict[int, Refinement]) -> None:
        self.findings, self.refined = findings, refined
        head, statement, question = findings.head, findings.statement, findings.question
        self.problem = Problem(findings.model, statement)
        # A tree has no one ceiling, and under a precision another bias is rounded otherwise.
        self._has_ceilings = not (findings.model.network or statement.precision)
        self._any_will_do = (
            self._has_ceilings
            and question.about_classes
            # With a temperature, a tie is not enough.
            and not (statement.margin or question.t)
            and all_tie_at_zero(head, statement.domain)
        )
        self._cells_left = MOST_CELLS

    def advice(self, claim: int) -> str | None:
        inquiry = self.findings.inquiry
        if inquiry.question.is_listed:
            # No one bias moves all of a list's rows alike.
            return None
        lowers = self.findings.statement.argmin or claim >= inquiry.n
        change = f"{'Lower' if lowers else 'Raise'} its bias"
        if not self.findings.head.bias.any():
            change = f"Add a bias that {'lowers' if lowers else 'raises'} its score"
        if self._any_will_do:
            return f"{change} by any amount. A small one helps only where the features are near 0."
        refinement = self.refined.get(claim)
        least, enough = (refinement and refinement.bias_change) or (None, None)
        if enough is not None:
            needed = f"; {shown_below(least)} is too little" if least else ""
            return f"{change} by {shown_above(enough)}, which is enough{needed}."
        least = self._too_little(claim) if self._has_ceilings else None
        if not least:
            return f"{change}. The amount was not measured."
        if inquiry.one_row:
            # With one row, the ceiling is reached.
            return f"{change} by just over {shown_above(least)}."
        return f"{change} by more than {shown_below(least)} (a minimum)."

    def _too_little(self, claim: int) -> float | None:
        """The evidence still holds after a change of this size."""
        findings = self.findings
        branching = findings.branchings.get(claim)
        refutations = branching.pool if branching else [findings.refutations[claim]]
        logarithms = CELLS_OF_A_LOGARITHM * isinstance(refutations[0], Entropy)
        cells = sum(len(x.rows) for x in refutations) * (findings.head.shape[1] + logarithms)
        if cells > self._cells_left:
            return None
        self._cells_left -= cells
        return float_below(max(min(map(self._room, refutations)), Fraction(0)))

    def _room(self, refutation: Refutation) -> Fraction:
        problem, ceiling = self.problem, refutation.ceiling(self.problem)
        assert ceiling is not None
        level = refutation.level(problem) if isinstance(refutation, Entropy) else problem.need
        return level - ceiling.linear - root_above(ceiling.square)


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
            remedy = revival.advice(k)
            if remedy and k in traits.earlier_layers:
                remedy = "Train the earlier layers again."
            rows.append(Finding(names.of_claim(k), 1, why, lines, remedy))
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
