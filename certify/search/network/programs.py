"""A node as a linear program, for HiGHS or for rationals.

Its unknowns are the inputs that can vary, and the outputs of the undecided units, each of which
lies in the triangle that its lines enclose. With no undecided unit, the program is exact.
"""

from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.network.bends import LEAKING, LOWER, PASSING, UPPER, undecided
from certify.kernel.network.linear import Linear
from certify.kernel.network.numbers import Numbers, is_exact, joined, like
from certify.kernel.network.target import Target

# The id of a fact that needs no multiplier, since back-substitution uses it by itself.
IMPLIED = -1


@dataclass(frozen=True, eq=False)
class NodeProgram:
    """Affine functions of the unknowns: each is a row of coefficients and then a constant."""

    # Those that must be positive.
    rows: Numbers
    # Those that are at least zero, with the id of each one's multiplier.
    facts: Numbers
    ids: Indices
    # The first unknowns run from 0 to 1, and each takes one input across its range.
    free: int
    inputs: Numbers


def linearise(target: Target, ranges: Floats, signs: Floats, rows: Numbers) -> NodeProgram:
    """In floats or in fractions, as `rows` are. A value is held as unknowns by entries."""
    network, (box,) = target.network, target.boxes(ranges[None], exact=is_exact(rows))
    free, open_ = np.flatnonzero(box[:, LOWER] < box[:, UPPER]), undecided(ranges)
    open_[: network.inputs] = False
    unknown = len(free) + np.cumsum(open_) - 1
    inputs = np.zeros((len(free) + open_.sum() + 1, network.inputs), rows.dtype)
    inputs[np.arange(len(free)), free] = box[free, UPPER] - box[free, LOWER]
    inputs[-1] = box[:, LOWER]
    values, facts, ids = [inputs], [inputs[:, :0]], [free[:0]]
    for k, step in network.numbered():
        z = joined([values[value] for value in step.reads])
        if isinstance(step.operator, Linear):
            values.append(step.operator.times(z))
            values[k][-1] += like(z, step.operator.bias)
            continue
        units = np.arange(network.variables)[network.units[k]]
        leaked, own = z * like(z, [step.operator.leak]), np.flatnonzero(open_[units])
        values.append(h := np.where(ranges[units, LOWER] >= 0, z, leaked))
        h[:, own] = 0
        h[unknown[units[own]], own] = 1
        for side, fact, sign in ((LEAKING, h - leaked, 1), (PASSING, h - z, -1)):
            stated = open_[units] | (signs[units] == sign)
            facts.append(fact[:, stated])
            ids.append(2 * units[stated] + side)
        _, roof, lift = step.operator.lines(ranges[units[own]], z)
        facts.append(roof * z[:, own] - h[:, own])
        facts[-1][-1] += lift
        ids.append(np.full(len(own), IMPLIED))
    on_unknowns = rows[:, :-1] @ values[-1].T
    on_unknowns[:, -1] += rows[:, -1]
    return NodeProgram(on_unknowns, joined(facts).T, np.concatenate(ids), len(free), inputs)
