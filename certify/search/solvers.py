"""Adapters for the float solvers. Each maximises t subject to `a·x + β ≥ t` on every atom.

In a box t ≤ 1, which keeps it finite.
They run in child processes, and import their library only there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from certify.kernel.floats import Floats

_HIGHS_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "presolve": "off",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}


@dataclass(frozen=True, eq=False)
class MarginProgram:
    atoms: Floats
    # The unit ball if `round`, else the box.
    round: bool
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Answer:
    x: Floats
    # Dual weights on the atoms.
    alpha: Floats


def minimise_linear(
    cost: Floats, matrix: Floats, floor: Floats, lower: Floats, upper: Floats
) -> Answer:
    """The x between `lower` and `upper` with the least `cost·x` for which `matrix @ x ≥ floor`."""
    import highspy

    highs: Any = highspy.Highs()
    for name, value in _HIGHS_OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.addVars(len(cost), lower, upper)
    highs.changeColsCost(len(cost), np.arange(len(cost)), cost)
    rows, columns = np.nonzero(matrix)
    entries = len(rows), rows.searchsorted(np.arange(len(floor))), columns, matrix[rows, columns]
    added = highs.addRows(len(floor), floor, np.full(len(floor), np.inf), *entries)
    # HiGHS would otherwise go on to solve without the rows.
    if added == highspy.HighsStatus.kError:
        raise ArithmeticError("HiGHS refused the coefficients")
    highs.run()
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise ArithmeticError(highs.modelStatusToString(highs.getModelStatus()))
    solution = highs.getSolution()
    return Answer(np.array(solution.col_value), np.array(solution.row_dual))


def solve_with_highs(program: MarginProgram) -> Answer:
    slopes, beta = program.atoms[:, :-1], program.atoms[:, -1]
    answer = minimise_linear(
        cost=np.append(np.zeros(slopes.shape[1]), -1.0),
        matrix=np.column_stack([slopes, np.full(len(slopes), -1.0)]),
        floor=-beta,
        lower=np.append(program.lower, -np.inf),
        upper=np.append(program.upper, 1),
    )
    return Answer(answer.x[:-1], answer.alpha)


def solve_with_cvxpy(program: MarginProgram, solver: str, **options: float) -> Answer:
    import cvxpy as cp

    x, t = cp.Variable(len(program.lower)), cp.Variable()
    wins = program.atoms[:, :-1] @ x + program.atoms[:, -1] >= t
    constraints = [wins, cp.norm(x) <= 1] if program.round else [wins, t <= 1]
    if (low := np.isfinite(program.lower)).any():
        constraints.append(x[low] >= program.lower[low])
    if (high := np.isfinite(program.upper)).any():
        constraints.append(x[high] <= program.upper[high])
    problem = cp.Problem(cp.Maximize(t), constraints)
    problem.solve(solver=solver, **options)
    if x.value is None or wins.dual_value is None:
        raise ArithmeticError(problem.status)
    return Answer(np.asarray(x.value), np.asarray(wins.dual_value))


SOLVERS: dict[str, Callable[[MarginProgram], Answer]] = {
    "highs": solve_with_highs,
    "ecos": partial(solve_with_cvxpy, solver="ECOS", abstol=1e-10, reltol=1e-10, feastol=1e-10),
    "clarabel": partial(
        solve_with_cvxpy, solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10
    ),
    "scs": partial(solve_with_cvxpy, solver="SCS", eps_abs=1e-9, eps_rel=1e-9, max_iters=20_000),
}


def installed(solver: str) -> str:
    """`solver`, or Clarabel in the place of ECOS, which has no wheel for some platforms."""
    return "clarabel" if solver == "ecos" and find_spec("ecos") is None else solver
