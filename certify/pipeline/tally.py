"""What each class did on real examples. These are observations in floats, and prove nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.sources.examples import NO_LABEL

# So many logits stay in a core's cache between the steps that are taken on them.
CACHED_CELLS = 2**16


class Tally:
    """Counts by class. A class is *due* at the rows where it is the true one."""

    def __init__(self, n: int, rivals: Mask, has_softmax: bool) -> None:
        self.rivals, self.has_softmax = rivals, has_softmax
        # A class wins where the statement's claim holds, and is on top where it is the argmax.
        self.wins, self.on_top, self.due, self.wins_when_due = np.zeros((4, n), np.int64)
        # Logarithms of probabilities: the best with its row, and the sum over the due rows.
        self.best, self.best_row = np.full(n, -np.inf), np.zeros(n, np.int64)
        self.total_when_due = np.zeros(n)
        # The number and the context of each best row.
        self.places: dict[int, tuple[int, str | None]] = {}

    def add_wins(self, labels: Indices, rows: Indices, classes: Indices) -> None:
        """`classes[i]` wins at `rows[i]`, of a batch that has these labels."""
        np.add.at(self.wins, classes, 1)
        np.add.at(self.due, labels[labels != NO_LABEL], 1)
        np.add.at(self.wins_when_due, classes[labels[rows] == classes], 1)

    def add_logits(self, logits: Floats, labels: Indices, numbers: Indices) -> None:
        """The logits are what the softmax takes, and are overwritten. `numbers` are the rows'."""
        each, tops = np.arange(len(logits)), np.zeros(len(logits), np.int64)
        if not self.rivals.all():
            logits[:, ~self.rivals] = -np.inf
        ones, best = np.ones(len(self.best), logits.dtype), np.full_like(logits[0], -np.inf)
        for part in row_slices(len(logits), len(best), CACHED_CELLS):
            some = logits[part]
            tops[part] = some.argmax(axis=1)
            if self.has_softmax:
                some -= logits[each[part], tops[part], None]
                some -= np.log(np.exp(some) @ ones)[:, None]
                np.maximum(best, some.max(axis=0), out=best)
        np.add.at(self.on_top, tops, 1)
        better = np.flatnonzero(best > self.best)
        self.best[better] = best[better]
        self.best_row[better] = numbers[(logits[:, better] == best[better]).argmax(axis=0)]
        due = labels != NO_LABEL
        np.add.at(self.total_when_due, labels[due], logits[each[due], labels[due]])

    def record(self, k: int) -> dict[str, Any]:
        """None stands for what the examples do not tell."""
        due, has_best = int(self.due[k]), bool(self.best[k] > -np.inf)
        line, context = self.places[int(self.best_row[k])] if has_best else (None, None)
        typical = float(np.exp(self.total_when_due[k] / due)) if due and has_best else None
        return {
            "wins": int(self.wins[k]),
            "on_top": int(self.on_top[k]),
            "best_probability": float(np.exp(self.best[k])) if has_best else None,
            "line": line,
            "context": context,
            "due": due,
            "wins_when_due": int(self.wins_when_due[k]),
            "recall": int(self.wins_when_due[k]) / due if due else None,
            "probability_when_due": typical,
        }


@dataclass(frozen=True)
class Details:
    """All that is known of a run on examples, beyond which claims it showed."""

    # What a row is: a "row", a "token" or a "text".
    noun: str
    # Why the rows have no true classes, if they have none.
    why_unlabelled: str | None
    # False if the time limit came first.
    finished: bool
    # For the questions about one class among its rivals.
    tally: Tally | None

    @property
    def labelled(self) -> bool:
        return self.why_unlabelled is None
