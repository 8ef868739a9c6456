"""The narrower types that a head may run in."""

from dataclasses import dataclass

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats, widen


@dataclass(frozen=True)
class Precision:
    name: str
    bits: int
    # The exponents of its least and its largest normal numbers.
    lowest: int
    highest: int

    def round(self, values: Floats) -> Floats:
        """To the nearest number of this type, with ties to even; then 0 if below 2^-126."""
        values = widen(values)
        step = np.maximum(np.frexp(values)[1] - 1, self.lowest) + 1 - self.bits
        steps = np.ldexp(np.abs(values), -step)
        whole = steps.astype(np.int32)
        rest = steps - whole
        nearest = np.ldexp(whole + ((rest > 0.5) | ((rest == 0.5) & (whole & 1 == 1))), step)
        require(nearest.max() < 2.0 ** (self.highest + 1), f"the head overflows {self.name}")
        return np.copysign(nearest * (nearest >= 2.0**-126), values).astype(np.float32)


_TYPES = ("fp32", 24, -126, 127), ("fp16", 11, -14, 15), ("bf16", 8, -126, 127)
PRECISIONS = {fields[0]: Precision(*fields) for fields in _TYPES}
