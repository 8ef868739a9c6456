"""A statement bound to its model: the rows of each claim, in integers."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from certify.kernel.domains import InputBox
from certify.kernel.errors import Rejected
from certify.kernel.floats import Indices, Mask, canonical_bytes, row_slices, widen
from certify.kernel.inference import Inference
from certify.kernel.integers import Ratios, fraction, integers
from certify.kernel.model import Model
from certify.kernel.network.target import Target
from certify.kernel.questions import Leads
from certify.kernel.requirements import Rules
from certify.kernel.statement import Statement


class Problem:
    """A claim holds at features z when `a·z + β > need` for each of its rows `(a, β)`."""

    def __init__(self, model: Model, statement: Statement) -> None:
        if mismatch := statement.mismatch(model):
            raise Rejected(f"the statement is about another head: {mismatch}")
        self.model, self.statement = model, statement
        self.domain, self.question = statement.domain, statement.question
        # The weights that run. For rounding, a row is lowered by the penalties of both its scores.
        self.deployed, margin = model, fraction(statement.margin)
        thresholds, sign = self.question.thresholds, -1 if statement.lenient else 1
        self.penalties = np.zeros(model.shape[0] * (1 if thresholds is None else 2))
        if statement.precision and model.network:
            self.deployed = model.in_float32
        elif statement.precision:
            inference = Inference.of(statement.precision, model, self.domain)
            self.deployed = inference.head
            if statement.single_bound:
                margin += sign * inference.single_bound
            else:
                errors = inference.gap_errors if thresholds is None else inference.logit_errors
                self.penalties[: len(errors)] = sign * errors
        self.scale = fraction(self.deployed.scale)
        self.need = (margin + self.question.lead) / self.scale
        # What the spanning rule found for each matrix, since many claims may share one.
        self.spans: dict[bytes, bool] = {}
        self.lock = threading.Lock()

    @cached_property
    def head(self) -> Model:
        """The head whose highest logit wins."""
        model = self.deployed
        if not self.statement.argmin:
            return model
        return Model(-model.weights, -model.bias, model.own_range, model.scale, model.soft_cap)

    @cached_property
    def _later_twins(self) -> dict[int, Indices]:
        model, twins = self.model, defaultdict(list)
        for k in range(model.shape[0] if self.statement.first_duplicate_wins else 0):
            row = canonical_bytes(model.weights[k]) + canonical_bytes(model.bias[k : k + 1])
            twins[hashlib.sha256(row).digest()].append(k)
        groups = [np.array(group) for group in twins.values() if len(group) > 1]
        return {int(k): group[i + 1 :] for group in groups for i, k in enumerate(group)}

    @cached_property
    def contenders(self) -> Mask:
        """The competing classes, less those that always lose a tie to an earlier one."""
        contenders = self.statement.competing.copy()
        for k, later in self._later_twins.items():
            if contenders[k]:
                contenders[later] = False
        return contenders

    def rows(self, claim: int) -> Indices:
        return self.question.rows(claim, self._competing_with(claim))

    def has_rows(self, claim: int, rows: Indices) -> Mask:
        return self.question.has_rows(claim, rows, self._competing_with(claim))

    def _competing_with(self, claim: int) -> Mask:
        competing = self.statement.competing
        if claim in self._later_twins:
            competing = competing.copy()
            competing[self._later_twins[claim]] = False
        return competing

    def exact_rows(self, claim: int, rows: Indices, *, slopes: bool = True) -> Ratios:
        """`(a, β)` for each of these rows of a claim; without `slopes`, β alone."""
        sides = np.concatenate(self.question.sides(claim, rows))
        scores, positions = np.unique(sides, return_inverse=True)
        table, denominator = self._scores(scores, self.head.shape[1] if slopes else 0)
        above, below = table[positions[: len(rows)]], table[positions[len(rows) :]]
        differences = above[:, :-1] - below[:, :-1]
        differences[:, -1] -= above[:, -1] + below[:, -1]
        return differences, denominator

    def _scores(self, scores: Indices, d: int) -> Ratios:
        """`(w[:d], b, penalty)` for a logit, and `(0, t / τ, 0)` for a threshold."""
        n, thresholds = self.head.shape[0], self.question.thresholds
        is_logit, classes = scores < n, scores[scores < n]
        table = np.zeros((len(scores), d + 2))
        table[:, d + 1] = self.penalties[scores]
        table[is_logit, :d] = widen(self.head.weights[classes, :d])
        table[is_logit, d] = self.head.bias[classes]
        if thresholds is None:
            return integers(table)
        table[~is_logit, d] = thresholds[scores[~is_logit] - n]
        numerators, denominator = integers(table)
        numerators[is_logit] *= self.scale.numerator
        numerators[~is_logit] *= self.scale.denominator
        return numerators, denominator * self.scale.numerator

    def target(self, claim: int, rows: Indices | None = None) -> Target:
        """What a claim asks of the network, or some of its rows do."""
        network, box = self.deployed.network, self.domain
        assert network and isinstance(box, InputBox)
        if isinstance(self.question, Rules):
            target = self.question.target(claim, self.deployed)
            return target if rows is None else target.with_rows(rows)
        rows = self.rows(claim) if rows is None else rows
        (table, denominator), need = self.exact_rows(claim, rows), self.need
        table = table * need.denominator
        table[:, -1] -= need.numerator * denominator
        ends = np.column_stack([box.lower, box.upper])
        return Target(network, ends, rows, table, denominator * need.denominator)

    def gaps(self, claim: int, features: Ratios, rows: Indices) -> Ratios:
        """`a·z + β` for each of these rows."""
        (z, q), (table, denominator) = features, self.exact_rows(claim, rows)
        return table @ np.append(z, np.array(q, object)), denominator * q

    def failing(self, claim: int, features: Ratios, rows: Indices) -> Indices:
        """Some of the rows that fail at these features; none only if the claim holds."""
        return self.question.failing(self._leads(claim, features, rows))

    def _leads(self, claim: int, features: Ratios, rows: Indices) -> Iterator[Leads]:
        p, q = self.need.as_integer_ratio()
        for part in row_slices(len(rows), self.head.shape[1], cells=2**15):
            gaps, denominator = self.gaps(claim, features, rows[part])
            leads = (gaps * q - p * denominator) * self.scale.numerator
            yield rows[part], leads, denominator * q * self.scale.denominator
