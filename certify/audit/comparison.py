"""Grades a scanner's claims against checked verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from certify.audit.findings import Findings, unstated, verified
from certify.audit.scan_reading import read_scan
from certify.kernel.errors import require
from certify.kernel.filters import Filter, Points, rounded
from certify.kernel.floats import Indices, row_slices
from certify.kernel.network.forward import ever_closer
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness
from certify.pipeline.asking import SomeClasses
from certify.pipeline.checking import CertificateLike, opened
from certify.pipeline.result import Result, fractions
from certify.pipeline.runners import Progress
from certify.pipeline.tabular import Tabular
from certify.text import counted


@dataclass(frozen=True)
class InvalidWitness:
    index: int
    point: tuple[Fraction, ...]
    fault: str
    # A rival that it does not beat and the exact gap in logits, unless it is outside the domain.
    rival: int | None = None
    gap: Fraction | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Tabular):
    result: Result
    found: tuple[int, ...]
    misses: tuple[int, ...]
    false_alarms: tuple[int, ...]
    # How many points the scanner gave, and those that are wrong.
    witnesses: int
    invalid_witnesses: tuple[InvalidWitness, ...]
    # Not graded: the certificate leaves them undecided, or does not cover them.
    undecided: tuple[int, ...]
    uncovered: tuple[int, ...]
    # Not graded either: the scanner gave verdicts, but none on these.
    unscanned: tuple[int, ...] = ()
    warnings: tuple[str, ...]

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

    def rows(self) -> list[dict[str, Any]]:
        """One for each error, and for each class that was rightly flagged."""
        grades = {
            "miss": self.misses,
            "false alarm": self.false_alarms,
            "invalid witness": [wrong.index for wrong in self.invalid_witnesses],
            "found": self.found,
        }
        return [
            {"class": k, "label": self.result._label(k), "grade": grade}
            for grade, classes in grades.items()
            for k in classes
        ]

    def _headline(self) -> str:
        counts = [
            f"{len(self.found):,} found",
            counted(len(self.misses), "miss"),
            counted(len(self.false_alarms), "false alarm"),
            counted(len(self.invalid_witnesses), "invalid witness"),
            f"{len(self.undecided + self.uncovered + self.unscanned):,} not graded",
        ]
        return f"{', '.join(counts)}, {self.result._scope}; {self.result._setting()}"


def compare(
    certificate: CertificateLike,
    source: object,
    claims: object,
    *,
    witnesses: Mapping[Any, Any] | None = None,
    classes: SomeClasses = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Comparison:
    """Verify a certificate, and grade a scanner against it.

    `claims` is a file, a data frame, a mask, or the indices and labels that were flagged.
    `witnesses` maps classes to the points at which the scanner says that they win. `classes`
    are those that it looked at: by default all, or if it clears any, those that it names. Further
    keywords state what the certificate must be about, as for `check`.
    """
    file, head = opened(certificate, source)
    require(
        not file.statement.precision,
        "a scanner is graded in exact arithmetic: prove without --precision",
    )
    scan = read_scan(claims, witnesses, head, file.statement)
    require(not file.statement.of_rules, "a scan is compared with verdicts on classes, not rules")
    findings = verified(file, head, classes=classes, progress=progress, **expected)
    result, verdicts = findings.result, findings.verdicts
    graded = scan.looked_at if classes is None else set(verdicts)
    flagged, unscanned = scan.flagged & graded, sorted(verdicts.keys() - graded)
    points = [witness for k, witness in sorted(scan.witnesses.items()) if k in graded]
    if unscanned:
        dead = sum(verdicts[k] == "unargmaxable" for k in unscanned)
        scan.warnings.append(
            f"the scanner gives no verdict on {counted(len(unscanned), findings.inquiry.noun)} "
            f"({dead:,} unargmaxable), which the grade leaves out; if it did look, say so with "
            f"--classes 0-{findings.question.count - 1}"
        )
    return Comparison(
        result=result,
        found=tuple(sorted(flagged.intersection(result.unargmaxable))),
        misses=tuple(sorted(graded.intersection(result.unargmaxable) - flagged)),
        false_alarms=tuple(sorted(flagged.intersection(result.argmaxable))),
        witnesses=len(points),
        invalid_witnesses=tuple(_invalid(findings, points)),
        undecided=tuple(k for k in result.undecided if k in graded),
        uncovered=tuple(sorted(graded - verdicts.keys())),
        unscanned=tuple(unscanned),
        warnings=(*result.warnings, *scan.warnings, *unstated(findings, expected)),
    )


@np.errstate(all="ignore")
def _invalid(findings: Findings, witnesses: list[Witness]) -> list[InvalidWitness]:
    problem = Problem(findings.model, findings.statement)
    # No float filter goes through a network.
    floats = None if findings.model.network else Filter(problem)
    invalid = []
    for part in row_slices(len(witnesses), findings.head.shape[0], cells=2**23):
        batch = witnesses[part]
        for witness, doubtful in zip(batch, _doubtful_rows(problem, floats, batch), strict=True):
            if fault := witness.fault(problem, floats, doubtful):
                shortfall = _shortfall(problem, witness, doubtful)
                invalid.append(InvalidWitness(witness.claim, fractions(witness), fault, *shortfall))
    return invalid


def _doubtful_rows(problem: Problem, floats: Filter | None, batch: list[Witness]) -> list[Indices]:
    if floats is None:
        return [problem.rows(witness.claim) for witness in batch]
    points = np.array([list(map(rounded, fractions(witness))) for witness in batch])
    return list(floats.doubtful_rows(Points(np.array([w.claim for w in batch]), points)))


def _shortfall(
    problem: Problem, witness: Witness, doubtful: Indices
) -> tuple[int | None, Fraction | None]:
    """A row that fails, and its gap."""
    if not (problem.domain.contains(witness.point) and problem.question.every_row):
        return None, None
    if problem.model.network:
        target = problem.target(witness.claim)
        *_, (numerators, denominator, _) = ever_closer(target.network, witness.point)
        z = numerators, denominator
    else:
        z = problem.domain.features(witness.point)
    rows = problem.failing(witness.claim, z, doubtful)[:1]
    gaps, denominator = problem.gaps(witness.claim, z, rows)
    return int(rows[0]), Fraction(gaps[0], denominator) * problem.scale
