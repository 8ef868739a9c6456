"""Branch and bound: ends with a winning input or with a whole tree."""

import math
from collections.abc import Callable

import numpy as np

from certify.kernel.arrays import MAX_INTEGERS
from certify.kernel.integers import Ratios
from certify.kernel.network.bends import LOWER, UPPER
from certify.kernel.network.tree import Tree
from certify.machine.budget import Budget
from certify.search.children import SolveFailed
from certify.search.network.batch import Batch
from certify.search.network.builder import TreeBuilder
from certify.search.network.goal import Goal
from certify.search.network.leaves import Closing, Found
from certify.search.network.nodes import Frontier, Nodes, root
from certify.search.network.space import Space
from certify.search.network.splitting import choose_splits

# Half of what all the trees of a certificate may hold.
MOST_ENTRIES = MAX_INTEGERS // 2


def branch(
    goal: Goal,
    space: Space,
    budget: Budget,
    *,
    most_nodes: float = math.inf,
    closed: Callable[[float], None] = lambda share: None,
) -> Ratios | Tree:
    """`closed` hears how much of the box is done, as that grows."""
    builder, share = TreeBuilder(), 0.0
    frontier = Frontier(root(space, len(goal.rows)), _batch_size(goal))
    while frontier:
        budget.check()
        if builder.nodes > most_nodes or builder.entries > MOST_ENTRIES:
            raise SolveFailed(f"its tree outgrew {builder.nodes:,} nodes, {share:.1%} of the box")
        batch = Batch(goal, space, frontier.pop(), builder)
        closing = Closing(batch, builder, budget)
        try:
            closing.close_leaves()
        except Found as found:
            return found.point
        closed(share := share + float(batch.nodes.shares[~closing.open].sum()))
        if closing.open.any():
            frontier.push(_halves(closing))
    return builder.tree()


def _batch_size(goal: Goal) -> int:
    """Small enough for the cache, and for the time limit to be looked at often."""
    cells, width = 4 * goal.passes.backend.cells, goal.target.network.variables + len(goal.rows)
    return max(2, min(cells // width, cells**2 // (1 + goal.passes.products * width)))


def _halves(closing: Closing) -> Nodes:
    """Of the open nodes, with the likeliest to hold a winning input last."""
    batch, nodes, space = closing.batch, closing.batch.nodes, closing.batch.space
    # Once halving inputs has stopped deciding units, it is over. A tie is a sign that it will.
    inputs = len(space.split_inputs)
    afresh = (closing.undecided < nodes.undecided) & (nodes.stalled <= 2 * inputs)
    stalled = np.where(afresh, 0, nodes.stalled + 1 + closing.tied * inputs)
    columns, cuts = choose_splits(batch, stalled > 2 * inputs)
    parents = np.flatnonzero(closing.open)
    parents = parents[batch.trial.ceiling[parents].argsort()]
    halves = nodes._replace(
        shares=nodes.shares / 2,
        last_split=space.columns[columns],
        undecided=closing.undecided,
        stalled=stalled,
        **batch.choice._asdict(),
    ).select(parents.repeat(2))
    columns, cuts, lower_half = columns[parents], cuts[parents], 2 * np.arange(len(parents))
    on_unit = columns >= inputs
    for half, end, sign in ((lower_half, UPPER, -1), (lower_half + 1, LOWER, 1)):
        halves.ranges[half, columns, end] = cuts
        halves.signs[half[on_unit], columns[on_unit] - inputs] = sign
    numbers = closing.builder.split(nodes.numbers[parents], space.columns[columns], cuts)
    return halves._replace(numbers=numbers)
