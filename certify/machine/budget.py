"""When the work must stop."""

import math
import time
from dataclasses import dataclass


class OutOfTime(Exception):
    """The time limit has passed, or the run was cancelled."""


@dataclass
class Budget:
    # Wall-clock time, so that it means the same on other machines.
    deadline: float = math.inf
    # The budget that this is a share of. Cancelling that one ends this one too.
    whole: "Budget | None" = None

    @property
    def spent(self) -> bool:
        return time.time() >= self.deadline or bool(self.whole and self.whole.spent)

    @property
    def left(self) -> float:
        """In seconds."""
        return max(0.0, self.deadline - time.time())

    def check(self) -> None:
        if self.spent:
            raise OutOfTime

    def extended(self, seconds: float) -> "Budget":
        return Budget(self.deadline + seconds)

    def share(self, part: float = 1.0) -> "Budget":
        """That part of the time that is left."""
        return Budget(time.time() + part * self.left, self)

    def cancel(self) -> None:
        self.deadline = -math.inf
