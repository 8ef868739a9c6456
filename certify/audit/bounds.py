"""Certified intervals, the certificates that hold their ends, and that of a probability."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from certify.kernel.certificate import Certificate
from certify.kernel.decoders import Probability
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import SingleItem
from certify.kernel.rules.point import Witness
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.pipeline.storing import write_certificate
from certify.pipeline.strategies.probability import Newton
from certify.pipeline.strategies.strategy import geometry_of
from certify.pipeline.worker import Settings, Worker
from certify.search.softmax import SoftmaxSearch

# How far each end lies from the estimate, in the log of the odds.
HALF_WIDTH = 4e-4
# Beyond these log odds against it, a probability is as good as 1, or as 0.
CERTAIN, IMPOSSIBLE = -12.0, 690.0


@dataclass(frozen=True)
class Bound:
    """The checker accepted `evidence` for `statement`, whose margin, radius or P is `value`."""

    value: float
    evidence: SingleItem
    statement: Statement


@dataclass(frozen=True)
class Interval:
    """An end is None where nothing was proved."""

    lower: Bound | None = None
    upper: Bound | None = None


def save(intervals: Mapping[str, Interval | None], folder: Path) -> None:
    """Write a certificate for each finite end, with a name like `9219-margin-upper.cert`."""
    for quantity, interval in intervals.items():
        for end, bound in vars(interval or Interval()).items():
            if bound and math.isfinite(bound.value):
                statement = replace(bound.statement, claims=bound.evidence.covered)
                path = folder / f"{bound.evidence.claim}-{quantity}-{end}.cert"
                write_certificate(Certificate(statement, Evidence.of([bound.evidence])), path)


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
        found = Newton().take_each(worker, {claim: rows}).evidence()
        fits = isinstance(found, Witness | Refutation) and found.holds == holds
        return Bound(probability, found, worker.problem.statement) if fits else None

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
