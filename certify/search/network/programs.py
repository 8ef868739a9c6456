"""A node as a linear program, for HiGHS or for rationals.

Its unknowns are the inputs that can vary, the noise of each rounding, and the outputs of the
units that are open, each of which lies between its lines. With none of the last two, it is exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from certify.kernel.floats import Floats, Indices, Mask
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import LEAKING, LOWER, PASSING, UPPER, Maximum, halves, undecided
from certify.kernel.network.graph import Network
from certify.kernel.network.linear import Linear
from certify.kernel.network.numbers import (
    Numbers,
    as_fractions,
    is_exact,
    joined,
    like,
    over_one_denominator,
)
from certify.kernel.network.target import Target

# The id of a fact that needs no multiplier, since back-substitution uses it by itself.
IMPLIED = -1


class Part(NamedTuple):
    """One node, by variable."""

    ranges: Floats
    stored: Floats
    signs: Floats


@dataclass(frozen=True, eq=False)
class NodeProgram:
    """Affine functions of the unknowns: each is a row of coefficients and then a constant."""

    # The target's.
    rows: Numbers
    # Those that are at least zero, with the id of each one's multiplier.
    facts: Numbers
    ids: Indices
    # The first unknowns run from 0 to 1, and each takes an input or a noise across its range.
    free: int
    inputs: Numbers


def free_noise(network: Network) -> int:
    return sum(network.sizes[k] for k in network.values_of(Round))


def linearise(target: Target, part: Part, rows: Numbers) -> NodeProgram:
    """In floats or in fractions, as `rows` are. A value is held as unknowns by entries."""
    network, (box,) = target.network, target.boxes(part.ranges[None], exact=is_exact(rows))
    varying, open_ = (
        np.flatnonzero(box[:, LOWER] < box[:, UPPER]),
        undecided(part.ranges) | network.curved,
    )
    open_[: network.inputs] = False
    taken, free = len(varying), len(varying) + free_noise(network)
    unknowns = free + np.cumsum(open_) - 1
    inputs = np.zeros((free + open_.sum() + 1, network.inputs), rows.dtype)
    inputs[np.arange(taken), varying] = box[varying, UPPER] - box[varying, LOWER]
    inputs[-1] = box[:, LOWER]
    values, facts = [inputs], [(inputs[:, :0], varying[:0])]
    for k, step in network.numbered():
        operator, read = step.operator, joined([values[value] for value in step.reads])
        if isinstance(operator, Linear):
            value = operator.times(read).copy()
            value[-1] += like(read, operator.bias)
        else:
            value = _outputs(network, k, read, part, open_, unknowns, facts)
        if isinstance(operator, Round):
            (noise,), entries = like(read, [operator.step]), np.arange(step.size)
            value[taken + entries, entries] += 2 * noise
            value[-1] -= noise
            taken += step.size
        values.append(value)
    functions = target.functions(rows)
    on_unknowns = np.add.reduce(
        [_product(own, values[value].T) for value, own in functions.rows.items()]
    )
    on_unknowns[:, -1] += functions.offsets
    columns, ids = zip(*facts, strict=True)
    return NodeProgram(on_unknowns, joined(columns).T, np.concatenate(ids), free, inputs)


def _outputs(
    network: Network,
    bend: int,
    read: Numbers,
    part: Part,
    open_: Mask,
    unknowns: Indices,
    facts: list[tuple[Numbers, Indices]],
) -> Numbers:
    """A bend's value. What is known of its units is added to `facts`."""
    operator, units = network.bend(bend), np.arange(network.variables)[network.units[bend]]
    z, own, (ranges, stored, signs) = (
        operator.units(read),
        np.flatnonzero(open_[units]),
        (x[units] for x in part),
    )
    leaked = z * like(z, [getattr(operator, "leak", 0.0)])
    h = np.where(ranges[:, LOWER] >= 0, z, leaked)
    h[:, own] = 0
    h[unknowns[units[own]], own] = 1
    one = (np.arange(len(z)) == len(z) - 1).astype(int)[:, None]
    floor, base, roof, lift = operator.lines(ranges[own], stored[own], z)
    facts.append((roof * z[:, own] + lift * one - h[:, own], np.full(len(own), IMPLIED)))
    if network.curved[units].any():
        low, high = like(z, ranges).T
        facts.append((h - floor * z - base * one, np.full(len(own), IMPLIED)))
        sides = (z - low * one, signs > 0), (high * one - z, signs < 0)
    else:
        sides = (h - leaked, open_[units] | (signs > 0)), (h - z, open_[units] | (signs < 0))
    for side, (fact, stated) in zip((LEAKING, PASSING), sides, strict=True):
        facts.append((fact[:, stated], 2 * units[stated] + side))
    return h + halves(read)[1] if isinstance(operator, Maximum) else h


def _product(left: Numbers, right: Numbers) -> Numbers:
    if not is_exact(left):
        return left @ right
    (a, p), (b, q) = over_one_denominator(left), over_one_denominator(right)
    return as_fractions(a @ b, p * q)
