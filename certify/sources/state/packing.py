"""What the quantised formats share."""

import numpy as np
from numpy.typing import NDArray

from certify.kernel.floats import Floats

WORD_BITS = 32


def unpack(words: Floats, bits: int) -> NDArray[np.uint8]:
    """The codes in each row of 32-bit words, from the lowest bits up. `bits` divides 8."""
    octets = words.astype(np.int64).astype("<u4", order="C").view(np.uint8)
    return unpack_bytes(octets, bits)


def unpack_bytes(octets: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = (octets[..., None] >> shifts) & np.uint8(2**bits - 1)
    return codes.reshape(len(octets), octets.shape[1] * len(shifts))
