"""Runs the batched screen. torch is imported only when a claim gets this far."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from certify.base.budget import OutOfTime
from certify.base.devices import choose_device, on_device_thread
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Indices, row_slices
from certify.kernel.problem import Problem
from certify.kernel.rules.point import WitnessBlock
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.spanning import is_wide
from certify.pipeline.strategies.strategy import Strategy, geometry_of, settle
from certify.pipeline.worker import Outcome, Task, Worker
from certify.search.refutations import propose_refutations

if TYPE_CHECKING:
    import torch

    from certify.search.frank_wolfe import Screened
    from certify.search.pricing import Pricing

# So few are the hard ones, for which pricing is a small part of the cost.
FEW_CLAIMS = 1024
BRIEF_ROUNDS = 6


class FrankWolfe(Strategy):
    stages = ("frank_wolfe",)

    def run(self, campaign: Campaign) -> None:
        # Float32 cannot rank rivals that are a few bits apart, so what it leaves gets float64.
        for precise in (False, True) if len(campaign.ledger.pending) > FEW_CLAIMS else (True,):
            _run(campaign, precise=precise, rounds=40 + campaign.problem.model.shape[1] // 4)


class BriefFrankWolfe(FrankWolfe):
    """Settles what a few rows can, so that only the rest gets a refutation on thousands."""

    def accepts(self, problem: Problem) -> bool:
        return is_wide(problem)

    def run(self, campaign: Campaign) -> None:
        _run(campaign, precise=False, rounds=BRIEF_ROUNDS)


def _run(campaign: Campaign, *, precise: bool, rounds: int) -> None:
    blocks = campaign.blocks(campaign.problem.model.weights.size)
    tasks = [Task(frank_wolfe, (b, precise, rounds), len(b), uses_torch=True) for b in blocks]
    campaign.run("frank_wolfe", tasks)


def frank_wolfe(worker: Worker, claims: Indices, precise: bool, rounds: int) -> Outcome:
    screened = on_device_thread(worker.shared(_device), _screen, worker, claims, precise, rounds)
    outcome = Outcome()
    if screened:
        winners = np.concatenate([part.claims[part.won] for part in screened])
        x = np.concatenate([part.x[part.won] for part in screened])
        evidence = Evidence.of([WitnessBlock(winners, geometry_of(worker).points(x))])
        outcome.judgements.append(("frank_wolfe", worker.checker.judge(evidence)))
        if not worker.problem.question.every_row:
            _try_last_points(worker, screened, outcome)
    for part in screened:
        _refute(worker, part, outcome)
    return outcome


def _try_last_points(worker: Worker, screened: list["Screened"], outcome: Outcome) -> None:
    """The screen aims at more than such a claim needs, so a point that fell short may do."""
    claims = np.concatenate([part.claims[~part.won] for part in screened])
    x = np.concatenate([part.x[~part.won] for part in screened])
    block = WitnessBlock(claims, geometry_of(worker).points(x))
    # Blocks this small skip the float32 sweep, which would ask for the same again.
    for part in row_slices(len(claims), 1, cells=x.shape[1]):
        outcome.judgements.append(("frank_wolfe", worker.checker.glance(block.select(part))))


def _screen(worker: Worker, claims: Indices, precise: bool, rounds: int) -> list["Screened"]:
    """All that touches the device."""
    from certify.search.frank_wolfe import screen

    screened = []
    with suppress(OutOfTime):
        for part in screen(
            worker.shared(_pricing), claims, worker.budget, precise=precise, rounds=rounds
        ):
            screened.append(part)
    return screened


def _refute(worker: Worker, part: "Screened", outcome: Outcome) -> None:
    for i in np.flatnonzero(~part.won):
        claim, used = int(part.claims[i]), part.rows[i] >= 0
        rows, alpha = part.rows[i][used], part.alpha[i][used]
        candidates = propose_refutations(geometry_of(worker), claim, rows, alpha, worker.budget)
        refuted = part.refuted[i] and worker.problem.question.every_row
        if not (refuted and settle(worker, "frank_wolfe", claim, candidates, outcome)):
            outcome.leads[claim] = rows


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
