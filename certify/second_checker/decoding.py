"""Refutations for top-k and for a probability: docs/specification/certificate-deployment.md."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .arithmetic import ln_above, split
from .combinations import (
    Refutation,
    combination_work,
    fits_strictly,
    read_refutations,
    room_and_square,
)
from .files import Arrays
from .head import Head
from .statement import Statement
from .verdicts import MAY_TIE, WRONG_KIND, form, rule

Branching = tuple[list[list[int]], list[Refutation]]  # Each node's entries, and the pool.


def grouped(pairs: Iterable[tuple[int, Any]]) -> dict[int, list[Any]]:
    groups: dict[int, list[Any]] = {}
    for k, item in pairs:
        groups.setdefault(k, []).append(item)
    return groups


def read_branchings(arrays: Arrays, statement: Statement) -> list[tuple[int, Branching]]:
    if not arrays.has("branching."):
        return []
    owners = arrays.indices("branching.owners")
    sizes = arrays.indices("branching.sizes", len(owners))
    form(owners and all(1 <= size <= 2**26 for size in sizes), "a node's size is out of bounds")
    nodes = split(arrays.indices("branching.entries", sum(sizes)), sizes)
    trees = grouped(zip(owners, nodes, strict=True))
    pools = grouped(read_refutations(arrays, statement, "branching.refutation"))
    form(trees.keys() == pools.keys(), "the claims with nodes are not those with a pool")
    return [(k, (tree, pools[k])) for k, tree in trees.items()]


def branching_work(statement: Statement, head: Head, branching: Branching) -> int:
    _, pool = branching
    return sum(combination_work(statement, head, refutation) for refutation in pool)


def branching_rule(statement: Statement, head: Head, k: int, branching: Branching) -> str:
    def require(holds: object, problem: str) -> None:
        rule(holds, "of branching", f"class {k}: {problem}")

    require(statement.question.kind == "top-k", WRONG_KIND)
    nodes, pool = branching
    for refutation in pool:
        fits_strictly(*room_and_square(statement, head, k, refutation), 5, k)
    waiting: list[tuple[set[int], set[int]]] = [(set(), set())]
    for entries in nodes:
        require(waiting, "a node is left over")
        let_off, kept = waiting.pop()
        budget = statement.question.top - 1 - len(let_off)
        if len(entries) == 1 and entries[0] < 0:
            rival = -1 - entries[0]
            require(budget > 0 and rival not in let_off | kept, "a split is not allowed")
            waiting += [(let_off, kept | {rival}), (let_off | {rival}, kept)]
            continue
        require(all(0 <= entry < len(pool) for entry in entries), "an entry is not in the pool")
        counts = Counter(i for entry in entries for i in pool[entry][0] if i not in kept)
        require(let_off.isdisjoint(counts), "a leaf uses a rival that was let off")
        met = sum(count for _, count in counts.most_common(budget))
        require(met < len(entries), "a few rivals can meet all of a leaf's refutations")
    require(not waiting, "a node is missing")
    return MAY_TIE


def read_entropies(arrays: Arrays, statement: Statement) -> list[tuple[int, Refutation]]:
    if not arrays.has("entropy."):
        return []
    refutations = read_refutations(arrays, statement, "entropy.refutation")
    form(refutations, "entropy.refutation is empty")
    return refutations


def entropy_rule(statement: Statement, head: Head, k: int, refutation: Refutation) -> str:
    question, (_, weights) = statement.question, refutation
    rule(question.kind == "probability", "of entropy", f"class {k}: {WRONG_KIND}")
    room, square = room_and_square(statement, head, k, refutation)
    per_weight = question.odds_against / sum(weights)
    room -= question.temperature * sum(x * ln_above(x * per_weight) for x in weights if x)
    fits_strictly(room, square, "of entropy", k)
    return MAY_TIE
