"""Takes the claims about a probability that the screen left, one at a time."""

from collections.abc import Iterator, Mapping

from certify.kernel.decoders import Probability
from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.solvers import one_at_a_time
from certify.pipeline.strategies.strategy import Strategy, geometry_of, settle
from certify.pipeline.worker import Outcome, Worker
from certify.search.softmax import SoftmaxSearch


class Newton(Strategy):
    stages, screens = ("newton",), False

    def accepts(self, problem: Problem) -> bool:
        return isinstance(problem.question, Probability)

    def run(self, campaign: Campaign) -> None:
        one_at_a_time(campaign, "newton", newton)


def newton(worker: Worker, leads: Mapping[int, Indices]) -> Outcome:
    def candidates(claim: int) -> Iterator[Item]:
        yield from SoftmaxSearch(geometry_of(worker), claim, leads[claim], worker.budget).propose()
        outcome.reasons[claim] = "its best probability is too close to P for floats to tell"

    outcome = Outcome()
    for claim in leads:
        if not worker.budget.spent:
            settle(worker, "newton", claim, candidates(claim), outcome)
    return outcome
