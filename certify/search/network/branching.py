"""Branch and bound: ends with a winning input or with a whole tree."""

import itertools
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from certify.kernel.arrays import MAX_INTEGERS
from certify.kernel.floats import Floats
from certify.kernel.integers import Ratios
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import LOWER, UPPER
from certify.kernel.network.tree import Tree
from certify.machine.budget import Budget, OutOfTime
from certify.machine.children import SolveFailed
from certify.search.network.ascent import FIRST_STEP, Climber
from certify.search.network.batch import Batch, Search
from certify.search.network.builder import TreeBuilder
from certify.search.network.goal import Goal
from certify.search.network.leaves import MOST_FRACTIONS, Closing, Found, program_size
from certify.search.network.nodes import Frontier, Nodes, first_nodes, on_faces
from certify.search.network.root import Root, Unprovable
from certify.search.network.space import Space
from certify.search.network.splitting import NO_COLUMN, choose_splits

# Half of what all the trees of a certificate may hold.
MOST_ENTRIES = MAX_INTEGERS // 2
# No tree through more undecided units than this would ever be finished.
MOST_UNDECIDED = 2**15
# Once there is a tie, a node with no more undecided units than this splits no input.
UNITS_NEAR_A_TIE = 16
LEAST_SHARE, FIRST_CLIMB = 512, 8
# Narrower nodes get no larger batches, which would only leave more open nodes to send around.
LEAST_WIDTH = 512
LARGEST_START = 2.0**100
TOO_CLOSE = "it is too close to call through a curve, whose lines stay about 1e-5 clear of it"


class WithinRounding(Unprovable):
    def __init__(self, point: Floats) -> None:
        super().__init__(
            "within rounding: rounding may let it hold, but no input was found where it does"
        )
        self.point = point

    def __reduce__(self) -> tuple[type, tuple[Floats]]:
        return WithinRounding, (self.point,)


@dataclass(eq=False)
class Growth:
    """A tree that is not finished, or a share of its open nodes. It can be sent to any process."""

    # The root's ranges and stored lines.
    ranges: Floats
    stored: Floats
    builder: TreeBuilder
    frontier: Frontier
    tied: bool = False
    # How many nodes the last search got through.
    pace: int = 0
    # How often it has been shared out.
    rounds: int = 0

    @staticmethod
    def begun(goal: Goal, root: Root) -> "Growth":
        builder, space = TreeBuilder(), root.space
        root.record(builder)
        nodes = first_nodes(goal, space, builder)
        if _ties_at_zero(goal, space):
            nodes = on_faces(nodes, space, builder)
        return Growth(space.ranges, space.stored, builder, Frontier(nodes))

    @property
    def closed_share(self) -> float:
        """Of the box, if every split halves it."""
        return max(0.0, 1 - sum(float(part.shares.sum()) for part in self.frontier.parts))

    def tree(self) -> Tree:
        return self.builder.tree(self.frontier.numbers)[0]

    def shares(self, count: int) -> list["Growth"]:
        """Hands out its next nodes, in turn. Each share has enough to last for a search."""
        self.rounds += 1
        nodes = self.frontier.pop(count * max(LEAST_SHARE, self.pace))
        parts = [Frontier(nodes.select(slice(i, None, count))) for i in range(count)]
        return [replace(self, builder=self.builder.going_on(), frontier=x) for x in parts if x]

    def take_back(self, share: "Growth") -> None:
        renumbered = self.builder.absorb(share.builder)
        for nodes in share.frontier.parts:
            self.frontier.push(nodes._replace(numbers=renumbered(nodes.numbers)))
        self.tied, self.pace = self.tied or share.tied, share.pace


def grow(
    goal: Goal,
    growth: Growth,
    budget: Budget,
    *,
    most_nodes: float = math.inf,
    seconds: float = math.inf,
) -> Ratios | None:
    """Until the tree is whole, a limit is reached, or an input is found, which it returns."""
    space = Space.bounded(goal.passes, goal.target.whole, growth.ranges, growth.stored)
    search = Search(goal, space, growth.builder, budget, growth.tied)
    climber = Climber(goal, budget)
    started, growth.pace = time.monotonic(), 0
    size = largest = _batch_size(search)
    is_noisy = space.network.float32 or bool(space.network.values_of(Round))
    for batches in itertools.count(1):
        if not growth.frontier or growth.pace >= most_nodes:
            break
        if growth.builder.entries > MOST_ENTRIES:
            raise Unprovable(f"its tree outgrew {growth.builder.nodes:,} nodes")
        nodes, search.builder = growth.frontier.pop(size), growth.builder.going_on()
        try:
            budget.check()
            closing = Closing(Batch(search, nodes), climber)
            closing.close_leaves()
            if closing.open.any():
                # Ever more rarely, so that it costs little.
                if batches >= FIRST_CLIMB and batches.bit_count() == 1:
                    _climb_from_corners(closing)
                if is_noisy and climber.noise_can_win(climber.best):
                    raise WithinRounding(climber.best)
                growth.frontier.push(_halves(closing))
        except Found as found:
            return found.point
        except Exception as error:
            # No node is lost to whoever goes on, such as the CPU after a GPU has failed.
            growth.frontier.push(nodes)
            if isinstance(error, OutOfTime):
                break
            raise
        growth.builder.absorb(search.builder)
        growth.tied, growth.pace = search.tied, growth.pace + len(nodes.numbers)
        if (spent := time.monotonic() - started) >= seconds:
            break
        # The last batch is cut to fit, so that the shares of a tree end together.
        fitting = growth.pace * (seconds - spent) / spent if spent else largest
        size = int(np.clip(fitting, max(2, largest // 8), largest))
    return None


def _ties_at_zero(goal: Goal, space: Space) -> bool:
    target, (lower, upper) = goal.target, space.box.T
    holds_zero = (lower <= 0).all() and (upper >= 0).all()
    can_peel = len(space.split_inputs) == space.free_inputs > 0
    return target.survives_scaling and holds_zero and can_peel and not target.rows[:, -1].all()


def _climb_from_corners(closing: Closing) -> None:
    trial, climber = closing.batch.trial, closing.climber
    highest = np.argsort(-trial.ceiling)[: climber.starts - 1]
    if point := climber.climb(np.vstack([climber.best, trial.corner[highest]]), FIRST_STEP / 8):
        raise Found(point)


def _batch_size(search: Search) -> int:
    """Small enough for the cache, and for the time limit to be looked at often."""
    passes, space = search.goal.passes, search.space
    cells = 4 * passes.backend.cells
    width = max(LEAST_WIDTH, space.network.variables + len(search.goal.rows))
    passes_a_node = len(space.units) if search.tightens else 32
    return max(2, min(max(32, cells // width), cells**2 // (1 + passes.products * passes_a_node)))


def _halves(closing: Closing) -> Nodes:
    """Of the open nodes, with the likeliest to hold a winning input last."""
    batch, nodes, space = closing.batch, closing.batch.nodes, closing.batch.space
    if closing.undecided.max() > MOST_UNDECIDED:
        raise Unprovable(
            f"{closing.undecided.max():,} units can change sign, too many for a search"
        )
    # Once halving inputs has stopped deciding units, it is over. A tie is a sign that it will.
    inputs = len(space.split_inputs)
    afresh = ((closing.undecided < nodes.undecided) | space.curved.any()) & (
        nodes.stalled <= 2 * inputs
    )
    stalled = np.where(afresh, 0, nodes.stalled + 1 + closing.tied * inputs)
    few_left = closing.search.tied & (closing.undecided <= UNITS_NEAR_A_TIE)
    columns, cuts = choose_splits(batch, (stalled > 2 * inputs) | few_left)
    for i, (variable, value) in closing.fractional.items():
        columns[i], cuts[i] = space.split_inputs.searchsorted(variable), math.floor(value)
    parents = np.flatnonzero(closing.open)
    if (stuck := parents[columns[parents] == NO_COLUMN]).size:
        raise _stuck(batch, batch.trial.corner[stuck[0]])
    parents = parents[batch.trial.ceiling[parents].argsort()]
    halves = nodes._replace(
        shares=nodes.shares / 2,
        last_split=space.columns[columns],
        undecided=closing.undecided,
        stalled=stalled,
        # They are only where the next steps start, and nodes are sent between processes.
        **{
            k: x.clip(max=LARGEST_START).astype(np.float32)
            for k, x in batch.choice._asdict().items()
        },
    ).select(parents.repeat(2))
    columns, cuts, lower_half = columns[parents], cuts[parents], 2 * np.arange(len(parents))
    on_unit, is_whole = columns >= inputs, np.isin(space.columns[columns], space.whole)
    for half, end, sign in ((lower_half, UPPER, -1), (lower_half + 1, LOWER, 1)):
        halves.ranges[half, columns, end] = cuts + (is_whole & (end == LOWER))
        halves.signs[half[on_unit], columns[on_unit] - inputs] = sign
        halves.pulls[half[on_unit], columns[on_unit] - inputs] = 0
    numbers = closing.builder.split(nodes.numbers[parents], space.columns[columns], cuts)
    return halves._replace(numbers=numbers)


def _stuck(batch: Batch, corner: Floats) -> Exception:
    if batch.relaxed.noise:
        return WithinRounding(corner)
    if batch.space.curved.any():
        return Unprovable(TOO_CLOSE)
    if program_size(batch.space) > MOST_FRACTIONS:
        return Unprovable("it is too close to call in floats, and too large for rationals")
    return SolveFailed("the rationals gave an input that does not win")
