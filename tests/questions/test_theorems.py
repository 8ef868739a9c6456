"""Counts that are known from the literature."""

import numpy as np
import pytest

from certify import Box, Head, check, prove
from tests.cases import gaussian_head
from tests.questions.asked import subsets


def test_covers_count_of_label_sets():
    """n generic hyperplanes through the origin of d dimensions make 2 Σ C(n - 1, k < d) cells."""
    head, sets = gaussian_head(10, 5, bias=False), subsets(10, range(11))
    result = check(prove(head, Box(), label_sets=sets), head, label_sets=sets)
    assert (len(result.argmaxable), len(result.unargmaxable)) == (512, 512)


@pytest.mark.parametrize(("n", "k"), [(30, 1), (16, 2), (11, 3)])
def test_a_fourier_head_allows_every_sparse_label_set(n, k):
    """Grivas, Vergari and Lopez, AAAI 2024."""
    angles = 2 * np.pi * np.outer(np.arange(n), np.arange(1, k + 1)) / n
    head = Head(np.column_stack([np.ones(n), np.cos(angles), np.sin(angles)]))
    sparse = subsets(n, range(k + 1))
    # k + 1 labels with gaps between them need more changes of sign than there can be.
    result = check(prove(head, label_sets=[*sparse, range(0, 2 * k + 1, 2)]), head)
    assert (len(result.argmaxable), result.unargmaxable) == (len(sparse), (len(sparse),))


def test_only_neighbours_on_a_parabola_are_the_top_two():
    head, pairs = Head([[x, x * x] for x in range(12)]), subsets(12, [2])
    result = check(prove(head, top_sets=pairs), head, exact=True)
    assert [pairs[j] for j in result.argmaxable] == sorted(
        [[0, 11], *([i, i + 1] for i in range(11))]
    )
    assert len(result.unargmaxable) == 66 - 12
