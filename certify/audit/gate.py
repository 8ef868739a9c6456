"""A pass or a fail for CI. Only a checked verdict passes."""

from dataclasses import dataclass

from certify.kernel.domains import Domain
from certify.kernel.errors import InputError
from certify.kernel.questions import Rankings, TopSets
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.model.lowering import can_lower
from certify.pipeline.result import Result


@dataclass(frozen=True)
class Gate:
    # The classes that must be able to win.
    required: frozenset[int] = frozenset()
    # The classes that must be decided, and may be unargmaxable only if they are `allowed`.
    watched: frozenset[int] = frozenset()
    allowed: frozenset[int] = frozenset()
    # The classes that the model's decoder never emits, whatever their logits.
    suppressed: frozenset[int] = frozenset()

    def failures(self, result: Result) -> dict[str, list[int]]:
        """The classes that fail, by cause."""
        open_question = (self.required | self.watched).difference(result.argmaxable)
        must_win = self.required | (self.watched - self.allowed)
        statement = result.certificate.statement
        suppressed = self._required_with(self.suppressed, statement)
        # To leave a class out of the contest is to say that the decoder does.
        excluded = self._required_with(frozenset(statement.excluded.tolist()), statement)
        failing = {
            "suppressed": suppressed,
            "excluded": excluded - suppressed,
            "unargmaxable": must_win.intersection(result.unargmaxable),
            "within_rounding": must_win.intersection(result.within_rounding),
            "undecided": open_question.intersection(result.undecided),
            "uncovered": open_question.difference(
                result.unargmaxable, result.within_rounding, result.undecided
            ),
        }
        return {cause: sorted(classes) for cause, classes in failing.items() if classes}

    def _required_with(self, classes: frozenset[int], statement: Statement) -> frozenset[int]:
        """The required claims that put one of `classes` on top."""
        question = statement.question
        if question.about_classes:
            return self.required & classes
        if not isinstance(question, TopSets | Rankings):
            return frozenset()
        return frozenset(k for k in self.required if classes.intersection(question.listed(k)))


def require_unclipped(head: Head, domain: Domain) -> None:
    """A class that wins at the head may only tie once the logits are clipped."""
    if head.chain and head.chain.clipping and domain.kind != "inputs":
        provable = all(map(can_lower, (*head.chain.before_head, head.chain.clipping)))
        advice = "pass --input-lower and --input-upper" if provable else "export it without that"
        raise InputError(
            f"{head.chain.clipping} follows the logits, so a gate on the head alone could pass a "
            f"class that the model never predicts: {advice}"
        )
