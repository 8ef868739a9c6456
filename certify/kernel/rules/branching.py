"""The branching rule: a top-k claim fails if, whichever rivals are let off, the rest refute it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Self

from certify.kernel.arrays import MAX_INTEGERS, Arrays, runs
from certify.kernel.errors import require
from certify.kernel.filters import Filter
from certify.kernel.integers import whole
from certify.kernel.problem import Problem
from certify.kernel.questions import Question
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import Ruling, SingleItem
from certify.kernel.statement import Statement


@dataclass(frozen=True)
class Branching(SingleItem):
    """A tree in preorder. A node is `(-1 - rival,)`, a split, or a leaf's positions in `pool`."""

    holds, version = False, 2
    pool: tuple[Refutation, ...]
    nodes: tuple[tuple[int, ...], ...]

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list[Self]:
        if "branching.owners" not in arrays.left:
            return []
        with arrays.section("branching.") as section:
            owners = section.take("owners", "I64", None).tolist()
            sizes = section.take("sizes", "I64", len(owners))
            require(
                owners and 1 <= min(sizes) <= max(sizes) <= MAX_INTEGERS, "a node's size is bad"
            )
            entries = section.take("entries", "I64", int(sizes.sum())).tolist()
            pools, nodes = defaultdict(list), defaultdict(list)
            for refutation in Refutation.read(section, statement):
                pools[refutation.claim].append(refutation)
        for claim, part in zip(owners, runs(sizes), strict=True):
            nodes[claim].append(tuple(entries[part]))
        require(pools.keys() == nodes.keys(), "the trees and their refutations differ in class")
        return [cls(claim, tuple(pools[claim]), tuple(nodes[claim])) for claim in nodes]

    def applies_to(self, question: Question) -> bool:
        return question.spare > 0

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        for refutation in self.pool:
            if faults := replace(refutation, claim=self.claim).judge(problem, floats).faults:
                return Ruling(faults=faults)
        return self.ruling(self._fault(problem.question.spare))

    def _fault(self, spare: int) -> str | None:
        # For each branch to come: the rivals that are let off, and those that must be beaten.
        waiting = [(frozenset[int](), frozenset[int]())]
        for node in self.nodes:
            if not waiting or not node or not whole(*node):
                return "the tree has a node too many, or one that is not integers"
            let_off, kept = waiting.pop()
            if len(node) == 1 and (rival := -1 - node[0]) >= 0:
                if len(let_off) == spare or rival in let_off | kept:
                    return f"the tree cannot split on rival {rival} there"
                waiting += [(let_off, kept | {rival}), (let_off | {rival}, kept)]
                continue
            if not all(0 <= i < len(self.pool) for i in node):
                return "a leaf names a refutation that the tree does not have"
            uses = Counter(row for i in node for row in self.pool[i].rows if row not in kept)
            spoilt = sum(count for _, count in uses.most_common(spare - len(let_off)))
            if let_off & uses.keys() or spoilt >= len(node):
                return "letting off a few rivals could spoil all the refutations of a leaf"
        return "the tree has a branch without a leaf" if waiting else None
