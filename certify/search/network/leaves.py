"""Closes what it can of a batch of nodes: by gradient steps, then HiGHS, then rationals."""

import numpy as np
import torch
from torch import Tensor

from certify.kernel.integers import Ratios
from certify.kernel.substitution import exact_ceilings
from certify.machine.budget import Budget
from certify.search.children import SolveFailed
from certify.search.network.bounds import Bounds
from certify.search.network.builder import TreeBuilder
from certify.search.network.goal import Goal
from certify.search.network.highs import Solution, solve_in_floats
from certify.search.network.multipliers import Objective
from certify.search.network.nodes import Nodes
from certify.search.network.programs import IMPLIED, linearise
from certify.search.network.rationals import ExactLeaf, solve_exactly
from certify.search.network.tensors import on_host

# Gradient steps for a batch. Multipliers on signs take more than weights alone.
FEW_STEPS, MANY_STEPS = 4, 24
# HiGHS gets a node whose lines explain less than this share of its ceiling: a split would not help.
LOOSE_SHARE = 0.25
# When units are split, it also gets the first nodes, whose duals are a start for all below them.
FIRST_NODES = 8
# It never gets a node with more undecided units than this.
MOST_UNDECIDED = 256
# A value within this many paddings of zero may be a tie.
TIE = 16


class Found(Exception):
    """An input that meets the goal."""

    def __init__(self, point: Ratios) -> None:
        self.point = point


class Batch:
    def __init__(
        self, goal: Goal, nodes: Nodes, builder: TreeBuilder, budget: Budget, *, by_inputs: bool
    ) -> None:
        self.goal, self.nodes, self.builder, self.budget = goal, nodes, builder, budget
        self.numbers = on_host(nodes.numbers)
        self.open = torch.ones_like(nodes.numbers, dtype=torch.bool)
        self.near_root = builder.nodes < FIRST_NODES and not by_inputs
        # Choosing an input to split takes fresh bounds on every layer.
        stale = nodes.stale * (not by_inputs)
        bounds = Bounds(goal.net, nodes.ranges, stale, track_inputs=by_inputs)
        if builder.nodes == 1:
            bounds.changed[:, goal.net.inputs :] = nodes.ranges[:, goal.net.inputs :].isfinite()
        owners, ids = bounds.changed.flatten(1).nonzero(as_tuple=True)
        values = nodes.ranges.flatten(1)[owners, ids].float()
        builder.bounds.add(self.numbers[on_host(owners)], on_host(ids), on_host(values))
        self.undecided = bounds.undecided.sum(dim=1)
        self.objective, start = Objective(bounds, goal.rows, nodes.signs), nodes.choice
        if builder.nodes == 1:
            start = start._replace(tilts=self.objective.plain_tilts.clone())
        mostly_inputs = by_inputs and nodes.signs.count_nonzero() < len(nodes.signs)
        steps = FEW_STEPS if mostly_inputs else MANY_STEPS
        self.choice, self.trial = self.objective.improve(start, steps)

    def close_leaves(self) -> None:
        """Raises Found. A node that stays open has an undecided unit."""
        padding = self._close_where_clear()
        if not self.open.any():
            return
        leads = self._try_points(self.trial.values[:, : self.goal.net.inputs])
        loss = self.objective.losses(self.choice, self.trial).sum(dim=1)
        loose = loss > LOOSE_SHARE * self.trial.ceiling
        self.tied = tied = torch.minimum(leads.abs(), self.trial.ceiling) <= TIE * padding
        needy = self.open & (~loose | tied | self.near_root) & (self.undecided <= MOST_UNDECIDED)
        solved = {i: self._solve(i) for i in needy.nonzero()[:, 0].tolist()}
        if not solved:
            return
        self.trial = self.objective.evaluate(self.choice)
        padding = self._close_where_clear()
        if points := [solution.point for solution in solved.values() if solution]:
            self._try_points(self.goal.net.tensor(np.array(points)))
        for i, solution in solved.items():
            near_zero = solution is not None and abs(solution.value) <= TIE * padding[i]
            if self.open[i] and (near_zero or not self.undecided[i]):
                self._settle_exactly(i, solution)

    def _close_where_clear(self) -> Tensor:
        """Makes leaves of the nodes whose ceilings are safely below zero. Returns the padding."""
        multipliers = self.objective.multipliers(self.choice, self.trial)
        padding = self.objective.padding(self.choice, multipliers)
        closing = self.open & (self.trial.ceiling < -padding)
        numbers, weights = self.numbers[on_host(closing)], on_host(self.choice.weights[closing])
        owners, rows = np.nonzero(weights)
        whole = self.goal.whole_weights(rows, weights[owners, rows])
        self.builder.weights.add(numbers[owners], self.goal.row_ids[rows], whole)
        on_units = on_host(multipliers[closing].flatten(1))
        owners, ids = np.nonzero(on_units)
        whole = self.goal.whole_multipliers(on_units[owners, ids])
        self.builder.multipliers.add(numbers[owners], ids, whole)
        self.open &= ~closing
        return padding

    def _try_points(self, points: Tensor) -> Tensor:
        points = points.clamp(self.goal.net.lower, self.goal.net.upper)
        leads = self.goal.leads(points)
        if leads.max() > 0 and (point := self.goal.met_at(points[leads.argmax()])):
            raise Found(point)
        return leads

    def _solve(self, i: int) -> Solution | None:
        """Replaces the node's choice with the duals of its program."""
        self.budget.check()
        net, ranges, signs = self.goal.net, on_host(self.nodes.ranges[i]), self.nodes.signs[i]
        program = linearise(net.network, ranges, on_host(signs), on_host(self.goal.rows))
        if solution := solve_in_floats(program, net.inputs, self.budget):
            stated, duals = program.ids != IMPLIED, np.zeros(ranges.size)
            duals[program.ids[stated]] = solution.multipliers[stated]
            leaking, passing = net.tensor(duals).view(-1, 2).unbind(dim=1)
            both = leaking + passing
            self.choice.weights[i] = net.tensor(solution.weights)
            self.choice.tilts[i] = torch.where(both > 0, passing / both, self.choice.tilts[i])
            self.choice.pulls[i] = both * (1 - net.leaks) * signs.abs()
        return solution

    def _settle_exactly(self, i: int, guess: Solution | None) -> None:
        goal, ranges, signs = self.goal, on_host(self.nodes.ranges[i]), on_host(self.nodes.signs[i])
        found = self._choice_if_exact(i) or solve_exactly(goal, ranges, signs, guess, self.budget)
        if isinstance(found, ExactLeaf):
            rows, ids = np.flatnonzero(found.weights), np.flatnonzero(found.multipliers)
            node, weights, multipliers = self.numbers[i], found.weights, found.multipliers
            self.builder.weights.add(np.full(len(rows), node), goal.row_ids[rows], weights[rows])
            self.builder.multipliers.add(np.full(len(ids), node), ids, multipliers[ids])
            self.open[i] = False
        elif goal.is_met(found):
            raise Found(found)
        elif not self.undecided[i]:
            raise SolveFailed("the rationals gave an input that does not win")

    def _choice_if_exact(self, i: int) -> ExactLeaf | None:
        """Most ties are plain ones, such as two outputs of zero, which floats get exactly."""
        goal, network, ranges = self.goal, self.goal.net.network, on_host(self.nodes.ranges[i])
        rough = on_host(self.objective.multipliers(self.choice, self.trial)[i])
        if not np.isfinite(rough).all() or not self.choice.weights[i].sum() > 0:
            return None
        weights = goal.whole_weights(np.arange(len(goal.rows)), on_host(self.choice.weights[i]))
        multipliers, function = goal.whole_multipliers(rough), weights[None] @ goal.exact_rows
        depth, scaled = len(network.layers), multipliers * goal.denominator
        (ceiling,) = exact_ceilings(network, ranges, depth, function, scaled)
        return ExactLeaf(weights, multipliers.ravel()) if ceiling <= 0 and any(weights) else None
