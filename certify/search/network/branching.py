"""Branch and bound: ends with a winning input or with a whole tree."""

import math
from collections.abc import Callable

import torch

from certify.kernel.arrays import MAX_INTEGERS
from certify.kernel.integers import Ratios
from certify.kernel.substitution import LOWER, UPPER
from certify.kernel.tree import Tree
from certify.machine.budget import Budget
from certify.search.children import SolveFailed
from certify.search.network.builder import TreeBuilder
from certify.search.network.goal import Goal
from certify.search.network.leaves import Batch, Found
from certify.search.network.nodes import Frontier, Nodes, root
from certify.search.network.splitting import MOST_INPUTS, choose_splits
from certify.search.network.tensors import on_host

# Half of what all the trees of a certificate may hold.
MOST_ENTRIES = MAX_INTEGERS // 2


def branch(
    goal: Goal,
    budget: Budget,
    *,
    most_nodes: float = math.inf,
    closed: Callable[[float], None] = lambda share: None,
) -> Ratios | Tree:
    """`closed` hears how much of the box is done, as that grows."""
    builder, frontier, share = TreeBuilder(), Frontier(root(goal), _batch_size(goal)), 0.0
    free_inputs = int((goal.net.lower < goal.net.upper).sum())
    while frontier:
        budget.check()
        if builder.nodes > most_nodes or builder.entries > MOST_ENTRIES:
            raise SolveFailed(f"its tree outgrew {builder.nodes:,} nodes, {share:.1%} of the box")
        batch = Batch(goal, frontier.pop(), builder, budget, by_inputs=free_inputs <= MOST_INPUTS)
        try:
            batch.close_leaves()
        except Found as found:
            return found.point
        closed(share := share + float(batch.nodes.shares[~batch.open].sum()))
        if batch.open.any():
            frontier.push(_halves(batch, patience=2 * free_inputs))
    return builder.tree()


def _batch_size(goal: Goal) -> int:
    """Small enough for the cache, and for the time limit to be looked at often."""
    net = goal.net
    cells, products = (2**17, 2**34) if net.device.type == "cpu" else (2**23, 2**40)
    width = net.network.variables + len(goal.rows)
    return max(2, min(cells // width, products // (1 + net.weight_count * width)))


def _halves(batch: Batch, patience: int) -> Nodes:
    """Of the open nodes, with the likeliest to hold a winning input last."""
    nodes, net = batch.nodes, batch.goal.net
    # Once halving inputs has stopped deciding units, it is over. A tie is a sign that it will.
    afresh = (batch.undecided < nodes.undecided) & (nodes.stalled <= patience)
    stalled = torch.where(afresh, 0, nodes.stalled + torch.where(batch.tied, 1 + patience // 2, 1))
    variables, cuts = choose_splits(batch.objective, batch.choice, batch.trial, stalled > patience)
    (parents,) = batch.open.nonzero(as_tuple=True)
    parents = parents[batch.trial.ceiling[parents].argsort()]
    halves = nodes._replace(
        shares=nodes.shares / 2,
        stale=variables + 1,
        undecided=batch.undecided,
        stalled=stalled,
        **batch.choice._asdict(),
    ).select(parents.repeat_interleave(2))
    variables, cuts = variables[parents], cuts[parents]
    lower_half = 2 * torch.arange(len(parents), device=net.device)
    for half, end, sign in ((lower_half, UPPER, -1), (lower_half + 1, LOWER, 1)):
        halves.ranges[half, variables, end] = cuts
        halves.signs[half, variables] = sign * (variables >= net.inputs).to(cuts.dtype)
    numbers = batch.builder.split(*map(on_host, (nodes.numbers[parents], variables, cuts)))
    return halves._replace(numbers=torch.from_numpy(numbers).to(net.device))
