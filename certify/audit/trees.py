"""What a checked tree says, in brief."""

from typing import Any

import numpy as np

from certify.kernel.tree import LEAF, Tree


def tree_json(tree: Tree, inputs: int) -> dict[str, Any]:
    on_units = int(np.sum(tree.splits >= inputs))
    leaves = int(np.sum(tree.splits == LEAF))
    return {"leaves": leaves, "input_splits": leaves - 1 - on_units, "unit_splits": on_units}


def tree_sentence(tree: Tree) -> str:
    """Introduces the mean shares of the rows that its leaves use."""
    leaves = int(np.sum(tree.splits == LEAF))
    where = "All over the box" if leaves == 1 else f"In each of {leaves:,} parts of the box"
    return f"{where}, a mix of these defeats it. Their mean shares:"
