"""Inputs that a model can be given: in float32, whole where they must be, and on its grid."""

import itertools
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import integers
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import LOWER, UPPER
from certify.kernel.network.graph import INPUT, Network
from certify.search.network.goal import Goal

FEW_INPUTS, FLAT_EVERY = 16, 4


class Candidates:
    def __init__(self, goal: Goal) -> None:
        self.goal, self.target, self.whole = goal, goal.target, list(goal.target.whole)
        self.lower, self.upper = self.target.box.T.copy()
        self._keep_inside_exact_ends()
        first = self.target.network.steps[0] if self.target.network.steps else None
        rounding = first.operator if first and first.reads == (INPUT,) else None
        self.grid = rounding.step if isinstance(rounding, Round) else None
        if self.grid:
            self._keep_to_what_the_grid_holds()

    def _keep_inside_exact_ends(self) -> None:
        """A decimal end lies just inside the float one."""
        if self.target.exact_box:
            (exact, p), (outer, q) = self.target.exact_box, integers(self.target.box)
            rounded = outer * p != exact * q
            self.lower[rounded[:, LOWER]] = np.nextafter(self.lower, np.inf)[rounded[:, LOWER]]
            self.upper[rounded[:, UPPER]] = np.nextafter(self.upper, -np.inf)[rounded[:, UPPER]]

    def _keep_to_what_the_grid_holds(self) -> None:
        """Beyond the ends of a rounding's clip lies nothing new, and nothing an int8 holds."""
        network, ends = (
            self.target.network,
            np.full((2, len(self.lower)), [[-(2.0**100)], [2.0**100]]),
        )
        clip = itertools.takewhile(lambda step: not step.rounds, network.steps[1:])
        steps = (network.steps[0], *clip)
        if all(step.reads == (k,) and step.size == ends.shape[1] for k, step in enumerate(steps)):
            least, most = Network(network.inputs, steps).features(ends)
            overlap = (least <= self.upper) & (self.lower <= most) & (least < most)
            self.lower = np.where(overlap, np.maximum(self.lower, least), self.lower)
            self.upper = np.where(overlap, np.minimum(self.upper, most), self.upper)

    @cached_property
    def _one_hot_groups(self) -> list[Indices]:
        """Whole inputs from 0 to 1 of which some row says that they sum to at least 1."""
        on_inputs = self.target.rows[self.goal.constraints, self.target.network.sizes[-1] :]
        groups = {
            tuple(members)
            for row in on_inputs
            if row[-1] < 0 and (row[members := np.flatnonzero(row[:-1])] == -row[-1]).all()
        }
        binary = set(np.flatnonzero((self.lower >= 0) & (self.upper <= 1))) & set(self.whole)
        return [np.array(group) for group in sorted(groups) if group and binary.issuperset(group)]

    def whole_where_needed(self, points: Floats) -> Floats:
        if not self.whole:
            return points
        near = points.copy()
        near[:, self.whole] = np.rint(points[:, self.whole])
        for group in self._one_hot_groups:
            chosen = np.argmax(points[:, group] + self.upper[group], axis=1)
            near[:, group] = np.arange(len(group)) == chosen[:, None]
        return near.clip(self.lower, self.upper)

    def near(self, points: Floats) -> Floats:
        """An entry stays in float64 if its interval holds no float32."""
        points = self.whole_where_needed(points.clip(self.lower, self.upper))
        if self.grid:
            on_grid = np.rint(points / self.grid) * self.grid
            points = np.where((self.lower <= on_grid) & (on_grid <= self.upper), on_grid, points)
        near = points.astype(np.float32)
        near = np.where(near < self.lower, np.nextafter(near, np.inf), near)
        near = np.where(near > self.upper, np.nextafter(near, -np.inf), near)
        return np.where(near < self.lower, points, near)

    def samples(self, count: int, seed: int) -> Floats:
        """The same on every run. They are drawn ever more often on the box's faces."""
        uniform = np.random.default_rng(seed).uniform(-0.5, 0.5, (count, len(self.lower)))
        shares = np.clip(0.5 + uniform * np.geomspace(0.5, 8, count)[:, None], 0, 1)
        # Noise is far from a blank picture or from silence, so a few have all entries alike.
        if len(self.lower) > FEW_INPUTS:
            shares[::FLAT_EVERY] = 0.5 + uniform[::FLAT_EVERY, :1]
        shares[:, self.whole] = 0.5 + uniform[:, self.whole]
        return self.whole_where_needed(self.lower * (1 - shares) + self.upper * shares)
