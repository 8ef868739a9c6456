"""A batch of nodes: their bounds, and the best ceiling that gradient steps find for each."""

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.network.bends import Lines, undecided
from certify.search.network.bounds import PADDING, Bounds
from certify.search.network.builder import ROOT, TreeBuilder
from certify.search.network.goal import Goal
from certify.search.network.nodes import Nodes
from certify.search.network.objective import Choice, Objective, Relaxed, Trial
from certify.search.network.space import Space

# Gradient steps for a batch. Multipliers on signs take more than weights alone.
FEW_STEPS, MANY_STEPS = 4, 24


class Batch:
    """All its arrays are on the host, with a row for each node."""

    def __init__(self, goal: Goal, space: Space, nodes: Nodes, builder: TreeBuilder) -> None:
        self.goal, self.space, self.nodes = goal, space, nodes
        self.bounds, by_inputs = self._tightened(builder), len(space.split_inputs) > 0
        relaxation, live = self.bounds.relaxation, space.live.items()
        lines = [[x[:, units] for x in relaxation.lines(bend)] for bend, units in live]
        self.lines = Lines(*(self._side_by_side([x[i] for x in lines]) for i in range(3)))
        self.undecided = undecided(nodes.ranges[:, len(space.split_inputs) :])
        relaxed = Relaxed(self.bounds.box, self.lines, self.undecided, nodes.signs)
        self._objective = Objective(space, space.passes, relaxed, goal.rows)
        quick = space.passes.quick
        mostly_inputs = by_inputs and np.count_nonzero(nodes.signs) < len(nodes.signs)
        best, rising = Objective(space, quick, relaxed, goal.rows).improve(
            Choice(*map(quick.put, nodes.choice)), FEW_STEPS if mostly_inputs else MANY_STEPS
        )
        self.choice = Choice(*(quick.backend.get(x).astype(float) for x in best))
        self.rising = quick.backend.get(rising)
        self.evaluate()

    def _tightened(self, builder: TreeBuilder) -> Bounds:
        nodes, space = self.nodes, self.space
        bounds = Bounds(space, space.expanded(nodes.ranges))
        for bend, units in space.passes.network.units.items():
            # Choosing an input to split takes fresh bounds on every layer.
            after_split = (nodes.last_split >= 0) & (nodes.last_split < units.start)
            bounds.tighten(bend, after_split | (len(space.split_inputs) > 0))
        inputs, is_root = len(space.box), nodes.numbers == ROOT
        bounds.changed[is_root, inputs:] = np.isfinite(bounds.ranges[is_root, inputs:])
        owners, variables, ends = np.nonzero(bounds.changed)
        values = bounds.ranges[owners, variables, ends].astype(np.float32)
        builder.bounds.add(nodes.numbers[owners], 2 * variables + ends, values)
        nodes.ranges[...] = bounds.ranges[:, space.columns]
        return bounds

    def _side_by_side(self, parts: list[Floats]) -> Floats:
        return np.hstack([np.zeros((len(self.nodes.numbers), 0)), *parts])

    def evaluate(self) -> None:
        """What the choice leads to, in float64."""
        passes = self.space.passes
        trial = self._objective.evaluate(Choice(*map(passes.put, self.choice)))
        self.trial = Trial(*map(passes.backend.get, trial))

    def multipliers(self) -> Floats:
        """The choice as the checker takes it: nodes by live units by LEAKING or PASSING."""
        falling = np.maximum(-self.trial.coefficients, 0) * self.undecided
        pulls = self.choice.pulls * self.nodes.signs / (1 - self.space.leaks)
        # Positive for a flatter line than the checker's or an active unit, and else negative.
        leaking = falling * ((self.lines.floor == 1) - self.choice.tilts) + pulls
        return np.maximum(np.stack([leaking, -leaking], axis=2), 0)

    def unit_sizes(self) -> Floats:
        """What the filter charges for a multiplier of 1 on each live unit."""
        slack, live = self.bounds.slack, self.space.live.items()
        return self._side_by_side([(slack.sizes(k) + slack.of_units(k))[:, x] for k, x in live])

    def padding(self, multipliers: Floats) -> Floats:
        """How far below zero a ceiling must be for the checker's filter to see it."""
        slack, terms = self.bounds.slack, self.choice.weights @ np.abs(self.goal.rows)
        of_rows = slack.of(np.arange(len(terms)), self.goal.target.functions(terms))
        of_units = slack.tolerance * np.vecdot(multipliers.sum(axis=2), self.unit_sizes())
        return PADDING * (of_rows + of_units)

    def losses(self) -> Floats:
        """By live unit: how much of the ceiling is due to its lines at the corner."""
        z, coefficients, leaks = self.trial.values, self.trial.coefficients, self.space.leaks
        lower_line = (leaks + (1 - leaks) * self.choice.tilts) * z
        line = np.where(coefficients > 0, self.lines.lift + self.lines.roof * z, lower_line)
        return np.maximum(coefficients * (line - np.maximum(z, leaks * z)), 0) * self.undecided
