"""A node's program in floats."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.floats import Floats, Mask
from certify.machine.budget import Budget
from certify.search.network.programs import IMPLIED, NodeProgram

PATIENCE_SECONDS = 60


@dataclass(frozen=True, eq=False)
class Solution:
    # The greatest value of the least row, the input where it is reached, and its free unknowns.
    value: float
    point: Floats
    shares: Floats
    # Dual values, on the rows and on the facts.
    weights: Floats
    multipliers: Floats


def solve_in_floats(program: NodeProgram, constraints: Mask, budget: Budget) -> Solution | None:
    """If the node is empty, the facts may fall short too, and the duals show that they must."""
    return _highs(program, constraints, 0, budget) or _highs(program, constraints, 1, budget)


def _highs(program: NodeProgram, constraints: Mask, give: float, budget: Budget) -> Solution | None:
    import highspy

    count, inputs = len(program.rows), program.free
    functions = np.vstack([program.rows, program.facts])
    lengths = np.abs(functions).max(axis=1)
    soft = np.flatnonzero(~constraints)
    lengths[soft] = lengths[soft].max()
    lengths[lengths == 0] = 1
    functions /= lengths[:, None]
    shortfall = np.append(np.where(constraints, give, 1), give * (program.ids != IMPLIED))
    matrix = np.column_stack([functions[:, :-1], -shortfall])
    height, width = matrix.shape
    free = np.full(width - inputs, np.inf)

    highs: Any = highspy.Highs()
    options = {"output_flag": False, "threads": 1, "presolve": "off"}
    options |= {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    for name, value in {**options, "time_limit": min(PATIENCE_SECONDS, budget.left)}.items():
        highs.setOptionValue(name, value)
    highs.addVars(width, np.append(np.zeros(inputs), -free), np.append(np.ones(inputs), free))
    highs.changeColCost(width - 1, -1.0)
    at_row, at_column = np.nonzero(matrix)
    starts = np.searchsorted(at_row, np.arange(height))
    entries = len(at_row), starts, at_column, matrix[at_row, at_column]
    added = highs.addRows(height, -functions[:, -1], np.full(height, np.inf), *entries)
    if added != highspy.HighsStatus.kError:
        highs.run()
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None
    solution = highs.getSolution()
    values = np.array(solution.col_value)
    duals = np.maximum(solution.row_dual, 0) * lengths[soft[0]] / lengths
    shares = values[:inputs].clip(0, 1)
    point = shares @ program.inputs[:inputs] + program.inputs[-1]
    return Solution(values[-1] * lengths[soft[0]], point, shares, duals[:count], duals[count:])
