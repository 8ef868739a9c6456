"""One claim, from the cheapest search to the complete one."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from certify.kernel.integers import Ratios, integers
from certify.kernel.tree import Tree
from certify.machine.budget import Budget, OutOfTime
from certify.search.children import SolveFailed
from certify.search.network.ascent import FIRST_STEP, as_float32, best_samples, climb
from certify.search.network.branching import branch
from certify.search.network.goal import Goal
from certify.search.network.tensors import on_host

# Leads, as shares of a row's terms. The first survives inference in float32, and the others may.
ROOMS = 2.0**-16, 2.0**-20, 2.0**-24
# The size of the tree that looks for such a lead, once the claim is known to hold.
NODES_FOR_ROOM = 2000


@torch.inference_mode()
def by_ascent(goal: Goal, budget: Budget) -> Ratios | None:
    if not len(goal.row_ids):
        return _any_input(goal)
    point = climb(goal, best_samples(goal))
    return point and _with_room(goal, point, budget)


@torch.inference_mode()
def by_branching(
    goal: Goal, budget: Budget, most_nodes: float, closed: Callable[[float], None]
) -> Ratios | Tree:
    if not len(goal.row_ids):
        return _any_input(goal)
    found = branch(goal, budget, most_nodes=most_nodes, closed=closed)
    if isinstance(found, Tree):
        return found
    return _with_room(goal, _polished(goal, found) or found, budget)


def _any_input(goal: Goal) -> Ratios:
    return integers(on_host(as_float32(goal.net, goal.net.lower)))


def _polished(goal: Goal, point: Ratios) -> Ratios | None:
    """A winning input that float32 holds. The winning region may be tiny, so the steps vary."""
    start = _floats(goal, point)
    climbs = (climb(goal, start, FIRST_STEP * shrink) for shrink in (1e-1, 1e-3))
    return max(
        filter(None, climbs), key=lambda x: goal.leads(_floats(goal, x)).item(), default=None
    )


def _with_room(goal: Goal, point: Ratios, budget: Budget) -> Ratios:
    """The point, or if it only just wins, one that wins by more."""
    x = _floats(goal, point)
    lead, terms = goal.leads(x).item(), goal.terms(x)
    with suppress(SolveFailed, OutOfTime):
        for room in (share * terms for share in ROOMS if lead < share * terms < math.inf):
            found = branch(goal.raised_by(room), budget, most_nodes=NODES_FOR_ROOM)
            if not isinstance(found, Tree):
                return _polished(goal, found) or point
    return point


def _floats(goal: Goal, point: Ratios) -> Tensor:
    numerators, denominator = point
    return goal.net.tensor((numerators[None] / denominator).astype(float))
