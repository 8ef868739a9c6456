"""The trees that are not finished: shared out, put together again, saved, and shown."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self, cast

import numpy as np

from certify.kernel.network.tree import Tree
from certify.pipeline.campaign import Ledger
from certify.pipeline.runners import Progress
from certify.pipeline.worker import Outcome
from certify.search.network.branching import Growth

REJECTED = "the checker rejected the evidence"


class GrowingTrees:
    def __init__(self, ledger: Ledger, progress: Progress | None) -> None:
        self.ledger, self.progress, self.claims = ledger, progress, ledger.pending.tolist()
        self.trees: dict[int, Growth] = {}
        # The shares that are with tasks, and their claims.
        self._away: dict[Growth, int] = {}
        self._resumed: set[int] = set()
        # The nodes of each saved tree. A search that is begun again replaces only a smaller one.
        self._saved_nodes: dict[int, int] = {}
        self._shown = -1
        # Shoots are written while the next tasks run.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._show()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self._finish_writing()

    def saved(self, claim: int) -> list[Tree]:
        if shoots := self.ledger.saved.shoots(claim) if self.ledger.saved else []:
            self._resumed.add(claim)
            self._saved_nodes[claim] = 1 + 2 * sum(int((x.splits >= 0).sum()) for x in shoots)
        return shoots

    def to_begin_again(self) -> list[int]:
        """The claims whose saved tree came to nothing, since it may have been damaged."""
        ended = self._resumed - self.trees.keys()
        self._resumed -= ended
        return [claim for claim in self.claims if claim in ended and self.ledger.open[claim]]

    def record(self, claim: int, given: object, outcome: Outcome) -> None:
        """`given` is what the task had to go on from."""
        is_saved = isinstance(given, Tree)
        self.ledger.record(outcome, is_saved=is_saved)
        is_share = isinstance(given, Growth) and given in self._away
        if outcome.growth is None and (outcome.reasons or outcome.warnings or outcome.judgements):
            self.trees.pop(claim, None)
            if outcome.reasons.get(claim) == REJECTED:
                self._saved_nodes.pop(claim, None)
            # After a crash, the next run can still go on from what is saved.
            if self.ledger.saved and not (self.ledger.open[claim] or is_saved):
                self._write(partial(self.ledger.saved.drop_shoots, claim))
        elif outcome.growth and not is_share:
            self.trees[claim] = outcome.growth
            self._save(claim)
        elif outcome.growth:
            self._take_back(cast(Growth, given), outcome.growth)
        if not self._away:
            self._show()

    def give_up(self, claims: set[int], reason: str) -> None:
        for claim in claims.intersection(self.claims):
            self.trees.pop(claim, None)
            self.ledger.reasons[claim] = reason
        self.claims = [claim for claim in self.claims if claim not in claims]

    def end_round(self, *, last: bool) -> None:
        """A share that the time limit kept from coming back is taken as it was sent."""
        for share in list(self._away):
            self._take_back(share, share)
        self._show()
        for claim, growth in self.trees.items() if last else ():
            percent = math.floor(1000 * growth.closed_share) / 10
            reason = f"the time limit was reached with {percent}% of the box closed"
            self.ledger.reasons[claim] = reason

    def whole(self) -> list[tuple[int, Tree]]:
        done = [claim for claim, growth in self.trees.items() if not growth.frontier]
        return [(claim, self.trees.pop(claim).tree()) for claim in done]

    def handed_out(self, jobs: int) -> list[tuple[int, Growth]]:
        each = -(-jobs // max(1, len(self.trees)))
        self._away = {share: k for k, growth in self.trees.items() for share in growth.shares(each)}
        return [(claim, share) for share, claim in self._away.items()]

    def _take_back(self, sent: Growth, grown: Growth) -> None:
        if (claim := self._away.pop(sent)) in self.trees:
            self.trees[claim].take_back(grown)
            if claim not in self._away.values():
                self._save(claim)

    def _save(self, claim: int) -> None:
        builder, unfinished = self.trees[claim].builder, self.trees[claim].frontier.numbers
        is_behind = len(unfinished) and builder.nodes < self._saved_nodes.get(claim, 0)
        # A tree that was saved whole has no tips.
        if (saved := self.ledger.saved) and len(builder.tips) and not is_behind:
            self._saved_nodes[claim] = builder.nodes
            number = builder.shoots
            self._write(partial(saved.save_shoot, claim, number, builder.next_shoot(unfinished)))

    def _write(self, change: Callable[[], None]) -> None:
        self._finish_writing()
        self._writing = self._writer.submit(change)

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
