"""What a checked tree says, in brief."""

from typing import Any

import numpy as np

from certify.base.head import Head
from certify.kernel.tree import LEAF, Tree


def tree_json(tree: Tree, head: Head) -> dict[str, Any]:
    assert head.network
    on_units = int(np.sum(tree.splits >= head.network.inputs))
    leaves = int(np.sum(tree.splits == LEAF))
    return {"leaves": leaves, "input_splits": leaves - 1 - on_units, "unit_splits": on_units}
