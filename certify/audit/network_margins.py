"""Certified bounds on a claim's best margin over a box of inputs."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from certify.audit.bounds import Bound, Interval
from certify.audit.findings import Findings
from certify.kernel.integers import integers
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item, SingleItem
from certify.kernel.rules.point import Witness
from certify.machine.budget import Budget
from certify.model.whole import point_ends
from certify.pipeline.strategies.network import ascend, branch
from certify.pipeline.worker import Settings, Worker
from certify.rounding import float_below

# The relative width at which an interval is narrow enough.
WIDTH = 1e-2
MOST_TRIALS = 16
# Trees grow fast as the margin nears the best one. Asking for more trials also allows larger trees.
NODES_A_TRIAL = 250


def margin_at(problem: Problem, witness: Witness) -> float:
    """The greatest float that the witness wins by more than, in logits."""
    claim, features = witness.claim, problem.features(witness.point)
    gaps, denominator = problem.gaps(claim, features, problem.rows(claim))
    if not len(gaps):
        return math.inf
    lead = Fraction(gaps.min(), denominator) * problem.scale
    below = float_below(lead)
    return below if below < lead else math.nextafter(below, -math.inf)


def best_margin(findings: Findings, claim: int, budget: Budget, trials: int) -> Interval:
    """Tries margins ever closer above the best input known, until a tree is too large."""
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
    for trial in range(trials):
        low = lower.value
        if upper and upper.value - low <= WIDTH * max(abs(low), abs(upper.value)):
            break
        margin = low + ((upper.value - low) / 4 if upper else 2**trial * max(abs(low), WIDTH))
        if not math.isfinite(margin):
            break
        found = _evidence_at(findings, claim, margin, budget, NODES_A_TRIAL * trials)
        if isinstance(found, Witness):
            lower = bound(margin_at(problem, found), found)
        elif found:
            upper = bound(margin, found)
        elif upper:
            break
    return Interval(lower, upper)


def _evidence_at(
    findings: Findings, claim: int, margin: float, budget: Budget, most_nodes: int
) -> Item | None:
    statement = replace(findings.statement, margin=margin)
    worker = Worker(findings.model, statement, Settings(budget=budget))
    outcome = ascend(worker, np.array([claim]))
    if not outcome.judgements:
        outcome = branch(worker, claim, most_nodes, None)
    return outcome.evidence()
