"""Which variable to split: the one that should take the most off a node's ceiling."""

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.bends import LOWER, UPPER
from certify.search.network.batch import Batch
from certify.search.network.fitting import CLEARANCE, rounded

# What halving an input is worth, as a share of the looseness that it is to blame for.
INPUT_WORTH = 0.9
# Where rows cancel, a ceiling shows no looseness. That of the choices around it counts this much.
PLATEAU_WORTH = 3
# Ranks the units whose upper line is not in use.
FAINT = 1e-9
# Lines that are this close to a curve cannot be bettered.
CLOSEST = 3 * CLEARANCE
NO_COLUMN = -1
# How many units are tried out for each node.
TRIED = 6


def choose_splits(batch: Batch, stalled: Mask) -> tuple[Indices, Floats]:
    """A column and a cut for each node, or NO_COLUMN if no split can help it.

    A node is `stalled` if halving its inputs decides no more units, as where two units tie
    along a surface.
    """
    space, ranges, lines = batch.space, batch.nodes.ranges, batch.lines
    inputs, sizes = len(space.split_inputs), np.abs(batch.trial.coefficients)
    is_whole = np.isin(space.columns, space.whole)
    cuts = rounded(np.where(is_whole, np.floor(ranges.mean(axis=2)), ranges.mean(axis=2)))
    cuts[:, inputs:] = np.where(space.curved, cuts[:, inputs:], 0)
    inside = ((ranges[..., LOWER] < cuts) | is_whole) & (cuts < ranges[..., UPPER])
    # How far apart each unit's lines are at its cut.
    gaps = (lines.roof - lines.floor) * cuts[:, inputs:] + lines.lift - lines.base
    # Splitting a ReLU removes its upper line, and with it that line's lift from the ceiling.
    # On a plateau the best choice uses no such line, and those around it show which ones matter.
    of_units = np.where(space.curved, sizes / 2, batch.rising + FAINT * sizes) * gaps
    useful = inside[:, inputs:] & (~space.curved | (gaps > CLOSEST))
    around = PLATEAU_WORTH * np.maximum(batch.rising - sizes, 0)
    blame = _blame(batch, batch.losses() / 2 + (sizes / 2 + around) * gaps)
    of_inputs = np.where(
        inside[:, :inputs] & ~stalled[:, None] & (blame > 0), INPUT_WORTH * blame, -1
    )
    gains = np.hstack(
        [of_inputs, np.where(useful, np.nan_to_num(of_units), -1), np.full((len(cuts), 1), -0.5)]
    )
    columns = gains.argmax(axis=1)
    # A trial cannot see the better bounds that a split brings where they are made afresh.
    if not (batch.search.tightens or space.curved.any()):
        columns = _best_on_trial(batch, gains)
    cuts = np.pad(cuts, ((0, 0), (0, 1)))[np.arange(len(columns)), columns]
    return np.where(columns < ranges.shape[1], columns, NO_COLUMN), cuts


def _best_on_trial(batch: Batch, gains: Floats) -> Indices:
    """Of the likeliest few units of each node, the one whose halves have the lowest ceilings."""
    likeliest = np.argsort(-gains, axis=1)[:, :TRIED]
    halves = np.array([batch.if_split(units) for units in likeliest.T])
    ceilings = np.minimum(halves, batch.trial.ceiling).mean(axis=1).T
    ceilings[:, 1:][np.take_along_axis(gains, likeliest, axis=1)[:, 1:] <= 0] = np.inf
    return likeliest[np.arange(len(gains)), ceilings.argmin(axis=1)]


def _blame(batch: Batch, looseness: Floats) -> Floats:
    """A unit is loose because its range is wide, and each input has its share in that range."""
    blame = np.zeros((len(looseness), len(batch.space.split_inputs)))
    if batch.spreads:
        nodes, units, by_input = map(np.concatenate, zip(*batch.spreads, strict=True))
        shares = np.nan_to_num(by_input / by_input.sum(axis=1, keepdims=True))
        shares *= looseness[nodes, batch.space.units.searchsorted(units), None]
        for column, share in enumerate(shares.T):
            blame[:, column] = np.bincount(nodes, share, len(blame))
    return blame
