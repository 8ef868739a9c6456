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
            # Projecting the head costs as much as testing m points in all directions.
            if (count := len(ledger.pending)) <= 2 * m:
                break
            if _pilot_succeeds(campaign, whitening.top(m)) and count >= 2 * PILOT_CLASSES:
                _sweep(campaign, whitening.top(m), with_basis=True)
        # In a crowd, the screen's first round is far cheaper for a start that fails.
        if is_crowded(campaign.problem) and not _pilot_succeeds(campaign, whitening):
            return
        _sweep(campaign, whitening, with_basis=len(ledger.pending) > full)


def _pilot_succeeds(campaign: Campaign, whitening: Whitening) -> bool:
    """Try a sample of the open classes. Running alone, it has every core to project the head."""
    pending = campaign.ledger.pending
    pilot = pending[:: max(1, len(pending) // PILOT_CLASSES)]
    campaign.run("starts", [Task(starts, (whitening, pilot, True), 0)])
    return bool(campaign.ledger.open[pilot].sum() <= (1 - PILOT_SUCCESS) * len(pilot))


def _sweep(campaign: Campaign, whitening: Whitening, *, with_basis: bool) -> None:
    blocks = campaign.blocks(campaign.problem.statement.shape[0] * len(whitening.directions))
    campaign.run("starts", [Task(starts, (whitening, b, with_basis), len(b)) for b in blocks])


def starts(worker: Worker, whitening: Whitening, classes: Indices, with_basis: bool) -> Outcome:
    worker.budget.check()
    block = propose_starts(geometry_of(worker), whitening, classes, with_basis=with_basis)
    return Outcome([("starts", worker.checker.glance(block))])
