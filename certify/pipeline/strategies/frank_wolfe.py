"""Runs the batched screen. torch is imported only when a claim gets this far."""

from collections.abc import Iterable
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
from certify.search.host_screen import screen_on_host
from certify.search.narrow_screen import Rivals, screen_narrow
from certify.search.refutations import propose_refutations, rounded_refutations
from certify.search.screened import NO_ROW, Screened

if TYPE_CHECKING:
    import torch

    from certify.search.pricing import Pricing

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


class FrankWolfe(Strategy):
    stages = ("frank_wolfe",)

    def run(self, campaign: Campaign) -> None:
        ledger, d = campaign.ledger, campaign.problem.model.shape[1]
        plan = Plan(precise=True, rounds=40 + d // 4, few=min(max(16, 3 * d // 2), 192))
        # Float32 cannot rank rivals that are a few bits apart, so what it leaves gets float64.
        if len(ledger.pending) > FEW_CLAIMS and _is_narrow(campaign):
            blocks = campaign.blocks(campaign.problem.model.weights.size)
            campaign.run("frank_wolfe", [Task(frank_wolfe_narrow, (b,), len(b)) for b in blocks])
        elif len(ledger.pending) > FEW_CLAIMS:
            for wave in waves(campaign):
                _run(campaign, replace(plan, precise=False, losers=sure_losers(campaign)), wave)
        _run(campaign, plan, ledger.open)


class BriefFrankWolfe(FrankWolfe):
    """Settles what a few rows can, so that only the rest gets a refutation on thousands."""

    def accepts(self, problem: Problem) -> bool:
        return is_wide(problem)

    def run(self, campaign: Campaign) -> None:
        _run(campaign, Plan(precise=False, rounds=5, few=24), campaign.ledger.open)


def _is_narrow(campaign: Campaign) -> bool:
    problem, d = campaign.problem, campaign.problem.model.shape[1]
    if not (problem.question.about_classes and problem.question.every_row and d <= NARROW):
        return False
    # Where only the direction matters, a ball serves for the whole space.
    is_cone = not (problem.need or np.ptp(problem.head.bias))
    as_a_ball = problem.domain.radius_squared is not None
    as_a_ball |= is_cone and bool(np.isinf(problem.domain.ends(d)).all())
    return as_a_ball and not campaign.runner.may_use_a_gpu


def _run(campaign: Campaign, plan: Plan, chosen: Mask) -> None:
    problem, ledger = campaign.problem, campaign.ledger
    if not (count := np.count_nonzero(ledger.open & chosen)):
        return
    # Many small working sets are solved sooner in batches.
    one_by_one = count <= FEW_CLAIMS or problem.model.shape[1] >= HOST_FEATURES
    in_a_ball = problem.question.about_classes and problem.domain.radius_squared is not None
    on_host = one_by_one and in_a_ball and not campaign.runner.may_use_a_gpu
    function = frank_wolfe_on_host if on_host else frank_wolfe
    blocks = [block[chosen[block]] for block in campaign.blocks(problem.model.weights.size)]
    tasks = [Task(function, (b, plan), len(b), uses_torch=not on_host) for b in blocks if len(b)]
    campaign.run("frank_wolfe", tasks)


def frank_wolfe(worker: Worker, claims: Indices, plan: Plan) -> Outcome:
    return _judged(worker, on_device_thread(worker.shared(_device), _screen, worker, claims, plan))


def frank_wolfe_on_host(worker: Worker, claims: Indices, plan: Plan) -> Outcome:
    parts = screen_on_host(
        geometry_of(worker),
        claims,
        worker.budget,
        precise=plan.precise,
        rounds=plan.rounds,
        few=plan.few,
    )
    return _judged(worker, _while_time_lasts(parts))


def frank_wolfe_narrow(worker: Worker, claims: Indices) -> Outcome:
    parts = screen_narrow(worker.shared(_rivals), claims, worker.budget)
    return _judged(worker, _while_time_lasts(parts))


def _rivals(worker: Worker) -> Rivals:
    return Rivals(geometry_of(worker))


def _screen(worker: Worker, claims: Indices, plan: Plan) -> list[Screened]:
    """All that touches the device."""
    from certify.search.frank_wolfe import screen
    from certify.search.pricing import TieredPricing

    pricing = worker.shared(_pricing)
    crowded = pricing.space.on_host and not plan.precise and is_crowded(worker.problem)
    if crowded and (tiers := rival_tiers(geometry_of(worker), plan.losers)):
        pricing = TieredPricing(pricing.space, worker.problem, tiers)
    parts = screen(pricing, claims, worker.budget, precise=plan.precise, rounds=plan.rounds)
    return _while_time_lasts(parts)


def _while_time_lasts(parts: Iterable[Screened]) -> list[Screened]:
    screened = []
    with suppress(OutOfTime):
        for part in parts:
            screened.append(part)
    return screened


def _judged(worker: Worker, screened: list[Screened]) -> Outcome:
    """The checker gets the points and rounded weights at once, then what needs more care."""
    outcome, geometry = Outcome(), geometry_of(worker)
    if not screened:
        return outcome
    winners = np.concatenate([part.claims[part.won] for part in screened])
    x = np.concatenate([part.x[part.won] for part in screened])
    duals = {}
    for part in screened:
        for i in np.flatnonzero(~part.won):
            claim, used = int(part.claims[i]), part.rows[i] != NO_ROW
            outcome.leads[claim] = part.rows[i][used]
            if part.refuted[i] and worker.problem.question.every_row:
                duals[claim] = part.rows[i][used], part.alpha[i][used]
    rounded = rounded_refutations(geometry, duals)
    evidence = Evidence.of([WitnessBlock(winners, geometry.points(x)), *rounded])
    outcome.judgements.append(("frank_wolfe", judgement := worker.checker.judge(evidence)))
    if not worker.problem.question.every_row:
        _try_last_points(worker, screened, outcome)
    for claim in judgement.accepted.showing(holds=False).claims.tolist():
        del duals[claim], outcome.leads[claim]
    _refute_with_care(worker, duals, outcome)
    return outcome


def _refute_with_care(
    worker: Worker, duals: dict[int, tuple[Indices, Floats]], outcome: Outcome
) -> None:
    """The first candidate nearly always does, and the checker is quicker with many at once."""
    geometry, firsts = geometry_of(worker), []
    proposals = {k: propose_refutations(geometry, k, *duals[k], worker.budget) for k in duals}
    for claim, candidates in proposals.items():
        with attempt("frank_wolfe", claim, outcome):
            firsts.append(next(candidates, None))
    outcome.judgements.append(
        ("frank_wolfe", judgement := worker.checker.judge(Evidence.of(firsts)))
    )
    accepted = set(judgement.accepted.claims.tolist())
    for claim, candidates in proposals.items():
        if claim in accepted or settle(worker, "frank_wolfe", claim, candidates, outcome):
            del outcome.leads[claim]


def _try_last_points(worker: Worker, screened: list[Screened], outcome: Outcome) -> None:
    """The screen aims at more than such a claim needs, so a point that fell short may do."""
    claims = np.concatenate([part.claims[~part.won] for part in screened])
    x = np.concatenate([part.x[~part.won] for part in screened])
    block = WitnessBlock(claims, geometry_of(worker).points(x))
    # Blocks this small skip the float32 sweep, which would ask for the same again.
    for part in row_slices(len(claims), 1, cells=x.shape[1]):
        outcome.judgements.append(("frank_wolfe", worker.checker.glance(block.select(part))))


def _pricing(worker: Worker) -> "Pricing":
    from certify.search.device import DeviceGeometry
    from certify.search.pricing import PRICINGS

    space = DeviceGeometry(geometry_of(worker), worker.shared(_device))
    return PRICINGS[worker.problem.question.kind](space, worker.problem)


def _device(worker: Worker) -> "torch.device":
    return choose_device(worker.settings.device)


def require_device(worker: Worker) -> Outcome:
    worker.shared(_device)
    return Outcome()
