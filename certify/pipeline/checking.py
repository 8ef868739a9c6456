"""Checks a certificate against a head, with no search and no solver."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from certify.base.writer import serialise
from certify.kernel.certificate import Certificate, require_coverage, require_subject, same_number
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError, Rejected
from certify.kernel.evidence import Evidence
from certify.kernel.floats import row_slices
from certify.kernel.reader import parse_certificate, read_certificate
from certify.kernel.statement import Statement, class_indices, state
from certify.pipeline.result import Result, tally
from certify.pipeline.runners import open_runner
from certify.pipeline.worker import Settings, Task, Worker
from certify.sources import load

# Called with a stage's name, the classes that it has been through, and how many it has in all.
Progress = Callable[[str, int, int], None]
CertificateLike = str | os.PathLike[str] | Result | Certificate


def check(
    certificate: CertificateLike,
    source: object,
    *,
    classes: Iterable[int] | None = None,
    exact: bool = False,
    domain: Domain | None = None,
    margin: float | None = None,
    exclude: Iterable[int] | None = None,
    all_classes: bool = False,
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
) -> Result:
    """Recompute the verdicts from a certificate's evidence, or raise `Rejected`.

    If any of `domain`, `margin` and `exclude` is given, the statement must be the one that `prove`
    would make from them. `classes` checks and reports on those alone. `exact` uses no floats.
    """
    opened, head = open_certificate(certificate), load(source)
    statement, n = opened.statement, head.shape[0]
    asked = statement.classes if classes is None else class_indices(classes, n)
    if not len(asked):
        raise InputError("no class is asked about")
    wanted = None
    if (domain, margin) != (None, None) or exclude is not None:
        excluded = () if exclude is None else exclude
        wanted = state(head, domain, classes=asked[asked < n], margin=margin or 0, exclude=excluded)
    require_subject(opened, head, wanted.domain if wanted else None)
    if wanted and (difference := differences(statement, wanted)):
        raise Rejected(
            f"the certificate proves another statement: {'; '.join(difference)} "
            "(name its domain, margin and exclusions if you mean to accept them)"
        )
    require_coverage(opened)
    if all_classes and len(statement.classes) < n:
        raise Rejected(f"the certificate covers only {len(statement.classes):,} of {n:,} classes")
    if len(missing := np.setdiff1d(asked, statement.classes)):
        raise Rejected(f"class {missing[0]}: the certificate does not cover it")

    evidence = opened.evidence.about(asked)
    judgements, done, total = [], 0, len(evidence.classes)
    with open_runner(head, statement, Settings(use_floats=not exact), jobs, client) as runner:
        for tasks in judging_tasks("check", evidence, head.shape, runner.jobs, exact=exact):
            for task, outcome in runner.run(tasks):
                for _, judgement in outcome.judgements:
                    if judgement.faults:
                        k = min(judgement.faults)
                        raise Rejected(f"class {k}: {judgement.faults[k]}")
                    judgements.append(judgement)
                done += task.size
                if progress:
                    progress("check", done, total)
    return tally(head, opened, asked, judgements)


def open_certificate(certificate: CertificateLike) -> Certificate:
    if isinstance(certificate, Result):
        certificate = certificate.certificate
    if isinstance(certificate, Certificate):
        # The reader holds the rules of form, and one made in memory has not met them yet.
        return parse_certificate(serialise(certificate))
    if not isinstance(certificate, str | os.PathLike):
        raise InputError(f"the certificate must be a path or a Result, not {type(certificate)}")
    return read_certificate(certificate)


def differences(found: Statement, wanted: Statement) -> list[str]:
    """How two statements differ in domain, margin and exclusions."""
    notes = []
    if found.domain != wanted.domain:
        same_words = str(found.domain) == str(wanted.domain)
        other = "one with other numbers" if same_words else wanted.domain
        notes.append(f"its domain is {found.domain}, not {other}")
    if not same_number(found.margin, wanted.margin):
        notes.append(f"its margin is {found.margin!r}, not {wanted.margin!r}")
    if len(odd := np.setxor1d(found.excluded, wanted.excluded)):
        verb = "excludes" if odd[0] in found.excluded else "does not exclude"
        notes.append(f"it {verb} rival {odd[0]}")
    return notes


def block_size(count: int, cost: int, jobs: int) -> int:
    """Classes a task: about a second's work at `cost` products a class, and some for every job."""
    size = min(max(2**34 // cost, 256), 4096)
    blocks = -(-count // (size * jobs)) * jobs
    return max(1, -(-count // max(1, blocks)))


def judging_tasks(
    stage: str, evidence: Evidence, shape: tuple[int, int], jobs: int, *, exact: bool = False
) -> list[list[Task]]:
    """Tasks in groups, one for each basis, since the checker keeps one projection at a time."""

    def task(part: Evidence) -> Task:
        return Task(Worker.judge, (stage, part), len(part.classes))

    groups = []
    for block in evidence.blocks:
        count, m = len(block.classes), block.coordinates.shape[1]
        size = block_size(count, shape[0] * (m + 1), jobs)
        if exact:
            size = max(1, 2**20 // (shape[0] * shape[1]))
        elif block.basis is None and count > 2 * m:
            size = max(size, min(2 * m, 4096))
        groups.append([task(Evidence((block.select(p),))) for p in row_slices(count, 1, size)])
    single = evidence.items[len(evidence.blocks) :]
    size = max(1, 2**17 // shape[1] ** 2)
    groups.append([task(Evidence.of(single[part])) for part in row_slices(len(single), 1, size)])
    return groups
