"""Which variable to split: the one that should take the most off a node's ceiling."""

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.bends import LOWER, UPPER
from certify.search.network.batch import Batch
from certify.search.network.bounds import SMALLEST_BOUND

# What halving an input is worth, as a share of the looseness that it is to blame for.
INPUT_WORTH = 0.9
# Ranks the units whose upper line is not in use.
FAINT = 1e-9


def choose_splits(batch: Batch, stalled: Mask) -> tuple[Indices, Floats]:
    """A column and a cut for each node that has an undecided unit.

    A node is `stalled` if halving its inputs decides no more units, as where two units tie
    along a surface.
    """
    # Splitting a unit removes its upper line, and with it that line's lift from the ceiling.
    # On a plateau the best choice uses no such line, and those around it show which ones matter.
    of_units = (batch.rising + FAINT * np.abs(batch.trial.coefficients)) * batch.lines.lift
    of_units = np.where(batch.undecided, np.nan_to_num(of_units), -1)
    box = batch.nodes.ranges[:, : len(batch.space.split_inputs)]
    middle = box.mean(axis=2).astype(np.float32).astype(float)
    middle[np.abs(middle) < SMALLEST_BOUND] = 0
    blame = _blame(batch)
    useful = (box[..., LOWER] < middle) & (middle < box[..., UPPER]) & ~stalled[:, None]
    of_inputs = np.where(useful & (blame > 0), INPUT_WORTH * blame, -1)
    columns = np.hstack([of_inputs, of_units]).argmax(axis=1)
    cuts = np.hstack([middle, np.zeros_like(of_units)])
    return columns, cuts[np.arange(len(columns)), columns]


def _blame(batch: Batch) -> Floats:
    """A unit is loose because its range is wide, and each input has its share in that range."""
    looseness = (batch.losses() + np.abs(batch.trial.coefficients) * batch.lines.lift) / 2
    blame, live = np.zeros((len(looseness), len(batch.space.split_inputs))), batch.space.units
    for nodes, units, by_input in batch.bounds.spreads:
        shares = np.nan_to_num(by_input / by_input.sum(axis=1, keepdims=True))
        np.add.at(blame, nodes, shares * looseness[nodes, live.searchsorted(units), None])
    return blame
