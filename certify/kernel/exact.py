"""The acceptance rules, in integers. No float is computed with here."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certify.kernel.domains import Ball, Box, Domain, NormRange
from certify.kernel.evidence import Refutation, Witness, WitnessBlock
from certify.kernel.floats import Floats, Indices, row_slices, widen
from certify.kernel.model import Model
from certify.kernel.statement import Statement

# An array of Python integers, which neither round nor overflow.
Integers = NDArray[Any]


def integers(values: ArrayLike) -> tuple[Integers, int]:
    """Finite floats as integers over one power of two, read from their bits."""
    bits = widen(np.asarray(values)).view(np.int64)
    field = (bits >> 52) & 0x7FF
    if (field == 0x7FF).any():
        raise ValueError("only finite numbers have an exact value")
    significand = (bits & (2**52 - 1)) + np.where(field > 0, 2**52, 0)
    # Dropping trailing zero bits keeps the integers short.
    zeros = np.bitwise_count(~significand & (significand - 1)).astype(np.int64)
    exponent = np.where(significand > 0, np.maximum(field, 1) - 1075 + zeros, 0)
    odd = np.where(bits < 0, -1, 1) * (significand >> zeros)
    lowest = int(exponent.min(initial=0))
    return odd.astype(object) << (exponent - lowest).astype(object), 1 << -lowest


def fraction(value: float) -> Fraction:
    numerators, denominator = integers([value])
    return Fraction(numerators[0], denominator)


def required_gap(statement: Statement) -> Fraction:
    """M / τ: by how much `W z + b` must favour a winner."""
    return fraction(statement.margin) / fraction(statement.scale)


def radius_squared(domain: Ball | NormRange) -> Fraction:
    if isinstance(domain, Ball):
        return fraction(domain.radius) ** 2
    if domain.trial_radius is not None:
        return fraction(domain.trial_radius) ** 2
    return Fraction(len(domain.gain))


def block_witness(block: WitnessBlock, row: int) -> Witness:
    point, denominator = integers(block.coordinates[row])
    if block.basis is not None:
        basis, basis_denominator = integers(block.basis)
        point, denominator = point @ basis, denominator * basis_denominator
    return Witness(int(block.classes[row]), tuple(point), denominator)


def centre(domain: Domain, vector: Integers, denominator: int) -> tuple[Integers, int]:
    """`vector - mean(vector)` in a LayerNorm's range, and `vector` elsewhere."""
    if isinstance(domain, NormRange) and domain.centred:
        return len(vector) * vector - vector.sum(), len(vector) * denominator
    return vector, denominator


def contains(domain: Domain, witness: Witness) -> bool:
    point, q = centre(domain, np.array(witness.numerators, object), witness.denominator)
    if isinstance(domain, Box):
        return _at_most(point, q, domain.upper) and _at_most(-point, q, -domain.lower)
    limit = radius_squared(domain)
    return bool(point @ point * limit.denominator <= limit.numerator * q * q)


def _at_most(point: Integers, q: int, ends: Floats) -> bool:
    finite = np.isfinite(ends)
    limits, denominator = integers(ends[finite])
    return bool((point[finite] * denominator <= limits * q).all())


def features(domain: Domain, witness: Witness) -> tuple[Integers, int]:
    """The z that a witness stands for."""
    point, q = centre(domain, np.array(witness.numerators, object), witness.denominator)
    if not isinstance(domain, NormRange):
        return point, q
    (gain, shift), denominator = integers([domain.gain, domain.shift])
    return gain * point + shift * q, denominator * q


def differences(head: Model, k: int, rivals: Indices) -> tuple[Integers, int]:
    """A row `(w_k - w_i, b_k - b_i)` for each rival i."""
    chosen = np.append(k, rivals)
    rows, denominator = integers(np.column_stack([widen(head.weights[chosen]), head.bias[chosen]]))
    return rows[0] - rows[1:], denominator


def gaps(head: Model, domain: Domain, witness: Witness, rivals: Indices) -> tuple[Integers, int]:
    """`(w_k - w_i)·z + (b_k - b_i)` for each rival i."""
    z, q = features(domain, witness)
    rows, denominator = differences(head, witness.index, rivals)
    return rows @ np.append(z, np.array(q, object)), denominator * q


def unbeaten(head: Model, statement: Statement, witness: Witness, rivals: Indices) -> Indices:
    """Some of the rivals that the witness does not beat; none only if it beats them all."""
    need = required_gap(statement)
    for part in row_slices(len(rivals), head.shape[1], cells=2**15):
        gap, denominator = gaps(head, statement.domain, witness, rivals[part])
        beaten = gap * need.denominator > need.numerator * denominator
        if not beaten.all():
            return rivals[part][~beaten]
    return rivals[:0]


@dataclass(frozen=True)
class Ceiling:
    """The number `linear + √square`."""

    linear: Fraction
    square: Fraction

    def at_most(self, level: Fraction) -> bool:
        return self.linear <= level and self.square <= (level - self.linear) ** 2

    def below(self, level: Fraction) -> bool:
        return self.linear < level and self.square < (level - self.linear) ** 2


def ceiling(head: Model, domain: Domain, refutation: Refutation) -> Ceiling | None:
    """`(s(v) + β) / Σα`, which the least gap never exceeds; None where s(v) is infinite."""
    rows, denominator = differences(head, refutation.index, np.array(refutation.rivals, np.int64))
    combined = np.array(refutation.weights, object) @ rows
    v, beta = combined[:-1], combined[-1]
    linear, square = Fraction(beta), Fraction(0)
    if isinstance(domain, Box):
        ends = np.where(v > 0, domain.upper, domain.lower)[v != 0]
        if not np.isfinite(ends).all():
            return None
        corner, q = integers(ends)
        linear += Fraction(sum(v[v != 0] * corner), q)
    else:
        q = 1
        if isinstance(domain, NormRange):
            (gain, shift), q = integers([domain.gain, domain.shift])
            linear += Fraction(v @ shift, q)
            v, q = centre(domain, gain * v, q)
        square = radius_squared(domain) * Fraction(v @ v, q * q)
    total = denominator * sum(refutation.weights)
    return Ceiling(linear / total, square / total**2)
