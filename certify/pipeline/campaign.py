"""One run of `prove`, as its strategies see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.machine.budget import Budget
from certify.pipeline.ledger import Ledger
from certify.pipeline.portions import block_size, portions
from certify.pipeline.runners import Progress, Runner
from certify.pipeline.worker import RESUMED, Task, judging

# A block that is under way at the time limit prices this many logits at most before it stops.
LOGITS_UNDER_A_LIMIT = 2**26


@dataclass
class Campaign:
    problem: Problem
    ledger: Ledger
    runner: Runner
    budget: Budget
    progress: Progress | None

    def judge(self, stage: str, evidence: Evidence) -> None:
        """Have the checker judge whatever of `evidence` is about open claims."""
        wanted = evidence.about(self.ledger.pending)
        for group in portions(wanted, self.problem.statement, self.runner.jobs):
            self.run(stage, judging(stage, group))

    def blocks(self, cost: int) -> list[Indices]:
        """The open claims, in blocks for work that takes `cost` products a claim."""
        pending = self.ledger.pending
        size = block_size(len(pending), cost, self.runner.jobs)
        if math.isfinite(self.budget.deadline):
            size = min(size, max(1, LOGITS_UNDER_A_LIMIT // self.problem.statement.shape[0]))
        count = -(-len(pending) // size)
        # Hard classes are often neighbours, so they are dealt out in turn.
        return [pending[first::count] for first in range(count)]

    def run(self, title: str, tasks: Sequence[Task]) -> None:
        if self.budget.spent and title != RESUMED:
            return
        done, total = 0, sum(task.size for task in tasks)
        if self.progress and total:
            self.progress(title, done, total)
        for task, outcome in self.runner.run(tasks):
            self.ledger.record(outcome)
            done += task.size
            if self.progress and total:
                self.progress(title, done, total)
