"""The only place where a class is decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from certify.kernel import exact
from certify.kernel.evidence import Evidence, Refutation, Witness, WitnessBlock
from certify.kernel.filters import Filter, rounded
from certify.kernel.floats import Indices, Mask, row_slices
from certify.kernel.model import Model
from certify.kernel.statement import Statement


@dataclass(frozen=True)
class Judgement:
    accepted: Evidence = field(default_factory=Evidence)
    # The refuted classes whose inequality is strict, so that they cannot even tie.
    strict: frozenset[int] = frozenset()
    # The broken rule, by class.
    faults: Mapping[int, str] = field(default_factory=dict)


class Checker:
    """Judges evidence for one statement. With `use_floats=False` it computes in integers only."""

    def __init__(self, head: Model, statement: Statement, *, use_floats: bool = True) -> None:
        self.head, self.statement = head, statement
        self.filter = Filter(head, statement) if use_floats else None
        self.need = exact.required_gap(statement)

    def judge(self, evidence: Evidence, *, quick: bool = False) -> Judgement:
        """With `quick`, a block's points get one float filter, and the unclear are passed over."""
        accepted: list[WitnessBlock | Witness | Refutation] = []
        strict, faults = set(), {}
        for block in evidence.blocks:
            wins, block_faults = self._judge_block(block, quick)
            faults.update(block_faults)
            if wins.any():
                accepted.append(block.select(wins))
        for witness in evidence.witnesses:
            if fault := self.witness_fault(witness):
                faults[witness.index] = fault
            else:
                accepted.append(witness)
        for refutation in evidence.refutations:
            fault, is_strict = self._judge_refutation(refutation)
            if fault:
                faults[refutation.index] = fault
            else:
                accepted.append(refutation)
            if is_strict:
                strict.add(refutation.index)
        return Judgement(Evidence.of(accepted), frozenset(strict), faults)

    def witness_fault(self, witness: Witness, threats: Indices | None = None) -> str | None:
        """The rule that a witness breaks. Rivals outside `threats` are known to be beaten."""
        n, d = self.head.shape
        if not _whole(witness.index, witness.denominator, *witness.numerators):
            return "the witness holds something other than integers"
        if not 0 <= witness.index < n:
            return "no such class"
        if len(witness.numerators) != d or witness.denominator <= 0:
            return f"the witness is not {d} numbers over a positive denominator"
        if not exact.contains(self.statement.domain, witness):
            return "the witness lies outside the domain"
        threats = self.threats(witness) if threats is None else threats
        unbeaten = exact.unbeaten(self.head, self.statement, witness, threats)
        if len(unbeaten):
            by = " by more than the margin" if self.need else ""
            return f"the witness does not beat rival {unbeaten[0]}{by}"
        return None

    @np.errstate(all="ignore")
    def threats(self, witness: Witness) -> Indices:
        """The rivals that only integers can compare with a witness."""
        if self.filter is None:
            rivals = np.flatnonzero(self.statement.competing)
            return rivals[rivals != witness.index]
        # Only the quotient's leading bits matter, and a fraction of long integers is slow.
        point = [
            Fraction((p << 1100) // witness.denominator, 1 << 1100) for p in witness.numerators
        ]
        block = WitnessBlock(np.array([witness.index]), np.array([list(map(rounded, point))]))
        return self.filter.threats(block)[0]

    @np.errstate(all="ignore")
    def _judge_block(self, block: WitnessBlock, quick: bool) -> tuple[Mask, dict[int, str]]:
        n, d = self.head.shape
        wins = np.zeros(len(block.classes), dtype=bool)
        faults = self._malformed(block)
        if faults:
            return wins, faults
        inside = wins.copy()
        if self.filter:
            for part in row_slices(len(wins), d):
                inside[part] = self.filter.inside(block.select(part))
            # Explicit points repay the float32 projection only when there are many.
            if block.basis is not None or len(wins) > d:
                wins = inside & self.filter.wins(block)
                if quick:
                    return wins, faults
        unclear = np.flatnonzero(~wins)
        for part in row_slices(len(unclear), n, cells=2**23):
            batch = block.select(unclear[part])
            threats = self.filter.threats(batch) if self.filter else [None] * len(batch.classes)
            for row, rivals in zip(unclear[part], threats, strict=True):
                if inside[row] and rivals is not None and not len(rivals):
                    wins[row] = True
                elif quick:
                    continue
                elif fault := self.witness_fault(exact.block_witness(block, row), rivals):
                    faults[int(block.classes[row])] = fault
                else:
                    wins[row] = True
        return wins, faults

    def _malformed(self, block: WitnessBlock) -> dict[int, str]:
        n, d = self.head.shape
        classes, basis = block.classes, block.basis
        width = d if basis is None else len(basis)
        if basis is not None and not (1 <= width <= d and basis.shape == (width, d)):
            broken, rule = classes, f"the basis is not 1 to {d} vectors of {d} numbers"
        elif basis is not None and not np.isfinite(basis).all():
            broken, rule = classes, "the basis holds a NaN or an infinity"
        elif block.coordinates.shape != (len(classes), width):
            broken, rule = classes, f"the witness does not have {width} coordinates"
        elif len(broken := classes[(classes < 0) | (classes >= n)]):
            rule = "no such class"
        else:
            broken = classes[~np.isfinite(block.coordinates).all(axis=1)]
            rule = "the witness holds a NaN or an infinity"
        return dict.fromkeys(broken.tolist(), rule)

    def _judge_refutation(self, refutation: Refutation) -> tuple[str | None, bool]:
        if fault := self._malformed_refutation(refutation):
            return fault, False
        ceiling = exact.ceiling(self.head, self.statement.domain, refutation)
        if ceiling is None:
            return "the refutation leaves an unbounded direction in which the class gains", False
        if not ceiling.at_most(self.need):
            return "the refutation's inequality does not hold", False
        return None, ceiling.below(self.need)

    def _malformed_refutation(self, refutation: Refutation) -> str | None:
        n, k = self.head.shape[0], refutation.index
        rivals, weights = refutation.rivals, refutation.weights
        if not _whole(k, *rivals, *weights):
            return "the refutation holds something other than integers"
        if not 0 <= k < n:
            return "no such class"
        if len(rivals) != len(weights) or len(set(rivals)) != len(rivals):
            return "the refutation does not give each of its rivals one weight"
        for i in rivals:
            if not 0 <= i < n or i == k or not self.statement.competing[i]:
                return f"the refutation uses {i}, which is not one of the class's rivals"
        if any(weight < 0 for weight in weights):
            return "the refutation has a negative weight"
        if not any(weights):
            return "the refutation has no positive weight"
        return None


def _whole(*numbers: object) -> bool:
    """NumPy's integers overflow and floats round, so only Python's own will do."""
    return all(type(number) is int for number in numbers)
