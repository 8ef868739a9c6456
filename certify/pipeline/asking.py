"""Turns what a user asks into a statement."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, Literal

import numpy as np

from certify.kernel.domains import Between, Box, Domain
from certify.kernel.errors import InputError, require
from certify.kernel.floats import Indices, finite_number
from certify.kernel.integers import fraction
from certify.kernel.precision import PRECISIONS, Precision
from certify.kernel.statement import Statement
from certify.model.flatness import rank_but_for_rounding
from certify.model.head import Head
from certify.model.whole import model_for
from certify.pipeline import sampling
from certify.questions import FLAGS, QUESTIONS, inquiry_of
from certify.questions.inquiry import Flag
from certify.sources.bounds import cut_to_input_type, in_model_order
from certify.sources.choices import flag
from certify.sources.class_lists import ClassNames, Names, listed_classes
from certify.sources.guards import listed
from certify.sources.rules import RuleBook

# The keywords that choose a question, and those that go with several. None means not given.
KEYWORDS = (
    FLAGS
    | sampling.FLAGS
    | {
        "precision": Flag(
            "precision",
            Literal["fp32", "fp16", "bf16"],
            "Allow for rounding in this type.",
            "fp32|fp16|bf16",
            winning=True,
            exclusive=False,
        )
    }
)
# Pairs that clash although one question takes both.
_CLASHES = (("argmax", "argmin"), ("duplicates", "precision"))


@dataclass(frozen=True)
class Written:
    """Classes as a command line names them: in a list such as `0-99,added`, and by label."""

    ranges: str | None = None
    labels: Sequence[str] = ()


# Each of these may also be a function of the head, since it may be stated before that is loaded.
SomeDomain = Domain | Callable[[Head], Domain | None] | None
SomeClasses = Names | Written | Callable[[Head], Names | None] | None


@dataclass(frozen=True)
class Request:
    """The options that state what is to be proved, before there is a head to state it about."""

    domain: SomeDomain = None
    classes: SomeClasses = None
    margin: float | None = None
    exclude: SomeClasses = None
    question: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.question.keys() - KEYWORDS.keys():
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        given = self.given
        habit, precision = given.get("duplicates", "first"), given.get("precision")
        require(habit == "first", f"duplicates must be tie or first, not {habit!r}")
        known = f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}"
        require(precision in (None, *PRECISIONS), known)
        for first, second in combinations([name for name in KEYWORDS if name in given], 2):
            clash = f"{flag(first)} and {flag(second)} cannot be combined: ask one at a time"
            require(_go_together(first, second), clash)
        if "rules" in given:
            others = {
                "domain": self.domain,
                "classes": self.classes,
                "margin": self.margin,
                "exclusion": self.exclude,
            }
            for name in (name for name, value in others.items() if value not in (None, (), 0)):
                raise InputError(f"--rules takes no {name}: the rules say all that is asked")

    @property
    def given(self) -> dict[str, Any]:
        """The keywords of a question that differ from their defaults."""
        given = {name: x for name, x in self.question.items() if x is not None and x is not False}
        if given.get("duplicates") == "tie":
            del given["duplicates"]
        return given

    @property
    def about_labels(self) -> bool:
        """Whether it says that the head is multi-label, and so may have a single output."""
        return any(KEYWORDS[name].about_labels for name in self.given)

    @property
    def cautions(self) -> list[str]:
        """What the statement alone does not show of what was asked."""
        return [sampling.TOP_P_IS_ONE_SIDED] * ("top_p" in self.given)

    @property
    def keywords(self) -> dict[str, Any]:
        """As the exported functions take it."""
        return {name: x for name, x in vars(self).items() if name != "question"} | dict(
            self.question
        )

    def about(self, head: Head) -> Any:
        """The same, with each function of the head replaced by its value."""
        return replace(self, **{name: x(head) for name, x in vars(self).items() if callable(x)})

    @property
    def pins_statement(self) -> bool:
        """Whether a certificate is held to it. If not, it may be about whatever it says."""
        values = (self.domain, self.margin, self.exclude, *self.question.values())
        return any(value is not None for value in values)

    def statement(self, head: Head) -> Statement:
        """By default about every claim, in the head's own range or else unbounded."""
        whole = self.draft(head)
        claims = self.claims(head, whole)
        return (whole if claims is None else replace(whole, claims=claims)).validated()

    def draft(self, head: Head) -> Statement:
        """The statement about every claim, not yet validated."""
        own, given = self.about(head), self.given
        if not isinstance(domain := own.domain, Domain | None):
            raise InputError(f"the domain must be a Ball, a Box or a norm's range, not {domain!r}")
        question = next(filter(None, (inquiry.posed(head, given) for inquiry in QUESTIONS)))
        is_rules = isinstance(question, RuleBook)
        precision = given.get("precision")
        if isinstance(question, RuleBook):
            domain, precision = question.domain, precision or question.notes.precision
        else:
            domain = cut_to_input_type(in_model_order(domain, head), head)
        model = model_for(head, domain)
        lowest_wins = "argmin" in given or (head.argmin and "argmax" not in given)
        margin = sampling.sampling_margin(head, given, own.margin)
        point_size = model.network.inputs if model.network else model.shape[1]
        statement = Statement(
            sha256=model.sha256,
            shape=model.shape,
            scale=model.scale,
            domain=(domain or head.own_range or Box()).sized(point_size),
            question=question,
            margin=finite_number(0.0 if margin is None else margin, "the margin"),
            claims=np.arange(question.count),
            excluded=ClassNames(head).numbered(() if own.exclude is None else own.exclude),
            argmin=lowest_wins and question.thresholds is None and not is_rules,
            first_duplicate_wins="duplicates" in given,
            precision=PRECISIONS.get(precision or ""),
        )
        require(
            not (statement.first_duplicate_wins and statement.margin < 0),
            "--duplicates first breaks ties, and a negative margin counts them as wins",
        )
        require_known_logits(head, statement)
        return statement

    def claims(self, head: Head, statement: Statement) -> Indices | None:
        """The claims of the statement's question that `classes` names; None if it names none."""
        classes: Any = self.classes(head) if callable(self.classes) else self.classes
        if classes is None:
            return None
        if isinstance(classes, Written):
            names = ClassNames(head, statement.question)
            text, classes = classes.ranges, [k for x in classes.labels for k in names.labelled(x)]
            if text is not None:
                classes += listed_classes(text, head, "--classes", statement.question)
        return inquiry_of(statement).implied(ClassNames(head, statement.question).numbered(classes))


def state(head: Head, domain: Domain | None = None, **keywords: Any) -> Statement:
    """The statement that `prove` makes from these arguments."""
    classes, margin, exclude = (keywords.pop(x, None) for x in ("classes", "margin", "exclude"))
    return Request(domain, classes, margin, exclude, keywords).statement(head)


def _go_together(*pair: str) -> bool:
    exclusive = {name for name in pair if KEYWORDS[name].exclusive}
    taken = ({*(own.name for own in x.flags), *x.also_takes} for x in QUESTIONS)
    return pair not in _CLASHES and any(exclusive <= names for names in taken)


def rescaled(statement: Statement, scale: float) -> Statement:
    """Version 0.1.0 took some models' scale for 1. At a margin of 0, no verdict depends on it."""
    missed = statement.version == 1 and statement.scale == 1 and not fraction(statement.margin)
    return replace(statement, scale=scale) if missed else statement


def require_known_logits(head: Head, statement: Statement) -> None:
    """Refuse a statement that depends on more of the logits than the reader could tell."""
    thresholds, capped = statement.question.thresholds, head.soft_cap is not None
    if statement.domain.inputs and not statement.of_rules and head.graph:
        # A point of a box may be half in one category and half in another.
        require(
            not any(column.categories for column in head.graph.columns),
            f"{head.origin.name} has a one-hot encoded column, which a box of inputs cannot "
            "describe: state what must hold with --rules",
        )
    if statement.margin:
        require_known_scale(head, "a margin")
    if thresholds is not None and (reason := head.origin.unknown_offset):
        raise InputError(f"no threshold can be asked, only which class wins: {reason}")
    if thresholds is not None and thresholds.any():
        require_known_scale(head, "a threshold")
        require(not capped, "the model soft-caps its logits, so only a threshold of 0 can be asked")
    if asked := inquiry_of(statement).flag_needing_scale(head):
        require_known_scale(head, asked)
    if statement.precision:
        require(
            not capped,
            "--precision does not apply: the model soft-caps its logits, so rounding after the cap "
            "can turn a wide win into a tie",
        )
        require(
            not head.origin.unknown_rounding,
            f"--precision does not apply: {head.origin.unknown_rounding}, and its rounding is not "
            "covered; export the model without it, or with it folded into the last layer",
        )
        require_known_scale(head, "--precision")
        _require_steady_gain(head, statement.precision)
        if statement.domain.inputs and head.graph and head.graph.clipping:
            # Such classes share one unit of the network, and so would share its noise.
            require(
                statement.shape[1] >= statement.shape[0],
                "--precision does not apply: the model clips its logits, and two classes have "
                "the same weights, whose scores may round differently",
            )


def _require_steady_gain(head: Head, precision: Precision) -> None:
    """A gain g is taken to move by a share of itself. One that is stored as g - 1 may move more."""
    if head.origin.gain_plus_one and head.own_range:
        gain = head.own_range.gain_and_shift(head.shape[1])[0]
        moved = abs(precision.round(gain - 1) - (gain - 1))
        require(
            (moved <= abs(gain) / 2**precision.bits).all(),
            f"--precision does not apply: the norm's gain is stored less 1, and rounding that to "
            f"{precision.name} changes it too much; save the model in that type, and prove that",
        )


def require_known_scale(head: Head, asked: str) -> None:
    reason = head.origin.unknown_scale
    require(not reason, f"{asked} needs --logit-scale, as the logits' size is unknown: {reason}")


def cautions(head: Head, statement: Statement) -> list[str]:
    """Ways in which a valid statement may not be the one that was meant."""
    if isinstance(statement.question, RuleBook):
        return list(statement.question.notes.warnings)
    notes, compares_classes = [], statement.question.thresholds is None
    if isinstance(box := statement.domain, Between) and box.names:
        notes.append(
            f"the model has no such names for its {box.entry_name}s, so the bounds are taken in "
            f"the order given: {listed(box.names)}"
        )
    if head.multi_label and statement.question.about_classes:
        notes.append(
            "the head is multi-label, and this statement is about which logit wins: "
            "see --label-sets for the labels that it can put out"
        )
    if head.argmin and compares_classes and not statement.argmin:
        notes.append("the model predicts its lowest logit, and this statement is about the highest")
    if statement.question.t and head.origin.temperature not in (1, statement.question.t):
        notes.append(
            f"the model's own softmax has the temperature {head.origin.temperature:g}, and this "
            "statement has another"
        )
    lenience = compares_classes and inquiry_of(statement).why_a_tie_will_do()
    if lenience and all_tie_at_zero(head, statement.domain):
        notes.append(f"with no bias every class ties at z = 0, so {lenience} refutes nothing here")
    if statement.single_bound and head.bias.any():
        notes.append(
            "this certificate's E leaves out that a layer may round twice, before and after adding "
            "its bias, as PyTorch does with an input that is not contiguous: prove it again"
        )
    if not statement.domain.inputs and (rank := rank_but_for_rounding(head.weights)) is not None:
        notes.append(
            f"the head has rank {rank} but for the rounding of its weights, so wins may rest on "
            "rounding noise: a --margin in a bounded domain leaves those out"
        )
    return notes


def all_tie_at_zero(head: Head, domain: Domain) -> bool:
    if domain.inputs:
        return False
    origin = np.zeros(head.shape[1], object), 1
    has_zero = domain.contains(origin) and not any(domain.features(origin)[0])
    return has_zero and not np.ptp(head.bias)
