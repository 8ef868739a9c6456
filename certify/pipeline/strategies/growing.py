"""The trees that are not finished: shared out, put together again, saved, and shown."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, cast

import numpy as np

from certify.kernel.network.tree import Tree
from certify.pipeline.campaign import Ledger
from certify.pipeline.runners import Progress
from certify.pipeline.saved_work import SavedWork
from certify.pipeline.worker import Outcome
from certify.search.network.branching import Growth
from certify.search.network.builder import UNFINISHED

# Saving goes on for at most this share of the time.
SAVING_SHARE = 0.1


class GrowingTrees:
    def __init__(self, ledger: Ledger, progress: Progress | None) -> None:
        self.ledger, self.progress, self.claims = ledger, progress, ledger.pending.tolist()
        self.trees: dict[int, Growth] = {}
        # The shares that are with tasks, and their claims.
        self._away: dict[Growth, int] = {}
        self._resumed: set[int] = set()
        self._shown, self._next_save = -1, 0.0
        # Trees are written while the next round runs.
        self._unsaved: list[tuple[int, Tree]] = []
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._show()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self._start_writing()
            self._finish_writing()

    def saved(self, claim: int) -> Tree | None:
        if tree := self.ledger.saved.unfinished_tree(claim) if self.ledger.saved else None:
            self._resumed.add(claim)
        return tree

    def to_begin_again(self) -> list[int]:
        """The claims whose saved tree came to nothing, since it may have been damaged."""
        ended = self._resumed - self.trees.keys()
        self._resumed -= ended
        return [claim for claim in self.claims if claim in ended and self.ledger.open[claim]]

    def record(self, claim: int, given: object, outcome: Outcome) -> None:
        """`given` is what the task had to go on from."""
        is_whole = isinstance(given, Tree) and UNFINISHED not in given.splits
        if is_saved := is_whole and self.ledger.saved is not None:
            self._finish_writing()
        self.ledger.record(outcome, is_saved=is_saved)
        is_share = isinstance(given, Growth) and given in self._away
        if outcome.growth is None and (outcome.reasons or outcome.warnings or outcome.judgements):
            self.trees.pop(claim, None)
            # After a crash, the next run can still go on from what is saved.
            if self.ledger.saved and not self.ledger.open[claim]:
                self._finish_writing()
                self.ledger.saved.close_tree(claim, is_evidence=is_saved)
        elif outcome.growth and not is_share:
            self.trees[claim] = outcome.growth
        elif outcome.growth and claim in self.trees:
            self.trees[claim].take_back(outcome.growth)
            del self._away[cast(Growth, given)]
        if not self._away:
            self._show()

    def give_up(self, claims: set[int], reason: str) -> None:
        for claim in claims.intersection(self.claims):
            self.trees.pop(claim, None)
            self.ledger.reasons[claim] = reason
        self.claims = [claim for claim in self.claims if claim not in claims]

    def end_round(self, *, last: bool) -> None:
        """A share that the time limit kept from coming back is taken as it was sent."""
        for share, claim in self._away.items():
            if claim in self.trees:
                self.trees[claim].take_back(share)
        self._away.clear()
        self._show()
        self._finish_writing()
        if self.ledger.saved and (last or time.monotonic() >= self._next_save):
            self._unsaved = [(k, x.tree()) for k, x in self.trees.items() if last or x.frontier]
        for claim, growth in self.trees.items() if last else ():
            percent = math.floor(1000 * growth.closed_share) / 10
            reason = f"the time limit was reached with {percent}% of the box closed"
            self.ledger.reasons[claim] = reason

    def whole(self) -> list[tuple[int, Tree]]:
        """The trees that are finished. They are saved, since checking one takes a while."""
        done = [claim for claim, growth in self.trees.items() if not growth.frontier]
        trees = [(claim, self.trees.pop(claim).tree()) for claim in done]
        self._unsaved += trees
        return trees

    def handed_out(self, jobs: int) -> list[tuple[int, Growth]]:
        each = -(-jobs // max(1, len(self.trees)))
        self._away = {share: k for k, growth in self.trees.items() for share in growth.shares(each)}
        self._start_writing()
        return [(claim, share) for share, claim in self._away.items()]

    def _start_writing(self) -> None:
        trees, self._unsaved = self._unsaved, []
        if trees and self.ledger.saved:
            self._finish_writing()
            self._writing = self._writer.submit(self._write, self.ledger.saved, trees)

    def _write(self, saved: SavedWork, trees: list[tuple[int, Tree]]) -> None:
        started = time.monotonic()
        for claim, tree in trees:
            saved.save_tree(claim, tree)
        self._next_save = started + (time.monotonic() - started) / SAVING_SHARE

    def _finish_writing(self) -> None:
        if self._writing:
            self._writing.result()

    def _show(self) -> None:
        """How much of the box is closed, as a mean over the claims."""
        if self.progress and self.claims:
            decided = np.count_nonzero(~self.ledger.open[self.claims])
            closed = decided + sum(growth.closed_share for growth in self.trees.values())
            if (percent := int(100 * closed / len(self.claims))) > self._shown:
                self._shown = percent
                self.progress("% of the box closed", percent, 100)
