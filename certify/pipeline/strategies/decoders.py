"""Takes the claims about a probability or a top k that the screen left, one at a time.

A top k is decided by branch and cut on the rivals that are let off. Each trial is an argmax with
some rivals excluded. Its refutations collect in a pool, and a linear program says whether K - 1
rivals could spoil them all, or else which ones to let off next.
"""

import math
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress

import numpy as np

from certify.kernel.decoders import Probability
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.item import Item
from certify.machine.children import SolveFailed, isolated
from certify.pipeline.strategies.solvers import OneAtATime, solve_as_argmax
from certify.pipeline.strategies.strategy import geometry_of, settle
from certify.pipeline.worker import Outcome, Worker
from certify.rounding import float_above
from certify.search.counting import propose_by_counting
from certify.search.packing import pack, unspoilable
from certify.search.softmax import SoftmaxSearch

# A refutation is worth another linear program if the shares let off meet less of it than this.
CUT = 0.95


class Newton(OneAtATime):
    title, stages, screens = "newton", ("newton",), False

    def accepts(self, problem: Problem) -> bool:
        """Any question with a temperature is about a softmax."""
        return problem.question.t > 0

    def take(self, worker: Worker, claim: int, rows: Indices, outcome: Outcome) -> None:
        def candidates() -> Iterator[Item]:
            with suppress(ArithmeticError, np.linalg.LinAlgError):
                yield from SoftmaxSearch(geometry_of(worker), claim, rows, worker.budget).propose()
            yield from _by_margins(worker, claim, rows)
            outcome.reasons[claim] = "its best probability is too close to P for floats to tell"

        settle(worker, "newton", claim, candidates(), outcome)


def _by_margins(worker: Worker, claim: int, rows: Indices) -> Iterator[Item]:
    """Where floats fail, exact solvers can try the margin that is needed and that which is enough.

    With two classes, those are the same.
    """
    question = worker.problem.question
    assert isinstance(question, Probability)
    needed = question.temperature * math.log(question.probability / (1 - question.probability))
    for margin in filter(math.isfinite, (needed, float_above(question.lead))):
        found, rows = solve_as_argmax(worker, claim, rows, margin=margin)
        yield Entropy(claim, found.rows, found.weights) if isinstance(found, Refutation) else found


class Counting(OneAtATime):
    """Finds most witnesses that the screen missed, at a small part of the cost of branching.

    A failure leaves nothing to save. With all of the time, each run that resumes would spend it on
    the same failures.
    """

    title, stages, share_of_time = "newton", ("newton",), 1 / 3

    def accepts(self, problem: Problem) -> bool:
        return problem.question.spare > 0

    def take(self, worker: Worker, claim: int, rows: Indices, outcome: Outcome) -> None:
        candidates = propose_by_counting(geometry_of(worker), claim, worker.budget)
        settle(worker, "newton", claim, candidates, outcome)


class BranchAndCut(OneAtATime):
    title, stages, screens = "branching", ("branching",), False

    def accepts(self, problem: Problem) -> bool:
        return problem.question.spare > 0

    def take(self, worker: Worker, claim: int, rows: Indices, outcome: Outcome) -> None:
        settle(worker, "branching", claim, _Tree(worker, claim, rows).propose(), outcome)


class _Holds(Exception):
    """A trial's point is a witness of the claim itself, and is this exception's argument."""


class _Tree:
    def __init__(self, worker: Worker, claim: int, rows: Indices) -> None:
        self.worker, self.claim, self.rows = worker, claim, rows
        self.spare = worker.problem.question.spare
        self.pool: list[Refutation] = []

    def propose(self) -> Iterator[Item]:
        try:
            yield self._pruned(self._peel() or self._grow())
        except _Holds as found:
            yield found.args[0]

    def _peel(self) -> list[tuple[int, ...]]:
        """One leaf of K refutations on disjoint rivals, if taking them greedily gets that far."""
        used: set[int] = set()
        while len(self.pool) <= self.spare:
            if (found := self._trial(used)) is None:
                return []
            used.update(found.rows)
        return [tuple(range(len(self.pool)))]

    def _grow(self) -> list[tuple[int, ...]]:
        nodes, waiting = [], [(frozenset[int](), frozenset[int]())]
        while waiting:
            let_off, kept = waiting.pop()
            nodes.append(node := self._node(let_off, kept))
            if (rival := -1 - node[0]) >= 0:
                waiting += [(let_off, kept | {rival}), (let_off | {rival}, kept)]
        return nodes

    def _node(self, let_off: Set[int], kept: Set[int]) -> tuple[int, ...]:
        spare = self.spare - len(let_off)
        while True:
            usable = [i for i, found in enumerate(self.pool) if let_off.isdisjoint(found.rows)]
            supports = [set(self.pool[i].rows).difference(kept) for i in usable]
            for i, support in zip(usable, supports, strict=True):
                if not (support and spare):
                    return (i,)
            shares: dict[int, float] = {}
            if usable:
                weights, shares = isolated(pack, supports, budget=self.worker.budget)
                if leaf := unspoilable(supports, weights, spare):
                    return tuple(usable[i] for i in leaf)
            if not self._cut(let_off, shares, spare):
                if not shares:
                    raise SolveFailed("no rival is left to split on")
                return (-1 - min(shares, key=lambda rival: abs(shares[rival] - 0.6)),)

    def _cut(self, let_off: Set[int], shares: Mapping[int, float], spare: int) -> bool:
        """Whether a refutation was found that these shares do not spoil."""
        rivals = sorted(shares, key=lambda rival: -shares[rival])
        fewest = min(spare, len(rivals))
        for taken in sorted({len(rivals), (len(rivals) + fewest) // 2, fewest}, reverse=True):
            found = self._trial({*let_off, *rivals[:taken]})
            if found and sum(shares.get(rival, 0) for rival in found.rows) < CUT:
                return True
        return False

    def _trial(self, without: Set[int]) -> Refutation | None:
        """A refutation that does without these rivals, if there is one. It joins the pool."""
        excluded = np.union1d(
            self.worker.problem.statement.excluded, np.fromiter(without, np.int64)
        )
        found, self.rows = solve_as_argmax(self.worker, self.claim, self.rows, excluded=excluded)
        if isinstance(found, Refutation):
            self.pool.append(found)
            return found
        if self.worker.checker.judge(Evidence.of([found])).accepted.items:
            raise _Holds(found)
        return None

    def _pruned(self, nodes: list[tuple[int, ...]]) -> Branching:
        """Without the refutations that no leaf uses."""
        used = sorted({i for node in nodes for i in node if i >= 0})
        place = {i: position for position, i in enumerate(used)}
        renumbered = (tuple(place.get(i, i) for i in node) for node in nodes)
        return Branching(self.claim, tuple(self.pool[i] for i in used), tuple(renumbered))
