"""The ideal function at a witness: "Witnesses" in docs/specification/network-certificate.md.

A value is a centre and a radius: no true entry is further than that from the centre's.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

from .curves import STEEPEST, curve_at
from .head import Head
from .network import CURVE, MAXIMUM, PRODUCT, RECTIFIER, ROUND, Network, Step, read_by
from .progress import Progress
from .scaled import Scaled
from .targets import Target
from .tensors import Vector

# The binary places that each pass keeps. Without a curve, the second pass keeps all.
PASSES = (128, 512, 2048, 8192)
NARROW_ENOUGH = Fraction(1, 2**256)

Enclosed = tuple[Scaled, Fraction]


def cut_to(places: int, x: Scaled, radius: Fraction) -> Enclosed:
    whole = [(entry << places) // x.unit for entry in x.whole]
    lost = 0 if (1 << places) % x.unit == 0 else 1
    return Scaled(whole, 1 << places), Fraction(math.ceil(radius * 2**places) + lost, 1 << places)


def nearest_multiples(x: Scaled, spacing: Fraction) -> Scaled:
    quotients = x.times(1 / spacing)
    halves_up = (
        divmod(2 * entry + quotients.unit, 2 * quotients.unit) for entry in quotients.whole
    )
    # A remainder of 0 is a tie, which goes to the even one of n and n - 1.
    return Scaled([n if remainder else n - n % 2 for n, remainder in halves_up]).times(spacing)


def enclose_step(step: Step, x: Scaled, radius: Fraction, places: int | None) -> Enclosed:
    if step.linear:
        return step.linear.times(x) + step.bias, radius and radius * step.linear.gain
    if step.kind == RECTIFIER:
        return x.rectified(step.leak), radius
    if step.kind == MAXIMUM:
        a, b = x.halves()
        return a.paired(b, max), radius
    if step.kind == PRODUCT:
        a, b = x.halves()
        return a.times_each(b), radius * (a.peak() + b.peak() + radius)
    if step.kind == ROUND:
        # Rounding is monotone, so the true entry lies between those of the two ends.
        low = nearest_multiples(x.plus(-radius), step.spacing)
        high = nearest_multiples(x.plus(radius), step.spacing) if radius else low
        return low, (high - low).peak()
    assert places is not None
    x, radius = cut_to(places, x, radius)
    ends = [curve_at(step.formula, z, places) for z in x.whole]
    widest = Fraction(max(high - low for low, high in ends), x.unit)
    return Scaled([low for low, _ in ends], x.unit), STEEPEST * radius + widest


def enclose(network: Network, point: Scaled, places: int | None, progress: Progress) -> Enclosed:
    """The features. With no limit on the places, they are exact."""
    centres, radii = [point], [Fraction(0)]
    for step in network.steps:
        radius = max(radii[i] for i in step.reads)
        centre, radius = enclose_step(step, read_by(step, centres), radius, places)
        if places and centre.unit > 1 << places:
            centre, radius = cut_to(places, centre, radius)
        centres.append(centre)
        radii.append(radius)
        progress.advance(step.work_at_a_point)
    return centres[-1], radii[-1]


def scores_from(head: Head, features: Scaled, classes: Iterable[int]) -> Vector:
    scale = head.scale[0]
    return [scale * (Scaled(head.row(k), head.unit).dot(features) + head.b[k]) for k in classes]


def features_at(network: Network, x: Vector, places: int = PASSES[1]) -> Scaled:
    """Exactly, or with a curve in arithmetic of so many binary places."""
    return enclose(network, Scaled.of(x), places if network.has(CURVE) else None, Progress())[0]


def witness_fault(network: Network, target: Target, x: Vector, progress: Progress) -> str | None:
    """Why this input is not shown to meet the target."""
    if not target.contains(x):
        return "the point lies outside the domain"
    point = Scaled.of(x)
    for places in PASSES if network.has(CURVE) else (PASSES[0], None):
        features, radius = enclose(network, point, places, progress)
        failing, in_doubt, widest = [], [], Fraction(0)
        for number, row in target.rows.items():
            value = row.on_features.dot(features) + row.constant
            value += row.on_inputs.dot(point) if row.on_inputs else 0
            doubt = radius * Fraction(sum(map(abs, row.on_features.whole)), row.on_features.unit)
            widest = max(widest, doubt)
            if not row.holds_at(value + doubt):
                failing.append(number)
            elif not row.holds_at(value - doubt):
                in_doubt.append(number)
        if target.is_met(failing + in_doubt):
            return None
        if not target.is_met(failing):
            return f"row {failing[0]} fails at its witness" if failing else "there is no case"
        if network.has(CURVE) and widest < NARROW_ENOUGH:
            break
    return f"row {in_doubt[0]} is not shown to hold at its witness"
