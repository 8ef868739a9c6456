"""The stages in order. Each works on the classes that the ones before it left."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from certify.base.budget import Budget
from certify.base.head import Head
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices, row_slices
from certify.pipeline.checking import Progress, block_size, judging_tasks
from certify.pipeline.ledger import Ledger
from certify.pipeline.runners import Runner
from certify.pipeline.worker import Task, Worker
from certify.search.duplicates import propose_duplicates
from certify.search.geometry import Geometry
from certify.search.starts import Whitening, subspace_sizes, whiten

# A subspace is tried on a sample first, and skipped unless it settles enough to repay its sweep.
PILOT_CLASSES, PILOT_SUCCESS = 256, 0.55
# So few are the hard ones, for which pricing is a small part of the cost.
FEW_CLASSES = 1024


@dataclass
class Stages:
    head: Head
    ledger: Ledger
    runner: Runner
    budget: Budget
    progress: Progress | None

    def judge(self, stage: str, evidence: Evidence) -> None:
        wanted = evidence.about(self.ledger.pending)
        for tasks in judging_tasks(stage, wanted, self.head.shape, self.runner.jobs):
            self._run(stage, tasks)

    def duplicates(self) -> None:
        self.judge("duplicates", propose_duplicates(self.head, self.ledger.statement))

    @np.errstate(all="ignore")
    def starts(self) -> None:
        geometry = Geometry(self.head, self.ledger.statement)
        try:
            whitening = whiten(geometry)
        except np.linalg.LinAlgError:
            return
        *smaller, full = subspace_sizes(geometry, whitening)
        for m in smaller:
            pending = self.ledger.pending
            # Projecting the head costs as much as testing m points in all directions.
            if len(pending) <= 2 * m:
                break
            # Running alone, the pilot also has every core for that projection.
            pilot = pending[:: max(1, len(pending) // PILOT_CLASSES)]
            self._run("starts", [Task(Worker.starts, (whitening.top(m), pilot, True), 0)])
            if self.ledger.open[pilot].mean() <= 1 - PILOT_SUCCESS and len(pilot) < len(pending):
                self._starts(whitening.top(m), with_basis=True)
        self._starts(whitening, with_basis=len(self.ledger.pending) > full)

    def _starts(self, whitening: Whitening, *, with_basis: bool) -> None:
        blocks = self._blocks(self.head.shape[0] * len(whitening.directions))
        tasks = [Task(Worker.starts, (whitening, b, with_basis), len(b)) for b in blocks]
        self._run("starts", tasks)

    def frank_wolfe(self) -> None:
        # Float32 cannot rank rivals that are a few bits apart, so what it leaves gets float64.
        for precise in (False, True) if len(self.ledger.pending) > FEW_CLASSES else (True,):
            blocks = self._blocks(self.head.weights.size)
            tasks = [Task(Worker.frank_wolfe, (b, precise), len(b)) for b in blocks]
            self._run("frank_wolfe", tasks)

    def solvers(self) -> None:
        pending, nothing = self.ledger.pending.tolist(), np.zeros(0, np.int64)
        size = max(1, min(len(pending) // (4 * self.runner.jobs), 512 // self.head.shape[1]))
        blocks = [pending[part] for part in row_slices(len(pending), 1, size)]
        leads = [{k: self.ledger.leads.get(k, nothing) for k in block} for block in blocks]
        self._run("solvers", [Task(Worker.solve, (block,), len(block)) for block in leads])

    def _blocks(self, cost: int) -> list[Indices]:
        pending = self.ledger.pending
        count = -(-len(pending) // block_size(len(pending), cost, self.runner.jobs))
        # Hard classes are often neighbours, so they are dealt out in turn.
        return [pending[first::count] for first in range(count)]

    def _run(self, stage: str, tasks: Sequence[Task]) -> None:
        if self.budget.spent:
            return
        done, total = 0, sum(task.size for task in tasks)
        if self.progress and total:
            self.progress(stage, done, total)
        for task, outcome in self.runner.run(tasks):
            self.ledger.record(outcome)
            done += task.size
            if self.progress and total:
                self.progress(stage, done, total)
