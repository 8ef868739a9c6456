"""Winning inputs by sampling and gradient ascent."""

import numpy as np

from certify.kernel.floats import Floats, Indices
from certify.kernel.integers import Ratios
from certify.machine.budget import Budget
from certify.search.network.candidates import Candidates
from certify.search.network.executions import Execution, noise_at
from certify.search.network.goal import Goal

SAMPLES, STARTS, STEPS = 1024, 32, 40
# A large network gets fewer samples and starts, and stops a few steps after it has won.
PRODUCTS_A_STEP, PRODUCTS_FOR_SAMPLES, STEPS_FOR_ROOM = 2**24, 2**28, 6
# As shares of the box's width.
FIRST_STEP, LAST_STEP = 0.2, 0.001
# Rows within about this share of the least row's size steer the ascent together with it.
SOFTNESS = 0.1
NOISE_STEPS = 3


class Climber:
    def __init__(self, goal: Goal, budget: Budget) -> None:
        self.goal, self.budget, self.candidates = goal, budget, Candidates(goal)
        self.starts = max(1, min(STARTS, PRODUCTS_A_STEP // (1 + goal.passes.products)))
        # The best point so far, whether it wins or not.
        self.best = self.candidates.samples(1, 0)[0]
        self._best_lead = -np.inf

    def from_samples(self, seed: int = 0) -> Ratios | None:
        """Each of the likeliest cases gets its own starts. Later seeds take shorter steps."""
        goal = self.goal
        count = max(2, min(SAMPLES, PRODUCTS_FOR_SAMPLES // (1 + goal.passes.products)))
        points = self.candidates.samples(count, seed)
        leads = goal.case_leads(
            goal.row_values(points, Execution(goal.passes.quick, points).features)
        )
        likeliest = np.argsort(-leads.max(axis=0))
        ranks, places = np.divmod(np.arange(self.starts), len(likeliest))
        cases = likeliest[places]
        chosen = np.argsort(-leads[:, cases], axis=0)[ranks % count, np.arange(self.starts)]
        # A large network gets few ascents, so each tries all lengths, the shortest on its best.
        turns = seed + np.where(self.starts < STARTS, 2 + ranks, 0)
        return self.climb(points[chosen], FIRST_STEP / 4.0 ** (turns[:, None] % 3), cases)

    def again(self, point: Floats, attempt: int) -> Ratios | None:
        """For a winning input that will not do: first on from there, and then afresh."""
        return self.from_samples(attempt) if attempt else self.climb(point[None], FIRST_STEP / 16)

    def climb(
        self, x: Floats, first_step: float | Floats, cases: Indices | None = None
    ) -> Ratios | None:
        """Climbs from each point, and returns the highest point met if it wins."""
        lower, upper, momentum = self.candidates.lower, self.candidates.upper, np.zeros_like(x)
        highest, best = x.copy(), np.full(len(x), -np.inf)
        steps_left = STEPS if self.starts == STARTS else STEPS_FOR_ROOM
        for shrinking in np.geomspace(1, LAST_STEP / FIRST_STEP, STEPS):
            self.budget.check()
            point = self.candidates.whole_where_needed(x)
            lead, gradients = self._lead_and_gradients(point, cases)
            higher = lead > best
            highest[higher], best[higher] = point[higher], lead[higher]
            if not (steps_left := steps_left - (best.max() > 0)):
                break
            momentum = (gradients[0] + momentum) / 2
            x = (x + np.sign(momentum) * first_step * shrinking * (upper - lower)).clip(
                lower, upper
            )
        return self.try_points(highest)[0]

    def try_points(self, points: Floats) -> tuple[Ratios | None, Floats]:
        """A winning input near one of these, and the lead near each."""
        near = self.candidates.near(points)
        leads = self.goal.leads(near)
        if leads.max() > self._best_lead:
            self.best, self._best_lead = near[leads.argmax()], leads.max()
        return self.goal.best_of(near, leads), leads

    def noise_can_win(self, point: Floats) -> bool:
        """Whether some execution at this input seems to meet the goal. No tree can then exist."""
        (point,) = self.candidates.whole_where_needed(point[None])
        most = noise_at(self.goal.passes, point)
        noise = {k: 0 * limit for k, limit in most.items()}
        for _ in range(NOISE_STEPS if most else 0):
            lead, gradients = self._lead_and_gradients(point[None], None, noise)
            if lead[0] > 0:
                return True
            noise = {k: limit * np.sign(gradients[k]) for k, limit in most.items()}
        return False

    def _lead_and_gradients(
        self, x: Floats, cases: Indices | None, noise: dict[int, Floats] | None = None
    ) -> tuple[Floats, dict[int, Floats]]:
        """Of the least rows of each point's case, which by default is its best one."""
        goal = self.goal
        execution = Execution(goal.passes.quick if noise is None else goal.passes, x, noise)
        values = goal.row_values(x, execution.features)
        leads = goal.case_leads(values)
        cases = leads.argmax(axis=1) if cases is None else cases
        lead = leads[np.arange(len(x)), cases, None]
        behind = np.where(goal.target.cases == cases[:, None], values - lead, np.inf)
        weights = np.nan_to_num(np.exp(-behind / (SOFTNESS * np.abs(lead) + 1e-300)))
        mixes = goal.target.functions(weights @ goal.rows)
        return leads.max(axis=1), execution.gradients(mixes, tuple(noise or ()))
