"""Can the classes of each set have the highest logits, in any order?"""

from certify.kernel.questions import TopSets
from certify.model.head import Head
from certify.questions.inquiry import Flag, ReportGoal, Sides
from certify.questions.lists import ListInquiry


class TopSetInquiry(ListInquiry):
    kernel, pricing = TopSets, "TopSetPricing"
    flags = (Flag("top_sets", str, "Can each line's classes be the top ones?", "FILE"),)

    def asks(self) -> str:
        return f"can the classes of each set have the {self.highest} logits, in any order"

    def goal(self, head: Head) -> ReportGoal:
        return ReportGoal(
            noun="top set",
            in_full=f"have this model's {self.highest} scores",
            meaning=f"A top set is a group of classes. It occurs if they have the {self.highest} "
            "scores, in any order. The sets are numbered from 0, as they were given.",
            caveat="A class of an impossible set may still win alone, or be in another top set. "
            "Sets that were not asked about were not examined.",
        )

    def _conflict(self, sides: Sides) -> str:
        inside, outside = [above for above, _ in sides], [below for _, below in sides]
        together = "all " * (len(set(inside)) > 1)
        at_once = " at once" * (len(set(outside)) > 1)
        names = self._group("class", inside), self._group("class", outside)
        return f"{names[0]} cannot {together}beat {names[1]}{at_once}"
