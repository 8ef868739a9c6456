"""Tries each class's starting point, in subspaces of growing size."""

import numpy as np

from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.crowds import is_crowded
from certify.pipeline.strategies.strategy import Strategy, geometry_of
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.geometry import Geometry
from certify.search.starts import Whitening, propose_starts, subspace_sizes, whiten

# A subspace is tried on a sample first, and skipped unless it settles enough to repay its sweep.
PILOT_CLASSES, PILOT_SUCCESS = 256, 0.55


class Starts(Strategy):
    stages = ("starts",)

    def accepts(self, problem: Problem) -> bool:
        return problem.question.about_classes

    @np.errstate(all="ignore")
    def run(self, campaign: Campaign) -> None:
        geometry, ledger = Geometry(campaign.problem), campaign.ledger
        try:
            whitening = whiten(geometry)
        except np.linalg.LinAlgError:
            return
        *smaller, full = subspace_sizes(geometry, whitening)
        for m in smaller:
            pending = ledger.pending
            # Projecting the head costs as much as testing m points in all directions.
            if len(pending) <= 2 * m:
                break
            # Running alone, the pilot also has every core for that projection.
            pilot = pending[:: max(1, len(pending) // PILOT_CLASSES)]
            campaign.run("starts", [Task(starts, (whitening.top(m), pilot, True), 0)])
            if ledger.open[pilot].mean() <= 1 - PILOT_SUCCESS and len(pilot) < len(pending):
                _sweep(campaign, whitening.top(m), with_basis=True)
        if is_crowded(campaign.problem):
            # The screen's first round is far cheaper for a start that fails.
            pilot = ledger.pending[:: max(1, len(ledger.pending) // PILOT_CLASSES)]
            campaign.run("starts", [Task(starts, (whitening, pilot, True), 0)])
            if len(pilot) and ledger.open[pilot].mean() > 1 - PILOT_SUCCESS:
                return
        _sweep(campaign, whitening, with_basis=len(ledger.pending) > full)


def _sweep(campaign: Campaign, whitening: Whitening, *, with_basis: bool) -> None:
    blocks = campaign.blocks(campaign.problem.statement.shape[0] * len(whitening.directions))
    campaign.run("starts", [Task(starts, (whitening, b, with_basis), len(b)) for b in blocks])


def starts(worker: Worker, whitening: Whitening, classes: Indices, with_basis: bool) -> Outcome:
    worker.budget.check()
    block = propose_starts(geometry_of(worker), whitening, classes, with_basis=with_basis)
    return Outcome([("starts", worker.checker.glance(block))])
