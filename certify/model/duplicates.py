"""Finds classes whose rows are equal."""

from collections import defaultdict

import numpy as np

from certify.kernel.floats import canonical_bytes
from certify.kernel.model import Model


def duplicate_groups(head: Model) -> list[list[int]]:
    """Every group of two or more classes with exactly the same weights, whatever their biases."""
    # A few columns tell nearly all rows apart, so only the rest are compared whole.
    sample = head.weights[:, :: max(1, head.shape[1] // 8)]
    keys = np.frombuffer(canonical_bytes(sample), dtype=f"V{8 * sample.shape[1]}")
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    groups = defaultdict(list)
    for k in np.flatnonzero(sizes[group] > 1).tolist():
        groups[canonical_bytes(head.weights[k])].append(k)
    return [members for members in groups.values() if len(members) > 1]
