"""How far a bias must move to revive a finding. Every number here is proved."""

from fractions import Fraction

from certify.audit.findings import Findings
from certify.audit.refinement import Refinement
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.pipeline.asking import all_tie_at_zero
from certify.rounding import float_below, root_above, shown_above, shown_below

# Exact sums are slow, so a page's refutations may hold this many weights of the head together.
MOST_CELLS = 2**20
# A logarithm for each rival costs about as much as this many weights.
CELLS_OF_A_LOGARITHM = 256


class Revival:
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
        if inquiry.listed:
            # No one bias moves all of a list's rows alike.
            return None
        lowers = self.findings.statement.argmin or claim >= inquiry.n
        change = f"{'Lower' if lowers else 'Raise'} its bias"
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
