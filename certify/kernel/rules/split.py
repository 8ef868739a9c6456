"""The split rule: a claim fails on a box of inputs if it fails on every leaf of a tree."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from certify.kernel.arrays import MAX_INTEGERS, Arrays, runs
from certify.kernel.errors import Rejected, require
from certify.kernel.filters import Filter
from certify.kernel.floats import Indices
from certify.kernel.integers import whole
from certify.kernel.network.tree import INTERIOR, LISTS, NEWER_LISTS, Lists, Tree, demand
from certify.kernel.network.walk import walk
from certify.kernel.problem import Problem
from certify.kernel.questions import Question
from certify.kernel.rules.item import Ruling, SingleItem
from certify.kernel.statement import Statement


@dataclass(frozen=True, eq=False)
class TreeRefutation(SingleItem):
    holds = False
    tree: Tree

    @property
    def version(self) -> int:
        return self.tree.version

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list[Self]:
        if "tree.classes" not in arrays.left:
            return []
        claims = arrays.take("tree.classes", "I64", None).tolist()
        require(claims, "'tree.classes' is empty")
        sizes = _take_counts(arrays, "tree.sizes", "I64", len(claims))
        require(sizes.all(), "a tree has no node")
        splits = arrays.take("tree.splits", "I64", count := int(sizes.sum()))
        cuts = arrays.take("tree.cuts", "F32", count)
        is_newer = any(f"tree.{name}.counts" in arrays.left for name in NEWER_LISTS)
        dtypes = "I64 U16 U8" if is_newer else "I64"
        lists = [_take_lists(arrays, name, dtypes, count) for name in LISTS]
        trees = [
            Tree(splits[nodes], cuts[nodes], *(each.of(nodes, widen=False) for each in lists))
            for nodes in runs(sizes)
        ]
        return list(map(cls, claims, trees))

    def applies_to(self, question: Question) -> bool:
        """The rule is stated for any target, and only a question that has them gets a network."""
        return True

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        question = problem.question
        if not problem.model.network:
            return self.ruling("a tree needs a box of inputs")
        if not (whole(self.claim) and 0 <= self.claim < question.count):
            return self.ruling(f"no such {question.noun}")
        try:
            ids = np.unique(self.tree.weights.ids).astype(np.int64)
            demand(problem.has_rows(self.claim, ids), "a weight is on a row that is not asked")
            # Scaling rests on all the claim's rows. Anything else needs only those with a weight.
            target = problem.target(self.claim, None if INTERIOR in self.tree.splits else ids)
            in_fractions = partial(walk, use_floats=False)
            strict = (floats.walk if floats else in_fractions)(target, self.tree)
        except Rejected as broken:
            return self.ruling(f"in the tree, {broken}")
        return self.ruling(None, strict=strict)


def _take_counts(arrays: Arrays, name: str, dtypes: str, length: int) -> Indices:
    counts = arrays.take_indices(name, dtypes, length)
    in_range = ((counts >= 0) & (counts <= MAX_INTEGERS)).all() and counts.sum() <= MAX_INTEGERS
    require(in_range, f"{name!r} has a negative count, or is over the limit of 2^26 in all")
    return counts


def _take_lists(arrays: Arrays, name: str, dtypes: str, nodes: int) -> Lists:
    """`dtypes` are those that its counts, ids and lengths may have."""
    if name in NEWER_LISTS and f"tree.{name}.counts" not in arrays.left:
        return Lists.empty(nodes, LISTS[name])
    starts = np.append(0, _take_counts(arrays, f"tree.{name}.counts", dtypes, nodes).cumsum())
    count, values = int(starts[-1]), f"tree.{name}.values"
    require(count or name not in NEWER_LISTS, f"'tree.{name}.ids' is empty")
    ids = arrays.take(f"tree.{name}.ids", dtypes, count)
    if LISTS[name] is np.float32:
        return Lists(starts, ids, arrays.take(values, "F32", count))
    if LISTS[name] is int:
        return Lists(starts, ids, arrays.take_integer_array(values, count, dtypes))
    return Lists(starts, ids, np.array(arrays.take_strings(values, count, dtypes), object))
