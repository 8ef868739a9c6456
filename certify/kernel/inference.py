"""A head that runs in a narrower type: its rounded weights, and bounds on its rounding errors.

docs/specification/certificate-deployment.md defines each step. Floats are used here only where each
operation is exact, so every checker arrives at the same bounds.
"""

import math
from fractions import Fraction
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from certify.kernel.domains import Domain
from certify.kernel.errors import require
from certify.kernel.floats import Floats, Indices, row_slices, widen
from certify.kernel.integers import fraction
from certify.kernel.model import Model
from certify.kernel.precision import Precision

FEATURE_ROUNDINGS = 3
# Sizes are rounded up to this many significant bits, and terms to this many below the largest.
SIZE_BITS, TERM_BITS = 12, 20
# The common row is the median of at most so many.
SAMPLED_ROWS = 1024


class Inference:
    """`head` is already rounded."""

    def __init__(self, precision: Precision, head: Model, domain: Domain) -> None:
        self.precision, self.head, self.scale = precision, head, fraction(head.scale)
        is_normal = Fraction(2) ** precision.lowest <= self.scale <= 2**precision.highest
        require(is_normal, f"the logit scale could underflow or overflow {precision.name}")
        tiny = Fraction(2) ** max(precision.lowest, -100)
        spreads, offsets = _feature_sizes(domain, head.shape[1], tiny)
        self.sizes = spreads, offsets
        self.largest_feature = max(spreads) + max(offsets)
        # Added to a logit's size, this covers everything that underflows.
        self.underflow = tiny * (4 + 1 / self.scale + sum(spreads + offsets))
        self.feature_share = self._share(FEATURE_ROUNDINGS)
        # Of a logit without a bias.
        self.roundings = 1 if self.scale == 1 else 3

    @staticmethod
    def of(precision: Precision, model: Model, domain: Domain) -> "Inference":
        """Rounding and bounding cost passes over the head, and so are kept."""
        kept = _KEPT.setdefault(model, {})
        if (precision, domain) not in kept:
            weights, bias = np.empty(model.shape, np.float32), widen(precision.round(model.bias))
            for part in row_slices(*model.shape, cells=2**15):
                weights[part] = precision.round(model.weights[part])
            head = Model(weights, bias, None, model.scale, model.soft_cap)
            kept[precision, domain] = Inference(precision, head, domain)
        return kept[precision, domain]

    @cached_property
    def gap_errors(self) -> Floats:
        """e for each class, where classes are compared with each other."""
        sample = self.head.weights[:: -(-self.head.shape[0] // SAMPLED_ROWS)]
        return self._class_errors(widen(np.sort(sample, axis=0)[(len(sample) - 1) // 2]))

    @cached_property
    def logit_errors(self) -> Floats:
        """e for each class, where each is compared with a threshold."""
        return self._class_errors(np.zeros(self.head.shape[1]))

    def _class_errors(self, common_row: Floats) -> Floats:
        """Without the logit scale."""
        self._require_finite(self.largest_feature, "features", self.roundings + 1)
        sizes = np.array(self.sizes, float)
        units, logits, centred = _class_sizes(self.head, sizes, common_row, self.underflow)
        largest = fraction((units * logits).max()) * max(Fraction(1), self.scale)
        self._require_finite(largest, "logits", self.roundings + 1)
        errors, has_bias = np.empty(len(units)), self.head.bias != 0
        for chosen, roundings in (~has_bias, self.roundings), (has_bias, self.roundings + 1):
            before, after = self.feature_share, self._share(roundings)
            before, after = (x * 2**SIZE_BITS / (1 - before - after) for x in (before, after))
            q = math.lcm(before.denominator, after.denominator)
            total = int(before * q) * centred[chosen].astype(object)
            total += int(after * q) * logits[chosen].astype(object)
            errors[chosen] = -(-total // q)
        return errors * units / 2**SIZE_BITS

    @cached_property
    def single_bound(self) -> Fraction:
        """Format 2's E, in logits."""
        self._require_finite(self.largest_feature, "features", self.roundings)
        logit, centred = _largest_sizes(self.head, np.array(self.sizes, float))
        logit += self.underflow
        self._require_finite(logit * max(Fraction(1), self.scale), "logits", self.roundings)
        before, after = self.feature_share, self._share(self.roundings)
        error = before * max(2 * centred, logit) + after * 2 * logit
        return _above(self.scale * error / (1 - before - after))

    def _share(self, roundings: int) -> Fraction:
        """The relative error of so many roundings to the type, and of a sum in float32."""
        return Fraction(roundings, 2**self.precision.bits) + Fraction(self.head.shape[1] + 8, 2**23)

    def _require_finite(self, size: Fraction, what: str, roundings: int) -> None:
        precision, room = self.precision, 1 - self.feature_share - self._share(roundings)
        largest = (2 - Fraction(2, 2**precision.bits)) * 2**precision.highest
        require(size < largest * room, f"the {what} could overflow {precision.name}")


_KEPT = WeakKeyDictionary[Model, dict[tuple[Precision, Domain], Inference]]()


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


def _class_sizes(
    head: Model, sizes: Floats, common_row: Floats, underflow: Fraction
) -> tuple[Floats, Indices, Indices]:
    """For each class its own unit q, and in that unit A and B: its logit's size, and centred."""
    n, common, floor = head.shape[0], common_row * sizes, float(_above(underflow))
    units, logits, centred = np.empty(n), np.empty(n, np.int64), np.empty(n, np.int64)
    least = np.maximum(np.abs(head.bias), max(floor, np.abs(common).max()))
    for part in row_slices(*head.shape, cells=2**14):
        products = head.weights[part, None] * sizes
        largest = np.maximum(np.abs(products).max(axis=(1, 2)), least[part])
        units[part] = np.ldexp(1.0, np.frexp(largest)[1] - TERM_BITS)
        terms, middle = (_floor(x / units[part, None, None]) for x in (products, common))
        logits[part], centred[part] = _length(terms), _length(terms - middle)
    logits -= _floor(-np.abs(head.bias) / units) + _floor(-floor / units)
    return units, logits, centred


def _largest_sizes(head: Model, sizes: Floats) -> tuple[Fraction, Fraction]:
    """Format 2's A, without what underflows, and its B."""
    ends = np.array(head.column_range)[:, None] * sizes
    unit = 2.0 ** (math.frexp(max(np.abs(ends).max(), np.abs(head.bias).max()))[1] - TERM_BITS)
    middles, logit, centred = _floor(ends / unit).sum(axis=0) // 2, 0, 0
    for part in row_slices(*head.shape, cells=2**14):
        terms = _floor(head.weights[part, None] * (sizes / unit))
        logit = max(logit, (_length(terms) - _floor(-np.abs(head.bias[part]) / unit)).max())
        centred = max(centred, _length(terms - middles).max())
    return int(logit) * Fraction(unit), int(centred) * Fraction(unit)


def _length(terms: Indices) -> Indices:
    """N for each row of (spread, offset) terms: above the first's norm plus the second's sum."""
    spread, offset = (np.abs(terms) + 1).swapaxes(0, 1)
    roots = [math.isqrt(x) + 1 for x in np.einsum("ij,ij->i", spread, spread).tolist()]
    return np.asarray(roots + offset.sum(axis=1))


def _floor(values: Floats) -> Indices:
    return np.floor(values).astype(np.int64)


def _above(x: Fraction) -> Fraction:
    """The least number above x > 0 that has at most SIZE_BITS significant bits."""
    power = Fraction(2) ** (x.numerator.bit_length() - x.denominator.bit_length())
    step = (2 * power if power <= x else power) / 2**SIZE_BITS
    return (x // step + 1) * step
