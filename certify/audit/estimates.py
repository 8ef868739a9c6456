"""Float estimates of margins, for ranking and plotting classes. None is certified."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from certify.audit.findings import Findings, as_stored
from certify.audit.network_margins import margin_at
from certify.kernel.filters import Filter
from certify.kernel.floats import Floats, row_slices
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.pipeline.portions import block_size
from certify.pipeline.runners import job_count
from certify.search.geometry import Geometry
from certify.search.starts import propose_starts, whiten

# A witness may win narrowly by chance, so this many of the narrowest get a second point.
SECOND_LOOKS = 1024


@np.errstate(all="ignore")
def estimate_margins(findings: Findings) -> Floats:
    """By claim: the margin at the best point known for it, in logits; NaN if it has none."""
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
    with ThreadPoolExecutor(jobs) as pool, threadpool_limits(1, user_api="blas"):
        return np.concatenate(list(pool.map(partial(_swept, floats), parts)))


@np.errstate(all="ignore")
def _swept(floats: Filter, block: WitnessBlock) -> Floats:
    return floats.sweep(block)[0]
