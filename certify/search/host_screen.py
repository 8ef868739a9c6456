"""The screen for an argmax in a ball, without torch.

Its rounds are those of the batched screen, but a compiled solver finishes each working set. That
takes fewer rounds, and spares a run with few hard classes the two seconds of importing torch.
"""

from collections.abc import Iterator

import numpy as np

from certify.kernel.floats import Floats, Indices, row_slices
from certify.machine.budget import Budget
from certify.search.geometry import Geometry
from certify.search.least_distance import LeastDistance
from certify.search.screened import Screened

# How many numbers a batch's logits, or its atoms, may hold.
BATCH_CELLS = 2**22
# Pricing lists up to this many rounds' worth of rivals, and is repeated when they are beaten.
SHORTLIST = 4


def screen_on_host(
    geometry: Geometry, claims: Indices, budget: Budget, *, precise: bool, rounds: int, few: int
) -> Iterator[Screened]:
    """Run until every claim is won, refuted or stuck, adding `few` rows a round."""
    (n, d), waiting = geometry.weights.shape, claims.tolist()
    size = max(16, BATCH_CELLS // max(n, 4 * few * d))
    listed = max(few, min(SHORTLIST * few, n // 64))
    going: list[LeastDistance] = []
    while waiting or going:
        budget.check()
        while waiting and len(going) < size:
            going.append(LeastDistance(k := waiting.pop(), geometry.first_guess(k)))
        priced, going = going, []
        for working, rivals in zip(priced, _worst(geometry, priced, listed, precise), strict=True):
            budget.check()
            atoms = geometry.atoms(working.claim, rivals)[0]
            if working.wins_on(atoms):
                yield working.screened(won=True)
            elif working.beat(rivals, atoms, few, rounds):
                going.append(working)
            else:
                yield working.screened()


def _worst(geometry: Geometry, sets: list[LeastDistance], few: int, precise: bool) -> list[Indices]:
    """For each, the rivals with the highest logits at its point."""
    weights, contenders = geometry.weights, geometry.problem.contenders
    dtype = np.float64 if precise else np.float32
    x = np.reshape([working.x for working in sets], (len(sets), weights.shape[1]))
    z = (geometry.gain * geometry.centre(x)).astype(dtype)
    logits = np.empty((len(z), len(weights)), dtype)
    for part in row_slices(len(weights), x.shape[1], cells=2**17) if sets else ():
        np.matmul(z, weights[part].astype(dtype, copy=False).T, out=logits[:, part])
    offsets = np.where(contenders, geometry.offsets, -np.inf).astype(dtype)
    count, worst = min(few, max(1, int(contenders.sum()) - 1)), []
    for working, own in zip(sets, logits, strict=True):
        own += offsets
        own[working.claim] = -np.inf
        rivals = _largest(own, count)
        worst.append(rivals[contenders[rivals] & (rivals != working.claim)])
    return worst


def _largest(logits: Floats, count: int) -> Indices:
    """The places of the largest. The tops of groups give a floor that few others reach."""
    groups = 4 * count
    if len(logits) < 4 * groups:
        return np.argpartition(logits, -count)[-count:]
    tops = logits[: len(logits) // groups * groups].reshape(-1, groups).max(axis=0)
    high = np.flatnonzero(~(logits < np.partition(tops, -count)[-count]))
    return high[np.argpartition(logits[high], -count)[-count:]]
