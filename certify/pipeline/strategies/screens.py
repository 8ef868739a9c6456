"""Chooses among the three screens, and has the checker judge what they find.

torch is imported only when a claim gets as far as the screen that needs it.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from certify.kernel.evidence import Evidence
from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.kernel.problem import Problem
from certify.kernel.rules.point import WitnessBlock
from certify.machine.budget import OutOfTime
from certify.machine.devices import choose_device, on_device_thread
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.crowds import is_crowded, rival_tiers, sure_losers, waves
from certify.pipeline.strategies.spanning import NARROW, is_wide
from certify.pipeline.strategies.strategy import Strategy, attempt, geometry_of, settle
from certify.pipeline.worker import Outcome, Task, Worker
from certify.questions import inquiry_of
from certify.search.host_screen import screen_on_host
from certify.search.narrow_screen import Rivals, screen_narrow
from certify.search.refutations import propose_refutations, rounded_refutations
from certify.search.screened import NO_ROW, Screened
from certify.search.softmax import propose_entropy

if TYPE_CHECKING:
    import torch

    from certify.search.pricing import Pricing

# All three screens count under this name, which programs know from `decided_by`.
STAGE = "frank_wolfe"
# So few are the hard ones, for which pricing is a small part of the cost.
FEW_CLAIMS = 1024
# From this width on, a CPU does best to take working sets one at a time.
HOST_FEATURES = 32


@dataclass(frozen=True, kw_only=True)
class Plan:
    precise: bool
    rounds: int
    # Rows that a round adds on the host.
    few: int = 16
    # Classes that need not be priced as rivals.
    losers: Indices | None = None


class Screen(Strategy):
    stages = (STAGE,)

    def run(self, campaign: Campaign) -> None:
        ledger, d = campaign.ledger, campaign.problem.model.shape[1]
        plan = Plan(precise=True, rounds=40 + d // 4, few=min(max(16, 3 * d // 2), 192))
        # Float32 cannot rank rivals that are a few bits apart, so what it leaves gets float64.
        if len(ledger.pending) > FEW_CLAIMS:
            rough = replace(plan, precise=False)
            # The narrow screen passes over weak rivals by itself, and gains nothing from waves.
            is_narrow = choose_screen(campaign, rough, len(ledger.pending)) is narrow_screen
            for wave in [ledger.open] if is_narrow else waves(campaign):
                _run(campaign, replace(rough, losers=sure_losers(campaign)), wave)
            # What is left of a probability needs Newton's method, and no closer look at the gaps.
            if campaign.problem.question.t > 0:
                return
        _run(campaign, plan, ledger.open)


class BriefScreen(Screen):
    """Settles what a few rows can, so that only the rest gets a refutation on thousands."""

    def accepts(self, problem: Problem) -> bool:
        return is_wide(problem)

    def run(self, campaign: Campaign) -> None:
        _run(campaign, Plan(precise=False, rounds=5, few=24), campaign.ledger.open)


def choose_screen(campaign: Campaign, plan: Plan, count: int) -> Callable[..., Outcome]:
    """The screen for `count` claims. The two on DAQP take only classes, in a ball, on a CPU."""
    problem, d = campaign.problem, campaign.problem.model.shape[1]
    if not problem.question.about_classes or campaign.runner.may_use_a_gpu:
        return frank_wolfe_screen
    in_a_ball, are_many = problem.domain.radius_squared is not None, count > FEW_CLAIMS
    fits_narrow = are_many and not plan.precise and problem.question.every_row and d <= NARROW
    if fits_narrow and (in_a_ball or _only_directions_matter(problem)):
        return narrow_screen
    # Many small working sets are solved sooner in batches.
    one_by_one = not are_many or d >= HOST_FEATURES
    return host_screen if in_a_ball and one_by_one else frank_wolfe_screen


def _only_directions_matter(problem: Problem) -> bool:
    """Then a ball serves for the whole space."""
    is_unbounded = np.isinf(problem.domain.ends(problem.model.shape[1])).all()
    return bool(is_unbounded) and not (problem.need or np.ptp(problem.head.bias))


def _run(campaign: Campaign, plan: Plan, chosen: Mask) -> None:
    if count := int(np.count_nonzero(campaign.ledger.open & chosen)):
        screen = choose_screen(campaign, plan, count)
        blocks = [b[chosen[b]] for b in campaign.blocks(campaign.problem.model.weights.size)]
        uses_torch = screen is frank_wolfe_screen
        campaign.run(STAGE, [Task(screen, (b, plan), len(b), uses_torch) for b in blocks if len(b)])


def frank_wolfe_screen(worker: Worker, claims: Indices, plan: Plan) -> Outcome:
    """On the chosen device. Once a GPU has failed, the rest of the run uses the CPU."""
    device, failures = worker.shared(_device), worker.shared(_gpu_failures)
    if not failures:
        try:
            screened = on_device_thread(device, _screen, worker, _on_the_device, claims, plan)
        except RuntimeError as error:
            if device.type == "cpu":
                raise
            failures.append(f"the GPU failed, so the screen went on on the CPU: {error}")
        else:
            return _judged(worker, screened)
    outcome = _judged(worker, _screen(worker, _on_the_cpu, claims, plan))
    outcome.warnings.append(failures[0])
    return outcome


def _gpu_failures(worker: Worker) -> list[str]:
    return []


def host_screen(worker: Worker, claims: Indices, plan: Plan) -> Outcome:
    parts = screen_on_host(
        geometry_of(worker),
        claims,
        worker.budget,
        precise=plan.precise,
        rounds=plan.rounds,
        few=plan.few,
    )
    return _judged(worker, _while_time_lasts(parts))


def narrow_screen(worker: Worker, claims: Indices, plan: Plan) -> Outcome:
    """It is always a first pass in float32, and sets its own rounds."""
    parts = screen_narrow(worker.shared(_rivals), claims, worker.budget)
    return _judged(worker, _while_time_lasts(parts))


def _rivals(worker: Worker) -> Rivals:
    return Rivals(geometry_of(worker))


def _screen(
    worker: Worker, upload: Callable[[Worker], "Pricing"], claims: Indices, plan: Plan
) -> list[Screened]:
    """All that touches the device."""
    from certify.search.frank_wolfe import screen
    from certify.search.pricing import TieredPricing

    pricing = worker.shared(upload)
    crowded = pricing.space.on_host and not plan.precise and is_crowded(worker.problem)
    if crowded and (tiers := rival_tiers(geometry_of(worker), plan.losers)):
        pricing = TieredPricing(pricing.space, worker.problem, tiers)
    parts = screen(pricing, claims, worker.budget, precise=plan.precise, rounds=plan.rounds)
    return _while_time_lasts(parts)


def _while_time_lasts(parts: Iterable[Screened]) -> list[Screened]:
    screened: list[Screened] = []
    with suppress(OutOfTime):
        # What was added before the time ran out stays in the list.
        screened.extend(parts)
    return screened


def _judged(worker: Worker, screened: list[Screened]) -> Outcome:
    """The checker gets the points and rounded weights at once, then what needs more care."""
    outcome, geometry, question = Outcome(), geometry_of(worker), worker.problem.question
    if not screened:
        return outcome
    winners = np.concatenate([part.claims[part.won] for part in screened])
    x = np.concatenate([part.x[part.won] for part in screened])
    duals = {}
    for part in screened:
        for i in np.flatnonzero(~part.won):
            claim, used = int(part.claims[i]), part.rows[i] != NO_ROW
            outcome.leads[claim] = part.rows[i][used]
            if part.refuted[i] and not question.spare:
                duals[claim] = part.rows[i][used], part.alpha[i][used]
    rounded = rounded_refutations(geometry, duals) if question.every_row else ()
    evidence = Evidence.of([WitnessBlock(winners, geometry.points(x)), *rounded])
    outcome.judgements.append((STAGE, judgement := worker.checker.judge(evidence)))
    for claim in judgement.accepted.showing(holds=False).claims.tolist():
        del duals[claim], outcome.leads[claim]
    _refute_with_care(worker, duals, outcome)
    if not question.every_row:
        _try_last_points(worker, screened, outcome)
    return outcome


def _refute_with_care(
    worker: Worker, duals: dict[int, tuple[Indices, Floats]], outcome: Outcome
) -> None:
    """The first candidate nearly always does, and the checker is quicker with many at once."""
    geometry, firsts = geometry_of(worker), []
    propose = propose_refutations if worker.problem.question.every_row else propose_entropy
    proposals = {k: propose(geometry, k, *duals[k], worker.budget) for k in duals}
    for claim, candidates in proposals.items():
        with attempt(STAGE, claim, outcome):
            firsts.append(next(candidates, None))
    outcome.judgements.append((STAGE, judgement := worker.checker.judge(Evidence.of(firsts))))
    accepted = set(judgement.accepted.claims.tolist())
    for claim, candidates in proposals.items():
        if claim in accepted or settle(worker, STAGE, claim, candidates, outcome):
            del outcome.leads[claim]


def _try_last_points(worker: Worker, screened: list[Screened], outcome: Outcome) -> None:
    """The screen aims at more than such a claim needs, so a point that fell short may do."""
    claims = np.concatenate([part.claims[~part.won] for part in screened])
    x = np.concatenate([part.x[~part.won] for part in screened])
    is_open = np.isin(claims, list(outcome.leads))
    claims, x = claims[is_open], x[is_open]
    block = WitnessBlock(claims, geometry_of(worker).points(x))
    # Blocks this small skip the float32 sweep, which would ask for the same again.
    for part in row_slices(len(claims), 1, cells=x.shape[1]):
        outcome.judgements.append((STAGE, worker.checker.glance(block.select(part))))


def _on_the_device(worker: Worker) -> "Pricing":
    return _pricing(worker, worker.shared(_device))


def _on_the_cpu(worker: Worker) -> "Pricing":
    return _pricing(worker, choose_device("cpu"))


def _pricing(worker: Worker, device: "torch.device") -> "Pricing":
    from certify.search import pricing
    from certify.search.device import DeviceGeometry

    space = DeviceGeometry(geometry_of(worker), device)
    return getattr(pricing, inquiry_of(worker.problem.statement).pricing)(space, worker.problem)


def _device(worker: Worker) -> "torch.device":
    return choose_device(worker.settings.device)


def require_device(worker: Worker) -> Outcome:
    worker.shared(_device)
    return Outcome()
