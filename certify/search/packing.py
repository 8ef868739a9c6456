"""How many rivals must be let off to spoil some refutations, as a linear program."""

from collections import Counter
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from certify.kernel.floats import Floats

# A leaf lists each refutation up to this many times.
MOST_REPEATS = 1024


def pack(supports: Sequence[Set[int]]) -> tuple[Floats, dict[int, float]]:
    """The most weight on the supports that loads no rival by more than 1, and the dual.

    The dual lets off the least shares of rivals that add up to 1 on every support.
    """
    import highspy

    rivals = sorted(set().union(*supports))
    highs: Any = highspy.Highs()
    for name, value in {"output_flag": False, "threads": 1, "presolve": "off"}.items():
        highs.setOptionValue(name, value)
    count = len(rivals)
    highs.addVars(count, np.zeros(count), np.full(count, np.inf))
    highs.changeColsCost(count, np.arange(count, dtype=np.int32), np.ones(count))
    for support in supports:
        columns = np.searchsorted(rivals, sorted(support)).astype(np.int32)
        highs.addRow(1, np.inf, len(columns), columns, np.ones(len(columns)))
    highs.run()
    solution = highs.getSolution()
    shares = zip(rivals, solution.col_value, strict=True)
    return np.array(solution.row_dual), {rival: share for rival, share in shares if share > 1e-7}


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
