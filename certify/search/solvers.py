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


@dataclass(frozen=True, eq=False)
class Program:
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


def solve_with_highs(program: Program) -> Answer:
    import highspy

    count, width = program.atoms.shape
    highs: Any = highspy.Highs()
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    for name, value in {
        "output_flag": False,
        "threads": 1,
        "presolve": "off",
        **tolerances,
    }.items():
        highs.setOptionValue(name, value)
    highs.addVars(width, np.append(program.lower, -np.inf), np.append(program.upper, 1))
    highs.changeColCost(width - 1, -1.0)
    added = highs.addRows(
        count,
        -program.atoms[:, -1],
        np.full(count, np.inf),
        count * width,
        np.arange(count, dtype=np.int32) * width,
        np.tile(np.arange(width, dtype=np.int32), count),
        np.column_stack([program.atoms[:, :-1], np.full(count, -1.0)]).ravel(),
    )
    # HiGHS would otherwise go on to solve without the rows.
    if added == highspy.HighsStatus.kError:
        raise ArithmeticError("HiGHS refused the coefficients")
    highs.run()
    if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise ArithmeticError(highs.modelStatusToString(highs.getModelStatus()))
    solution = highs.getSolution()
    return Answer(np.array(solution.col_value[:-1]), np.array(solution.row_dual))


def solve_with_cvxpy(program: Program, solver: str, **options: float) -> Answer:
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


SOLVERS: dict[str, Callable[[Program], Answer]] = {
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
