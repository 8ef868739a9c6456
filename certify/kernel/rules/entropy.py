"""The entropy rule: weights on the rivals bound a probability, the more so as they are spread."""

from fractions import Fraction

from certify.kernel.arrays import Arrays
from certify.kernel.decoders import Probability, log_above
from certify.kernel.errors import require
from certify.kernel.filters import Filter
from certify.kernel.problem import Problem
from certify.kernel.questions import Question
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import Ruling
from certify.kernel.statement import Statement


class Entropy(Refutation):
    version = 2

    @classmethod
    def read(cls, arrays: Arrays, statement: Statement) -> list["Entropy"]:
        if "entropy.refutation.classes" not in arrays.left:
            return []
        with arrays.section("entropy.") as section:
            require(items := super().read(section, statement), "its entropy arrays are empty")
        return items

    def applies_to(self, question: Question) -> bool:
        return isinstance(question, Probability)

    def judge(self, problem: Problem, floats: Filter | None) -> Ruling:
        if fault := self.malformed(problem):
            return self.ruling(fault)
        ceiling = self.ceiling(problem)
        holds = ceiling is not None and ceiling.at_most(self.level(problem))
        return self.ruling(None if holds else "the refutation's entropy bound does not hold")

    def level(self, problem: Problem) -> Fraction:
        """What the ceiling may not exceed."""
        question, total = problem.question, sum(self.weights)
        assert isinstance(question, Probability)
        # At least -(H + logit P), and exactly that where each logarithm is 0.
        logs = sum(a * log_above(question.odds_against * a / total) for a in self.weights if a)
        return problem.need - (question.lead + question.t * logs / total) / problem.scale
