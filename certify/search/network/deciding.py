"""One claim, from the cheapest search to the complete one."""

import math
import threading
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.integers import Ratios
from certify.kernel.network.arithmetic import Multiplication, Round
from certify.kernel.network.linear import Diagonal
from certify.kernel.network.numbers import nearest_floats
from certify.kernel.network.target import Target
from certify.kernel.network.tree import Tree
from certify.machine.budget import Budget, OutOfTime
from certify.machine.children import SolveFailed, isolated
from certify.search.network.ascent import FIRST_STEP, Climber
from certify.search.network.branching import Growth, WithinRounding, grow
from certify.search.network.goal import Goal
from certify.search.network.passes import Passes, on_the_cpu
from certify.search.network.root import Care, Root, Unprovable, bounded_root
from certify.search.network.space import MOST_SPLIT_INPUTS

# Leads, as shares of a row's terms. The first survives inference in float32, and the others may.
ROOMS = 2.0**-16, 2.0**-20, 2.0**-24
# The size of a tree that only looks for an input, and the largest network that gets one.
NODES_FOR_AN_INPUT, PRODUCTS_FOR_A_TREE = 2000, 2**22
# How often the ascent starts afresh before a claim without a tree is given up.
LAST_ASCENTS = 8
# With more variables than this, interval arithmetic is tried by itself first.
VARIABLES_FOR_INTERVALS = 2**14
# With no more units than this, a more careful root saves less than beginning again costs.
UNITS_WITHOUT_TILTS = 64
# The nodes that a root gets before a more careful one is made.
FIRST_NODES = {Care.INTERVALS: 0, Care.SUBSTITUTION: 16}
# Another process stops this many seconds before the time limit, so that its work gets back.
LAST_MOMENT = 0.3

# The last box's roots for each network, since claims on one box share its bounds.
_roots: WeakKeyDictionary[Passes, tuple[object, dict[Care, Root]]] = WeakKeyDictionary()
_lock = threading.Lock()


@np.errstate(all="ignore")
def by_ascent(goal: Goal, budget: Budget, seed: int = 0) -> Ratios | None:
    if not goal.target.case_count:
        return None
    point = Climber(goal, budget).from_samples(seed)
    return point and _with_room(goal, point, budget)


@np.errstate(all="ignore")
def by_branching(
    goal: Goal,
    budget: Budget,
    growth: Growth | None = None,
    *,
    most_nodes: float = math.inf,
    seconds: float = math.inf,
    apart: bool = False,
) -> Ratios | Growth:
    """An input, or the tree as far as it has come. With `apart`, it grows in another process.

    Raises Unprovable if there can be no tree, and no input is found.
    """
    climber, found = Climber(goal, budget), None
    try:
        if growth is None:
            growth, found = _begin(climber)
        elif growth.frontier and growth.rounds.bit_count() == 1:
            # A search that has gone on this long may be looking for a tree that does not exist.
            found = climber.from_samples(int(growth.frontier.parts[-1].numbers[-1]))
        if apart and not found:
            arguments = goal.target, growth, min(seconds, budget.left - LAST_MOMENT)
            growth, found, obstacle = isolated(_grown, *arguments, budget=budget)
            if obstacle:
                raise obstacle
        elif not found:
            found = grow(goal, growth, budget, most_nodes=most_nodes, seconds=seconds)
    except Unprovable as obstacle:
        if not (found := _despite(obstacle, climber)):
            raise
    if found:
        return _with_room(goal, _polished(goal, found, budget) or found, budget)
    assert growth
    return growth


def input_or_tree(goal: Goal, budget: Budget, most_nodes: int) -> Ratios | Tree:
    """Raises SolveFailed where a tree of this size is not enough."""
    return _finished(by_branching(goal, budget, most_nodes=most_nodes), budget)


def _finished(found: Ratios | Growth, budget: Budget) -> Ratios | Tree:
    if isinstance(found, Growth) and found.frontier:
        budget.check()
        raise SolveFailed(f"its tree outgrew {found.builder.nodes:,} nodes")
    return found.tree() if isinstance(found, Growth) else found


def _begin(climber: Climber) -> tuple[Growth, Ratios | None]:
    """Ever more careful bounds on the whole box, until a small tree will do or none are left."""
    goal, budget, target = climber.goal, climber.budget, climber.goal.target
    _require_lines(goal)
    # A case without rows is met by any input.
    found = climber.from_samples() if len(np.unique(target.cases)) < target.case_count else None
    if target.case_count and not found and climber.noise_can_win(climber.best):
        raise WithinRounding(climber.best)
    *quick, last = _cares(goal)
    for care in quick:
        growth = Growth.begun(goal, root_of(goal, care, budget))
        found = found or grow(
            goal, growth, budget, most_nodes=FIRST_NODES[care] + target.case_count
        )
        if found or not growth.frontier:
            return growth, found
    return Growth.begun(goal, root_of(goal, last, budget)), found


def _cares(goal: Goal) -> list[Care]:
    network, (lower, upper) = goal.target.network, goal.target.box.T
    cares = [Care.INTERVALS] * (network.variables > VARIABLES_FOR_INTERVALS) + [Care.SUBSTITUTION]
    # Where inputs are split, every node has bounds of its own.
    splits_inputs = np.count_nonzero(lower < upper) <= MOST_SPLIT_INPUTS
    is_small = len(network.units) < 2 or network.variables - network.inputs <= UNITS_WITHOUT_TILTS
    return cares if splits_inputs or is_small else [*cares, Care.OWN_TILTS]


@np.errstate(all="ignore")
def _grown(
    target: Target, growth: Growth, seconds: float
) -> tuple[Growth, Ratios | None, Unprovable | None]:
    goal = Goal(target, on_the_cpu(target.network, at_length=True))
    try:
        return growth, grow(goal, growth, Budget(), seconds=seconds), None
    except Unprovable as obstacle:
        return growth, None, obstacle


def root_of(goal: Goal, care: Care, budget: Budget) -> Root:
    target = goal.target
    box = target.box.tobytes(), target.whole
    with _lock:
        if _roots.get(goal.passes, (None,))[0] != box:
            _roots[goal.passes] = box, {}
        known = _roots[goal.passes][1]
    if care not in known:
        known[care] = bounded_root(goal.passes, target.box, target.whole, care, budget)
    return known[care]


def _small_search(goal: Goal, budget: Budget) -> Ratios | Tree:
    growth = Growth.begun(goal, root_of(goal, Care.SUBSTITUTION, budget))
    return _finished(grow(goal, growth, budget, most_nodes=NODES_FOR_AN_INPUT) or growth, budget)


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
            found = _small_search(_without_noise(goal), budget)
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
                found = _small_search(smooth.raised_by(room), budget)
                if not isinstance(found, Tree):
                    return _polished(goal, found, budget) or point
    return point


def _floats(point: Ratios) -> Floats:
    return nearest_floats(*point)[None]
