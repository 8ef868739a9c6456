"""One claim, from the cheapest search to the complete one."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.integers import Ratios
from certify.kernel.network.arithmetic import Multiplication, Round
from certify.kernel.network.linear import Diagonal
from certify.kernel.network.numbers import nearest_floats
from certify.kernel.network.tree import Tree
from certify.machine.budget import Budget, OutOfTime
from certify.search.children import SolveFailed
from certify.search.network.ascent import FIRST_STEP, Climber
from certify.search.network.branching import WithinRounding, branch
from certify.search.network.goal import Goal
from certify.search.network.passes import Passes
from certify.search.network.root import Root, Unprovable, bounded_root

# Leads, as shares of a row's terms. The first survives inference in float32, and the others may.
ROOMS = 2.0**-16, 2.0**-20, 2.0**-24
# The size of a tree that only looks for an input, and the largest network that gets one.
NODES_FOR_AN_INPUT, PRODUCTS_FOR_A_TREE = 2000, 2**22
# How often the ascent starts afresh before a claim without a tree is given up.
LAST_ASCENTS = 8

# The last box's root for each network, since claims on one box share its bounds.
_roots: WeakKeyDictionary[Passes, tuple[object, Root]] = WeakKeyDictionary()
_lock = threading.Lock()


@np.errstate(all="ignore")
def by_ascent(goal: Goal, budget: Budget, seed: int = 0) -> Ratios | None:
    if not goal.target.case_count:
        return None
    point = Climber(goal, budget).from_samples(seed)
    return point and _with_room(goal, point, budget)


@np.errstate(all="ignore")
def by_branching(
    goal: Goal, budget: Budget, most_nodes: float, closed: Callable[[float], None] = lambda _: None
) -> Ratios | Tree:
    """Raises Unprovable if there can be no tree, and no input is found."""
    climber = Climber(goal, budget)
    try:
        _require_lines(goal)
        if len(np.unique(goal.target.cases)) < goal.target.case_count:
            return climber.from_samples() or branch(goal, root_of(goal, budget), budget)
        if goal.target.case_count and climber.noise_can_win(climber.best):
            raise WithinRounding(climber.best)
        found = branch(goal, root_of(goal, budget), budget, most_nodes=most_nodes, closed=closed)
    except Unprovable as obstacle:
        if not (found := _despite(obstacle, climber)):  # type: ignore[assignment]
            raise
    if isinstance(found, Tree):
        return found
    return _with_room(goal, _polished(goal, found, budget) or found, budget)


def root_of(goal: Goal, budget: Budget, *, tilted: bool = False) -> Root:
    target = goal.target
    key = target.box.tobytes(), target.whole, tilted
    with _lock:
        if (known := _roots.get(goal.passes)) and known[0] == key:
            return known[1]
    root = bounded_root(goal.passes, target.box, target.whole, budget, tilted=tilted)
    with _lock:
        _roots[goal.passes] = key, root
    return root


def _require_lines(goal: Goal) -> None:
    network = goal.target.network
    for k in network.values_of(Multiplication):
        name = network.step(k).name or "a product"
        raise Unprovable(
            f"no input was found, and nothing can be refuted through {name}: it has no lines"
        )


def _despite(obstacle: Unprovable, climber: Climber) -> Ratios | None:
    """One more look for an input, when no tree will come."""
    goal, budget = climber.goal, climber.budget
    starts = [obstacle.point] if isinstance(obstacle, WithinRounding) else []
    if starts and goal.passes.products <= PRODUCTS_FOR_A_TREE:
        with suppress(SolveFailed, Unprovable):
            smooth = _without_noise(goal)
            found = branch(smooth, root_of(smooth, budget), budget, most_nodes=NODES_FOR_AN_INPUT)
            if isinstance(found, Tree) and not goal.target.network.values_of(Round):
                return None
            if not isinstance(found, Tree):
                if goal.is_met(found):
                    return found
                starts += list(_floats(found))
    for start in starts:
        for step in (FIRST_STEP / 10, FIRST_STEP / 1000):
            if point := climber.climb(start[None], step):
                return point
    return next(filter(None, map(climber.from_samples, range(1, LAST_ASCENTS))), None)


def _without_noise(goal: Goal) -> Goal:
    network = goal.target.network
    steps = [
        replace(step, operator=Diagonal(np.ones(step.size), np.zeros(step.size)))
        if isinstance(step.operator, Round)
        else step
        for step in network.steps
    ]
    network = replace(network, steps=tuple(steps), float32=False)
    target = replace(goal.target, network=network)
    return replace(goal, target=target, passes=Passes(network, goal.passes.backend))


def _polished(goal: Goal, point: Ratios, budget: Budget) -> Ratios | None:
    """A winning input that float32 holds. The winning region may be tiny, so the steps vary."""
    with suppress(OutOfTime):
        climbs = [Climber(goal, budget).climb(_floats(point), FIRST_STEP * x) for x in (1e-1, 1e-3)]
        return max(filter(None, climbs), key=lambda x: goal.leads(_floats(x))[0], default=None)
    return None


def _with_room(goal: Goal, point: Ratios, budget: Budget) -> Ratios:
    """The point, or if it only just wins, one that wins by more."""
    x, network = _floats(point), goal.target.network
    if goal.passes.products > PRODUCTS_FOR_A_TREE or not len(goal.rows):
        return point
    lead, terms = goal.leads(x)[0], goal.terms(x[0])
    rooms = [share * terms for share in ROOMS if lead < share * terms < math.inf]
    if rooms and not (network.values_of(Round) or network.values_of(Multiplication)):
        smooth = _without_noise(goal) if network.float32 else goal
        with suppress(SolveFailed, OutOfTime, Unprovable):
            for room in rooms:
                raised, root = smooth.raised_by(room), root_of(smooth, budget)
                found = branch(raised, root, budget, most_nodes=NODES_FOR_AN_INPUT)
                if not isinstance(found, Tree):
                    return _polished(goal, found, budget) or point
    return point


def _floats(point: Ratios) -> Floats:
    return nearest_floats(*point)[None]
