"""What is left to search once the whole box is bounded: the variables that can still change."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.bends import LOWER, UPPER, Lines, undecided
from certify.kernel.network.ceilings import Relaxation
from certify.kernel.network.slack import Slack
from certify.search.network.backend import Array
from certify.search.network.passes import Passes, Through

# With more inputs than this that can vary, halving one of them does not pay.
MOST_SPLIT_INPUTS = 12
# A network without biases is searched face by face, if its box has no more than this.
MOST_FACES = 128
# Picking out units costs more than it saves in a layer this small, or with this share undecided.
SMALL_LAYER, MOSTLY = 64, 0.6


@dataclass(eq=False)
class Space:
    """A node holds only its *columns*: the inputs that may be split, and then the *live* units.

    Every other unit keeps one sign all over the box, and so is a fixed slope.
    """

    passes: Passes
    whole: tuple[int, ...]
    # Of all variables, at the root: their ranges, and the lines of curves.
    ranges: Floats
    stored: Floats
    # By bend: which of its units are live, where they stand among all live ones, and its slopes.
    live: dict[int, Indices] = field(default_factory=dict)
    spans: dict[int, slice] = field(default_factory=dict)
    slopes: dict[int, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.network, self.box = self.passes.network, self.ranges[: self.passes.network.inputs]
        root = Relaxation(self.network, self.box[None], self.ranges[None], self.stored[None])
        self.slack = Slack(root, 0)
        free = np.flatnonzero(self.box[:, LOWER] < self.box[:, UPPER])
        self.by_inputs = 0 < len(free) <= MOST_SPLIT_INPUTS
        has_faces = self.network.is_homogeneous and len(free) <= MOST_FACES // 2
        self.split_inputs = free if self.by_inputs or has_faces else free[np.isin(free, self.whole)]
        self.free_inputs, self.units = len(free), free[:0]

    @staticmethod
    def bounded(passes: Passes, whole: tuple[int, ...], ranges: Floats, stored: Floats) -> "Space":
        """From a root whose bounds are all known."""
        space = Space(passes, whole, ranges, stored)
        for bend in passes.network.units:
            space.freeze(bend)
        return space

    def freeze(self, bend: int) -> None:
        """Once the root's bounds on a bend are final."""
        span = self.network.units[bend]
        open_ = undecided(self.ranges[span]) | self.network.curved[span]
        whole = len(open_) <= SMALL_LAYER or open_.mean() > MOSTLY
        self.live[bend] = live = np.flatnonzero(open_ | whole)
        self.spans[bend] = slice(len(self.units), len(self.units) + len(live))
        # As variables.
        self.units = np.append(self.units, span.start + live)
        if not whole:
            self.slopes[bend] = self.slack.relaxation.lines(bend).floor[0]

    @cached_property
    def columns(self) -> Indices:
        """As variables."""
        return np.append(self.split_inputs, self.units)

    @property
    def curved(self) -> Mask:
        return self.network.curved[self.units]

    @property
    def leaks(self) -> Floats:
        leaks = [getattr(self.network.bend(bend), "leak", 0.0) for bend in self.live]
        return np.repeat(np.array(leaks, float), [len(live) for live in self.live.values()])

    def lines(self, ranges: Floats, stored: Floats) -> Lines:
        """From those of the live units."""
        lines = np.empty((len(Lines._fields), *ranges.shape[:2]))
        for bend, span in self.spans.items():
            lines[:, :, span] = self.network.bend(bend).lines(
                ranges[:, span], stored[:, span], lines
            )
        return Lines(*lines)

    def expanded(self, columns: Floats, stored: Floats) -> tuple[Floats, Floats]:
        """From what nodes hold to the ranges and the stored lines of all variables."""
        ranges, lines = (
            np.repeat(x[None], len(columns), axis=0) for x in (self.ranges, self.stored)
        )
        ranges[:, self.columns], lines[:, self.units] = columns, stored
        return ranges, lines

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
