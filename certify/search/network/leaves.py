"""Closes what it can of a batch of nodes: by its gradient steps, then HiGHS, then rationals."""

import math

import numpy as np

from certify.kernel.floats import RANGE_64, Floats
from certify.kernel.integers import Ratios
from certify.kernel.network.ceilings import Relaxation
from certify.kernel.network.numbers import as_fractions
from certify.machine.budget import Budget
from certify.search.children import SolveFailed
from certify.search.network.batch import Batch
from certify.search.network.builder import TreeBuilder
from certify.search.network.goal import BITS
from certify.search.network.highs import Solution, solve_in_floats
from certify.search.network.programs import IMPLIED, linearise
from certify.search.network.rationals import ExactLeaf, solve_exactly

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


class Closing:
    def __init__(self, batch: Batch, builder: TreeBuilder, budget: Budget) -> None:
        self.batch, self.goal, self.builder, self.budget = batch, batch.goal, builder, budget
        self.numbers, self.undecided = batch.nodes.numbers, batch.undecided.sum(axis=1)
        self.open, self.tied = np.ones(len(self.numbers), bool), np.zeros(len(self.numbers), bool)
        # A multiplier's error is multiplied by its unit, so large units take more bits.
        largest = min(batch.unit_sizes().max(initial=1), RANGE_64)
        self.scale = 2.0 ** (BITS + math.frexp(largest)[1])

    def close_leaves(self) -> None:
        """Raises Found. A node that stays open has an undecided unit."""
        batch, padding = self.batch, self._close_where_clear()
        if not self.open.any():
            return
        leads = self._try_points(batch.trial.corner)
        loose = batch.losses().sum(axis=1) > LOOSE_SHARE * batch.trial.ceiling
        self.tied = np.minimum(np.abs(leads), batch.trial.ceiling) <= TIE * padding
        near_root = self.builder.nodes < FIRST_NODES and not len(batch.space.split_inputs)
        needy = self.open & (~loose | self.tied | near_root) & (self.undecided <= MOST_UNDECIDED)
        solved = {i: self._solve(i) for i in np.flatnonzero(needy).tolist()}
        if not solved:
            return
        batch.evaluate()
        padding = self._close_where_clear()
        if points := [solution.point for solution in solved.values() if solution]:
            self._try_points(np.array(points))
        for i, solution in solved.items():
            near_zero = solution is not None and abs(solution.value) <= TIE * padding[i]
            if self.open[i] and (near_zero or not self.undecided[i]):
                self._settle_exactly(i, solution)

    def _close_where_clear(self) -> Floats:
        """Makes leaves of the nodes whose ceilings are safely below zero. Returns the padding."""
        batch, multipliers = self.batch, self.batch.multipliers()
        padding = batch.padding(multipliers)
        closing = self.open & (batch.trial.ceiling < -padding)
        numbers, weights, on_units = (
            x[closing] for x in (self.numbers, batch.choice.weights, multipliers)
        )
        owners, rows = np.nonzero(weights)
        whole = self.goal.whole_weights(rows, weights[owners, rows], self.scale)
        self.builder.weights.add(numbers[owners], self.goal.target.row_ids[rows], whole)
        owners, units, sides = np.nonzero(on_units)
        whole = self.goal.whole_multipliers(on_units[owners, units, sides], self.scale)
        self.builder.multipliers.add(numbers[owners], 2 * batch.space.units[units] + sides, whole)
        self.open &= ~closing
        return padding

    def _try_points(self, points: Floats) -> Floats:
        points = points.clip(*self.goal.target.box.T)
        leads = self.goal.leads(points)
        if leads.max() > 0 and (point := self.goal.met_at(points[leads.argmax()])):
            raise Found(point)
        return leads

    def _node(self, i: int) -> tuple[Floats, Floats]:
        """The ranges and the signs of all its variables."""
        ranges = self.batch.bounds.ranges[i]
        signs = np.zeros(len(ranges))
        signs[self.batch.space.units] = self.batch.nodes.signs[i]
        return ranges, signs

    def _solve(self, i: int) -> Solution | None:
        """Replaces the node's choice with the duals of its program."""
        self.budget.check()
        (ranges, signs), choice, space = self._node(i), self.batch.choice, self.batch.space
        program = linearise(self.goal.target, ranges, signs, self.goal.rows)
        if solution := solve_in_floats(program, self.budget):
            stated, duals = program.ids != IMPLIED, np.zeros(ranges.size)
            duals[program.ids[stated]] = solution.multipliers[stated]
            leaking, passing = duals.reshape(-1, 2)[space.units].T
            both = leaking + passing
            choice.weights[i] = solution.weights
            choice.tilts[i] = np.where(both > 0, passing / both, choice.tilts[i])
            choice.pulls[i] = both * (1 - space.leaks) * np.abs(signs[space.units])
        return solution

    def _settle_exactly(self, i: int, guess: Solution | None) -> None:
        target = self.goal.target
        found = self._choice_if_exact(i) or solve_exactly(
            target, *self._node(i), guess, self.budget
        )
        if isinstance(found, ExactLeaf):
            rows, ids = np.flatnonzero(found.weights), np.flatnonzero(found.multipliers)
            node, weights, multipliers = self.numbers[i], found.weights, found.multipliers
            self.builder.weights.add(np.full(len(rows), node), target.row_ids[rows], weights[rows])
            self.builder.multipliers.add(np.full(len(ids), node), ids, multipliers[ids])
            self.open[i] = False
        elif self.goal.is_met(found):
            raise Found(found)
        elif not self.undecided[i]:
            raise SolveFailed("the rationals gave an input that does not win")

    def _choice_if_exact(self, i: int) -> ExactLeaf | None:
        """Most ties are plain ones, such as two outputs of zero, which floats get exactly."""
        goal, target, ranges = self.goal, self.goal.target, self.batch.bounds.ranges[i, None]
        rough, shares = self.batch.multipliers()[i], self.batch.choice.weights[i]
        if not np.isfinite(rough).all() or not shares.sum() > 0:
            return None
        weights = goal.whole_weights(np.arange(len(shares)), shares, self.scale)
        multipliers = np.zeros(ranges.shape, object)
        multipliers[0, self.batch.space.units] = goal.whole_multipliers(rough, self.scale)
        mix = target.functions(as_fractions(weights[None] @ target.rows, target.denominator))
        exact = Relaxation(target.network, target.boxes(ranges, exact=True), ranges)
        (ceiling,) = exact.ceilings(np.zeros(1, int), mix, multipliers)
        return ExactLeaf(weights, multipliers.ravel()) if ceiling <= 0 and any(weights) else None
