"""Replaces a witness that fails in the model's runtime with one that does not, if it finds one."""

from certify.kernel.evidence import Evidence
from certify.kernel.rules.point import Witness
from certify.model.head import Head
from certify.pipeline.campaign import Campaign
from certify.pipeline.replay import Replay, replayed
from certify.pipeline.strategies.network import ascend_again, uses_torch
from certify.pipeline.worker import Task

ATTEMPTS = 4


def replay_and_replace(head: Head, campaign: Campaign) -> dict[int, Replay]:
    """The replay of each witness that the ledger holds in the end."""
    ledger, statement = campaign.ledger, campaign.problem.statement
    found = Evidence.join(x.accepted for x in ledger.judgements).of_kind(Witness)
    replays = replayed(head, statement, found)
    whole = bool(head.graph and head.graph.integers)
    for attempt in range(ATTEMPTS):
        failed = [x for x in found if replays[x.claim].confirmed is False]
        tasks = [Task(ascend_again, (x, attempt, whole), 1, uses_torch(campaign)) for x in failed]
        for _, outcome in campaign.runner.run(tasks) if not campaign.budget.spent else ():
            if other := outcome.evidence():
                replay = replayed(head, statement, [other])[other.claim]
                if replay.confirmed:
                    ledger.exchange(other)
                    replays[other.claim] = replay
    return replays
