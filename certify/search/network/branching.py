"""Branch and bound: ends with a winning input or with a whole tree."""

import math
from collections.abc import Callable

import numpy as np

from certify.kernel.arrays import MAX_INTEGERS
from certify.kernel.floats import Floats
from certify.kernel.integers import Ratios
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import LOWER, UPPER
from certify.kernel.network.tree import Tree
from certify.machine.budget import Budget
from certify.search.children import SolveFailed
from certify.search.network.ascent import FIRST_STEP, Climber
from certify.search.network.batch import Batch, Search
from certify.search.network.builder import TreeBuilder
from certify.search.network.goal import Goal
from certify.search.network.leaves import Closing, Found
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
TOO_CLOSE = "it is too close to call through a curve, whose lines stay about 1e-5 clear of it"


class WithinRounding(Unprovable):
    def __init__(self, point: Floats) -> None:
        super().__init__(
            "within rounding: rounding may let it hold, but no input was found where it does"
        )
        self.point = point


def branch(
    goal: Goal,
    root: Root,
    budget: Budget,
    *,
    most_nodes: float = math.inf,
    closed: Callable[[float], None] = lambda share: None,
) -> Ratios | Tree:
    """`closed` hears how much of the box is done, as that grows."""
    builder, share, batches = TreeBuilder(), 0.0, 0
    root.record(builder)
    search, climber = Search(goal, root.space, builder, budget), Climber(goal, budget)
    nodes = first_nodes(goal, root.space, builder)
    if _ties_at_zero(goal, root.space):
        nodes = on_faces(nodes, root.space, builder)
    frontier = Frontier(nodes, _batch_size(search))
    is_noisy = root.space.network.float32 or bool(root.space.network.values_of(Round))
    most_nodes += builder.nodes - 1
    while frontier:
        budget.check()
        if builder.nodes > most_nodes or builder.entries > MOST_ENTRIES:
            raise SolveFailed(f"its tree outgrew {builder.nodes:,} nodes, {share:.1%} of the box")
        closing, batches = Closing(Batch(search, frontier.pop()), climber), batches + 1
        try:
            closing.close_leaves()
        except Found as found:
            return found.point
        closed(share := share + float(closing.batch.nodes.shares[~closing.open].sum()))
        if not closing.open.any():
            continue
        # Ever more rarely, so that it costs little.
        if batches >= 8 and batches.bit_count() == 1 and (point := _climb_from_corners(closing)):
            return point
        if is_noisy and climber.noise_can_win(climber.best):
            raise WithinRounding(climber.best)
        frontier.push(_halves(closing))
    return builder.tree()


def _ties_at_zero(goal: Goal, space: Space) -> bool:
    target, (lower, upper) = goal.target, space.box.T
    holds_zero = (lower <= 0).all() and (upper >= 0).all()
    can_peel = len(space.split_inputs) == space.free_inputs > 0
    return target.survives_scaling and holds_zero and can_peel and not target.rows[:, -1].all()


def _climb_from_corners(closing: Closing) -> Ratios | None:
    trial, climber = closing.batch.trial, closing.climber
    highest = np.argsort(-trial.ceiling)[: climber.starts - 1]
    return climber.climb(np.vstack([climber.best, trial.corner[highest]]), FIRST_STEP / 8)


def _batch_size(search: Search) -> int:
    """Small enough for the cache, and for the time limit to be looked at often."""
    passes, space = search.goal.passes, search.space
    cells, width = 4 * passes.backend.cells, space.network.variables + len(search.goal.rows)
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
        **batch.choice._asdict(),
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
    return SolveFailed("the rationals gave an input that does not win")
