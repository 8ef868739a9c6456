"""What a witness must meet and a tree refute: "Targets" in docs/specification/split-rule.md."""

from collections.abc import Iterable
from fractions import Fraction
from operator import le
from typing import NamedTuple

from .formulas import INPUT, SCORE, Claim
from .head import Head
from .scaled import Scaled
from .statement import Statement
from .tensors import Vector


class TargetRow(NamedTuple):
    on_features: Scaled
    constant: Fraction
    on_inputs: Scaled | None = None
    strict: bool = True
    case: int = 0

    def holds_at(self, value: Fraction) -> bool:
        return value > 0 if self.strict else value >= 0


class Target(NamedTuple):
    lower: Vector
    upper: Vector
    rows: dict[int, TargetRow]  # By their numbers.
    cases: int = 1
    whole: frozenset[int] = frozenset()  # The inputs that take only whole numbers.

    def contains(self, x: Vector) -> bool:
        in_box = all(map(le, self.lower, x)) and all(map(le, x, self.upper))
        return in_box and all(x[j].denominator == 1 for j in self.whole)

    def scales(self) -> bool:
        """S7's demands on the target itself."""
        rows = self.rows.values()
        missed_at_zero = all(row.strict and row.constant <= 0 for row in rows)
        return missed_at_zero and not self.whole and len({row.case for row in rows}) == self.cases

    def is_met(self, failing: Iterable[int]) -> bool:
        """Where just the rows with these numbers fail."""
        return len({self.rows[number].case for number in failing}) < self.cases


def rule_target(claim: Claim, whole: frozenset[int], head: Head, scale: Fraction) -> Target:
    rows: list[TargetRow] = []
    for case, comparisons in enumerate(claim.cases):
        for row, strict in comparisons:
            on_scores, on_inputs = row.on(SCORE), row.on(INPUT)
            shares = Scaled.of(on_scores.values()).times(scale)
            weights = head.sum_of_rows(dict(zip(on_scores, shares.whole, strict=True)))
            on_features = Scaled(weights, head.unit * shares.unit).reduced()
            constant = row.constant + scale * sum(c * head.b[k] for k, c in on_scores.items())
            dense = (on_inputs.get(j, 0) for j in range(len(claim.lower)))
            direct = Scaled.of(dense) if on_inputs else None
            rows.append(TargetRow(on_features, constant, direct, strict, case))
    return Target(claim.lower, claim.upper, dict(enumerate(rows)), len(claim.cases), whole)


def target_of(statement: Statement, head: Head, k: int) -> Target:
    if book := statement.question.rulebook:
        return rule_target(book.claims[k], book.whole, head, statement.scale)
    direction = -1 if statement.question.argmin else 1
    rows = {}
    for number, row in statement.question.rows(head, k):
        signs = {i: direction * sign for i, sign in row.signs.items()}
        bias = sum(sign * head.b[i] for i, sign in signs.items())
        constant = bias + (row.constant - statement.margin) / statement.scale
        rows[number] = TargetRow(Scaled(head.sum_of_rows(signs), head.unit).reduced(), constant)
    return Target(statement.domain.lower, statement.domain.upper, rows)
