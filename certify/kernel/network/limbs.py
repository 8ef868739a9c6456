"""Exact products of long integers at the speed of the BLAS.

Both factors are cut into limbs of 16 bits. A sum of up to 2^20 products of two limbs is a whole
number below 2^52, and so is each partial sum, so float64 adds them in any order without rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.kernel.floats import Floats, row_slices
from certify.kernel.integers import Integers, dyadic

BITS, MASK = 16, 0xFFFF
MOST_TERMS = 2**20
# What a sum of that many terms adds to the length of a product, with its sign.
EXTRA_LIMBS = 2
# A convolution copies each entry once for every tap, so a large batch would leave the cache.
ENTRIES_AT_ONCE = 2**18


def weight_limbs(weights: Floats) -> tuple[list[NDArray[np.int32]], int]:
    """The lowest limb first, each with the weight's sign; and their common denominator."""
    odd, shifts, denominator = dyadic(weights)
    signs, odd = np.sign(odd).astype(np.int32), np.abs(odd)
    longest = int(np.where(odd > 0, np.frexp(odd)[1] + shifts, 1).max())
    limbs = []
    for start in range(0, longest, BITS):
        raised = (odd & MASK) << (shifts - start).clip(0, BITS)
        lowered = odd >> (start - shifts).clip(0, 63)
        limbs.append(signs * (np.where(shifts >= start, raised, lowered) & MASK).astype(np.int32))
    return limbs, denominator


def long_product(
    product_with: Callable[[Floats], Callable[[Floats], Floats]],
    whole: Integers,
    weights: list[NDArray[np.int32]],
) -> Integers:
    """`product_with(whole)(weights)` for one vector. Its limbs stand in for a batch."""
    limbs = _cut(whole)
    sums: Any = None
    for batch in row_slices(len(limbs), len(whole), cells=ENTRIES_AT_ONCE):
        product = product_with(limbs[batch])
        for place, weight in enumerate(weights):
            partial = product(weight.astype(float)).astype(np.int64)
            if sums is None:
                length = len(limbs) + len(weights) + EXTRA_LIMBS
                sums = np.zeros((length, partial.shape[1]), np.int64)
            sums[place + batch.start :][: len(partial)] += partial
    return _put_together(sums)


def _cut(whole: Integers) -> Floats:
    """Limbs by entries, in two's complement: only the last limb has a sign."""
    count = max(whole.max(), -whole.min()).bit_length() // BITS + 1
    data = b"".join([x.to_bytes(2 * count, "little", signed=True) for x in whole.tolist()])
    limbs = np.frombuffer(data, "<u2").reshape(-1, count).T.astype(float, order="C")
    limbs[-1] = np.frombuffer(data, "<i2")[count - 1 :: count]
    return limbs


def _put_together(sums: NDArray[np.int64]) -> Integers:
    for place in range(len(sums) - 1):
        sums[place + 1] += sums[place] >> BITS
    entries = np.ascontiguousarray((sums & MASK).astype("<u2").T).view(f"V{2 * len(sums)}")
    whole = [int.from_bytes(data, "little", signed=True) for data in entries.ravel().tolist()]
    return np.array(whole, object)
