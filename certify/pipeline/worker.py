"""The work on one block of classes: a stage proposes, and the checker judges."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from certify.base.budget import Budget, OutOfTime
from certify.base.head import Head
from certify.kernel.checker import Checker, Judgement
from certify.kernel.errors import CertifyError
from certify.kernel.evidence import Evidence, Refutation, Witness, WitnessBlock
from certify.kernel.floats import Indices
from certify.kernel.statement import Statement
from certify.search.children import SolveFailed
from certify.search.geometry import Geometry
from certify.search.rationals import propose_exactly
from certify.search.refutations import propose_refutations
from certify.search.starts import Whitening, propose_starts
from certify.search.working_set import WorkingSet

if TYPE_CHECKING:
    from certify.search.device import DeviceGeometry
    from certify.search.frank_wolfe import Screened

Candidate = WitnessBlock | Witness | Refutation


@dataclass(frozen=True, kw_only=True)
class Settings:
    device: str = "auto"
    solver: str = "auto"
    use_floats: bool = True
    budget: Budget = field(default_factory=Budget)


@dataclass
class Outcome:
    """What came of one block."""

    judgements: list[tuple[str, Judgement]] = field(default_factory=list)
    # Working sets, for the next stage to begin with.
    leads: dict[int, Indices] = field(default_factory=dict)
    # Why a class was not decided.
    reasons: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Worker:
    """Holds one head and statement. Its methods may run in several threads at once."""

    def __init__(self, head: Head, statement: Statement, settings: Settings) -> None:
        self.head, self.statement, self.settings = head, statement, settings
        self.checker = Checker(head, statement, use_floats=settings.use_floats)
        self.budget = settings.budget
        self._space: DeviceGeometry | None = None
        self._lock = threading.Lock()

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.head, self.statement)

    def judge(self, stage: str, evidence: Evidence) -> Outcome:
        self.budget.check()
        return Outcome([(stage, self.checker.judge(evidence))])

    def require_device(self) -> Outcome:
        from certify.search.device import choose_device

        choose_device(self.settings.device)
        return Outcome()

    def starts(self, whitening: Whitening, classes: Indices, with_basis: bool) -> Outcome:
        self.budget.check()
        block = propose_starts(self.geometry, whitening, classes, with_basis=with_basis)
        return Outcome([("starts", self.checker.judge(Evidence((block,)), quick=True))])

    def frank_wolfe(self, classes: Indices, precise: bool) -> Outcome:
        from certify.search import frank_wolfe

        outcome, screened = Outcome(), []
        try:
            for part in frank_wolfe.screen(
                self._on_device(), classes, self.budget, precise=precise
            ):
                screened.append(part)
        except OutOfTime:
            pass
        if screened:
            winners = np.concatenate([part.classes[part.won] for part in screened])
            points = self.geometry.points(np.concatenate([part.x[part.won] for part in screened]))
            evidence = Evidence.of([WitnessBlock(winners, points)])
            outcome.judgements.append(("frank_wolfe", self.checker.judge(evidence)))
        for part in screened:
            self._refute(part, outcome)
        return outcome

    def _refute(self, part: "Screened", outcome: Outcome) -> None:
        for row in np.flatnonzero(~part.won):
            k, used = int(part.classes[row]), part.rivals[row] >= 0
            rivals, alpha = part.rivals[row][used], part.alpha[row][used]
            candidates = propose_refutations(self.geometry, k, rivals, alpha, self.budget)
            if not (part.refuted[row] and self._settle("frank_wolfe", k, candidates, outcome)):
                outcome.leads[k] = rivals

    def solve(self, leads: Mapping[int, Indices]) -> Outcome:
        outcome = Outcome()
        for k, rivals in leads.items():
            if not self.budget.spent:
                self.solve_class(WorkingSet(self.geometry, k, rivals, self.budget), outcome)
        return outcome

    def solve_class(self, working: WorkingSet, outcome: Outcome) -> None:
        """The solver, then SCS if it gave no answer, then rationals."""
        k = working.k
        for solver in dict.fromkeys([self.first_solver, "scs"]):
            outcome.reasons.pop(k, None)
            if self._settle(solver, k, working.propose(solver), outcome):
                return
            if k not in outcome.reasons:
                break

        def exactly() -> Iterator[Candidate]:
            yield propose_exactly(self.checker, working)

        outcome.reasons[k] = "the checker rejected every candidate"
        self._settle("rationals", k, exactly(), outcome)

    @property
    def first_solver(self) -> str:
        default = "ecos" if self.geometry.round else "highs"
        return default if self.settings.solver == "auto" else self.settings.solver

    def _settle(
        self, stage: str, k: int, candidates: Iterable[Candidate], outcome: Outcome
    ) -> bool:
        """Record the first candidate that the checker accepts, or why there was none."""
        try:
            for candidate in candidates:
                judgement = self.checker.judge(Evidence.of([candidate]))
                if judgement.accepted.classes.tolist() == [k]:
                    outcome.judgements.append((stage, judgement))
                    return True
        except OutOfTime:
            outcome.reasons.pop(k, None)
        except Exception as error:  # A broken solver costs one attempt at one class.
            cause = error if isinstance(error, SolveFailed) else repr(error)
            outcome.reasons[k] = f"{stage} failed: {cause}"
        return False

    def _on_device(self) -> "DeviceGeometry":
        from certify.search.device import DeviceGeometry, choose_device

        with self._lock:
            if self._space is None:
                self._space = DeviceGeometry(self.geometry, choose_device(self.settings.device))
            return self._space


@dataclass(frozen=True)
class Task:
    method: Callable[..., Outcome]
    arguments: tuple[object, ...]
    # How many classes it works on, for the progress bar.
    size: int

    @np.errstate(all="ignore")
    def run(self, worker: Worker) -> Outcome:
        try:
            return self.method(worker, *self.arguments)
        except OutOfTime:
            return Outcome()
        except Exception as error:
            # Later stages make up for a search that fails, but nothing does for the checker.
            if isinstance(error, CertifyError) or self.method is Worker.judge:
                raise
            return Outcome(warnings=[f"the stage {self.method.__name__} failed: {error!r}"])
