"""One claim, from the cheapest search to the complete one."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.integers import Ratios, integers
from certify.kernel.network.numbers import nearest_floats
from certify.kernel.network.tree import Tree
from certify.machine.budget import Budget, OutOfTime
from certify.search.children import SolveFailed
from certify.search.network.ascent import FIRST_STEP, as_float32, best_samples, climb
from certify.search.network.bounds import bounded_space
from certify.search.network.branching import branch
from certify.search.network.goal import Goal
from certify.search.network.passes import Passes
from certify.search.network.space import Space

# Leads, as shares of a row's terms. The first survives inference in float32, and the others may.
ROOMS = 2.0**-16, 2.0**-20, 2.0**-24
# The size of the tree that looks for such a lead, once the claim is known to hold.
NODES_FOR_ROOM = 2000


@np.errstate(all="ignore")
def by_ascent(goal: Goal, budget: Budget) -> Ratios | None:
    if not len(goal.target.rows):
        return _any_input(goal)
    point = climb(goal, best_samples(goal))
    return point and _with_room(goal, point, budget)


@np.errstate(all="ignore")
def by_branching(
    goal: Goal, budget: Budget, most_nodes: float, closed: Callable[[float], None] = lambda _: None
) -> Ratios | Tree:
    if not len(goal.target.rows):
        return _any_input(goal)
    found = branch(goal, space_of(goal), budget, most_nodes=most_nodes, closed=closed)
    if isinstance(found, Tree):
        return found
    return _with_room(goal, _polished(goal, found) or found, budget)


def space_of(goal: Goal) -> Space:
    return _space(goal.passes, goal.target.box.tobytes())


@lru_cache(maxsize=2)
def _space(passes: Passes, box: bytes) -> Space:
    """Claims on one box share its bounds."""
    return bounded_space(passes, np.frombuffer(box).reshape(-1, 2))[0]


def _any_input(goal: Goal) -> Ratios:
    return integers(as_float32(goal, goal.target.box[:, 0]))


def _polished(goal: Goal, point: Ratios) -> Ratios | None:
    """A winning input that float32 holds. The winning region may be tiny, so the steps vary."""
    climbs = (climb(goal, _floats(point), FIRST_STEP * shrink) for shrink in (1e-1, 1e-3))
    return max(filter(None, climbs), key=lambda x: goal.leads(_floats(x))[0], default=None)


def _with_room(goal: Goal, point: Ratios, budget: Budget) -> Ratios:
    """The point, or if it only just wins, one that wins by more."""
    x = _floats(point)
    lead, terms = goal.leads(x)[0], goal.terms(x[0])
    with suppress(SolveFailed, OutOfTime):
        for room in (share * terms for share in ROOMS if lead < share * terms < math.inf):
            found = branch(goal.raised_by(room), space_of(goal), budget, most_nodes=NODES_FOR_ROOM)
            if not isinstance(found, Tree):
                return _polished(goal, found) or point
    return point


def _floats(point: Ratios) -> Floats:
    return nearest_floats(*point)[None]
