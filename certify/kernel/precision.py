"""A head in a narrower type: its rounded weights, and the bound E on the error of any gap.

Floats are used here only where each operation is exact, so every checker arrives at the same E.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from weakref import WeakKeyDictionary

import numpy as np

from certify.kernel.domains import Domain
from certify.kernel.errors import require
from certify.kernel.floats import Floats, row_slices, widen
from certify.kernel.integers import fraction
from certify.kernel.model import Model

FEATURE_ROUNDINGS = 3
# Sizes are rounded up to this many significant bits, and terms to this many below the largest.
SIZE_BITS, TERM_BITS = 12, 20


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

    def deployed(self, model: Model, domain: Domain) -> tuple[Model, Fraction]:
        """The rounded head and E. They cost a pass over the head, and so are kept."""
        kept = _DEPLOYED.setdefault(model, {})
        if (self, domain) not in kept:
            weights = np.empty(model.shape, np.float32)
            for part in row_slices(*model.shape, cells=2**15):
                weights[part] = self.round(model.weights[part])
            head = Model(weights, widen(self.round(model.bias)), None, model.scale, model.soft_cap)
            kept[self, domain] = head, self.error(head, domain)
        return kept[self, domain]

    def error(self, head: Model, domain: Domain) -> Fraction:
        """E, in logits."""
        d, scale = head.shape[1], fraction(head.scale)
        is_normal = Fraction(2) ** self.lowest <= scale <= 2**self.highest
        require(is_normal, f"the logit scale could underflow or overflow {self.name}")
        tiny = Fraction(2) ** max(self.lowest, -100)
        spreads, offsets = _feature_sizes(domain, d, tiny)
        # The relative errors of the features, and of computing a logit from them.
        u, sums = Fraction(1, 2**self.bits), Fraction(d + 8, 2**23)
        before, after = FEATURE_ROUNDINGS * u + sums, (1 if scale == 1 else 3) * u + sums
        room = 1 - before - after
        limit = (2 - 2 * u) * 2**self.highest * room
        require(max(spreads) + max(offsets) < limit, f"the features could overflow {self.name}")
        logit, centred = _logit_sizes(head, np.array([spreads, offsets], float))
        logit += tiny * (4 + 1 / scale + sum(spreads + offsets))
        require(max(logit, logit * scale) < limit, f"the logits could overflow {self.name}")
        return _above(scale * (before * max(2 * centred, logit) + after * 2 * logit) / room)


_TYPES = ("fp32", 24, -126, 127), ("fp16", 11, -14, 15), ("bf16", 8, -126, 127)
PRECISIONS = {fields[0]: Precision(*fields) for fields in _TYPES}
_DEPLOYED = WeakKeyDictionary[Model, dict[tuple[Precision, Domain], tuple[Model, Fraction]]]()


def _feature_sizes(domain: Domain, d: int, tiny: Fraction) -> tuple[list[Fraction], list[Fraction]]:
    """Feature j is at most `spreads[j] |a_j| + offsets[j]` in size, for some a with ‖a‖ ≤ 1."""
    if (square := domain.radius_squared) is None:
        ends = np.column_stack(domain.ends(d))
        require(np.isfinite(ends).all(), "rounding errors have no bound in an unbounded domain")
        return [Fraction(0)] * d, [_above(max(-fraction(a), fraction(b)) + tiny) for a, b in ends]
    p, q = square.as_integer_ratio()
    radius = Fraction(math.isqrt(p * q * 4**SIZE_BITS) + 1, q * 2**SIZE_BITS)
    gains, shifts = ([abs(fraction(x)) for x in vector] for vector in domain.gain_and_shift(d))
    offsets = [_above(c + tiny * (1 + g)) for g, c in zip(gains, shifts, strict=True)]
    return [_above(radius * (g + tiny) + tiny) for g in gains], offsets


def _logit_sizes(head: Model, sizes: Floats) -> tuple[Fraction, Fraction]:
    """At least every `‖spreads ⊙ w‖ + offsets·|w| + |b|`; and the same for centred w, without b."""
    ends = np.array([head.weights.min(axis=0), head.weights.max(axis=0)])[:, None] * sizes
    unit = 2.0 ** (math.frexp(max(np.abs(ends).max(), np.abs(head.bias).max()))[1] - TERM_BITS)
    middles = np.floor(ends / unit).astype(np.int64).sum(axis=0) // 2
    totals = np.outer([1, 0], np.ceil(np.abs(head.bias) / unit).astype(np.int64))
    for part in row_slices(*head.shape, cells=2**14):
        terms = np.floor(head.weights[part, None] * (sizes / unit)).astype(np.int64)
        for total, middle in zip(totals, (0, middles), strict=True):
            spread, offset = (np.abs(terms - middle) + 1).swapaxes(0, 1)
            roots = [math.isqrt(x) + 1 for x in np.einsum("ij,ij->i", spread, spread).tolist()]
            total[part] += roots + offset.sum(axis=1)
    return int(totals[0].max()) * Fraction(unit), int(totals[1].max()) * Fraction(unit)


def _above(x: Fraction) -> Fraction:
    """The least number above x > 0 that has at most SIZE_BITS significant bits."""
    power = Fraction(2) ** (x.numerator.bit_length() - x.denominator.bit_length())
    step = (2 * power if power <= x else power) / 2**SIZE_BITS
    return (x // step + 1) * step
