"""Keeps track of one run of `prove`: what is decided, by which stage, and what is left."""

from collections.abc import Mapping

import numpy as np

from certify.base.head import Head
from certify.kernel.certificate import Certificate
from certify.kernel.checker import Judgement
from certify.kernel.evidence import Evidence, WitnessBlock
from certify.kernel.floats import Indices
from certify.kernel.statement import Statement
from certify.pipeline.result import Result, tally
from certify.pipeline.saved_work import SavedWork
from certify.pipeline.worker import Candidate, Outcome

STAGES = ("resumed", "duplicates", "starts", "frank_wolfe", "highs", "ecos", "scs", "rationals")


class Ledger:
    def __init__(self, statement: Statement, saved: SavedWork | None) -> None:
        self.statement, self.saved = statement, saved
        self.open = np.zeros(statement.shape[0], bool)
        self.open[statement.classes] = True
        self.judgements: list[Judgement] = []
        self.decided_by = dict.fromkeys(STAGES, 0)
        self.leads: dict[int, Indices] = {}
        self.reasons: dict[int, str] = {}
        self.warnings: list[str] = []

    @property
    def pending(self) -> Indices:
        return np.flatnonzero(self.open)

    def record(self, outcome: Outcome) -> None:
        fresh = []
        for stage, judgement in outcome.judgements:
            evidence = Evidence.of(filter(None, map(self._claim, judgement.accepted.items)))
            classes = evidence.classes.tolist()
            self.judgements.append(Judgement(evidence, judgement.strict.intersection(classes)))
            self.decided_by[stage] += len(classes)
            if classes and stage != "resumed":
                fresh.append(evidence)
        self.leads.update(outcome.leads)
        self.reasons.update(outcome.reasons)
        self.warnings += outcome.warnings
        if self.saved and fresh:
            self.saved.save(Evidence.join(fresh))

    def _claim(self, item: Candidate) -> Candidate | None:
        """The part of `item` that is about open classes, which it closes: a class counts once."""
        if isinstance(item, WitnessBlock):
            classes, first = np.unique(item.classes, return_index=True)
            block = item.select(first[self.open[classes]])
            self.open[classes] = False
            return block
        was_open, self.open[item.index] = self.open[item.index], False
        return item if was_open else None

    def result(self, head: Head, hints: Mapping[str, str], default_reason: str) -> Result:
        evidence = Evidence.join(judgement.accepted for judgement in self.judgements)
        undecided = {k: self.reasons.get(k, default_reason)[:200] for k in self.pending.tolist()}
        certificate = Certificate(self.statement, evidence, undecided, hints)
        warnings = [*(self.saved.warnings if self.saved else ()), *self.warnings]
        return tally(
            head, certificate, self.statement.classes, self.judgements, self.decided_by, warnings
        )
