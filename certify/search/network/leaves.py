"""Closes what it can of a batch of nodes: by its gradient steps, then HiGHS, then rationals."""

import math

import numpy as np

from certify.kernel.floats import RANGE_64, Floats, Indices
from certify.kernel.integers import Ratios
from certify.kernel.network.bends import FULL_TILT
from certify.kernel.network.ceilings import Relaxation
from certify.kernel.network.numbers import as_fractions
from certify.kernel.network.target import Target
from certify.kernel.network.tree import OF_LEAF
from certify.search.network.ascent import Climber
from certify.search.network.batch import Batch
from certify.search.network.goal import BITS
from certify.search.network.highs import Solution, solve_in_floats
from certify.search.network.programs import IMPLIED, Part, free_noise, linearise
from certify.search.network.rationals import ExactLeaf, solve_exactly
from certify.search.network.space import Space

# HiGHS gets a node whose lines explain less than this share of its ceiling: a split would not help.
LOOSE_SHARE = 0.25
# When units are split, it also gets the first nodes, whose duals are a start for all below them.
FIRST_NODES = 8
# It gets no node with more open units than this, nor a large one that can still be split.
MOST_UNDECIDED, MOST_FREE = 256, 1024
# The most numbers that are written out for a program.
MOST_FLOATS, MOST_FRACTIONS = 2**27, 2**23
# With more open units than this, halving an input costs less than HiGHS.
CHEAPER_TO_HALVE = 8
# A value within this many paddings of zero may be a tie.
TIE = 16
# How far from a whole number an input must be to call for a split.
FRACTIONAL = 1e-6
# Reports show the weights of leaves, so they keep some digits.
LEAST_SCALE = 2.0**22


class Found(Exception):
    """An input that meets the goal."""

    def __init__(self, point: Ratios) -> None:
        self.point = point


class Closing:
    def __init__(self, batch: Batch, climber: Climber) -> None:
        self.batch, self.goal, self.climber, self.search = batch, batch.goal, climber, batch.search
        self.builder, self.budget = batch.search.builder, batch.search.budget
        self.numbers = batch.nodes.numbers
        self.undecided = batch.undecided.sum(axis=1) + batch.space.curved.sum()
        self.open, self.tied = np.ones(len(self.numbers), bool), np.zeros(len(self.numbers), bool)
        # By node: a whole input that its program's solution leaves fractional, and its value.
        self.fractional: dict[int, tuple[int, float]] = {}
        # A multiplier's error is multiplied by its unit, so large units take more bits.
        largest = min(batch.fact_sizes().max(initial=1), RANGE_64)
        self.scale = 2.0 ** (BITS + math.frexp(largest)[1])

    def close_leaves(self) -> None:
        """Raises Found."""
        batch, space, padding = self.batch, self.batch.space, self._close_where_clear()
        if not self.open.any():
            return
        leads = np.full(len(self.open), -np.inf)
        leads[self.open] = self._try_points(batch.trial.corner[self.open])
        loose = batch.losses().sum(axis=1) > LOOSE_SHARE * batch.trial.ceiling
        if space.by_inputs and not self.goal.constraints.any():
            loose |= self.undecided > CHEAPER_TO_HALVE
        self.tied = self.open & (np.minimum(np.abs(leads), batch.trial.ceiling) <= TIE * padding)
        self.search.tied |= bool((leads == 0).any())
        near_root = self.builder.nodes < FIRST_NODES and (
            not space.by_inputs or self.goal.constraints.any()
        )
        is_small = space.free_inputs + free_noise(space.network) <= MOST_FREE
        affordable = self.undecided <= MOST_UNDECIDED * is_small
        affordable &= program_size(space) <= MOST_FLOATS
        needy = self.open & (~loose | self.tied | near_root | self.search.tied) & affordable
        solved = {i: self._solve(i) for i in np.flatnonzero(needy).tolist()}
        if not solved:
            return
        batch.evaluate()
        padding = self._close_where_clear()
        if points := [
            solution.point for i, solution in solved.items() if solution and self.open[i]
        ]:
            self._try_points(np.array(points))
        for i, solution in solved.items():
            if self.open[i] and solution and not loose[i]:
                self._note_fraction(i, solution.point)
            near_zero = solution is not None and abs(solution.value) <= TIE * padding[i]
            if self.open[i] and (near_zero or not (self.undecided[i] or i in self.fractional)):
                self.search.tied |= near_zero
                self._settle_exactly(i, solution)

    def _close_where_clear(self) -> Floats:
        """Makes leaves of the nodes whose ceilings are safely below zero. Returns the padding."""
        batch, multipliers = self.batch, self.batch.multipliers()
        padding = batch.padding(multipliers)
        closing = self.open & (batch.trial.ceiling < -padding)
        numbers, weights, on_units = (
            x[closing] for x in (self.numbers, batch.choice.weights, multipliers)
        )
        # Short integers will do where rounding to them takes only a part of the room below zero.
        enough = (4 * batch.steepness() / (-padding - batch.trial.ceiling))[closing]
        scales = np.fmin(2 ** np.ceil(np.log2(np.maximum(enough, LEAST_SCALE))), self.scale)
        owners, rows = np.nonzero(weights)
        whole = self.goal.whole_weights(rows, weights[owners, rows], scales[owners])
        self.builder.add("weights", numbers[owners], self.goal.target.row_ids[rows], whole)
        owners, units, sides = np.nonzero(on_units)
        whole = self.goal.whole_multipliers(on_units[owners, units, sides], scales[owners])
        self.builder.add(
            "multipliers", numbers[owners], 2 * batch.space.units[units] + sides, whole
        )
        tilting = np.flatnonzero(closing & batch.stores_tilts & batch.undecided.any(axis=1))
        steps = np.rint(batch.choice.tilts[tilting] * FULL_TILT).astype(np.uint8)
        strings = [
            row[own].tobytes() for row, own in zip(steps, batch.undecided[tilting], strict=True)
        ]
        self.builder.add("tilts", self.numbers[tilting], OF_LEAF, strings)
        self.open &= ~closing
        return padding

    def _try_points(self, points: Floats) -> Floats:
        point, leads = self.climber.try_points(points)
        if point:
            raise Found(point)
        return leads

    def _note_fraction(self, i: int, point: Floats) -> None:
        whole = list(self.goal.target.whole)
        distances = np.abs(point[whole] - np.rint(point[whole]))
        if distances.max(initial=0) > FRACTIONAL:
            self.fractional[i] = whole[distances.argmax()], point[whole[distances.argmax()]]

    def _node(self, i: int) -> tuple[Indices, Target, Part]:
        """The rows of its case, the target with only those, and all its variables."""
        nodes, space, target = self.batch.nodes, self.batch.space, self.goal.target
        (ranges,), (stored,) = space.expanded(nodes.ranges[i, None], nodes.stored[i, None])
        inputs, signs = ranges[: len(space.box)], np.zeros(len(ranges))
        inputs[:] = np.where(inputs == space.box, (-np.inf, np.inf), inputs)
        signs[space.units] = nodes.signs[i]
        rows = np.flatnonzero(target.cases == nodes.cases[i])
        return rows, target.with_rows(rows), Part(ranges, stored, signs)

    def _solve(self, i: int) -> Solution | None:
        """Replaces the node's choice with the duals of its program."""
        self.budget.check()
        (rows, target, part), choice, space = self._node(i), self.batch.choice, self.batch.space
        program = linearise(target, part, self.goal.rows[rows])
        if solution := solve_in_floats(program, self.goal.constraints[rows], self.budget):
            stated, duals = program.ids != IMPLIED, np.zeros(part.ranges.size)
            duals[program.ids[stated]] = solution.multipliers[stated]
            leaking, passing = duals.reshape(-1, 2)[space.units].T
            both = leaking + passing
            choice.weights[i, rows], self.batch.stores_tilts[i] = solution.weights, False
            choice.tilts[i] = np.where(both > 0, passing / both, choice.tilts[i])
            choice.pulls[i] = both * (1 - space.leaks) * np.abs(part.signs[space.units])
        return solution

    def _settle_exactly(self, i: int, guess: Solution | None) -> None:
        (_, target, part), network = self._node(i), self.goal.target.network
        found: ExactLeaf | Ratios | None = self._choice_if_exact(i)
        # The program lacks the noise of float32, and a curve's lines leave no exact ties.
        is_small = program_size(self.batch.space) <= MOST_FRACTIONS
        if is_small and not (found or network.float32 or network.curved.any()):
            found = solve_exactly(target, part, guess, self.budget)
        if isinstance(found, ExactLeaf):
            used, ids = np.flatnonzero(found.weights), np.flatnonzero(found.multipliers)
            self.builder.add("weights", self.numbers[i], target.row_ids[used], found.weights[used])
            self.builder.add("multipliers", self.numbers[i], ids, found.multipliers[ids])
            self.open[i] = False
        elif found and self.goal.is_met(found):
            raise Found(found)
        elif found and not self.undecided[i]:
            self._split_where_not_whole(i, found)

    def _split_where_not_whole(self, i: int, point: Ratios) -> None:
        numerators, denominator = point
        for j in self.goal.target.whole:
            if numerators[j] % denominator:
                self.fractional[i] = j, numerators[j] // denominator + 0.5

    def _choice_if_exact(self, i: int) -> ExactLeaf | None:
        """Most ties are plain ones, such as two outputs of zero, which floats get exactly."""
        goal, (rows, target, part) = self.goal, self._node(i)
        rough, shares = self.batch.multipliers()[i], self.batch.choice.weights[i, rows]
        if not np.isfinite(rough).all() or not shares.sum() > 0:
            return None
        weights, ranges = goal.whole_weights(rows, shares, self.scale), part.ranges[None]
        multipliers = np.zeros(ranges.shape, object)
        multipliers[0, self.batch.space.units] = goal.whole_multipliers(rough, self.scale)
        mix = target.functions(as_fractions(weights[None] @ target.rows, target.denominator))
        exact = Relaxation(
            target.network, target.boxes(ranges, exact=True), ranges, part.stored[None]
        )
        (ceiling,) = exact.ceilings(np.zeros(1, int), mix._replace(multipliers=multipliers))
        closed = ceiling < 0 or (ceiling == 0 and any(weights[target.strict]))
        return ExactLeaf(weights, multipliers.ravel()) if closed else None


def program_size(space: Space) -> int:
    """Every value of the network is written out as a function of the free inputs."""
    return space.free_inputs * sum(space.network.sizes)
