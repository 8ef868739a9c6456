"""What the verdicts on a deployment mean, in words and for JSON."""

from dataclasses import replace
from typing import Any

from certify.kernel.precision import FEATURE_ROUNDINGS
from certify.kernel.problem import Problem
from certify.kernel.questions import Argmax
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.rounding import shown_above


def as_stored(statement: Statement) -> Statement:
    """The statement about margins in exact arithmetic that lies behind one about a deployment."""
    question = statement.question
    if question.every_row and not statement.precision:
        return statement
    plain = question if question.every_row else Argmax(question.n)
    return replace(statement, question=plain, precision=None)


def rounding_error(head: Head, statement: Statement) -> float:
    """E in logits, which is 0 without a precision."""
    return float(Problem(head, statement).error)


def precision_lines(head: Head, statement: Statement) -> dict[str, str]:
    if not statement.precision:
        return {}
    name, error = statement.precision.name, shown_above(rounding_error(head, statement))
    times = "once" if head.scale == 1 else "before and after scaling"
    return {
        "Precision": f"{name}: rounding moves any gap between logits by less than E = {error}",
        "Inference": f"weights in {name}, features within {FEATURE_ROUNDINGS} roundings of the "
        f"domain, sums in float32, logits rounded {times}",
    }


def deployment_json(head: Head, statement: Statement) -> dict[str, Any]:
    arrays = statement.question.arrays() if statement.question.about_classes else {}
    numbers = {name: array.item() for name, array in arrays.items()}
    precision = statement.precision
    return {
        "top_k": numbers.get("k"),
        "min_probability": numbers.get("probability"),
        "temperature": numbers.get("temperature"),
        "precision": precision and precision.name,
        "rounding_error": precision and rounding_error(head, statement),
    }
