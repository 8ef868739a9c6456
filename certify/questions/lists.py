"""The base of the questions whose claims are lists of classes, given by their one flag."""

from typing import Any, ClassVar

from certify.kernel.questions import Listed
from certify.model.head import Head
from certify.questions.inquiry import NAMED, Given, Inquiry
from certify.sources.claim_lists import read_lists
from certify.text import shown_label


class ListInquiry(Inquiry):
    kernel: ClassVar[type[Listed]]
    question: Listed

    @classmethod
    def posed(cls, head: Head, given: Given) -> Listed | None:
        if (lists := given.get(cls.flags[0].name)) is None:
            return None
        sizes, members = read_lists(lists, head, cls.kernel)
        return cls.kernel(head.shape[0], sizes, members, *cls._further_arguments(head, given))

    @classmethod
    def _further_arguments(cls, head: Head, given: Given) -> tuple[Any, ...]:
        return ()

    def keywords(self) -> dict[str, Any]:
        return {self.flags[0].name: list(map(self.members, range(self.question.count)))}

    def members(self, claim: int) -> list[int]:
        return self.question.listed(claim).tolist()

    def shown_label(self, claim: int, width: int | None = 40) -> str:
        members = self.members(claim)
        shown = members if width is None else members[:NAMED]
        names = [shown_label(self.labels[k], width) if self.labels else str(k) for k in shown]
        names += ["…"] * (len(shown) < len(members))
        if self.question.ordered:
            return "(" + f" {self.beats} ".join(names) + ")"
        return "{" + ", ".join(names) + "}"
