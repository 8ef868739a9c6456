"""Can each class get a softmax probability above P?"""

import math
from decimal import Decimal
from typing import Any

import numpy as np

from certify.kernel.decoders import Probability
from certify.kernel.errors import require
from certify.kernel.floats import Floats
from certify.kernel.problem import Problem
from certify.kernel.rules.combination import Refutation
from certify.model.head import Head
from certify.questions.argmax import ArgmaxInquiry, output_noun, places_of, rival_logits
from certify.questions.inquiry import Flag, Given, Holding, ReportGoal


class ProbabilityInquiry(ArgmaxInquiry):
    question: Probability
    kernel, plain = Probability, False
    flags = (
        Flag("min_probability", float, "Can each class get a softmax probability above P?", "P"),
        Flag("temperature", float, "The softmax's temperature, if not the model's.", "T"),
    )
    verb = "gets that probability"
    mixture = "These rivals always take too much of the probability, in about these shares:"

    @classmethod
    def posed(cls, head: Head, given: Given) -> Probability | None:
        if "min_probability" not in given:
            is_used = "temperature" not in given or given.keys() & {"min_p", "top_p"}
            require(is_used, "--temperature needs --min-probability, --min-p or --top-p")
            return None
        temperature = given.get("temperature", head.origin.temperature)
        return Probability(head.shape[0], given["min_probability"], temperature)

    def keywords(self) -> dict[str, Any]:
        return {
            "min_probability": self.question.probability,
            "temperature": self.question.temperature,
        }

    def flag_needing_scale(self, head: Head) -> str:
        require(not self.statement.margin, "--min-probability and --margin cannot be combined")
        require(
            head.soft_cap is None,
            "--min-probability does not apply: the model soft-caps its logits, so its "
            "probabilities are no softmax of the head's logits",
        )
        require(
            not head.origin.unknown_probability,
            "--min-probability does not apply: the model's probabilities are no softmax of the "
            f"head's logits ({head.origin.unknown_probability})",
        )
        return "--min-probability"

    def why_a_tie_will_do(self) -> str | None:
        return "a probability this small" if self.question.lead < 0 else None

    def holding(self, problem: Problem, logits: Floats) -> Holding:
        rivals, t = rival_logits(problem, logits), self.question.temperature
        top = rivals.max(axis=1, keepdims=True)
        total = top / t + np.log(np.exp((rivals - top) / t).sum(axis=1, keepdims=True))
        level = math.log(self.question.probability)
        points, classes = places_of(logits > t * (total + level))
        leads = logits[points, classes] / t - total[points, 0] - level
        # An excluded class is not in the total.
        leads += ~problem.contenders[classes] * math.log1p(-self.question.probability)
        return points[leads > 0], classes[leads > 0], leads[leads > 0]

    def asks(self) -> str:
        softmax = "softmin" if self.statement.argmin else "softmax"
        return (
            f"can each class get a {softmax} probability above {self.question.probability!r}, "
            f"at temperature {self.question.temperature:g}"
        )

    def reason(self, head: Head, refutation: Refutation, *, always_loses: bool) -> str:
        return f"never above {self.question.probability!r}: held down by {self._rivals(refutation)}"

    def goal(self, head: Head) -> ReportGoal:
        noun, negated = output_noun(head), " of the negated scores" * self.statement.argmin
        percent = f"{(100 * Decimal(repr(self.question.probability))).normalize():f}%"
        return ReportGoal(
            noun=noun,
            in_full=f"get a probability above {percent}",
            verb=f"exceed {percent}",
            meaning=f"The model gives each {noun} a score. Its probability is the "
            f"softmax{negated}, at a temperature of {self.question.temperature:g}.",
            caveat=f"A listed {noun} can still be drawn at random, and may even be the top "
            f"prediction, with a probability of {percent} or less. Another temperature gives other "
            "answers.",
        )

    def why(self, refutation: Refutation, *, always_loses: bool) -> str:
        count = len(refutation.rows)
        takes = "One rival always takes" if count == 1 else f"{count:,} rivals always take"
        return f"{takes} too much of the probability"
