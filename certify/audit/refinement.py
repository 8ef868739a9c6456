"""Certified bounds on one class's best margin, critical radius and probability.

Both searches are Newton's method on the dual. A refutation at one level also refutes every level
up to its own ceiling, so the next trial is just past that. The first witness closes the interval.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from threadpoolctl import threadpool_limits

from certify.audit.findings import Findings
from certify.audit.rounding import float_above, float_below, probability_bound, root_above
from certify.base.budget import Budget
from certify.base.head import Head
from certify.kernel import exact
from certify.kernel.checker import Checker
from certify.kernel.domains import Box, with_radius
from certify.kernel.evidence import Evidence, Refutation, Witness
from certify.kernel.statement import Statement
from certify.pipeline.checking import Progress
from certify.pipeline.runners import thread_pool, usable_cores
from certify.pipeline.worker import Outcome, Settings, Worker
from certify.search.working_set import WorkingSet

# The relative width at which an interval is narrow enough.
WIDTH = 1e-3
MOST_TRIALS = 200
LARGEST_RADIUS = 1e150


@dataclass(frozen=True)
class Bound:
    """The checker accepted `evidence` with the margin, or the radius, set to `value`."""

    value: float
    evidence: Witness | Refutation


@dataclass(frozen=True)
class Interval:
    """An end is None where nothing was proved."""

    lower: Bound | None = None
    upper: Bound | None = None


@dataclass(frozen=True)
class Refinement:
    margin: Interval = Interval()
    # A direction that stays in the domain and gains on every rival: the margin is unbounded.
    ray: Witness | None = None
    # Only for an unargmaxable class in a ball or a norm's range. A lower end of infinity: never.
    radius: Interval | None = None
    # An increase of up to the first does not revive the class, and one of the second does.
    bias_increase: tuple[float | None, float | None] | None = None
    probability: float | None = None


def refine_classes(
    findings: Findings,
    classes: list[int],
    progress: Progress | None = None,
    *,
    trials: int = MOST_TRIALS,
) -> dict[int, Refinement]:
    """Bounds for decided classes, on every core. Fewer trials give wider intervals."""
    budget, refined = Budget(), {}

    def refine(k: int) -> Refinement:
        evidence = findings.evidence(k)
        return _refine(_Search(findings, evidence, budget, trials), evidence)

    with thread_pool(usable_cores(), budget) as pool, threadpool_limits(1, user_api="blas"):
        for k, refinement in zip(classes, pool.map(refine, classes), strict=True):
            refined[k] = refinement
            if progress:
                progress("refining", len(refined), len(classes))
    return refined


@np.errstate(all="ignore")
def _refine(search: "_Search", evidence: Witness | Refutation) -> Refinement:
    head, statement = search.head, search.statement
    if isinstance(evidence, Witness):
        limit = search.any_ceiling()
        if isinstance(limit, Witness):
            return Refinement(ray=limit)
        margin = search.best_margin(limit, Bound(statement.margin, evidence))
        return Refinement(margin, probability=_probability(head, margin))
    margin = search.best_margin(evidence, None)

    def increase(end: Bound | None, rounding: Callable[[Fraction], float]) -> float | None:
        if end is None:
            return None
        shortfall = Fraction(statement.margin) - Fraction(end.value)
        value = rounding(shortfall / Fraction(statement.scale))
        return value if math.isfinite(value) else None

    return Refinement(
        margin,
        radius=search.critical_radius(evidence),
        bias_increase=(increase(margin.upper, float_below), increase(margin.lower, float_above)),
        probability=_probability(head, margin),
    )


def _probability(head: Head, margin: Interval) -> float | None:
    upper = margin.upper
    if head.soft_cap is not None or upper is None or not isinstance(upper.evidence, Refutation):
        return None
    return probability_bound(upper.evidence.weights, upper.value)


class _Search:
    def __init__(
        self, findings: Findings, evidence: Witness | Refutation, budget: Budget, trials: int
    ) -> None:
        self.head, self.statement, self.k = findings.head, findings.statement, evidence.index
        self.settings, self.trials = Settings(budget=budget), trials
        self.rivals = np.array(evidence.rivals if isinstance(evidence, Refutation) else (), int)

    def decide(self, statement: Statement, head: Head | None = None) -> Witness | Refutation | None:
        worker, outcome = Worker(head or self.head, statement, self.settings), Outcome()
        working = WorkingSet(worker.geometry, self.k, self.rivals, worker.budget)
        worker.solve_class(working, outcome)
        self.rivals = working.support
        for _, judgement in outcome.judgements:
            item = judgement.accepted.items[0]
            return item if isinstance(item, Witness | Refutation) else exact.block_witness(item, 0)
        return None

    def any_ceiling(self) -> Witness | Refutation | None:
        """Weights whose ceiling is finite, or else a ray along which the margin is not."""
        domain = self.statement.domain
        if isinstance(domain, Box) and np.isinf([domain.lower, domain.upper]).any():
            rays = Box(*(np.where(np.isinf(end), end, 0) for end in (domain.lower, domain.upper)))
            unbiased = Head(self.head.weights)
            return self.decide(replace(self.statement, domain=rays, margin=0.0), unbiased)
        rival = next(int(i) for i in np.flatnonzero(self.statement.competing) if i != self.k)
        return Refutation(self.k, (rival,), (1,))

    def best_margin(self, found: Witness | Refutation | None, lower: Bound | None) -> Interval:
        upper = None
        for _ in range(self.trials):
            if not isinstance(found, Refutation):
                break
            ceiling = exact.ceiling(self.head, self.statement.domain, found)
            assert ceiling is not None
            top = Fraction(self.statement.scale) * (ceiling.linear + root_above(ceiling.square))
            value = float_above(top)
            if not math.isfinite(value) or not self._holds(self._by(value), found):
                break
            upper = Bound(value, found)
            level = math.nextafter(value - WIDTH * (abs(value) or 1e-9), -math.inf)
            if not math.isfinite(level) or (lower and level <= lower.value):
                break
            if isinstance(found := self.decide(self._by(level)), Witness):
                lower = Bound(level, found)
        return Interval(lower, upper)

    def critical_radius(self, found: Witness | Refutation | None) -> Interval | None:
        domain = self.statement.domain
        if isinstance(domain, Box):
            return None
        lower = None
        for _ in range(self.trials):
            if not isinstance(found, Refutation):
                break
            ceiling = exact.ceiling(self.head, with_radius(domain, 1.0), found)
            assert ceiling is not None
            if not ceiling.square:
                # The accepted inequality does not involve the radius.
                return Interval(Bound(math.inf, found))
            room = exact.required_gap(self.statement) - ceiling.linear
            value = float_below(room / root_above(ceiling.square))
            if value <= 0 or not self._holds(self._within(value), found):
                break
            lower, level = Bound(value, found), value * (1 + WIDTH)
            if level > LARGEST_RADIUS:
                break
            if isinstance(found := self.decide(self._within(level)), Witness):
                return Interval(lower, Bound(level, found))
        return Interval(lower)

    def _by(self, margin: float) -> Statement:
        return replace(self.statement, margin=margin)

    def _within(self, radius: float) -> Statement:
        assert not isinstance(self.statement.domain, Box)
        return replace(self.statement, domain=with_radius(self.statement.domain, radius))

    def _holds(self, statement: Statement, refutation: Refutation) -> bool:
        checker = Checker(self.head, statement, use_floats=False)
        return bool(checker.judge(Evidence.of([refutation])).accepted.refutations)
