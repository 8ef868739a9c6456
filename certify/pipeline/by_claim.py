"""A certificate's evidence, looked up by claim."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np

from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.network.tree import Tree
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.rules.split import TreeRefutation
from certify.pipeline.tabular import FrozenMapping

_SHARE_BITS = 32

# Rows, and their weights.
_Mix = tuple[Sequence[int], Sequence[int]]


class Weights(FrozenMapping[int, Fraction]):
    """Each rival's share of a refutation. `rule` names the rule that accepted it."""

    def __init__(self, refutation: Refutation, rule: str) -> None:
        total, pairs = (
            sum(refutation.weights),
            zip(refutation.rows, refutation.weights, strict=True),
        )
        super().__init__({int(row): Fraction(weight, total) for row, weight in pairs if weight})
        self.rule = rule


class EvidenceByClaim:
    def __init__(self, certificate: Certificate) -> None:
        # With a precision, a claim's evidence at M - E takes the place of that at M + E.
        evidence = Evidence.join([certificate.evidence, certificate.second])
        self.refutations: dict[int, Refutation] = {}
        self.branchings: dict[int, Branching] = {}
        self.trees: dict[int, Tree] = {}
        self._rules: dict[int, str] = {}
        for item in evidence.items:
            if isinstance(item, Refutation):
                rule = "combination" if type(item) is Refutation else type(item).__name__.lower()
                self._keep(item, rule)
            elif isinstance(item, Branching):
                self.branchings[item.claim] = item
                self._keep(
                    _pooled(item.claim, ((r.rows, r.weights) for r in item.pool)), "branching"
                )
            elif isinstance(item, TreeRefutation):
                self.trees[item.claim] = item.tree
                self._keep(_pooled(item.claim, _leaves(item.tree)), "split")
        self._witnesses = {w.claim: w for w in evidence.of_kind(Witness)}
        self._blocks = evidence.of_kind(WitnessBlock)

    def _keep(self, refutation: Refutation, rule: str) -> None:
        self.refutations[refutation.claim], self._rules[refutation.claim] = refutation, rule

    def weights(self, claim: int) -> Weights:
        return Weights(self.refutations[claim], self._rules[claim])

    def witness(self, claim: int) -> Witness:
        for block in self._blocks:
            if len(positions := np.flatnonzero(block.claims == claim)):
                return block.witness(positions[0])
        return self._witnesses[claim]


def fractions(witness: Witness) -> tuple[Fraction, ...]:
    return tuple(Fraction(p, witness.denominator) for p in witness.numerators)


def _pooled(claim: int, mixes: Iterable[_Mix]) -> Refutation:
    """The rows that a tree uses, each with its mean share of the weight. It is no evidence."""
    shares = Counter[int]()
    for rows, weights in mixes:
        total = sum(weights)
        for row, weight in zip(rows, weights, strict=True):
            if weight:
                shares[row] += 1 + (weight << _SHARE_BITS) // total
    used = tuple(sorted(shares))
    return Refutation(claim, used, tuple(shares[row] for row in used))


def _leaves(tree: Tree) -> Iterator[_Mix]:
    rows, weights = tree.weights.ids.tolist(), tree.weights.values.tolist()
    for start, stop in pairwise(tree.weights.starts.tolist()):
        yield rows[start:stop], weights[start:stop]
