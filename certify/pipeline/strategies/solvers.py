"""Takes claims one at a time: a float solver, then SCS if it gave no answer, then rationals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from certify.kernel.floats import Indices, row_slices
from certify.kernel.problem import Problem
from certify.kernel.questions import Argmax
from certify.kernel.rules.item import Item
from certify.machine.budget import Budget
from certify.machine.children import SolveFailed
from certify.model.head import Head
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.strategy import Strategy, geometry_of, settle
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.rationals import propose_exactly
from certify.search.solvers import SOLVERS, installed
from certify.search.working_set import WorkingSet

NO_ECOS = "ECOS is not installed, so Clarabel was used; the extra `ecos` installs it"


class OneAtATime(Strategy):
    """Takes the open claims singly, in small blocks, each with its working set."""

    # What the progress bar says.
    title: ClassVar[str]
    # No claim is begun once this share of the time that was left has passed.
    share_of_time: ClassVar[float] = 1.0

    def take(self, worker: Worker, claim: int, rows: Indices, outcome: Outcome) -> None:
        """Work on one claim, from some of its rows, and record what came of that."""
        raise NotImplementedError

    def take_each(self, worker: Worker, leads: Mapping[int, Indices], turn: Budget) -> Outcome:
        outcome = Outcome()
        for claim, rows in leads.items():
            if not (worker.budget.spent or turn.spent):
                self.take(worker, claim, rows, outcome)
        return outcome

    def run(self, campaign: Campaign) -> None:
        ledger, d = campaign.ledger, campaign.problem.statement.shape[1]
        pending, nothing = ledger.pending.tolist(), np.zeros(0, np.int64)
        if math.isfinite(campaign.budget.deadline):
            # A claim that outlasts the time limit must not stand first in every run that resumes.
            np.random.default_rng().shuffle(pending)
        size = max(1, min(len(pending) // (4 * campaign.runner.jobs), 512 // d))
        blocks = [pending[part] for part in row_slices(len(pending), 1, size)]
        leads = [{claim: ledger.leads.get(claim, nothing) for claim in block} for block in blocks]
        turn = campaign.budget.share(self.share_of_time)
        tasks = [Task(self.take_each, (block, turn), len(block)) for block in leads]
        campaign.run(self.title, tasks)


class Solvers(OneAtATime):
    title, stages, screens = "solvers", (*SOLVERS, "rationals"), False

    def accepts(self, problem: Problem) -> bool:
        return problem.question.every_row

    def take(self, worker: Worker, claim: int, rows: Indices, outcome: Outcome) -> None:
        solve_claim(worker, WorkingSet(geometry_of(worker), claim, rows, worker.budget), outcome)


def solve_claim(worker: Worker, working: WorkingSet, outcome: Outcome) -> None:
    claim, asked = working.claim, worker.settings.solver
    default = "ecos" if working.geometry.round else "highs"
    first = installed(default if asked == "auto" else asked)
    if asked not in ("auto", first):
        outcome.warnings.append(NO_ECOS)
    for solver in dict.fromkeys([first, "scs"]):
        outcome.reasons.pop(claim, None)
        if settle(worker, solver, claim, working.propose(solver), outcome):
            return
        if claim not in outcome.reasons:
            break

    def exactly() -> Iterator[Item]:
        yield propose_exactly(worker.checker, working)

    outcome.reasons[claim] = "the checker rejected every candidate"
    settle(worker, "rationals", claim, exactly(), outcome)


def solve_as_argmax(
    worker: Worker, claim: int, rows: Indices, **changes: Any
) -> tuple[Item, Indices]:
    """Evidence on the argmax of a changed statement, and the working set that gave it."""
    worker.budget.check()
    problem, outcome = worker.problem, Outcome()
    changes |= {"question": Argmax(problem.question.n), "claims": np.array([claim])}
    assert isinstance(problem.model, Head)
    plain = Worker(problem.model, replace(problem.statement, **changes), worker.settings)
    working = WorkingSet(geometry_of(plain), claim, rows, plain.budget)
    solve_claim(plain, working, outcome)
    if not outcome.judgements:
        worker.budget.check()
        raise SolveFailed(outcome.reasons[claim])
    return outcome.judgements[0][1].accepted.items[0], working.rows
