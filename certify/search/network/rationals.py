"""A node's program in rationals, which settles ties. See also `certify.search.rationals`."""

import math
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats
from certify.kernel.integers import Integers, Ratios
from certify.kernel.substitution import LOWER, UPPER
from certify.machine.budget import Budget
from certify.search.children import isolated
from certify.search.least_squares import nearest_in_cone
from certify.search.network.goal import Goal
from certify.search.network.highs import Solution
from certify.search.network.programs import IMPLIED, linearise


@dataclass(frozen=True, eq=False)
class ExactLeaf:
    # On every row, and by id.
    weights: Integers
    multipliers: Integers


def solve_exactly(
    goal: Goal, ranges: Floats, signs: Floats, guess: Solution | None, budget: Budget
) -> ExactLeaf | Ratios:
    """A leaf, or a solution of the program. Motzkin's alternative says that one of them exists."""
    inputs = goal.net.inputs
    program = linearise(goal.net.network, ranges, signs, goal.exact_rows)
    count, functions = len(program.rows), np.vstack([program.rows, program.facts])
    divisors = np.array([math.gcd(*function) or 1 for function in functions], object)
    functions //= divisors[:, None]
    strictness = np.maximum(np.abs(functions).max(axis=1), 1) * (np.arange(len(functions)) < count)
    positive_denominator = [0] * (functions.shape[1] - 1) + [1, 1]
    vectors = [*np.column_stack([functions, strictness]).tolist(), positive_denominator]
    first = []
    if guess is not None:
        faces = np.concatenate([guess.point == ranges[:inputs, end] for end in (LOWER, UPPER)])
        tight = np.concatenate([guess.weights, guess.multipliers]) > 0
        first = [*np.flatnonzero(tight).tolist(), *(count + np.flatnonzero(faces)).tolist()]
    duals, (*point, denominator, last) = isolated(nearest_in_cone, vectors, first, budget=budget)
    if last != 0:
        return np.array(point[:inputs], object), denominator
    common = math.lcm(*divisors[np.flatnonzero(duals[:-1])])
    used = np.array(duals[:-1], object) * (common // divisors)
    weights = used[:count] * program.denominator * goal.denominator
    stated, multipliers = program.ids != IMPLIED, np.zeros(ranges.size, object)
    multipliers[program.ids[stated]] = (used[count:] * program.denominators)[stated]
    common = math.gcd(*weights, *multipliers) or 1
    return ExactLeaf(weights // common, multipliers // common)
