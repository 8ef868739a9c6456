"""Can each class be among the K largest logits?"""

from numbers import Integral
from typing import Any

from certify.kernel.arrays import MAX_CLASSES
from certify.kernel.decoders import TopK
from certify.kernel.errors import require
from certify.kernel.questions import Argmax, Question
from certify.kernel.rules.combination import Refutation
from certify.model.head import Head
from certify.questions.argmax import ArgmaxInquiry, output_noun
from certify.questions.inquiry import Flag, Given, ReportGoal


class TopKInquiry(ArgmaxInquiry):
    question: TopK
    kernel, pricing, plain = TopK, "TopKPricing", False
    flags = (Flag("top_k", int, "Can each class be among the K largest logits?", "K"),)
    verb = "is among the top"
    mixture = "However a few are let off, a mix of the rest still buries it. Their mean weights:"

    @classmethod
    def posed(cls, head: Head, given: Given) -> Question | None:
        if (k := given.get("top_k")) is None:
            return None
        fits = isinstance(k, Integral) and not isinstance(k, bool) and 1 <= int(k) <= MAX_CLASSES
        require(fits, f"--top-k must be a whole number from 1 to 2^24, not {k!r}")
        return TopK(head.shape[0], int(k)) if k > 1 else Argmax(head.shape[0])

    def keywords(self) -> dict[str, Any]:
        return {"top_k": self.question.k}

    def asks(self) -> str:
        return f"can each class be among the {self.question.k} {self.highest} logits"

    def reason(self, head: Head, refutation: Refutation, *, always_loses: bool) -> str:
        k, margin = self.question.k, self.statement.margin
        by = f", at a margin of {margin:g}" if margin else ""
        return f"never in the top {k}{by}: {k} of {len(refutation.rows):,} rivals always stop it"

    def goal(self, head: Head) -> ReportGoal:
        noun, k = output_noun(head), self.question.k
        return ReportGoal(
            noun=noun,
            in_full=f"be among its {k:,} {self.highest} scores",
            verb=f"reach the top {k:,}",
            meaning=f"The model gives each {noun} a score. One is in the top {k:,} if it beats all "
            f"the others but at most {k - 1:,}.",
            caveat=f"A listed {noun} can still be drawn by a sampler that keeps more than {k:,} "
            "candidates, or that breaks a tie for the last place in its favour.",
        )

    def why(self, refutation: Refutation, *, always_loses: bool) -> str:
        return f"At least {self.question.k:,} of {len(refutation.rows):,} rivals always keep it out"
