"""Grades a scanner's claims against checked verdicts."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certify.audit.claims import Claims
from certify.audit.findings import Findings
from certify.kernel import exact
from certify.kernel.checker import Checker
from certify.kernel.evidence import Witness, WitnessBlock
from certify.kernel.filters import Filter, rounded
from certify.kernel.floats import row_slices


@dataclass(frozen=True)
class InvalidWitness:
    witness: Witness
    fault: str
    # A rival that it does not beat and the exact gap in logits, unless it is outside the domain.
    rival: int | None = None
    gap: Fraction | None = None


@dataclass(frozen=True)
class Comparison:
    found: list[int]
    misses: list[int]
    false_alarms: list[int]
    invalid_witnesses: list[InvalidWitness]
    # Not graded: the certificate leaves them undecided, or does not cover them.
    undecided: list[int]
    uncovered: list[int]

    @property
    def precision(self) -> float | None:
        flagged = len(self.found) + len(self.false_alarms)
        return len(self.found) / flagged if flagged else None

    @property
    def recall(self) -> float | None:
        unargmaxable = len(self.found) + len(self.misses)
        return len(self.found) / unargmaxable if unargmaxable else None

    @property
    def errors(self) -> int:
        return len(self.misses) + len(self.false_alarms) + len(self.invalid_witnesses)


def compare(findings: Findings, claims: Claims) -> Comparison:
    result, flagged = findings.result, claims.flagged
    return Comparison(
        found=sorted(flagged.intersection(result.unargmaxable)),
        misses=sorted(set(result.unargmaxable) - flagged),
        false_alarms=sorted(flagged.intersection(result.argmaxable)),
        invalid_witnesses=_invalid(findings, [w for _, w in sorted(claims.witnesses.items())]),
        undecided=list(result.undecided),
        uncovered=[k for k in range(findings.head.shape[0]) if k not in findings.verdicts],
    )


@np.errstate(all="ignore")
def _invalid(findings: Findings, witnesses: list[Witness]) -> list[InvalidWitness]:
    head, statement = findings.head, findings.statement
    checker, floats, invalid = Checker(head, statement), Filter(head, statement), []
    for part in row_slices(len(witnesses), head.shape[0], cells=2**23):
        batch = witnesses[part]
        points = [[rounded(Fraction(p, w.denominator)) for p in w.numerators] for w in batch]
        block = WitnessBlock(np.array([w.index for w in batch]), np.array(points))
        for witness, threats in zip(batch, floats.threats(block), strict=True):
            if not (fault := checker.witness_fault(witness, threats)):
                continue
            if not exact.contains(statement.domain, witness):
                invalid.append(InvalidWitness(witness, fault))
                continue
            rivals = exact.unbeaten(head, statement, witness, threats)[:1]
            gaps, denominator = exact.gaps(head, statement.domain, witness, rivals)
            gap = Fraction(gaps[0], denominator) * exact.fraction(statement.scale)
            invalid.append(InvalidWitness(witness, fault, int(rivals[0]), gap))
    return invalid
