"""Grades a scanner's claims against checked verdicts."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certify.audit.findings import Findings
from certify.audit.scans import Scan
from certify.kernel.filters import Filter, Points, rounded
from certify.kernel.floats import row_slices
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness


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


def compare(findings: Findings, scan: Scan) -> Comparison:
    result, flagged = findings.result, scan.flagged
    return Comparison(
        found=sorted(flagged.intersection(result.unargmaxable)),
        misses=sorted(set(result.unargmaxable) - flagged),
        false_alarms=sorted(flagged.intersection(result.argmaxable)),
        invalid_witnesses=_invalid(findings, [w for _, w in sorted(scan.witnesses.items())]),
        undecided=list(result.undecided),
        uncovered=[k for k in range(findings.question.count) if k not in findings.verdicts],
    )


@np.errstate(all="ignore")
def _invalid(findings: Findings, witnesses: list[Witness]) -> list[InvalidWitness]:
    problem = Problem(findings.head, findings.statement)
    floats, invalid = Filter(problem), []
    for part in row_slices(len(witnesses), findings.head.shape[0], cells=2**23):
        batch = witnesses[part]
        points = [[rounded(Fraction(p, w.denominator)) for p in w.numerators] for w in batch]
        block = Points(np.array([w.claim for w in batch]), np.array(points))
        for witness, doubtful in zip(batch, floats.doubtful_rows(block), strict=True):
            if not (fault := witness.fault(problem, floats, doubtful)):
                continue
            if not problem.domain.contains(witness.point):
                invalid.append(InvalidWitness(witness, fault))
                continue
            z = problem.domain.features(witness.point)
            rows = problem.failing(witness.claim, z, doubtful)[:1]
            gaps, denominator = problem.gaps(witness.claim, z, rows)
            gap = Fraction(gaps[0], denominator) * problem.scale
            invalid.append(InvalidWitness(witness, fault, int(rows[0]), gap))
    return invalid
