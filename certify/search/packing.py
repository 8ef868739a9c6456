"""How many rivals must be let off to spoil some refutations, as a linear program."""

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from certify.kernel.floats import Floats
from certify.search.solvers import minimise_linear

# A leaf lists each refutation up to this many times.
MOST_REPEATS = 1024


def pack(supports: Sequence[Set[int]]) -> tuple[Floats, dict[int, float]]:
    """The most weight on the supports that loads no rival by more than 1, and the dual.

    The dual lets off the least shares of rivals that add up to 1 on every support.
    """
    rivals = sorted(set().union(*supports))
    members, ones = np.array([np.isin(rivals, list(x)) for x in supports]), np.ones(len(rivals))
    answer = minimise_linear(ones, 1.0 * members, np.ones(len(members)), 0 * ones, np.inf * ones)
    shares = zip(rivals, answer.x.tolist(), strict=True)
    return answer.alpha, {rival: share for rival, share in shares if share > 1e-7}


def unspoilable(supports: Sequence[Set[int]], weights: Floats, spare: int) -> list[int] | None:
    """Positions of supports, with repeats, that no `spare` rivals can all meet."""
    repeats = 1
    while repeats <= MOST_REPEATS:
        chosen = np.repeat(
            np.arange(len(supports)), np.round(weights.clip(0) * repeats).astype(int)
        )
        uses = Counter(rival for i in chosen.tolist() for rival in supports[i])
        if sum(count for _, count in uses.most_common(spare)) < len(chosen):
            return chosen.tolist()
        repeats *= 2
    return None
