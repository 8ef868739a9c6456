"""Searches through a network's layers."""

import math
import threading
from collections.abc import Callable, Iterator

from certify.kernel.floats import Indices, row_slices
from certify.kernel.integers import Ratios
from certify.kernel.network.tree import Tree
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.rules.split import TreeRefutation
from certify.machine.devices import choose_device, may_be_a_gpu
from certify.pipeline.campaign import Campaign
from certify.pipeline.runners import Progress, Threads
from certify.pipeline.strategies.strategy import Strategy, settle
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.network.backend import Backend
from certify.search.network.deciding import by_ascent, by_branching
from certify.search.network.goal import Goal
from certify.search.network.passes import Passes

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
        campaign.run("ascent", [Task(ascend, (x,), len(x)) for x in blocks])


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
            tasks = [Task(branch, (k, most_nodes, meter), size) for k in pending]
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


def goal_of(worker: Worker, claim: int) -> Goal:
    bias_size = float(abs(worker.problem.head.bias).max())
    return Goal(worker.problem.target(claim), worker.shared(passes_of), bias_size)


def passes_of(worker: Worker) -> Passes:
    network, backend = worker.problem.model.network, Backend()
    assert network
    if may_be_a_gpu(worker.settings.device):
        from certify.search.network.torch_backend import TorchBackend

        backend = TorchBackend(choose_device(worker.settings.device))
    return Passes(network, backend)


def _evidence(claim: int, found: Ratios | Tree) -> Item:
    if isinstance(found, Tree):
        return TreeRefutation(claim, found)
    return Witness(claim, tuple(found[0]), found[1])
