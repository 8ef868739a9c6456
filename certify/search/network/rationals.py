"""A node's program in rationals, which settles ties. See also `certify.search.rationals`."""

import math
from dataclasses import dataclass

import numpy as np

from certify.kernel.integers import Integers, Ratios
from certify.kernel.network.numbers import as_fractions, over_one_denominator
from certify.kernel.network.target import Target
from certify.machine.budget import Budget
from certify.machine.children import isolated
from certify.search.least_squares import nearest_in_cone
from certify.search.network.highs import Solution
from certify.search.network.programs import IMPLIED, Part, linearise


@dataclass(frozen=True, eq=False)
class ExactLeaf:
    # On every row, and by id.
    weights: Integers
    multipliers: Integers


def solve_exactly(
    target: Target, part: Part, guess: Solution | None, budget: Budget
) -> ExactLeaf | Ratios:
    """A leaf, or a solution of the program. Motzkin's alternative says that one of them exists."""
    program = linearise(target, part, as_fractions(target.rows, target.denominator))
    count, unknowns = len(program.rows), np.eye(len(program.inputs), dtype=int).astype(object)
    faces = [unknowns[: program.free], unknowns[-1] - unknowns[: program.free]]
    whole, _ = over_one_denominator(np.vstack([program.rows, program.facts, *faces]))
    divisors = np.array([math.gcd(*function) or 1 for function in whole], object)
    whole //= divisors[:, None]
    strictness = np.maximum(np.abs(whole).max(axis=1), 1) * np.pad(
        target.strict, (0, len(whole) - count)
    )
    vectors = [*np.column_stack([whole, strictness]).tolist(), [*unknowns[-1], 1]]
    duals, (*point, last) = isolated(nearest_in_cone, vectors, _likely_tight(guess), budget=budget)
    if last != 0:
        return over_one_denominator(
            as_fractions(np.array(point, object), point[-1]) @ program.inputs
        )
    used, _ = over_one_denominator(as_fractions(np.array(duals[:-1], object), divisors))
    stated, multipliers = np.flatnonzero(program.ids != IMPLIED), np.zeros(part.ranges.size, object)
    multipliers[program.ids[stated]] = used[count + stated]
    common = math.gcd(*used[:count], *multipliers) or 1
    return ExactLeaf(used[:count] // common, multipliers // common)


def _likely_tight(guess: Solution | None) -> list[int]:
    if guess is None:
        return []
    duals = np.concatenate([guess.weights, guess.multipliers])
    return np.flatnonzero(
        np.concatenate([duals > 0, guess.shares == 0, guess.shares == 1])
    ).tolist()
