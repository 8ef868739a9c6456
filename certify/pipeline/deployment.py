"""The options that describe a deployment: its decoder, its threshold and its precision."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from certify.kernel.arrays import MAX_CLASSES
from certify.kernel.certificate import Verdicts, despite_rounding
from certify.kernel.decoders import Probability, TopK
from certify.kernel.errors import InputError, require
from certify.kernel.precision import PRECISIONS, Precision
from certify.kernel.questions import Question
from certify.kernel.statement import Statement
from certify.model.head import Head


def decoder_question(n: int, given: Mapping[str, Any]) -> Question | None:
    """None unless the options ask for more than the argmax, which is the top 1."""
    if "min_probability" in given:
        return Probability(n, given["min_probability"], given.get("temperature", 1.0))
    require("temperature" not in given, "--temperature needs --min-probability")
    k = given.get("top_k", 1)
    if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= int(k) <= MAX_CLASSES:
        raise InputError(f"--top-k must be a whole number from 1 to 2^24, not {k!r}")
    return TopK(n, int(k)) if int(k) > 1 else None


def precision_named(name: object) -> Precision | None:
    if name is None:
        return None
    if not isinstance(name, str) or name not in PRECISIONS:
        raise InputError(f"the precision must be one of {', '.join(PRECISIONS)}, not {name!r}")
    return PRECISIONS[name]


def depends_on_size(head: Head, statement: Statement) -> str | None:
    """The flag, if any, whose answer needs the logits' size. A soft cap changes that size."""
    flag = "--precision" if statement.precision else None
    effect = "rounding after the cap can turn a wide win into a tie"
    if isinstance(statement.question, Probability):
        flag, effect = "--min-probability", "its probabilities are no softmax of the head's logits"
        require(not statement.margin, "--min-probability and --margin cannot be combined")
    if flag and head.soft_cap is not None:
        raise InputError(f"{flag} does not apply: the model soft-caps its logits, so {effect}")
    return flag


def why_a_tie_will_do(statement: Statement) -> str | None:
    """What keeps a class from being refuted if it can tie with all its rivals."""
    question = statement.question
    if isinstance(question, Probability):
        return "a probability this small" if question.lead < 0 else None
    if statement.margin < 0:
        return "a negative margin"
    return "--precision" if statement.precision and not statement.margin else None


def in_two_parts(first: Verdicts, second: Verdicts) -> Verdicts:
    """One certificate from the search at M + E, and that at M - E on the claims refuted there."""
    whole, lenient = first.certificate, second.certificate
    decided = np.setdiff1d(whole.evidence.claims, second.undecided)
    certificate = replace(
        whole,
        evidence=whole.evidence.about(decided),
        second=lenient.evidence,
        undecided={**whole.undecided, **lenient.undecided},
    )
    return replace(despite_rounding(first, second), certificate=certificate)
