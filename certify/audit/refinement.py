"""Certified bounds on one claim's best margin, critical radius and probability.

Both searches are Newton's method on the dual. A refutation at one level also refutes every level
up to its own ceiling, so the next trial is just past that. The first witness closes the interval.
"""

import math
import time
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from certify.audit.bounds import Bound, Interval, best_margin, best_probability
from certify.audit.findings import Findings, as_stored
from certify.kernel.domains import Box
from certify.kernel.floats import positive_number
from certify.kernel.integers import Ceiling
from certify.kernel.problem import Problem
from certify.kernel.questions import Question
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness
from certify.kernel.rules.spanning import Spanning
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.machine.devices import blas_threads
from certify.model.head import Head
from certify.pipeline.asking import require_known_scale
from certify.pipeline.runners import Progress, job_count, thread_pool
from certify.pipeline.strategies.solvers import solve_claim
from certify.pipeline.strategies.spanning import NARROW
from certify.pipeline.strategies.strategy import geometry_of, settle
from certify.pipeline.worker import Outcome, Settings, Worker
from certify.rounding import float_above, float_below, probability_bound, root_above
from certify.search.working_set import WorkingSet
from certify.text import counted

# The relative width at which an interval is narrow enough.
WIDTH = 1e-3
MOST_TRIALS = 200
LARGEST_RADIUS = 1e150
# The default time limits. A head's bounds converge, but a network's take whatever they are given.
HEAD_SECONDS, NETWORK_SECONDS = 600, 15


@dataclass(frozen=True)
class Refinement:
    margin: Interval = field(default_factory=Interval)
    # A direction that stays in the domain and gains on every rival: the margin is unbounded.
    ray: Witness | None = None
    # Only for an unargmaxable class in a ball or a norm's range. A lower end of infinity: never.
    radius: Interval | None = None
    # A change in its favour of up to the first does not revive the class; one of the second does.
    bias_change: tuple[float | None, float | None] | None = None
    probability: float | None = None
    best_probability: Interval | None = None
    # The model's own, which `probability` is for.
    temperature: float = 1.0
    # Whether more time could have given narrower intervals.
    out_of_time: bool = False

    @property
    def probability_at_most(self) -> float | None:
        """At `temperature`: the better of the margin's bound and the interval's."""
        best = self.best_probability and self.best_probability.upper
        if not best or best.statement.question.t != self.temperature:
            return self.probability
        return min(best.value, 1.0 if self.probability is None else self.probability)

    @property
    def intervals(self) -> dict[str, Interval | None]:
        return {"margin": self.margin, "radius": self.radius, "probability": self.best_probability}


def refining_budget(findings: Findings, time_limit: float | None) -> Budget:
    if time_limit is None:
        time_limit = NETWORK_SECONDS if findings.model.network else HEAD_SECONDS
    return Budget(time.time() + positive_number(time_limit, "the time limit"))


def time_warnings(refinements: Iterable[Refinement]) -> list[str]:
    count = sum(refinement.out_of_time for refinement in refinements)
    warning = (
        f"refining ran out of time for {counted(count, 'class')}: the bounds hold, and a larger "
        "--time-limit may narrow them"
    )
    return [warning] if count else []


def refine_classes(
    findings: Findings,
    classes: list[int],
    budget: Budget,
    progress: Progress | None = None,
    *,
    trials: int = MOST_TRIALS,
    probabilities: bool = False,
) -> dict[int, Refinement]:
    """Bounds for decided classes, on every core. Fewer trials give wider intervals."""
    if classes:
        require_known_scale(findings.head, "a bound on a margin")
    # The pool cancels its budget when it closes.
    budget, jobs, refined = budget.share(), job_count(), {}

    @np.errstate(all="ignore")
    def refine(position: int, k: int) -> Refinement:
        if findings.model.network:
            turns = math.ceil((len(classes) - position) / jobs)
            return _refine_network(findings, k, budget.share(1 / turns), trials)
        refinement = Refinement() if budget.spent else refine_head(k)
        return replace(refinement, out_of_time=budget.spent)

    def refine_head(k: int) -> Refinement:
        search = _Search(findings, findings.evidence(k), budget, trials)
        plain = search.statement is findings.statement
        evidence = findings.evidence(k) if plain else search.decide(search.statement)
        refinement = _refine(search, evidence) if evidence else Refinement()
        if not (probabilities and _has_softmax(findings.head, findings.statement)):
            return refinement
        best = best_probability(findings.head, findings.statement, k, search.settings)
        return replace(
            refinement, best_probability=best, temperature=findings.head.origin.temperature
        )

    if progress and classes:
        progress("refining", 0, len(classes))
    with thread_pool(jobs, budget) as pool, blas_threads(1):
        refinements = pool.map(refine, range(len(classes)), classes)
        for k, refinement in zip(classes, refinements, strict=True):
            refined[k] = refinement
            if progress:
                progress("refining", len(refined), len(classes))
    return refined


def _has_softmax(head: Head, asked: Statement) -> bool:
    is_other = asked.argmin or head.soft_cap or head.origin.unknown_probability
    return asked.question.about_classes and not is_other


def _refine(search: "_Search", evidence: Witness | Refutation) -> Refinement:
    statement = search.statement
    if isinstance(evidence, Witness):
        if isinstance(limit := search.any_ceiling(), Witness):
            return Refinement(ray=limit)
        margin = search.best_margin(limit, Bound(statement.margin, evidence, statement))
        return Refinement(margin, probability=_probability(search, margin))
    margin = search.best_margin(evidence, None)
    return Refinement(
        margin,
        radius=search.critical_radius(evidence),
        bias_change=_bias_change(statement, margin),
        probability=_probability(search, margin),
    )


def _bias_change(
    statement: Statement, margin: Interval
) -> tuple[float | None, float | None] | None:
    def increase(end: Bound | None, rounding: Callable[[Fraction], float]) -> float | None:
        if end is None:
            return None
        shortfall = Fraction(statement.margin) - Fraction(end.value)
        value = rounding(shortfall / Fraction(statement.scale))
        return value if math.isfinite(value) else None

    # One bias moves all rows of a class alike, unless moving it makes rivals of its twins.
    has_bias = statement.question.about_classes and not (
        statement.first_duplicate_wins and statement.margin
    )
    change = increase(margin.upper, float_below), increase(margin.lower, float_above)
    return change if has_bias else None


def _refine_network(findings: Findings, k: int, budget: Budget, trials: int) -> Refinement:
    margin, out_of_time = best_margin(findings, k, budget, trials)
    # A clip on the logits may undo a change of bias.
    clipped = findings.head.graph and findings.head.graph.clipping
    revives = not clipped and findings.verdicts[k] != "argmaxable"
    change = _bias_change(findings.statement, margin) if revives else None
    return Refinement(margin, bias_change=change, out_of_time=out_of_time)


def _probability(search: "_Search", margin: Interval) -> float | None:
    upper, softmax = margin.upper, _has_softmax(search.head, search.statement)
    if not (softmax and upper and isinstance(upper.evidence, Refutation)):
        return None
    weights = upper.evidence.weights
    if isinstance(upper.evidence, Spanning):
        # The exact weights are unknown, but have no less entropy than this many equal ones.
        weights = (1,) * max(1, sum(weights) // (max(weights) + upper.evidence.correction))
    temperature = Fraction(search.head.origin.temperature)
    return probability_bound(weights, float_above(Fraction(upper.value) / temperature))


def _without_thresholds(question: Question) -> Question:
    other = copy(question)
    if question.thresholds is not None:
        other.thresholds = np.zeros(question.n)
    return other


class _Search:
    def __init__(
        self, findings: Findings, evidence: Witness | Refutation, budget: Budget, trials: int
    ) -> None:
        self.head, self.claim = findings.head, evidence.claim
        self.statement = as_stored(findings.statement)
        self.problem = Problem(self.head, self.statement)
        self.settings, self.trials = Settings(budget=budget), trials
        self.rows = np.array(evidence.rows if isinstance(evidence, Refutation) else (), int)
        # Rows by the thousand, with nearly equal weights, are no lead for a solver.
        self.balanced = len(self.rows) > max(NARROW, self.head.shape[1]) + 2
        self.rows = self.rows[:0] if self.balanced else self.rows

    def decide(self, statement: Statement, head: Head | None = None) -> Witness | Refutation | None:
        worker, outcome = Worker(head or self.head, statement, self.settings), Outcome()
        # Where v vanishes for want of a bias, no point is better than zero.
        zero = Witness(self.claim, (0,) * self.head.shape[1], 1)
        if self.balanced and zero.fault(worker.problem, worker.checker.filter) is None:
            return zero
        working = WorkingSet(geometry_of(worker), self.claim, self.rows, worker.budget)
        nearest = working.propose_nearest() if working.geometry.round else ()
        if not settle(worker, "nearest", self.claim, nearest, outcome):
            solve_claim(worker, working, outcome)
        self.rows = working.support
        return outcome.evidence()

    def any_ceiling(self) -> Witness | Refutation | None:
        """Weights whose ceiling is finite, or else a ray along which the margin is not."""
        statement, d, rows = self.statement, self.head.shape[1], self.problem.rows(self.claim)
        if not len(rows):
            return Witness(self.claim, (0,) * d, 1)
        ends = statement.domain.ends(d)
        if statement.domain.radius_squared is not None or np.isfinite(ends).all():
            return Refutation(self.claim, (int(rows[0]),), (1,))
        # Far along a ray, biases and thresholds do not count.
        unbiased = Head(self.head.weights, scale=self.head.scale, multi_label=True)
        excluded = statement.excluded
        if statement.first_duplicate_wins:
            # Which classes are twins does depend on the biases, so this one's are excluded by name.
            excluded = np.setdiff1d(np.arange(self.head.shape[0]), rows)
        far = replace(
            statement,
            sha256=unbiased.sha256,
            domain=Box(*(np.where(np.isinf(end), end, 0) for end in ends)),
            question=_without_thresholds(statement.question),
            margin=0.0,
            claims=np.array([self.claim]),
            excluded=excluded,
            first_duplicate_wins=False,
        )
        return self.decide(far, unbiased)

    def best_margin(self, found: Witness | Refutation | None, lower: Bound | None) -> Interval:
        upper = None
        for _ in range(self.trials):
            if not isinstance(found, Refutation):
                break
            ceiling = self._ceiling(self.statement, found)
            top = Fraction(self.statement.scale) * (ceiling.linear + root_above(ceiling.square))
            value = float_above(top)
            if not math.isfinite(value) or not self._holds(self._by(value), found):
                break
            upper = Bound(value, found, self._by(value))
            level = math.nextafter(value - WIDTH * (abs(value) or 1e-9), -math.inf)
            if not math.isfinite(level) or (lower and level <= lower.value):
                break
            if isinstance(found := self.decide(self._by(level)), Witness):
                lower = Bound(level, found, self._by(level))
        return Interval(lower, upper)

    def critical_radius(self, found: Witness | Refutation | None) -> Interval | None:
        if self.statement.domain.radius_squared is None:
            return None
        lower = None
        for _ in range(self.trials):
            if not isinstance(found, Refutation):
                break
            ceiling = self._ceiling(self._within(1.0), found)
            if not ceiling.square or isinstance(found, Spanning):
                # The accepted inequality does not involve the radius.
                return Interval(Bound(math.inf, found, self.statement))
            value = float_below((self.problem.need - ceiling.linear) / root_above(ceiling.square))
            if value <= 0 or not self._holds(self._within(value), found):
                break
            lower, level = Bound(value, found, self._within(value)), value * (1 + WIDTH)
            if level > LARGEST_RADIUS:
                break
            if isinstance(found := self.decide(self._within(level)), Witness):
                return Interval(lower, Bound(level, found, self._within(level)))
        return Interval(lower)

    def _by(self, margin: float) -> Statement:
        return replace(self.statement, margin=margin)

    def _within(self, radius: float) -> Statement:
        return replace(self.statement, domain=self.statement.domain.with_radius(radius))

    def _ceiling(self, statement: Statement, refutation: Refutation) -> Ceiling:
        ceiling = refutation.ceiling(Problem(self.head, statement))
        assert ceiling is not None
        return ceiling

    def _holds(self, statement: Statement, refutation: Refutation) -> bool:
        problem = Problem(self.head, statement)
        if isinstance(refutation, Spanning):
            # It was accepted, and nothing else in its rule involves the margin or the domain.
            return refutation.ceiling(problem).at_most(problem.need)
        return refutation.judge(problem, None).accepted is not None
