"""Refutes a class by a rival with the same row and no smaller a bias."""

from certify.kernel.evidence import Evidence
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.model.duplicates import duplicate_groups
from certify.pipeline.campaign import Campaign
from certify.pipeline.strategies.strategy import Strategy


class Duplicates(Strategy):
    stages, through_layers = ("duplicates",), True

    def accepts(self, problem: Problem) -> bool:
        return problem.question.about_classes and problem.question.every_row

    def run(self, campaign: Campaign) -> None:
        campaign.judge("duplicates", propose_duplicates(campaign.problem))


def propose_duplicates(problem: Problem) -> Evidence:
    head, statement = problem.head, problem.statement
    refutations = []
    for group in duplicate_groups(head):
        rivals = [i for i in group if statement.competing[i]]
        strongest = sorted(rivals, key=lambda i: -head.bias[i])[:2]
        for k in group:
            if others := [i for i in strongest if i != k]:
                refutations.append(Refutation(k, (others[0],), (1,)))
    return Evidence.of(refutations)
