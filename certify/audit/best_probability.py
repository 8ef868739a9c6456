"""A certified interval around the largest softmax probability that a class can get."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from certify.audit.bounds import Bound, Interval
from certify.kernel.decoders import Probability
from certify.kernel.floats import Indices
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.pipeline.strategies.probability import newton
from certify.pipeline.strategies.solvers import each_claim
from certify.pipeline.strategies.strategy import geometry_of
from certify.pipeline.worker import Settings, Worker
from certify.search.softmax import SoftmaxSearch

# How far each end lies from the estimate, in the log of the odds.
HALF_WIDTH = 4e-4
# Beyond these log odds against it, a probability is as good as 1, or as 0.
CERTAIN, IMPOSSIBLE = -12.0, 690.0


def temperature_of(head: Head, statement: Statement) -> float:
    return float(statement.question.t or head.origin.temperature)


def best_probability(head: Head, statement: Statement, claim: int, settings: Settings) -> Interval:
    """For the head as it is stored, at the statement's temperature or else the model's."""

    def asking(log_odds_against: float) -> tuple[float, Worker]:
        probability = 1 / (1 + math.exp(log_odds_against))
        asked = replace(
            statement,
            question=Probability(head.shape[0], probability, temperature_of(head, statement)),
            claims=np.array([claim]),
            margin=0.0,
            first_duplicate_wins=False,
            precision=None,
        )
        return probability, Worker(head, asked, settings)

    def end(log_odds_against: float, rows: Indices, *, holds: bool) -> Bound | None:
        probability, worker = asking(log_odds_against)
        for _, judgement in each_claim(worker, newton, {claim: rows}).judgements:
            [item] = judgement.accepted.items
            if item.holds == holds and isinstance(item, WitnessBlock | Refutation):
                evidence = item.witness(0) if isinstance(item, WitnessBlock) else item
                return Bound(probability, evidence, worker.problem.statement)
        return None

    # At even odds, the search's excess is the log of the odds against the class.
    with suppress(ArithmeticError, np.linalg.LinAlgError):
        geometry = geometry_of(asking(0.0)[1])
        search = SoftmaxSearch(geometry, claim, np.zeros(0, np.int64), settings.budget)
        least = min(max(search.least_excess(HALF_WIDTH / 4, CERTAIN), CERTAIN), IMPOSSIBLE)
        return Interval(
            end(least + HALF_WIDTH, search.rows, holds=True) if least < IMPOSSIBLE else None,
            end(least - HALF_WIDTH, search.rows, holds=False) if least > CERTAIN else None,
        )
    return Interval()
