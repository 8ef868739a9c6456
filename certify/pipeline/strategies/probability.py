"""Takes the claims about a probability that the screen left, one at a time."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from certify.kernel.decoders import Probability
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.entropy import Entropy
from certify.kernel.rules.item import Item
from certify.pipeline.strategies.solvers import OneAtATime, solve_as_argmax
from certify.pipeline.strategies.strategy import geometry_of, settle
from certify.pipeline.worker import Outcome, Worker
from certify.rounding import float_above
from certify.search.softmax import SoftmaxSearch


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
