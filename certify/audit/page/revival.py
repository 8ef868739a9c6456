"""How far a bias must move to revive a finding. Every number here is proved."""

from fractions import Fraction

from certify.audit.findings import Findings
from certify.audit.refinement import Refinement
from certify.base.rounding import float_below, root_above, shown_above, shown_below
from certify.kernel.decoders import Probability
from certify.kernel.problem import Problem
from certify.kernel.questions import EachLabel, Listed
from certify.kernel.rules.combination import Refutation

# Exact sums are slow, so a page's refutations may hold this many weights of the head together.
MOST_CELLS = 2**21


class Revival:
    def __init__(self, findings: Findings, refined: dict[int, Refinement]) -> None:
        self.findings, self.refined = findings, refined
        self.problem = Problem(findings.head, findings.statement)
        self._cells_left = MOST_CELLS

    def advice(self, claim: int) -> str | None:
        if isinstance(self.findings.question, Listed):
            # No one bias moves all of a list's rows alike.
            return None
        lowers = self.findings.statement.argmin or claim >= self.findings.question.n
        change = f"{'Lower' if lowers else 'Raise'} its bias by"
        refinement = self.refined.get(claim)
        least, enough = (refinement and refinement.bias_change) or (None, None)
        if enough is not None:
            needed = f"; {shown_below(least)} is too little" if least else ""
            return f"{change} {shown_above(enough)}, which is enough{needed}."
        least = self._too_little(claim)
        if not least:
            return f"{change.removesuffix(' by')}. The amount was not measured."
        if self.findings.question.kind == EachLabel.kind:
            # With one row, the ceiling is reached.
            return f"{change} just over {shown_above(least)}."
        return f"{change} more than {shown_below(least)}: a minimum, and it may take far more."

    def _too_little(self, claim: int) -> float | None:
        """The evidence still holds after a change of this size."""
        findings = self.findings
        if findings.head.network:
            # A tree has no one ceiling.
            return None
        if findings.statement.precision or isinstance(findings.question, Probability):
            # Another bias is rounded otherwise, and a probability is not bounded by a ceiling.
            return None
        branching = findings.branchings.get(claim)
        refutations = branching.pool if branching else [findings.refutations[claim]]
        cells = sum(len(refutation.rows) for refutation in refutations) * findings.head.shape[1]
        if cells > self._cells_left:
            return None
        self._cells_left -= cells
        return float_below(max(min(map(self._room, refutations)), Fraction(0)))

    def _room(self, refutation: Refutation) -> Fraction:
        ceiling = refutation.ceiling(self.problem)
        assert ceiling is not None
        return self.problem.need - ceiling.linear - root_above(ceiling.square)
