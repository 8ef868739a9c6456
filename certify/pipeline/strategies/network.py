"""Searches through a network's layers."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices, row_slices
from certify.kernel.integers import Ratios
from certify.kernel.network.tree import Tree
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.rules.split import TreeRefutation
from certify.machine.devices import choose_device, may_be_a_gpu, on_device_thread
from certify.pipeline.campaign import Campaign
from certify.pipeline.runners import Progress, Threads
from certify.pipeline.strategies.strategy import Strategy, settle
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.network.deciding import by_ascent, by_branching
from certify.search.network.goal import Goal
from certify.search.network.passes import Passes, is_faster_in_torch, on_the_cpu, torch_backend
from certify.search.network.root import Unprovable
from certify.sources.rules.book import ALREADY_BROKEN, RuleBook

_Found = TypeVar("_Found")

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
        size = max(1, min(CLAIMS_A_TASK, len(pending) // (4 * campaign.runner.jobs)))
        blocks = [pending[part] for part in row_slices(len(pending), 1, size)]
        campaign.run("ascent", [Task(ascend, (x,), len(x), _uses_torch(campaign)) for x in blocks])


class Splitting(_ThroughLayers):
    stages, screens = ("splitting",), False

    def run(self, campaign: Campaign) -> None:
        crowded = len(campaign.ledger.pending) > campaign.runner.jobs
        for most_nodes in (SMALL_TREE, math.inf) if crowded else (math.inf,):
            reasons, meter = campaign.ledger.reasons, None
            reasons |= dict.fromkeys(_needless(campaign), Final(ALREADY_BROKEN))
            pending = [
                k for k in campaign.ledger.pending.tolist() if not isinstance(reasons.get(k), Final)
            ]
            # Other machines cannot report in the middle of a task, so there claims are counted.
            if campaign.progress and pending and isinstance(campaign.runner, Threads):
                meter = _Meter(campaign.progress, pending)
            size = 0 if meter else 1
            tasks = [
                Task(branch, (k, most_nodes, meter), size, _uses_torch(campaign)) for k in pending
            ]
            campaign.run("splitting", tasks)


class Final(str):
    """A reason that more time would not change."""


def _needless(campaign: Campaign) -> list[int]:
    """One witness breaks a rule, or a row of an `around`, whatever its other claims are."""
    if not isinstance(book := campaign.problem.question, RuleBook):
        return []
    found = Evidence.join(x.accepted for x in campaign.ledger.judgements).showing(holds=True)
    witnessed = set(found.claims.tolist())
    parts = (part for rule in book.claims_by_part for part in rule)
    return [k for part in parts if not witnessed.isdisjoint(part) for k in part]


def _uses_torch(campaign: Campaign) -> bool:
    network = campaign.problem.deployed.network
    return bool(network and is_faster_in_torch(network)) or campaign.runner.may_use_a_gpu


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
        if point := _search(worker, claim, outcome, partial(by_ascent, budget=worker.budget)):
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
        search = partial(by_branching, budget=worker.budget, most_nodes=most_nodes, closed=closed)
        try:
            yield _evidence(claim, _search(worker, claim, outcome, search))
        except Unprovable as obstacle:
            outcome.reasons[claim] = Final(obstacle)

    if settle(worker, "splitting", claim, candidates(), outcome):
        closed(1)
    elif isinstance(outcome.reasons.get(claim), Final):
        pass
    elif worker.budget.spent and not shares[0]:
        outcome.reasons.clear()
    elif worker.budget.spent or most_nodes < math.inf:
        # A small tree is the last word only if there is no time for a larger one.
        percent = math.floor(1000 * shares[0]) / 10
        outcome.reasons[claim] = f"the time limit was reached with {percent}% of the box closed"
    return outcome


def _search(
    worker: Worker, claim: int, outcome: Outcome, search: Callable[[Goal], _Found]
) -> _Found:
    """On a GPU if there is one, and on the CPU if that fails."""
    target, bias_size = worker.problem.target(claim), float(abs(worker.problem.head.bias).max())
    if may_be_a_gpu(worker.settings.device):
        device = choose_device(worker.settings.device)
        try:
            if device.type == "cuda":
                goal = Goal(target, on_device_thread(device, worker.shared, _on_the_gpu), bias_size)
                return on_device_thread(device, search, goal)
        except RuntimeError as error:
            outcome.warnings.append(f"the GPU failed, so the search went on on the CPU: {error}")
    return search(Goal(target, worker.shared(_on_the_cpu), bias_size))


def _on_the_gpu(worker: Worker) -> Passes:
    assert worker.problem.deployed.network
    return Passes(worker.problem.deployed.network, torch_backend("cuda"))


def _on_the_cpu(worker: Worker) -> Passes:
    assert worker.problem.deployed.network
    return on_the_cpu(worker.problem.deployed.network)


def _evidence(claim: int, found: Ratios | Tree) -> Item:
    if isinstance(found, Tree):
        return TreeRefutation(claim, found)
    return Witness(claim, tuple(found[0]), found[1])
