"""Turns what a user asks into a statement."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from certify.kernel.domains import Box, Domain
from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, Indices, finite_number, frozen_vector
from certify.kernel.integers import fraction
from certify.kernel.questions import Argmax, EachLabel, LabelSets, Question, Rankings, TopSets
from certify.kernel.statement import Statement
from certify.model.flatness import rank_but_for_rounding
from certify.model.head import Head
from certify.model.whole import model_for
from certify.pipeline.deployment import (
    decoder_question,
    depends_on_size,
    precision_named,
    why_a_tie_will_do,
)
from certify.sources.claim_lists import read_lists
from certify.sources.class_lists import ClassNames, Names, class_indices


class QuestionOptions(TypedDict, total=False):
    """The keywords that choose a question. Each is also a flag, and None means not given."""

    # The highest or the lowest logit wins, whatever the model is known to do.
    argmax: bool | None
    argmin: bool | None
    duplicates: Literal["tie", "first"] | None
    # A file, or lists of indices and labels. Label sets may also be a 0/1 matrix.
    label_sets: Any
    top_sets: Any
    rankings: Any
    # A number, or one for each label.
    logit_threshold: Any
    # Ask for a place among the K largest logits, or for a softmax probability above P.
    top_k: int | None
    min_probability: float | None
    temperature: float | None
    # Allow for the rounding of inference in this type.
    precision: Literal["fp32", "fp16", "bf16"] | None


# Of each group, at most one may be given.
_EXCLUSIVE = (
    ("label_sets", "top_sets", "rankings", "duplicates", "top_k", "min_probability"),
    ("logit_threshold", "top_sets", "rankings", "duplicates", "top_k", "min_probability"),
    ("duplicates", "precision"),
    ("argmax", "argmin", "label_sets"),
    ("argmax", "argmin", "logit_threshold"),
)


def state(
    head: Head,
    domain: Domain | None = None,
    *,
    classes: Names | None = None,
    margin: float = 0.0,
    exclude: Names = (),
    **options: Unpack[QuestionOptions],
) -> Statement:
    """The statement about `head`. By default: every claim, in its own range or else unbounded."""
    whole = draft(head, domain, margin=margin, exclude=exclude, **options)
    named = None if classes is None else ClassNames(head, whole.question).numbered(classes)
    return covering(whole, named)


def draft(
    head: Head,
    domain: Domain | None,
    *,
    margin: float,
    exclude: Names,
    **options: Unpack[QuestionOptions],
) -> Statement:
    """The statement about every claim, which `covering` narrows and validates."""
    if not isinstance(domain, Domain | None):
        raise InputError(f"the domain must be a Ball, a Box or a norm's range, not {domain!r}")
    model, given = model_for(head, domain), given_options(options)
    question = _question(head, given)
    lowest_wins = "argmin" in given or (head.argmin and "argmax" not in given)
    statement = Statement(
        sha256=model.sha256,
        shape=model.shape,
        scale=model.scale,
        domain=(domain or head.own_range or Box()).sized(
            model.network.inputs if model.network else model.shape[1]
        ),
        question=question,
        margin=finite_number(margin, "the margin"),
        claims=np.arange(question.count),
        excluded=ClassNames(head).numbered(exclude),
        argmin=lowest_wins and question.thresholds is None,
        first_duplicate_wins="duplicates" in given,
        precision=precision_named(given.get("precision")),
    )
    if statement.first_duplicate_wins and statement.margin < 0:
        raise InputError(
            "--duplicates first breaks ties, and a negative margin counts them as wins"
        )
    require_known_logits(head, statement)
    return statement


def covering(statement: Statement, classes: Iterable[int] | None) -> Statement:
    claims = statement.claims if classes is None else named_claims(classes, statement.question)
    return replace(statement, claims=claims).validated()


def named_claims(numbers: Iterable[int], question: Question) -> Indices:
    """The claims with these numbers. Naming a label asks both if it can be on and if off."""
    claims = class_indices(numbers, question.count, question.noun)
    if question.kind == EachLabel.kind:
        return np.union1d(claims, claims[claims < question.n] + question.n)
    return claims


def given_options(options: QuestionOptions) -> dict[str, Any]:
    """Those that differ from the defaults."""
    for name in options.keys() - QuestionOptions.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    given: dict[str, Any] = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    habit = given.get("duplicates", "tie")
    require(habit in ("tie", "first"), f"duplicates must be tie or first, not {habit!r}")
    if habit == "tie":
        given.pop("duplicates", None)
    for group in _EXCLUSIVE:
        if len(flags := ["--" + name.replace("_", "-") for name in group if name in given]) > 1:
            raise InputError(f"{flags[0]} and {flags[1]} cannot be combined: ask one at a time")
    return given


def asks_about_labels(options: QuestionOptions) -> bool:
    """Whether the options say that the head is multi-label, and so may have a single output."""
    return bool(given_options(options).keys() & {"label_sets", "logit_threshold"})


def _question(head: Head, given: dict[str, Any]) -> Question:
    n = head.shape[0]
    if "label_sets" in given:
        lists = read_lists(given["label_sets"], head, LabelSets)
        return LabelSets(n, *lists, _thresholds(given, head))
    for name, kind in (("top_sets", TopSets), ("rankings", Rankings)):
        if name in given:
            return kind(n, *read_lists(given[name], head, kind))
    if question := decoder_question(n, given):
        return question
    about_winners = given.keys() & {"argmax", "argmin", "top_k"}
    if "logit_threshold" in given or (head.multi_label and not about_winners):
        require(
            "duplicates" not in given, "the head is multi-label, so --duplicates needs --argmax"
        )
        return EachLabel(n, _thresholds(given, head))
    return Argmax(n)


def _thresholds(given: dict[str, Any], head: Head) -> Floats:
    n, asked = head.shape[0], given.get("logit_threshold", head.origin.logit_threshold)
    thresholds = frozen_vector(asked, "the logit threshold")
    require(len(thresholds) in (1, n), f"there are {len(thresholds)} thresholds for {n} labels")
    return np.broadcast_to(thresholds, n)


def rescaled(statement: Statement, scale: float) -> Statement:
    """Version 0.1.0 took some models' scale for 1. At a margin of 0, no verdict depends on it."""
    missed = statement.version == 1 and statement.scale == 1 and not fraction(statement.margin)
    return replace(statement, scale=scale) if missed else statement


def require_known_logits(head: Head, statement: Statement) -> None:
    """Refuse a statement that depends on more of the logits than the reader could tell."""
    thresholds = statement.question.thresholds
    has_thresholds = thresholds is not None and thresholds.any()
    if statement.margin or has_thresholds:
        require_known_scale(head, "a margin" if statement.margin else "a threshold")
    if has_thresholds and head.soft_cap is not None:
        raise InputError("the model soft-caps its logits, so only a threshold of 0 can be asked")
    if asked := depends_on_size(head, statement):
        require_known_scale(head, asked)


def require_known_scale(head: Head, asked: str) -> None:
    if reason := head.origin.unknown_scale:
        raise InputError(f"{asked} needs --logit-scale, as the logits' size is unknown: {reason}")


def cautions(head: Head, statement: Statement) -> list[str]:
    """Ways in which a valid statement may not be the one that was meant."""
    notes, compares_classes = [], statement.question.thresholds is None
    if head.multi_label and statement.question.about_classes:
        notes.append(
            "the head is multi-label, and this statement is about which logit wins: "
            "see --label-sets for the labels that it can put out"
        )
    if head.argmin and compares_classes and not statement.argmin:
        notes.append("the model predicts its lowest logit, and this statement is about the highest")
    lenience = compares_classes and why_a_tie_will_do(statement)
    if lenience and all_tie_at_zero(head, statement.domain):
        notes.append(f"with no bias every class ties at z = 0, so {lenience} refutes nothing here")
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
