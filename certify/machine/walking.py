"""Has several processes check one large tree, since threads would wait for each other's Python."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import BoundedSemaphore

from certify.kernel.errors import Rejected
from certify.kernel.network.target import Target
from certify.kernel.network.tree import Tree
from certify.kernel.network.walk import Share, walk
from certify.machine.budget import Budget
from certify.machine.children import SolveFailed, isolated

# A smaller tree takes about as long to check as a process takes to start.
LEAST_BOUNDS, BOUNDS_A_NODE = 2**20, 12
# Each process holds the whole tree.
MOST_PROCESSES = 8


class Walkers:
    def __init__(self, jobs: int) -> None:
        self.count = min(jobs, MOST_PROCESSES)
        self._places = BoundedSemaphore(self.count)

    def __call__(self, target: Target, tree: Tree) -> bool:
        """As the kernel's `walk`."""
        size = len(tree.bounds.ids) + BOUNDS_A_NODE * len(tree.splits)
        if self.count == 1 or size < LEAST_BOUNDS:
            return walk(target, tree)
        shares = [Share(number, self.count) for number in range(self.count)]
        with ThreadPoolExecutor(self.count) as pool:
            outcomes = list(pool.map(partial(self._apart, target, tree), shares))
        for outcome in outcomes:
            if isinstance(outcome, Rejected):
                raise outcome
        return all(outcomes)

    def _apart(self, target: Target, tree: Tree, share: Share) -> bool | Rejected:
        with self._places:
            try:
                return isolated(_outcome, target, tree, share, budget=Budget())
            except (SolveFailed, OSError):
                return _outcome(target, tree, share)


def _outcome(target: Target, tree: Tree, share: Share) -> bool | Rejected:
    try:
        return walk(target, tree, share=share)
    except Rejected as broken:
        return broken
