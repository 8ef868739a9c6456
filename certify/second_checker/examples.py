"""A bundle's inputs for the real device, and what the export makes of them."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from .certificate import Inspection
from .ideal import PASSES, features_at, scores_from
from .scaled import Scaled
from .traits import Traits
from .verdicts import Rejected


def expected(
    inspection: Inspection, traits: Traits, point: list[float], classes: Iterable[int]
) -> dict[str, Any]:
    """At an input of a whole network, or else at a head's features."""
    head, listed = inspection.head, list(classes)
    x = list(map(Fraction, point))
    features = features_at(head.network, x, PASSES[0]) if head.network else Scaled.of(x)
    scores = dict(zip(listed, scores_from(head, features, listed), strict=True))
    if traits.multi_label:
        predicted = [k for k in listed if scores[k] > traits.thresholds[k]]
    else:
        lowest = traits.argmin or inspection.statement.question.argmin
        best = (min if lowest else max)(scores.values())
        predicted = [k for k in listed if scores[k] == best]
    found = {"scores": {str(k): float(score) for k, score in scores.items()}}
    return found if traits.raw_output else {"predicts": predicted, **found}


def require_as_exported(
    inspection: Inspection, traits: Traits, examples: list[dict[str, Any]]
) -> None:
    """Only then does a device that agrees with them say something of the export."""
    for number, example in enumerate(examples):
        point, stated = (
            example["input" if inspection.head.network else "features"],
            example["scores"],
        )
        found = expected(inspection, traits, point, map(int, stated))
        same = all(math.isclose(x, stated[k], abs_tol=2**-60) for k, x in found["scores"].items())
        if not same or found.get("predicts") != example.get("predicts"):
            raise Rejected(f"the export does not give the scores of example {number}")
