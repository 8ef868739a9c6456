"""A batch of nodes: their bounds, and the best ceiling that gradient steps find for each."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from certify.kernel.floats import Floats, Mask
from certify.kernel.network.bends import FULL_TILT
from certify.kernel.network.ceilings import Relaxation
from certify.kernel.network.curves import Curve
from certify.kernel.network.slack import Slack
from certify.machine.budget import Budget
from certify.search.network.bounds import PADDING, Bounds, Spread
from certify.search.network.builder import ROOT, TreeBuilder
from certify.search.network.choices import Choice, Choosing, Trial
from certify.search.network.executions import noise_by_value
from certify.search.network.fitting import fitted_lines
from certify.search.network.goal import Goal
from certify.search.network.nodes import Nodes
from certify.search.network.objective import Relaxed
from certify.search.network.space import Space

# Gradient steps for a batch. Multipliers on signs take more than weights alone.
FEW_STEPS, MANY_STEPS = 4, 16
# A tree with more entries than this stores tilts, which are shorter than multipliers.
ENTRIES_IN_FORMAT_2 = 2**13
# New bounds at every node pay while all of them take fewer products than this.
PRODUCTS_TO_TIGHTEN = 2**26


@dataclass(eq=False)
class Search:
    """What all nodes of one tree share."""

    goal: Goal
    space: Space
    builder: TreeBuilder
    budget: Budget
    # Whether a tie has been met, which bounds in floats may be too coarse for.
    tied: bool = False

    def __post_init__(self) -> None:
        space = self.space
        later = len(space.units) - len(next(iter(space.live.values()), ()))
        affordable = later * space.passes.products <= PRODUCTS_TO_TIGHTEN
        self.tightens = space.by_inputs or len(space.split_inputs) > 0 or affordable
        self.at_root = Relaxed.of_root(space)


class Batch:
    """All its arrays are on the host, with a row for each node."""

    def __init__(self, search: Search, nodes: Nodes) -> None:
        self.search, self.goal, self.space = search, search.goal, search.space
        # The given nodes stay as they are, in case the batch is not finished.
        self.nodes = nodes = nodes._replace(ranges=nodes.ranges.copy(), stored=nodes.stored.copy())
        self.spreads: list[Spread] = []
        self.slack, space = self._tightened() if search.tightens else self._redrawn(), search.space
        noise = noise_by_value(self.slack.relaxation.intervals)
        units = nodes.ranges[:, len(space.split_inputs) :]
        self.relaxed = Relaxed.of(space, self.slack.relaxation.box, units, nodes.stored, noise)
        self.lines, self.undecided = self.relaxed.lines, self.relaxed.tiltable
        self._exact, quick = (
            Choosing(space, passes, self.relaxed, self.goal, nodes.cases, nodes.signs)
            for passes in (space.passes, space.passes.quick)
        )
        mostly_inputs = space.by_inputs and np.count_nonzero(nodes.signs) < len(nodes.signs)
        steps = FEW_STEPS if mostly_inputs and not self.goal.constraints.any() else MANY_STEPS
        best, rising = quick.improve(Choice(*map(quick.passes.put, nodes.choice)), steps)
        self.if_split = partial(quick.if_split, best)
        self.choice = Choice(*(quick.passes.backend.get(x).astype(float) for x in best))
        self.rising = quick.passes.backend.get(rising)
        # Which nodes store their tilts as such. The others have multipliers stand for them.
        is_large = search.builder.entries + self.undecided.sum() > ENTRIES_IN_FORMAT_2
        self.stores_tilts: Mask = np.full(len(nodes.numbers), is_large)
        if is_large:
            self.choice.tilts[...] = np.rint(self.choice.tilts * FULL_TILT) / FULL_TILT
        self.evaluate()

    def _tightened(self) -> Slack:
        nodes, space, search = self.nodes, self.space, self.search
        ranges, stored = space.expanded(nodes.ranges, nodes.stored)
        relaxation = Relaxation(space.network, ranges[:, : space.network.inputs], ranges, stored)
        bounds = Bounds(space, Slack(relaxation, 0), search.budget, exactly=search.tied)
        bounds.final = nodes.numbers == ROOT
        for bend, units in space.network.units.items():
            after_split = (nodes.last_split >= 0) & (nodes.last_split < units.start)
            # Choosing an input to split takes fresh bounds on every layer.
            bounds.tighten(bend, after_split | space.by_inputs | search.tied)
            bounds.redraw(bend, nodes.last_split)
        owners, ids = np.nonzero(bounds.changed.reshape(len(ranges), -1))
        search.builder.add("bounds", nodes.numbers[owners], ids, ranges[bounds.changed])
        nodes.ranges[...], nodes.stored[...] = ranges[:, space.columns], stored[:, space.units]
        self._record_lines(bounds.redrawn[:, space.units])
        self.spreads = bounds.spreads
        return bounds.slack

    def _redrawn(self) -> Slack:
        """Without new bounds, the root's sizes and noise serve every node."""
        nodes, space = self.nodes, self.space
        redrawn = (space.units == nodes.last_split[:, None]) & space.curved
        for bend in space.network.values_of(Curve):
            curve, span = space.network.bend(bend), space.spans[bend]
            assert isinstance(curve, Curve)
            ranges = nodes.ranges[:, span][redrawn[:, span]]
            nodes.stored[:, span][redrawn[:, span]] = fitted_lines(curve, ranges)
        self._record_lines(redrawn)
        return space.slack

    def _record_lines(self, redrawn: Mask) -> None:
        owners, units = np.nonzero(redrawn)
        if len(owners):
            ids = 4 * self.space.units[units, None] + np.arange(4)
            lines = self.nodes.stored[redrawn].ravel()
            self.search.builder.add(
                "lines", self.nodes.numbers[owners].repeat(4), ids.ravel(), lines
            )

    def evaluate(self) -> None:
        """What the choice leads to, in float64."""
        passes = self.space.passes
        trial = self._exact.trial(self._exact.descent(Choice(*map(passes.put, self.choice))))
        self.trial = Trial(*map(passes.backend.get, trial))

    def multipliers(self) -> Floats:
        """The choice as the checker takes it: nodes by live units by sides."""
        tilting = self.undecided & ~self.stores_tilts[:, None]
        falling = np.maximum(-self.trial.coefficients, 0) * tilting
        pulls = self.choice.pulls * self.nodes.signs / (1 - self.space.leaks)
        # Positive for a flatter line than the checker's, or above a cut; and else negative.
        first = falling * ((self.lines.floor == 1) - self.choice.tilts) + pulls
        return np.maximum(np.stack([first, -first], axis=2), 0)

    def fact_sizes(self) -> Floats:
        """What the filter charges for a multiplier of 1 on each live unit."""
        sizes = [self.slack.of_facts(bend)[:, live] for bend, live in self.space.live.items()]
        return np.hstack([self.slack.sizes(0)[:, :0], *sizes])

    def padding(self, multipliers: Floats) -> Floats:
        """How far below zero a ceiling must be for the checker's filter to see it."""
        of_units = self.slack.tolerance * np.vecdot(multipliers.sum(axis=2), self.fact_sizes())
        return PADDING * (self._slack_of_rows(self.choice.weights) + of_units)

    def steepness(self) -> Floats:
        """The most by which a ceiling moves if every weight and multiplier moves by 1."""
        of_rows = self._slack_of_rows(np.ones_like(self.choice.weights))
        return of_rows / self.slack.tolerance + 2 * self.fact_sizes().sum(axis=1)

    def _slack_of_rows(self, weights: Floats) -> Floats:
        terms = self.goal.target.functions(weights @ np.abs(self.goal.rows))
        return self.slack.of(np.arange(len(weights)) * self.search.tightens, terms)

    def losses(self) -> Floats:
        """By live unit: how much of the ceiling is due to its lines at the corner."""
        space, lines, z = self.space, self.lines, self.trial.values
        floor = np.where(
            self.undecided, space.leaks + (1 - space.leaks) * self.choice.tilts, lines.floor
        )
        coefficients, truth = self.trial.coefficients, np.maximum(z, space.leaks * z)
        for bend in space.network.values_of(Curve):
            span = space.spans[bend]
            truth[:, span] = space.network.bend(bend).forward(z[:, span])
        line = np.where(coefficients > 0, lines.lift + lines.roof * z, lines.base + floor * z)
        return np.maximum(coefficients * (line - truth), 0) * (self.undecided | space.curved)
