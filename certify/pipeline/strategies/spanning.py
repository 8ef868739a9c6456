"""Refutes the claims that fail deep inside a wide head, such as tokens added near the mean."""

import contextlib

import numpy as np

from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.machine.budget import OutOfTime
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.strategy import Strategy
from certify.search.geometry import Geometry
from certify.search.spanning import propose_balanced

# Up to this many features, exact weights are short and quick to find, and format 1 holds them.
NARROW = 256
# Rows for each feature, in the first attempt and the second.
SURPLUSES = (4, 8)


def is_wide(problem: Problem) -> bool:
    n, d = problem.statement.shape
    return NARROW < d < n and problem.question.every_row


class Balancing(Strategy):
    stages = ("spanning",)

    def accepts(self, problem: Problem) -> bool:
        return is_wide(problem)

    @np.errstate(all="ignore")
    def run(self, campaign: Campaign) -> None:
        problem, ledger, geometry = campaign.problem, campaign.ledger, Geometry(campaign.problem)
        with contextlib.suppress(OutOfTime):
            if problem.question.about_classes:
                rivals = np.flatnonzero(problem.contenders & ~ledger.open)
                _attempt(campaign, geometry, ledger.pending, rivals, rivals[:0])
                return
            for claim in ledger.pending.tolist():
                rows = problem.rows(claim)
                needed = np.intersect1d(ledger.leads.get(claim, rows[:0]), rows)
                _attempt(campaign, geometry, np.array([claim]), rows, needed)


def _attempt(
    campaign: Campaign, geometry: Geometry, claims: Indices, rows: Indices, needed: Indices
) -> None:
    """On `needed` and a sample of `rows`, and then on a larger one."""
    shuffled = np.random.default_rng(0).permutation(rows)
    for count in sorted({min(len(rows), x * len(geometry.gain)) for x in SURPLUSES}):
        campaign.budget.check()
        if len(claims := claims[campaign.ledger.open[claims]]):
            chosen = np.union1d(shuffled[:count], needed)
            with contextlib.suppress(np.linalg.LinAlgError):
                found = Evidence.of(propose_balanced(geometry, claims, chosen, campaign.budget))
                campaign.judge("spanning", found)
