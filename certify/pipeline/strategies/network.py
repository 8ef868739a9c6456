"""Searches through a network's layers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np

from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices, row_slices
from certify.kernel.integers import Ratios
from certify.kernel.network.numbers import nearest_floats
from certify.kernel.network.tree import Tree
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.rules.split import TreeRefutation
from certify.machine.devices import choose_device, may_be_a_gpu, on_device_thread
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.growing import REJECTED, GrowingTrees
from certify.pipeline.strategies.strategy import Strategy, attempt, settle
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.network.ascent import Climber
from certify.search.network.branching import Growth
from certify.search.network.deciding import by_ascent, by_branching, input_or_tree
from certify.search.network.goal import Goal
from certify.search.network.passes import Passes, is_faster_in_torch, on_the_cpu, torch_backend
from certify.search.network.resuming import resumed
from certify.search.network.root import Unprovable
from certify.sources.rules.book import ALREADY_BROKEN, RuleBook

_Found = TypeVar("_Found")

CLAIMS_A_TASK = 16
ROUND_SECONDS, SHORT_ROUND, LONG_ROUND = 1.5, 1 / 3, 2.5
SMALL_TREE = 1000


class _ThroughLayers(Strategy):
    through_layers = True

    def accepts(self, problem: Problem) -> bool:
        return problem.model.network is not None


class Ascent(_ThroughLayers):
    stages = ("ascent",)

    def run(self, campaign: Campaign) -> None:
        first, rest = np.split(campaign.ledger.pending, [_first_wave(campaign)])
        self._climb(campaign, first)
        self._climb(campaign, np.setdiff1d(rest, list(_needless(campaign))))

    def _climb(self, campaign: Campaign, pending: Indices) -> None:
        size = max(1, min(CLAIMS_A_TASK, len(pending) // (4 * campaign.runner.jobs)))
        blocks = [pending[part] for part in row_slices(len(pending), 1, size)]
        campaign.run("ascent", [Task(ascend, (x,), len(x), uses_torch(campaign)) for x in blocks])


class Splitting(_ThroughLayers):
    """In rounds, so that no hard claim keeps easy ones waiting, and one tree can use every core."""

    stages, screens = ("splitting",), False

    def run(self, campaign: Campaign) -> None:
        with GrowingTrees(campaign.ledger, campaign.progress) as trees:
            self._grow(campaign, trees)

    def _grow(self, campaign: Campaign, trees: GrowingTrees) -> None:
        trees.give_up(_needless(campaign), ALREADY_BROKEN)
        jobs, in_torch = campaign.runner.jobs, uses_torch(campaign)
        # Cores that no claim needs wait for the first round to end.
        seconds = ROUND_SECONDS * (SHORT_ROUND if len(trees.claims) < jobs else 1)
        tasks = [Task(begin, (k, trees.saved(k), seconds), 1, in_torch) for k in trees.claims]
        while tasks:
            for task, outcome in campaign.runner.run(tasks):
                trees.record(cast(int, task.arguments[0]), task.arguments[1], outcome)
            trees.give_up(_needless(campaign), ALREADY_BROKEN)
            trees.end_round(last=(last := campaign.budget.spent))
            if last:
                break
            tasks = [Task(begin, (k, [], seconds), 1, in_torch) for k in trees.to_begin_again()]
            whole, shares = trees.whole(), trees.handed_out(jobs)
            apart = campaign.runner.needs_children(len(shares))
            tasks += [Task(settle_tree, (k, tree), 1) for k, tree in whole]
            here_in_torch = uses_torch(campaign, at_length=not apart)
            tasks += [Task(extend, (k, share, apart), 1, here_in_torch) for k, share in shares]


def _first_wave(campaign: Campaign) -> int:
    """A few claims of rules go first, since a witness for one may spare the rest."""
    return CLAIMS_A_TASK if isinstance(campaign.problem.question, RuleBook) else 0


def _needless(campaign: Campaign) -> set[int]:
    """One witness breaks a rule, or a row of an `around`, whatever its other claims are."""
    if not isinstance(book := campaign.problem.question, RuleBook):
        return set()
    found = Evidence.join(x.accepted for x in campaign.ledger.judgements).showing(holds=True)
    witnessed = set(found.claims.tolist())
    parts = (part for rule in book.claims_by_part for part in rule)
    return {k for part in parts if not witnessed.isdisjoint(part) for k in part} - witnessed


def uses_torch(campaign: Campaign, *, at_length: bool = False) -> bool:
    network = campaign.problem.deployed.network
    is_faster = bool(network and is_faster_in_torch(network, at_length=at_length))
    return is_faster or campaign.runner.may_use_a_gpu


def ascend(worker: Worker, claims: Indices) -> Outcome:
    def candidates(claim: int) -> Iterator[Item]:
        worker.budget.check()
        if point := _search(worker, claim, outcome, partial(by_ascent, budget=worker.budget)):
            yield _evidence(claim, point)

    outcome = Outcome()
    for claim in claims.tolist():
        settle(worker, "ascent", claim, candidates(claim), outcome)
    return outcome


def ascend_again(worker: Worker, failed: Witness, attempt_number: int, whole: bool) -> Outcome:
    """Another witness for the same claim, and with `whole`, one of whole numbers."""
    claim, outcome = failed.claim, Outcome()

    @np.errstate(all="ignore")
    def search(goal: Goal) -> Ratios | None:
        if whole:
            target = replace(goal.target, whole=tuple(range(len(failed.numerators))))
            goal = replace(goal, target=target)
        return Climber(goal, worker.budget).again(nearest_floats(*failed.point), attempt_number)

    if point := _search(worker, claim, outcome, search):
        settle(worker, "ascent", claim, [_evidence(claim, point)], outcome)
    return outcome


def begin(worker: Worker, claim: int, saved: list[Tree], seconds: float) -> Outcome:
    def search(goal: Goal) -> Ratios | Growth:
        growth = None
        # Saved work that makes no sense is done again.
        with suppress(IndexError, ValueError):
            growth = resumed(goal, saved) if saved else None
        return by_branching(goal, worker.budget, growth, seconds=seconds)

    outcome = _branching(worker, claim, search)
    # A small tree is checked at once. A large one is saved first.
    if (growth := outcome.growth) and not growth.frontier and growth.builder.nodes < SMALL_TREE:
        return settle_tree(worker, claim, growth.tree())
    return outcome


def extend(worker: Worker, claim: int, share: Growth, apart: bool) -> Outcome:
    # A GPU is one process's.
    apart = apart and not may_be_a_gpu(worker.settings.device)
    # Nodes are sent there and back for each round.
    seconds = ROUND_SECONDS * (LONG_ROUND if apart and share.rounds > 1 else 1)
    search = partial(by_branching, budget=worker.budget, growth=share, seconds=seconds, apart=apart)
    return _branching(worker, claim, search, at_length=not apart)


def _branching(
    worker: Worker,
    claim: int,
    search: Callable[[Goal], Ratios | Growth],
    *,
    at_length: bool = False,
) -> Outcome:
    outcome = Outcome()
    with attempt("splitting", claim, outcome):
        try:
            found = _search(worker, claim, outcome, search, at_length=at_length)
        except Unprovable as obstacle:
            outcome.reasons[claim] = str(obstacle)
        else:
            if isinstance(found, Growth):
                outcome.growth = found
            else:
                _judge(worker, claim, found, outcome)
    return outcome


def settle_tree(worker: Worker, claim: int, tree: Tree) -> Outcome:
    return _judge(worker, claim, tree, Outcome())


def _judge(worker: Worker, claim: int, found: Ratios | Tree, outcome: Outcome) -> Outcome:
    outcome.reasons[claim] = REJECTED
    settle(worker, "splitting", claim, [_evidence(claim, found)], outcome)
    return outcome


def branch(worker: Worker, claim: int, most_nodes: int) -> Outcome:
    """All at once, with a tree of at most this size."""
    outcome, search = Outcome(), partial(input_or_tree, budget=worker.budget, most_nodes=most_nodes)
    with attempt("splitting", claim, outcome):
        _judge(worker, claim, _search(worker, claim, outcome, search), outcome)
    return outcome


def _search(
    worker: Worker,
    claim: int,
    outcome: Outcome,
    search: Callable[[Goal], _Found],
    *,
    at_length: bool = False,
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
    passes = worker.shared(_on_the_cpu_at_length if at_length else _on_the_cpu)
    return search(Goal(target, passes, bias_size))


def _on_the_gpu(worker: Worker) -> Passes:
    assert worker.problem.deployed.network
    return Passes(worker.problem.deployed.network, torch_backend("cuda"))


def _on_the_cpu(worker: Worker) -> Passes:
    assert worker.problem.deployed.network
    return on_the_cpu(worker.problem.deployed.network)


def _on_the_cpu_at_length(worker: Worker) -> Passes:
    assert worker.problem.deployed.network
    return on_the_cpu(worker.problem.deployed.network, at_length=True)


def _evidence(claim: int, found: Ratios | Tree) -> Item:
    if isinstance(found, Tree):
        return TreeRefutation(claim, found)
    return Witness(claim, tuple(found[0]), found[1])
