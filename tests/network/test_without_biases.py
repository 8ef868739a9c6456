"""Without biases, all classes tie at the origin and wherever every unit of a layer is off."""

import numpy as np
import pytest

from certify import InputBox, check, prove
from tests.network.networks import best_margins, dense_model, random_matrices

WIDTHS = [(2, 3, 3, 4), (3, 3, 3, 4), (4, 5, 4), (3, 3, 3, 3), (2, 3, 2, 2, 3)]


@pytest.mark.parametrize("seed", range(10))
def test_every_class_is_decided_as_by_enumeration(seed):
    matrices = random_matrices(WIDTHS[seed % len(WIDTHS)], seed)
    for matrix in matrices:
        matrix[:, -1] = 0
    box, leak = (0, 1) if seed % 4 == 3 else (-1, 1), 0.25 * (seed % 7 == 6)
    head = dense_model(matrices, leak)
    # The limit only turns a stall into a failure.
    result = prove(head, InputBox(*box), jobs=1, time_limit=60)
    dead = np.flatnonzero(best_margins(matrices, leak, box) <= 1e-9)
    assert (result.unargmaxable, result.undecided) == (tuple(dead), ())
    assert check(result, head, exact=True).unargmaxable == result.unargmaxable
