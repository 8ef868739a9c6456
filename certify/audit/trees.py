"""What a checked tree says, in brief."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from certify.base.head import Head
from certify.kernel.rules.combination import Refutation
from certify.kernel.tree import LEAF, Tree

_SHARE_BITS = 32


def summary(claim: int, tree: Tree) -> Refutation:
    """The rows that its leaves use, each with its mean share of their weight. It is no evidence."""
    shares, ids, values = Counter[int](), tree.weights.ids.tolist(), tree.weights.values.tolist()
    for start, stop in pairwise(tree.weights.starts.tolist()):
        total = sum(values[start:stop])
        for row, weight in zip(ids[start:stop], values[start:stop], strict=True):
            if weight:
                shares[row] += 1 + (weight << _SHARE_BITS) // total
    rows = tuple(sorted(shares))
    return Refutation(claim, rows, tuple(shares[row] for row in rows))


def tree_json(tree: Tree, head: Head) -> dict[str, Any]:
    assert head.network
    on_units = int(np.sum(tree.splits >= head.network.inputs))
    leaves = int(np.sum(tree.splits == LEAF))
    return {"leaves": leaves, "input_splits": leaves - 1 - on_units, "unit_splits": on_units}
