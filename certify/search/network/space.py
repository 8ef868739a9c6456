"""What is left to search once the whole box is bounded: the variables that can still change."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.network.bends import LOWER, UPPER, Lines, undecided
from certify.search.network.backend import Array
from certify.search.network.passes import Passes, Through

# With more inputs than this that can vary, halving one of them does not pay.
MOST_SPLIT_INPUTS = 12
# Picking out units costs more than it saves in a layer this small, or with this share undecided.
SMALL_LAYER, MOSTLY = 64, 0.6


@dataclass(eq=False)
class Space:
    """A node holds only its *columns*: the inputs that may be split, and then the *live* units.

    Every other unit keeps one sign all over the box, and so is a fixed slope.
    """

    passes: Passes
    box: Floats
    # Of all variables, at the root.
    ranges: Floats
    # By bend: which of its units are live, where they stand among all live ones, and its slopes.
    live: dict[int, Indices] = field(default_factory=dict)
    spans: dict[int, slice] = field(default_factory=dict)
    slopes: dict[int, Floats] = field(default_factory=dict)

    def freeze(self, bend: int, lines: Lines) -> None:
        """Once the root's bounds on a bend are final."""
        open_ = undecided(self.ranges[self.passes.network.units[bend]])
        whole = len(open_) <= SMALL_LAYER or open_.mean() > MOSTLY
        start, self.live[bend] = self.live_count, np.flatnonzero(open_ | whole)
        self.spans[bend] = slice(start, start + len(self.live[bend]))
        if not whole:
            self.slopes[bend] = lines.floor[0]

    @property
    def live_count(self) -> int:
        return sum(map(len, self.live.values()))

    @cached_property
    def split_inputs(self) -> Indices:
        free = np.flatnonzero(self.box[:, LOWER] < self.box[:, UPPER])
        return free if len(free) <= MOST_SPLIT_INPUTS else free[:0]

    @property
    def units(self) -> Indices:
        """The live ones, as variables."""
        spans = self.passes.network.units
        parts = [spans[bend].start + live for bend, live in self.live.items()]
        return np.concatenate([np.zeros(0, np.int64), *parts])

    @cached_property
    def columns(self) -> Indices:
        """As variables."""
        return np.append(self.split_inputs, self.units)

    @property
    def leaks(self) -> Floats:
        """Of the live units."""
        leaks = [self.passes.network.bend(bend).leak for bend in self.live]
        return np.repeat(np.array(leaks, float), [len(live) for live in self.live.values()])

    def expanded(self, columns: Floats) -> Floats:
        """From the ranges that nodes hold to those of all variables."""
        ranges = np.repeat(self.ranges[None], len(columns), axis=0)
        ranges[:, self.columns] = columns
        return ranges

    def on_live_units(self, passes: Passes, through: Through) -> Through:
        """A way through whole bends, from one through their live units."""
        slopes = {bend: passes.put(slopes) for bend, slopes in self.slopes.items()}
        live = {bend: passes.backend.put(self.live[bend]) for bend in slopes}

        def whole(bend: int, batch: Array) -> Array:
            if bend not in slopes:
                return through(bend, batch)
            result = batch * slopes[bend]
            result[:, live[bend]] = through(bend, batch[:, live[bend]])
            return result

        return whole
