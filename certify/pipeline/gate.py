"""A pass or a fail for CI. Only a checked verdict passes."""

from dataclasses import dataclass, field, replace

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Indices
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.model.lowering import can_lower
from certify.pipeline.result import Result
from certify.questions import inquiry_of
from certify.sources.class_lists import listed_classes


@dataclass(frozen=True)
class Gate:
    """What must hold of the verdicts. Each field is a flag, and a list is written as there."""

    fail_on_unargmaxable: bool = field(default=False, metadata={"help": "Exit 1 on any finding."})
    require: str | None = field(
        default=None,
        metadata={
            "help": "Exit 1 unless these can win: 4,7-9, labels or a file.",
            "metavar": "LIST",
        },
    )
    allow: str | None = field(
        default=None, metadata={"help": "Exit 1 on any finding but these.", "metavar": "LIST"}
    )


class Watch:
    """A gate with its lists read. It is set before the work, so a bad list costs no time."""

    def __init__(self, gate: Gate, head: Head, statement: Statement, asked: Indices | None) -> None:
        """It watches the claims that the user `asked` about, whichever a certificate covers."""
        self.head, self.inquiry, question = head, inquiry_of(statement), statement.question

        def listed(text: str | None, flag: str) -> set[int]:
            named = [] if text is None else listed_classes(text, head, flag, question)
            return set(self.inquiry.implied(np.array(named, np.int64)).tolist())

        # The claims that must hold.
        self.required = listed(gate.require, "--require")
        require(
            gate.require is None or self.required,
            f"--require: {gate.require} names no {question.noun}",
        )
        # The claims that must be decided, and may be refuted only if they are allowed.
        watched = range(question.count) if asked is None else asked.tolist()
        self.watched = set(watched if gate.fail_on_unargmaxable or gate.allow is not None else ())
        self.allowed = listed(gate.allow, "--allow")

    def judged(self, result: Result) -> Result:
        """The result, with the claims that fail by cause."""
        statement = result.certificate.statement
        require_unclipped(self.head, statement)
        open_question = (self.required | self.watched).difference(result.argmaxable)
        must_win = self.required | (self.watched - self.allowed)
        suppressed = self._required_with(set(self.head.origin.suppressed))
        # To leave a class out of the contest is to say that the decoder does.
        excluded = self._required_with(set(statement.excluded.tolist()))
        failing = {
            "suppressed": suppressed,
            "excluded": excluded - suppressed,
            "unargmaxable": must_win.intersection(result.unargmaxable),
            "within_rounding": must_win.intersection(result.within_rounding),
            "undecided": open_question.intersection(result.undecided),
            "uncovered": open_question.difference(result._verdicts),
        }
        return replace(result, _failures={why: sorted(ks) for why, ks in failing.items() if ks})

    def _required_with(self, classes: set[int]) -> set[int]:
        """The required claims that put one of `classes` on top. A label that is on is not."""
        on_top = self.inquiry.question.thresholds is None
        return {
            k for k in self.required if on_top and classes.intersection(self.inquiry.members(k))
        }


def require_unclipped(head: Head, statement: Statement) -> None:
    """A class that wins at the head may only tie once the logits are clipped."""
    if head.graph and head.graph.clipping and not statement.domain.inputs:
        provable = all(map(can_lower, (*head.graph.before_head, head.graph.clipping)))
        advice = "pass --input-lower and --input-upper" if provable else "export it without that"
        raise InputError(
            f"{head.graph.clipping} follows the logits, so a gate on the head alone could pass a "
            f"class that the model never predicts: {advice}"
        )
