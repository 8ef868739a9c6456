"""What a strategy is, and what all of them use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

from certify.kernel.evidence import Evidence
from certify.kernel.problem import Problem
from certify.kernel.rules.item import Item
from certify.machine.budget import OutOfTime
from certify.machine.children import SolveFailed
from certify.pipeline.campaign import Campaign
from certify.pipeline.worker import Outcome, Worker
from certify.search.geometry import Geometry


class Strategy:
    """One way to propose evidence. It decides nothing: its tasks hand proposals to the checker."""

    # Its names in `decided_by`.
    stages: ClassVar[tuple[str, ...]]
    # Whether it is a shortcut, which `--no-screen` leaves out.
    screens: ClassVar[bool] = True
    # Whether it can take a box of a network's inputs.
    through_layers: ClassVar[bool] = False

    def accepts(self, problem: Problem) -> bool:
        return True

    def run(self, campaign: Campaign) -> None:
        """Plan tasks for the open claims, and have the campaign run them."""
        raise NotImplementedError


def geometry_of(worker: Worker) -> Geometry:
    return worker.shared(_geometry)


def _geometry(worker: Worker) -> Geometry:
    return Geometry(worker.problem)


def settle(
    worker: Worker, stage: str, claim: int, candidates: Iterable[Item], outcome: Outcome
) -> bool:
    """Record the first candidate that the checker accepts, or why there was none."""
    with attempt(stage, claim, outcome):
        for candidate in candidates:
            judgement = worker.checker.judge(Evidence.of([candidate]))
            if judgement.accepted.claims.tolist() == [claim]:
                outcome.judgements.append((stage, judgement))
                return True
    return False


@contextmanager
def attempt(stage: str, claim: int, outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except OutOfTime:
        outcome.reasons.pop(claim, None)
    except Exception as error:  # A broken solver costs one attempt at one claim.
        cause = error if isinstance(error, SolveFailed) else repr(error)
        outcome.reasons[claim] = f"{stage} failed: {cause}"
