"""A pass or a fail for CI. Only a checked verdict passes a gate on what can happen."""
# ruff: noqa: RUF009  (`_flag` gives a field, not a default that instances would share)

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Indices, finite_number
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.model.lowering import can_prove_through
from certify.model.origin import Origin
from certify.pipeline.result import Result
from certify.questions import inquiry_of
from certify.sources.choices import flag
from certify.sources.class_lists import ClassNames, Labelled, listed_classes
from certify.sources.guards import listed
from certify.text import counted, shown_label, shown_ranges


def _flag(text: str, metavar: str) -> Any:
    return field(default=None, metadata={"help": text, "metavar": metavar})


@dataclass(frozen=True)
class Gate:
    """What must hold of the result. Each field is a flag, and a keyword of `prove` and `check`.

    A list is text, as on a command line, or the classes themselves.
    """

    fail_on_unargmaxable: bool = field(default=False, metadata={"help": "Exit 1 on any finding."})
    require: Any = _flag("Exit 1 unless these can win: 4,7-9, labels, added or a file.", "LIST")
    allow: Any = _flag("Exit 1 on any finding but these.", "LIST")
    forbid: Any = _flag("Exit 1 unless these always lose.", "LIST")
    require_seen: Any = _flag("Exit 1 unless these win on the data or text.", "LIST")
    min_recall: float | None = _flag("Exit 1 if a class wins on less of its own rows.", "R")

    @staticmethod
    def among(keywords: Mapping[str, Any]) -> tuple["Gate | None", dict[str, Any]]:
        """The gate that these keywords set, if any, and the other keywords."""
        rest = dict(keywords)
        given = {x.name: rest.pop(x.name) for x in fields(Gate) if x.name in rest}
        is_set = any(value is not None and value is not False for value in given.values())
        return Gate(**given) if is_set else None, rest


class Watch:
    """A gate with its lists read. It is set before the work, so a bad list costs no time."""

    def __init__(
        self, gate: Gate, head: Head, statement: Statement, asked: Indices | None, data: object
    ) -> None:
        """It watches the claims that the user `asked` about, whichever a certificate covers."""
        require(not statement.of_rules, "--rules is a gate already, and takes no other")
        require_unclipped(head, statement)
        self.inquiry, self.origin, question = inquiry_of(statement), head.origin, statement.question
        self.rowless = set(head.origin.tokens.rowless if question.about_classes else ())
        names, claims = (_with_rowless_tokens(head), None) if self.rowless else (head, question)

        def read(name: str, *, implied: bool = True) -> set[int]:
            if (value := getattr(gate, name)) is None:
                return set()
            if isinstance(value, str | os.PathLike):
                named = listed_classes(os.fspath(value), names, flag(name), claims)
            else:
                named = ClassNames(names, claims).numbered(value).tolist()
            may_be_empty = name == "allow" or (name, value) == ("forbid", "padding")
            require(named or may_be_empty, f"{flag(name)}: {value} names no {question.noun}")
            return set(
                self.inquiry.implied(np.array(named, np.int64)).tolist() if implied else named
            )

        everything = set(range(question.count) if asked is None else asked.tolist())
        # A gate on all of the added tokens is also one on those that the head has no room for.
        if everything >= set(head.origin.tokens.groups.get("added", ())) - self.rowless:
            everything |= self.rowless
        # The claims that must hold, those that must not, and those that must hold on the data.
        self.required, self.seen = read("require"), read("require_seen")
        self.forbidden = read("forbid", implied=False) - self.rowless
        # The claims that must be decided, and may be refuted only if they are allowed.
        self.watched = everything if gate.fail_on_unargmaxable or gate.allow is not None else set()
        self.allowed = read("allow") | self.forbidden
        self.min_recall, self.recalled = _recall(gate, statement), set[int]()
        if self.min_recall is not None:
            self.recalled = self.seen | self.required or everything - self.allowed
        for name in (x for x in ("require_seen", "min_recall") if getattr(gate, x) is not None):
            require(data is not None, f"{flag(name)} needs --data or --text")
        only_short = statement.margin > 0 and gate.forbid is not None
        require(not only_short, "--forbid needs a margin of at most 0: a class may win by less")

    def judged(self, result: Result) -> Result:
        """The result, with the claims that fail by cause."""
        statement = result.certificate.statement
        must_win = self.required | (self.watched - self.allowed)
        rowless = (must_win | self.seen | self.recalled) & self.rowless
        open_question = (self.required | self.watched | self.forbidden).difference(
            result.argmaxable
        )
        suppressed = self._required_with(set(self.origin.suppressed))
        # To leave a class out of the contest is to say that the decoder does.
        excluded = self._required_with(set(statement.excluded.tolist()))
        never = result.always_loses if statement.question.every_row else result.unargmaxable
        decided = result.argmaxable + result.unargmaxable + result.within_rounding
        failing = {
            "suppressed": suppressed,
            "excluded": excluded - suppressed,
            "unargmaxable": must_win.intersection(result.unargmaxable),
            "within_rounding": must_win.intersection(result.within_rounding),
            "undecided": open_question.intersection(result.undecided),
            "uncovered": (open_question | self.seen).difference(result._verdicts),
            "forbidden_but_possible": self.forbidden.intersection(decided).difference(never),
            **self._on_data(result),
        }
        failing = {"without_a_row": rowless} | {x: failing[x] - self.rowless for x in failing}
        return replace(result, failures={why: sorted(ks) for why, ks in failing.items() if ks})

    def _on_data(self, result: Result) -> dict[str, set[int]]:
        if not (data := result.data):
            return {}
        failing = {"never_seen": self.seen.intersection(result._verdicts).difference(data.seen)}
        details, recalled = data._details, self.recalled - self.rowless
        if self.min_recall is None or not details.tally:
            return failing
        if not details.finished:
            return failing | {"not_fully_tested": recalled}
        require(details.labelled, f"--min-recall needs the true classes: {details.why_unlabelled}")
        due, wins = details.tally.due, details.tally.wins_when_due
        return failing | {
            "without_examples": {k for k in recalled if not due[k]},
            "below_min_recall": {
                k for k in recalled if due[k] and wins[k] / due[k] < self.min_recall
            },
        }

    def _required_with(self, classes: set[int]) -> set[int]:
        """The required claims that put one of `classes` on top. A label that is on is not."""
        on_top, required = self.inquiry.question.thresholds is None, self.required | self.seen
        members = self.inquiry.members
        return {k for k in required - self.rowless if on_top and classes.intersection(members(k))}


def _recall(gate: Gate, statement: Statement) -> float | None:
    if gate.min_recall is None:
        return None
    share = finite_number(gate.min_recall, "--min-recall")
    require(0 <= share <= 1, f"--min-recall is a share from 0 to 1, not {share:g}")
    require(statement.question.about_classes, "--min-recall needs one true class for each row")
    return share


def _with_rowless_tokens(head: Head) -> Labelled:
    """A gate may name them, and then fails."""
    rowless, (n, d) = head.origin.tokens.rowless, head.shape
    labels = [*(head.labels or ()), *(rowless.get(k, "") for k in range(n, max(rowless) + 1))]
    return Labelled(tuple(labels), (len(labels), d), head.origin)


def require_unclipped(head: Head, statement: Statement) -> None:
    """A class that wins at the head may only tie once the logits are clipped."""
    if head.graph and head.graph.clipping and not statement.domain.inputs:
        provable = can_prove_through(head.graph)
        advice = "pass --input-lower and --input-upper" if provable else "export it without that"
        raise InputError(
            f"{head.graph.clipping} follows the logits, so a gate on the head alone could pass a "
            f"class that the model never predicts: {advice}"
        )


def gate_line(result: Result, origin: Origin) -> str:
    """The outcome of the gates, and what it is about."""
    causes, noun = [], result.certificate.statement.question.noun
    for cause, classes in (result.failures or {}).items():
        which = shown_ranges(classes)
        if cause == "without_a_row":
            which += ": " + listed([shown_label(origin.tokens.rowless[k]) for k in classes])
        causes.append(f"{counted(len(classes), noun)} {result._in_words(cause)} ({which})")
    line = f"FAILED: {'; '.join(causes)}" if causes else "passed"
    line += f", {result._scope}"
    if data := result.data:
        line += f", and on {counted(data.rows - data.outside, data._details.noun)}"
    return line
