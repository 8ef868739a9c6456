"""Which variable to split: the one that should take the most off a node's ceiling."""

import torch
from torch import Tensor

from certify.kernel.substitution import LOWER, UPPER
from certify.search.network.bounds import SMALLEST_BOUND
from certify.search.network.multipliers import TINY, Choice, Objective, Trial

# With more inputs than this that can vary, halving one of them does not pay.
MOST_INPUTS = 12
# What halving an input is worth, as a share of the looseness that it is to blame for.
INPUT_WORTH = 0.9
# Ranks the units whose upper line is not in use.
FAINT = 1e-9


def choose_splits(
    objective: Objective, choice: Choice, trial: Trial, stalled: Tensor
) -> tuple[Tensor, Tensor]:
    """A variable and a cut for each node that has an undecided unit.

    A node is `stalled` if halving its inputs decides no more units, as where two units tie
    along a surface.
    """
    bounds, inputs, c = objective.bounds, objective.net.inputs, trial.coefficients
    # Splitting a unit removes its upper line, and with it that line's lift from the ceiling.
    # On a plateau the best choice uses no such line, and those around it show which ones matter.
    rising = torch.stack([*objective.tried, c]).clamp(min=0).mean(dim=0)
    gains = (rising + FAINT * c.abs()) * objective.lift
    gains = torch.where(bounds.undecided, gains.nan_to_num(0), -1)
    cuts = torch.zeros_like(gains)
    if bounds.spreads:
        # A unit is loose because its range is wide, and each input has its share in that range.
        looseness = (objective.losses(choice, trial) + c.abs() * objective.lift) / 2
        blame = torch.zeros_like(bounds.radius)
        for nodes, units, spread in bounds.spreads:
            shares = spread / (spread.sum(dim=1, keepdim=True) + TINY)
            blame.index_add_(0, nodes, shares * looseness[nodes, units, None])
        middle, box = bounds.middle.float().double(), bounds.ranges[:, :inputs]
        cuts[:, :inputs] = middle = torch.where(middle.abs() < SMALLEST_BOUND, 0, middle)
        useful = (box[..., LOWER] < middle) & (middle < box[..., UPPER]) & ~stalled[:, None]
        gains[:, :inputs] = torch.where(useful & (blame > 0), INPUT_WORTH * blame, -1)
    variables = gains.argmax(dim=1)
    return variables, cuts.gather(1, variables[:, None])[:, 0]
