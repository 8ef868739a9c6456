"""Searches through a network's layers. torch is imported only when a claim gets this far."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from certify.kernel.floats import Indices, row_slices
from certify.kernel.integers import Ratios
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.rules.split import TreeRefutation, rows_less_margin
from certify.kernel.tree import Tree
from certify.model.whole import point_ends
from certify.pipeline.campaign import Campaign
from certify.pipeline.runners import Progress, Threads
from certify.pipeline.strategies.strategy import Strategy, settle
from certify.pipeline.worker import Outcome, Task, Worker

if TYPE_CHECKING:
    from certify.search.network.goal import Goal
    from certify.search.network.tensors import DeviceNetwork

CLAIMS_A_TASK = 16
# Every claim first gets a tree this small, so that no hard one keeps the easy ones waiting.
SMALL_TREE = 1000


class _ThroughLayers(Strategy):
    through_layers = True

    def accepts(self, problem: Problem) -> bool:
        return problem.model.network is not None


class Ascent(_ThroughLayers):
    stages = ("ascent",)

    def run(self, campaign: Campaign) -> None:
        pending = campaign.ledger.pending
        blocks = [pending[part] for part in row_slices(len(pending), 1, CLAIMS_A_TASK)]
        campaign.run("ascent", [Task(ascend, (x,), len(x), uses_torch=True) for x in blocks])


class Splitting(_ThroughLayers):
    stages, screens = ("splitting",), False

    def run(self, campaign: Campaign) -> None:
        crowded = len(campaign.ledger.pending) > campaign.runner.jobs
        for most_nodes in (SMALL_TREE, math.inf) if crowded else (math.inf,):
            pending, meter = campaign.ledger.pending.tolist(), None
            # Other machines cannot report in the middle of a task, so there claims are counted.
            if campaign.progress and pending and isinstance(campaign.runner, Threads):
                meter = _Meter(campaign.progress, pending)
            size = 0 if meter else 1
            tasks = [Task(branch, (k, most_nodes, meter), size, uses_torch=True) for k in pending]
            campaign.run("splitting", tasks)


class _Meter:
    """Shows how much of the box is closed, as a mean over the claims."""

    def __init__(self, progress: Progress, claims: list[int]) -> None:
        self.progress, self.shares = progress, dict.fromkeys(claims, 0.0)
        self.shown, self.lock = -1, threading.Lock()
        self(claims[0], 0)

    def __call__(self, claim: int, share: float) -> None:
        with self.lock:
            self.shares[claim] = share
            percent = int(100 * sum(self.shares.values()) / len(self.shares))
            if percent > self.shown:
                self.shown = percent
                self.progress("% of the box closed", percent, 100)


def ascend(worker: Worker, claims: Indices) -> Outcome:
    from certify.search.network.deciding import by_ascent

    def candidates(claim: int) -> Iterator[Item]:
        worker.budget.check()
        if point := by_ascent(goal_of(worker, claim), worker.budget):
            yield _evidence(claim, point)

    outcome = Outcome()
    for claim in claims.tolist():
        settle(worker, "ascent", claim, candidates(claim), outcome)
    return outcome


def branch(
    worker: Worker, claim: int, most_nodes: float, meter: Callable[[int, float], None] | None
) -> Outcome:
    from certify.search.network.deciding import by_branching

    outcome, shares = Outcome(reasons={claim: "the checker rejected the evidence"}), [0.0]

    def closed(share: float) -> None:
        shares[0] = share
        if meter:
            meter(claim, share)

    def candidates() -> Iterator[Item]:
        worker.budget.check()
        goal = goal_of(worker, claim)
        yield _evidence(claim, by_branching(goal, worker.budget, most_nodes, closed))

    if settle(worker, "splitting", claim, candidates(), outcome):
        closed(1)
    elif worker.budget.spent and not shares[0]:
        outcome.reasons.clear()
    elif worker.budget.spent or most_nodes < math.inf:
        # A small tree is the last word only if there is no time for a larger one.
        percent = math.floor(1000 * shares[0]) / 10
        outcome.reasons[claim] = f"the time limit was reached with {percent}% of the box closed"
    return outcome


def goal_of(worker: Worker, claim: int) -> "Goal":
    from certify.search.network.goal import Goal

    problem, ids = worker.problem, worker.problem.rows(claim)
    rows, bias_size = rows_less_margin(problem, claim, ids), float(abs(problem.head.bias).max())
    return Goal(worker.shared(device_network), ids, *rows, bias_size)


def device_network(worker: Worker) -> "DeviceNetwork":
    from certify.machine.devices import choose_device
    from certify.search.network.tensors import DeviceNetwork

    network = worker.problem.model.network
    assert network
    lower, upper = point_ends(worker.problem.domain, network.inputs)
    return DeviceNetwork(network, lower, upper, choose_device(worker.settings.device))


def _evidence(claim: int, found: Ratios | Tree) -> Item:
    if isinstance(found, Tree):
        return TreeRefutation(claim, found)
    return Witness(claim, tuple(found[0]), found[1])
