"""The only place where a claim is decided."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from certify.kernel.evidence import Evidence
from certify.kernel.filters import Filter, Sweep, Walker
from certify.kernel.model import Model
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import Item, Ruling
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.statement import Statement


@dataclass(frozen=True)
class Judgement:
    accepted: Evidence = field(default_factory=Evidence)
    # The refuted claims whose inequality is strict, so that they cannot even tie.
    strict: frozenset[int] = frozenset()
    # The broken rule, by claim.
    faults: Mapping[int, str] = field(default_factory=dict)

    @staticmethod
    def of(rulings: Iterable[Ruling]) -> "Judgement":
        rulings = list(rulings)
        strict = Evidence.of(ruling.accepted for ruling in rulings if ruling.strict)
        return Judgement(
            Evidence.of(ruling.accepted for ruling in rulings),
            frozenset(strict.claims.tolist()),
            {claim: fault for ruling in rulings for claim, fault in ruling.faults.items()},
        )


class Checker:
    """Judges evidence for one statement about one model. Without floats, it uses integers only."""

    def __init__(
        self,
        model: Model,
        statement: Statement,
        *,
        use_floats: bool = True,
        sweep: Sweep = None,
        walker: Walker = None,
    ) -> None:
        self.problem = Problem(model, statement)
        self.filter = Filter(self.problem, sweep, walker) if use_floats else None

    def judge(self, evidence: Evidence) -> Judgement:
        with np.errstate(all="ignore"):
            apt = (item for item in evidence.items if item.applies_to(self.problem.question))
            sure = Refutation.filtered(apt, self.filter) if self.filter else ()
            known = set(map(id, sure))
            return Judgement.of(self._ruling(item, id(item) in known) for item in evidence.items)

    def _ruling(self, item: Item, sure: bool) -> Ruling:
        if item.applies_to(self.problem.question):
            return Ruling(item, strict=True) if sure else item.judge(self.problem, self.filter)
        fault = f"its kind of refutation does not answer the question {self.problem.question.kind}"
        return Ruling(faults=dict.fromkeys(item.covered.tolist(), fault))

    def glance(self, block: WitnessBlock) -> Judgement:
        """Accept the points that one float filter is sure of, and pass over the rest."""
        with np.errstate(all="ignore"):
            return Judgement.of([block.judge(self.problem, self.filter, quick=True)])
