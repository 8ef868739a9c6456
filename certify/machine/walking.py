"""Has several processes check one large tree, since threads would wait for each other's Python."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import BoundedSemaphore

from certify.kernel.errors import Rejected
from certify.kernel.network.target import Target
from certify.kernel.network.tree import Tree
from certify.kernel.network.walk import Share, Walked, together, walk, walk_share
from certify.machine.budget import Budget
from certify.machine.children import SolveFailed, isolated

# For each share, what it has checked, or the rule that is broken there.
Outcomes = list[Walked | Rejected]
# Takes a target and a tree, which are pickled once for all, since that holds the GIL.
WalkShares = Callable[[bytes, list[Share]], Outcomes]

# A smaller tree takes about as long to check as a process takes to start.
LEAST_BOUNDS, BOUNDS_A_NODE = 2**20, 12
# Each process holds the whole tree.
MOST_PROCESSES = 8


class Walkers:
    def __init__(self, jobs: int, elsewhere: WalkShares | None = None) -> None:
        """Without `elsewhere`, the shares go to children of this process."""
        self.count, self.elsewhere = jobs if elsewhere else min(jobs, MOST_PROCESSES), elsewhere
        self._places = BoundedSemaphore(self.count)

    def __call__(self, target: Target, tree: Tree) -> bool:
        """As the kernel's `walk`."""
        size = len(tree.bounds.ids) + BOUNDS_A_NODE * len(tree.splits)
        if size < LEAST_BOUNDS or (self.count == 1 and not self.elsewhere):
            return walk(target, tree)
        shares = [Share(number, self.count) for number in range(self.count)]
        both, walks = pickle.dumps((target, tree), pickle.HIGHEST_PROTOCOL), []
        for outcome in (self.elsewhere or self.in_children)(both, shares):
            if isinstance(outcome, Rejected):
                raise outcome
            walks.append(outcome)
        return together(tree, walks)

    def in_children(self, both: bytes, shares: list[Share]) -> Outcomes:
        with ThreadPoolExecutor(self.count) as pool:
            return list(pool.map(partial(self._apart, both), shares))

    def _apart(self, both: bytes, share: Share) -> Walked | Rejected:
        with self._places:
            try:
                return isolated(_outcome, both, share, budget=Budget())
            except (SolveFailed, OSError):
                return _outcome(both, share)


def _outcome(both: bytes, share: Share) -> Walked | Rejected:
    try:
        target, tree = pickle.loads(both)
        return walk_share(target, tree, share)
    except Rejected as broken:
        return broken
