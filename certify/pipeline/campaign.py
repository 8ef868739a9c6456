"""One run of `prove`, as its strategies see it: what is decided, and what is left."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from certify.kernel.certificate import Certificate, Verdicts, despite_rounding, tally
from certify.kernel.checker import Judgement
from certify.kernel.errors import InputError
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.pipeline.runners import Progress, Runner, block_size, portions
from certify.pipeline.saved_work import SavedWork
from certify.pipeline.storing import require_storable
from certify.pipeline.worker import RESUMED, Outcome, Task, judging

# A block that is under way at the time limit prices this many logits at most before it stops.
LOGITS_UNDER_A_LIMIT = 2**26


class Ledger:
    """Which claims are decided, and by which stage."""

    def __init__(
        self, statement: Statement, saved: SavedWork | None, stages: Iterable[str]
    ) -> None:
        self.statement, self.saved = statement, saved
        self.open = np.zeros(statement.question.count, bool)
        self.open[statement.claims] = True
        self.judgements: list[Judgement] = []
        self.decided_by = dict.fromkeys([RESUMED, *stages], 0)
        self.leads: dict[int, Indices] = {}
        self.reasons: dict[int, str] = {}
        self.warnings: list[str] = []

    @property
    def pending(self) -> Indices:
        return np.flatnonzero(self.open)

    def record(self, outcome: Outcome, *, is_saved: bool = False) -> None:
        """`is_saved` says that its evidence is on disk already."""
        self.reasons.update(outcome.reasons)
        fresh = []
        for stage, judgement in outcome.judgements:
            evidence = self._close_all(judgement.accepted)
            claims = evidence.claims.tolist()
            self.judgements.append(Judgement(evidence, judgement.strict.intersection(claims)))
            self.decided_by[stage] += len(claims)
            if claims and stage != RESUMED:
                fresh.append(evidence)
        self.leads.update(outcome.leads)
        self.warnings += outcome.warnings
        if self.saved and fresh and not is_saved:
            self.saved.save(Evidence.join(fresh), second=self.statement.lenient)

    def exchange(self, witness: Witness) -> None:
        """Holds a checked witness in place of the one that its claim has."""
        for i, judgement in enumerate(self.judgements):
            if witness.claim in (claims := judgement.accepted.claims):
                others = judgement.accepted.about(claims[claims != witness.claim])
                self.judgements[i] = replace(judgement, accepted=Evidence((*others.items, witness)))

    def _close_all(self, evidence: Evidence) -> Evidence:
        """As `_close` for each item, but at once in the usual case that nothing is left out."""
        claims = evidence.claims
        with suppress(InputError):
            if self.open[claims].all() and len(np.unique(claims)) == len(claims):
                require_storable(*evidence.items)
                self.open[claims] = False
                return evidence
        return Evidence.of(map(self._close, evidence.items))

    def _close(self, item: Item) -> Item | None:
        """The part of `item` that is about open claims, which it closes: a claim counts once."""
        claims, times = np.unique(item.covered, return_counts=True)
        claims = claims[self.open[claims] & (times == 1)]
        try:
            require_storable(item)
        except InputError as error:
            self.reasons.update(
                dict.fromkeys(claims.tolist(), f"its evidence is too long: {error}")
            )
            return None
        self.open[claims] = False
        return item if len(claims) == len(item.covered) else item.about(set(claims.tolist()))

    def verdicts(self, hints: Mapping[str, str], default_reason: str) -> Verdicts:
        evidence = Evidence.join(judgement.accepted for judgement in self.judgements)
        undecided = dict.fromkeys(self.pending.tolist(), default_reason)
        undecided |= {k: reason[:200] for k, reason in self.reasons.items() if k in undecided}
        certificate = Certificate(self.statement, evidence, undecided, hints)
        return tally(certificate, self.statement.claims, self.judgements)


def in_two_parts(first: Verdicts, second: Verdicts) -> Verdicts:
    """One certificate from the search on lowered rows, and that on raised ones."""
    whole, lenient = first.certificate, second.certificate
    decided = np.setdiff1d(whole.evidence.claims, second.undecided)
    certificate = replace(
        whole,
        evidence=whole.evidence.about(decided),
        second=lenient.evidence,
        undecided={**whole.undecided, **lenient.undecided},
    )
    return replace(despite_rounding(first, second), certificate=certificate)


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
