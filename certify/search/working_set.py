"""One claim on a few of its rows, a set which grows by the violated ones until none is left."""

from collections.abc import Iterator

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import WitnessBlock
from certify.machine.budget import Budget
from certify.machine.children import SolveFailed, isolated
from certify.search import solvers
from certify.search.geometry import Geometry, gaps_at, in_own_span
from certify.search.least_distance import LeastDistance
from certify.search.refutations import propose_refutations

# A float solve that takes longer than this many seconds is taken to hang.
PATIENCE = 300.0
# Gaps this small, on atoms of length 1, may be the solver's noise.
NOISE = 1e-9
MOST_SOLVES = 200


class WorkingSet:
    def __init__(self, geometry: Geometry, claim: int, rows: Indices, budget: Budget) -> None:
        self.geometry, self.claim, self.budget = geometry, claim, budget
        self.few = min(max(16, 2 * len(geometry.gain)), 128)
        self.rows = np.unique(rows[geometry.problem.has_rows(claim, rows)])
        # The rows that mattered in the last answer, the heaviest first.
        self.support = self.rows
        if len(self.rows) < self.few:
            self.add(geometry.worst_rows(claim, geometry.first_guess(claim), self.few))

    def add(self, rows: Indices) -> bool:
        """Whether any was new."""
        before = len(self.rows)
        self.rows = np.union1d(self.rows, rows)
        return len(self.rows) > before

    def propose(self, solver: str) -> Iterator[WitnessBlock | Refutation]:
        """Candidates of either kind. Raises SolveFailed if the solver gives nothing usable."""
        x: Floats = np.zeros(len(self.geometry.gain))
        # With no row to satisfy, any point will do.
        while len(self.rows):
            atoms, _ = self.geometry.atoms(self.claim, self.rows)
            answer = self._solve(solver, atoms)
            x = answer.x
            if gaps_at(atoms, x).min() <= NOISE:
                yield from propose_refutations(
                    self.geometry, self.claim, self.rows, answer.alpha, self.budget
                )
                break
            worst = self.geometry.worst_rows(self.claim, x, self.few)
            violated = gaps_at(self.geometry.atoms(self.claim, worst)[0], x) <= NOISE
            if not self.add(worst[violated]):
                break
        yield WitnessBlock(np.array([self.claim]), self.geometry.points(x[None]))

    def propose_nearest(self) -> Iterator[WitnessBlock | Refutation]:
        """The same in a ball, many times sooner, but for claims at the edge of float precision."""
        geometry, claim = self.geometry, self.claim
        nearest = LeastDistance(claim, geometry.first_guess(claim), tight=True)
        going = nearest.add(self.rows, geometry.atoms(claim, self.rows)[0]) and nearest.solve()
        while going and not nearest.refuted:
            self.budget.check()
            self.support = nearest.rows
            worst = geometry.worst_rows(claim, nearest.x, 4 * self.few)
            atoms = geometry.atoms(claim, worst)[0]
            if nearest.wins_on(atoms):
                yield WitnessBlock(np.array([claim]), geometry.points(nearest.x[None]))
                return
            going = nearest.beat(worst, atoms, self.few, MOST_SOLVES)
        self.add(nearest.rows)
        if nearest.refuted:
            self.support = nearest.rows
            yield from propose_refutations(
                geometry, claim, nearest.rows, nearest.alpha, self.budget
            )

    def _solve(self, solver: str, atoms: Floats) -> solvers.Answer:
        geometry = self.geometry
        if not np.isfinite(atoms).all():
            raise SolveFailed("the numbers are beyond the range of floats")
        # In a ball the best point lies in the atoms' span, which is a smaller problem.
        are_few = geometry.round and len(atoms) < len(geometry.lower)
        span, atoms = in_own_span(atoms) if are_few else (None, atoms)
        width = atoms.shape[1] - 1
        lower, upper = geometry.lower[:width], geometry.upper[:width]
        program = solvers.MarginProgram(atoms, geometry.round, lower, upper)
        answer = isolated(solvers.SOLVERS[solver], program, budget=self.budget, patience=PATIENCE)
        shaped = answer.x.shape == (width,) and answer.alpha.shape == (len(atoms),)
        if not (shaped and np.isfinite(answer.x).all() and np.isfinite(answer.alpha).all()):
            raise SolveFailed("its answer is not finite numbers")
        heavy = np.count_nonzero(answer.alpha > 1e-7 * answer.alpha.max())
        self.support = self.rows[np.argsort(-answer.alpha)[:heavy]]
        return answer if span is None else solvers.Answer(span @ answer.x, answer.alpha)
