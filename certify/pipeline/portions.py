"""Cuts evidence into portions for several cores. No verdict depends on where the cuts fall."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from certify.kernel.checker import Checker, Judgement
from certify.kernel.evidence import RULES, Evidence
from certify.kernel.floats import row_slices
from certify.kernel.rules.item import SingleItem
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.rules.split import TreeRefutation
from certify.kernel.statement import Statement


def block_size(count: int, cost: int, jobs: int) -> int:
    """Claims a task: about a second's work at `cost` products a claim, and some for every job."""
    size = min(max(2**34 // cost, 256), 4096)
    blocks = -(-count // (size * jobs)) * jobs
    return max(1, -(-count // max(1, blocks)))


def portions(
    evidence: Evidence, statement: Statement, jobs: int, *, exact: bool = False
) -> Iterator[list[Evidence]]:
    """Portions in groups, one for each basis, since the filter keeps one projection at a time."""
    n, d = statement.shape
    for block in evidence.of_kind(WitnessBlock):
        count, m = len(block.claims), block.coordinates.shape[1]
        size = block_size(count, n * (m + 1), jobs)
        if exact:
            size = max(1, 2**20 // (n * d))
        elif block.basis is None and count > 2 * m:
            size = max(size, min(2 * m, 4096))
        yield [Evidence((block.select(part),)) for part in row_slices(count, 1, size)]
    for kind in RULES:
        items = [item for item in evidence.items if type(item) is kind]
        if issubclass(kind, SingleItem) and items:
            parts = row_slices(
                len(items), 1, 1 if kind is TreeRefutation else max(1, 2**19 // d**2)
            )
            yield [Evidence.of(items[part]) for part in parts]


def judge_on_threads(checker: Checker, evidence: Evidence, jobs: int) -> Iterator[Judgement]:
    pool, exact = ThreadPoolExecutor(jobs), checker.filter is None
    try:
        for group in portions(evidence, checker.problem.statement, jobs, exact=exact):
            yield from pool.map(checker.judge, group)
    finally:
        pool.shutdown(cancel_futures=True)
