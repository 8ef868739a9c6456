"""Can the classes of each ranking have the highest logits, in that order?"""

from certify.kernel.questions import Rankings
from certify.model.head import Head
from certify.questions.inquiry import NAMED, Flag, ReportGoal, Sides, first_of
from certify.questions.lists import ListInquiry


class RankingInquiry(ListInquiry):
    kernel, pricing, separator = Rankings, "RankingPricing", ", then "
    flags = (Flag("rankings", str, "The same, in the line's order.", "FILE"),)

    def asks(self) -> str:
        return f"can the classes of each ranking have the {self.highest} logits, in that order"

    def goal(self, head: Head) -> ReportGoal:
        return ReportGoal(
            noun="ranking",
            in_full="be this model's order of preference",
            meaning=f"A ranking is a list of classes. It occurs if they have the {self.highest} "
            "scores, in that order. The rankings are numbered from 0, as they were given.",
            caveat="The classes of an impossible ranking may still lead in another order. Rankings "
            "that were not asked about were not examined.",
        )

    def _conflict(self, sides: Sides) -> str:
        steps = [f"{self._named(a)} {self.beats} {self._named(b)}" for a, b in sides[:NAMED]]
        return f"{first_of(steps, len(sides))} cannot {'all ' * (len(sides) > 1)}hold"
