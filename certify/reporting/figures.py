"""The figures behind a report, and its table for spreadsheets."""

import csv
import io
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from certify.audit.bounds import margin_at
from certify.audit.findings import Findings, as_stored
from certify.audit.inspection import row_norms
from certify.audit.refinement import Refinement, refine_classes, refining_budget
from certify.kernel.filters import Filter
from certify.kernel.floats import Floats, row_slices
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.machine.budget import Budget
from certify.machine.devices import blas_threads
from certify.model.duplicates import duplicate_groups
from certify.pipeline.runners import Progress, block_size, job_count
from certify.search.geometry import Geometry
from certify.search.starts import propose_starts, whiten
from certify.text import printable, shown_label

SHORTLIST = 50
# In a head of up to this many weights, refining a few findings takes no time to speak of.
SMALL_HEAD, REVIVING_TRIALS = 2**14, 20
# A witness may win narrowly by chance, so this many of the narrowest get a second point.
SECOND_LOOKS = 1024


@dataclass(frozen=True)
class Figures:
    findings: Findings
    # The argmaxable classes with the least estimated margins.
    weakest: dict[int, Refinement]
    margins: Floats
    norms: Floats
    duplicates: list[list[int]]
    # Some unargmaxable classes, for the change of bias that revives them.
    revived: dict[int, Refinement]


def gather_figures(
    findings: Findings, weakest: int, time_limit: float | None, progress: Progress | None = None
) -> Figures:
    margins = estimate_margins(findings)
    if findings.head.origin.unknown_scale:
        weakest = 0
    count = min(SHORTLIST + weakest if weakest else 0, len(findings.result.argmaxable))
    chosen, budget = np.argsort(margins)[:count].tolist(), refining_budget(findings, time_limit)
    if count > weakest:
        # An estimate may be far too low, so the shortlist is ranked by quick upper bounds.
        rough = refine_classes(findings, chosen, budget.share(1 / 2), progress, trials=4)
        chosen = sorted(chosen, key=lambda k: rough[k].margin.ends[1] or math.inf)[:weakest]
    refined = refine_classes(findings, chosen, budget, progress)
    for k, refinement in refined.items():
        margins[k] = max(margins[k], refinement.margin.ends[0] or -math.inf)
    ranked = sorted(chosen, key=lambda k: (refined[k].ray is not None, margins[k]))
    return Figures(
        findings,
        {k: refined[k] for k in ranked},
        margins,
        row_norms(findings.head),
        duplicate_groups(findings.head),
        _revived(findings, weakest, budget, progress),
    )


def _revived(
    findings: Findings, count: int, budget: Budget, progress: Progress | None
) -> dict[int, Refinement]:
    head, statement = findings.head, findings.statement
    is_plain = findings.inquiry.plain and not (statement.precision or findings.model.network)
    if not is_plain or head.weights.size > SMALL_HEAD:
        return {}
    dead = list(findings.result.unargmaxable[:count])
    return refine_classes(findings, dead, budget, progress, trials=REVIVING_TRIALS)


def figures_csv(figures: Figures) -> str:
    """One row for each class. A label keeps its quotes, so it is never a formula or a date."""
    findings, text = figures.findings, io.StringIO()
    writer = csv.writer(text)
    names = "class label verdict reason row_norm margin_estimate margin_lower margin_upper"
    writer.writerow([*names.split(), *findings.result._record(next(iter(findings.verdicts)))])
    for k, verdict in sorted(findings.verdicts.items()):
        reason = "" if verdict == "argmaxable" else printable(findings.reason(k))
        writer.writerow(
            [
                k,
                findings.inquiry.shown_label(k, None),
                verdict,
                # This reason is the certificate's own text.
                f"no evidence: {reason}" if verdict == "undecided" else reason,
                f"{figures.norms[k]:.6g}" if findings.question.about_classes else "",
                f"{figures.margins[k]:.6g}" if verdict == "argmaxable" else "",
                *(figures.weakest[k].margin.ends if k in figures.weakest else ("", "")),
                *(
                    shown_label(x, None) if name == "context" and x is not None else x
                    for name, x in findings.result._record(k).items()
                ),
            ]
        )
    return text.getvalue()


@np.errstate(all="ignore")
def estimate_margins(findings: Findings) -> Floats:
    """By claim: the margin at the best point known for it, in logits; NaN if it has none.

    These are float estimates, for ranking and plotting classes. None is certified.
    """
    statement, evidence = findings.statement, findings.result.certificate.evidence
    problem = Problem(findings.model, as_stored(statement))
    floats, margins = Filter(problem), np.full(problem.question.count, np.nan)
    if findings.model.network:
        for witness in evidence.of_kind(Witness):
            margins[witness.claim] = margin_at(problem, witness)
        return margins

    def try_points(block: WitnessBlock) -> None:
        gaps = np.nan_to_num(
            _least_gaps(floats, block) * statement.scale, nan=0, posinf=0, neginf=0
        )
        margins[block.claims] = np.fmax(margins[block.claims], gaps.clip(min=statement.margin))

    for block in evidence.of_kind(WitnessBlock):
        try_points(block)
    margins[[witness.claim for witness in evidence.of_kind(Witness)]] = statement.margin
    narrowest = np.argsort(margins)[: min(SECOND_LOOKS, len(findings.result.argmaxable))]
    if len(narrowest) and problem.question.about_classes:
        geometry = Geometry(problem)
        try_points(propose_starts(geometry, whiten(geometry), narrowest, with_basis=False))
    return margins


def _least_gaps(floats: Filter, block: WitnessBlock) -> Floats:
    n, d = floats.head.shape
    if not floats.problem.question.about_classes:
        some = (block.select(part) for part in row_slices(len(block.claims), n, cells=2**23))
        least = [leads.min(initial=np.inf) for part in some for _, leads in floats.leads(part)]
        return np.array(least) + floats.need
    if block.basis is None and len(block.claims) <= d:
        # As their own basis, a few points need only a small projection.
        block = WitnessBlock(block.claims, np.eye(len(block.claims)), block.coordinates)
    count, jobs = len(block.claims), job_count()
    parts = map(block.select, row_slices(count, 1, block_size(count, n, jobs)))
    with ThreadPoolExecutor(jobs) as pool, blas_threads(1):
        swept = pool.map(np.errstate(all="ignore")(floats.sweep), parts)
        return np.concatenate([each[0] for each in swept])
