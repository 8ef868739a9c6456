"""Can exactly the labels of each set be on?"""

from certify.kernel.floats import Floats
from certify.kernel.questions import LabelSets
from certify.model.head import Head
from certify.questions.each_label import ON_OR_OFF, ThresholdInquiry
from certify.questions.inquiry import Flag, Given, ReportGoal
from certify.questions.lists import ListInquiry


class LabelSetInquiry(ThresholdInquiry, ListInquiry):
    kernel, pricing = LabelSets, "LabelSetPricing"
    flags = (
        Flag("label_sets", str, "Can exactly each line's labels be on?", "FILE", about_labels=True),
    )

    @classmethod
    def _further_arguments(cls, head: Head, given: Given) -> tuple[Floats]:
        return (cls._thresholds(head, given),)

    def asks(self) -> str:
        return f"can exactly the labels of each set be on, above {self._threshold()}"

    def goal(self, head: Head) -> ReportGoal:
        return ReportGoal(
            noun="label set",
            in_full="be this model's output",
            meaning=f"{ON_OR_OFF} A set occurs if its labels are on and all others are off. "
            "The sets are numbered from 0, in the order in which they were given.",
            caveat="A label of an impossible set may still be on in other combinations. Sets that "
            "were not asked about were not examined.",
        )
