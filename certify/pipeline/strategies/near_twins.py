"""Shows that near-twins are within rounding, at a point where they all come out on top.

Any witness on the raised rows would give that verdict. This one also shows that it is no fault of
the bound.
"""

import time
from contextlib import suppress
from copy import copy

import numpy as np

from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.kernel.rules.point import WitnessBlock
from certify.machine.budget import Budget, OutOfTime
from certify.machine.children import SolveFailed
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.strategy import Strategy
from certify.pipeline.ties import asks_who_is_on_top, on_top
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.geometry import Geometry
from certify.search.working_set import WorkingSet

# The share of its rounding error by which a class may fall short, and still be likely to tie.
SLIVER = 2.0**-12
# Later strategies decide whatever this leaves, so it gives up early.
MOST_FAILURES, SECONDS = 8, 10.0


class NearTwins(Strategy):
    stages = ("duplicates",)

    def accepts(self, problem: Problem) -> bool:
        return problem.statement.lenient and asks_who_is_on_top(problem.statement)

    def run(self, campaign: Campaign) -> None:
        pending = campaign.ledger.pending
        campaign.run("duplicates", [Task(near_twins, (pending,), len(pending))])


def near_twins(worker: Worker, claims: Indices) -> Outcome:
    """Where a class all but wins in exact arithmetic, rounding makes it tie with its twins."""
    problem, outcome = worker.problem, Outcome()
    nearly_exact = copy(problem)
    nearly_exact.penalties = problem.penalties * SLIVER
    geometry = Geometry(nearly_exact)
    budget = Budget(min(worker.budget.deadline, time.time() + SECONDS))
    waiting, failures = np.isin(np.arange(problem.statement.shape[0]), claims), 0
    with suppress(OutOfTime, SolveFailed):
        for k in (k for k in claims.tolist() if waiting[k] and failures < MOST_FAILURES):
            budget.check()
            working = WorkingSet(geometry, k, claims[:0], budget)
            proposals = working.propose_nearest() if geometry.round else working.propose("highs")
            if not isinstance(found := next(proposals, None), WitnessBlock):
                failures += 1
                continue
            twins = np.flatnonzero(waiting & on_top(problem, found.coordinates[0]))
            block = WitnessBlock(twins, found.coordinates.repeat(len(twins), axis=0))
            outcome.judgements.append(("duplicates", worker.checker.judge(Evidence.of([block]))))
            waiting[twins] = False
    return outcome
