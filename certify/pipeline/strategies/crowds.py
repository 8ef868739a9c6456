"""Heads with so many classes for their width that most lose, and pricing is most of the work."""

import numpy as np

from certify.kernel.floats import Indices, Mask
from certify.kernel.problem import Problem
from certify.pipeline.campaign import Campaign
from certify.questions import inquiry_of
from certify.search.geometry import Geometry

# Classes for each feature that make a crowd, and by how much a tier of rivals outgrows the last.
CROWD, TIER = 512, 16
# With fewer, the rounds that tiers add cost more than the pricing that they spare.
LEAST_CLASSES = 2**16


def is_crowded(problem: Problem) -> bool:
    n, d = problem.model.shape
    return inquiry_of(problem.statement).plain and n >= max(CROWD * d, LEAST_CLASSES)


def waves(campaign: Campaign) -> list[Mask]:
    """In a crowd the short rows go first, as most of them lose and then need not be priced."""
    ledger = campaign.ledger
    if not is_crowded(campaign.problem):
        return [ledger.open]
    lengths = Geometry(campaign.problem).row_lengths
    short = lengths <= np.median(lengths[ledger.pending])
    return [short, ~short]


def sure_losers(campaign: Campaign) -> Indices:
    """The classes that are never the best rival, since another always beats them."""
    needs_a_lead = campaign.problem.need > 0 or campaign.problem.penalties.max() > 0
    judgements = [] if needs_a_lead else campaign.ledger.judgements
    return np.array([k for judgement in judgements for k in judgement.strict], np.int64)


def rival_tiers(geometry: Geometry, losers: Indices | None) -> list[Indices]:
    """Ever more of the longest rows, up to every rival that can be the best."""
    rivals = geometry.problem.contenders.copy()
    rivals[[] if losers is None else losers] = False
    everyone = np.flatnonzero(rivals)
    if len(everyone) <= CROWD:
        return []
    longest, tiers = everyone[np.argsort(-geometry.row_lengths[everyone])], [everyone]
    while (size := len(tiers[0]) // TIER) >= CROWD:
        tiers.insert(0, np.sort(longest[:size]))
    return tiers
