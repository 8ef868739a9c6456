"""Certified intervals and their certificates: of a probability, and of a network's margin."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.certificate import Certificate
from certify.kernel.decoders import Probability
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.integers import integers
from certify.kernel.network.forward import ever_closer
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import Item, SingleItem
from certify.kernel.rules.point import Witness
from certify.kernel.statement import Statement
from certify.machine.budget import Budget, OutOfTime
from certify.model.head import Head
from certify.model.whole import point_ends
from certify.pipeline.replacing import replace_certificate
from certify.pipeline.strategies.decoders import Newton
from certify.pipeline.strategies.network import ascend, branch
from certify.pipeline.strategies.strategy import geometry_of
from certify.pipeline.worker import Settings, Worker
from certify.rounding import float_below
from certify.search.softmax import SoftmaxSearch

# How far each end lies from the estimate, in the log of the odds.
HALF_WIDTH = 4e-4
# Beyond these log odds against it, a probability is as good as 1, or as 0.
CERTAIN, IMPOSSIBLE = -12.0, 690.0

# The relative width at which an interval is narrow enough.
WIDTH = 1e-2
MOST_TRIALS = 16
# Trees grow fast as the margin nears the best one. Asking for more trials also allows larger trees.
NODES_A_TRIAL = 250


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

    @property
    def ends(self) -> tuple[float | None, float | None]:
        return self.lower.value if self.lower else None, self.upper.value if self.upper else None


def save(intervals: Mapping[str, Interval | None], folder: Path) -> list[str]:
    """Write a certificate for each finite end, such as `9219-margin-upper.cert`. Gives warnings."""
    warnings = []
    for quantity, interval in intervals.items():
        for end, bound in vars(interval or Interval()).items():
            if bound and math.isfinite(bound.value):
                statement = replace(bound.statement, claims=bound.evidence.covered)
                path = folder / f"{bound.evidence.claim}-{quantity}-{end}.cert"
                certificate = Certificate(statement, Evidence.of([bound.evidence]))
                warnings += replace_certificate(certificate, path)
    return warnings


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
        found = Newton().take_each(worker, {claim: rows}, settings.budget).evidence()
        fits = isinstance(found, Witness | Refutation) and found.holds == holds
        return Bound(probability, found, worker.problem.statement) if fits else None

    # At even odds, the search's excess is the log of the odds against the class.
    with suppress(ArithmeticError, np.linalg.LinAlgError, OutOfTime):
        geometry = geometry_of(asking(0.0)[1])
        search = SoftmaxSearch(geometry, claim, np.zeros(0, np.int64), settings.budget)
        least = min(max(search.least_excess(HALF_WIDTH / 4, CERTAIN), CERTAIN), IMPOSSIBLE)
        return Interval(
            end(least + HALF_WIDTH, search.rows, holds=True) if least < IMPOSSIBLE else None,
            end(least - HALF_WIDTH, search.rows, holds=False) if least > CERTAIN else None,
        )
    return Interval()


def margin_at(problem: Problem, witness: Witness) -> float:
    """The greatest float that the witness wins by more than, in logits."""
    target = problem.target(witness.claim)
    if not len(target.rows):
        return math.inf
    *_, features = ever_closer(target.network, witness.point)
    values, errors = target.values(features, witness.point)
    lead = ((values - errors).min() / target.denominator + problem.need) * problem.scale
    below = float_below(lead)
    return below if below < lead else math.nextafter(below, -math.inf)


def best_margin(
    findings: Findings, claim: int, budget: Budget, trials: int
) -> tuple[Interval, bool]:
    """Tries margins ever closer above the best input known, until a tree is too large.

    Also says whether time ran out.
    """
    statement, trials = findings.statement, min(trials, MOST_TRIALS)
    problem, upper = Problem(findings.model, statement), None

    def bound(margin: float, evidence: Item) -> Bound:
        assert isinstance(evidence, SingleItem)
        return Bound(margin, evidence, replace(statement, margin=margin))

    (known,) = findings.result.certificate.evidence.about(np.array([claim])).items
    if not isinstance(known, Witness):
        upper = bound(statement.margin, known)
        corner, denominator = integers(point_ends(statement.domain, statement.point_size)[0])
        known = Witness(claim, tuple(corner), denominator)
    lower = bound(margin_at(problem, known), known)
    ran_out = False
    for trial in range(trials):
        low = lower.value
        if upper and upper.value - low <= WIDTH * max(abs(low), abs(upper.value)):
            break
        margin = low + ((upper.value - low) / 4 if upper else 2**trial * max(abs(low), WIDTH))
        if not math.isfinite(margin):
            break
        if budget.spent:
            return Interval(lower, upper), True
        # Until there is an upper end, time is kept for a higher margin, whose tree is smaller.
        share = budget.share(1 if upper else 1 / 3)
        found = _evidence_at(findings, claim, margin, share, NODES_A_TRIAL * trials)
        ran_out |= not found and share.spent
        if isinstance(found, Witness):
            lower = bound(margin_at(problem, found), found)
        elif found:
            upper = bound(margin, found)
        elif upper:
            break
    return Interval(lower, upper), ran_out


def _evidence_at(
    findings: Findings, claim: int, margin: float, budget: Budget, most_nodes: int
) -> Item | None:
    statement = replace(findings.statement, margin=margin)
    worker = Worker(findings.model, statement, Settings(budget=budget))
    outcome = ascend(worker, np.array([claim]))
    if not outcome.judgements:
        outcome = branch(worker, claim, most_nodes)
    return outcome.evidence()
