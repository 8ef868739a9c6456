"""Runs counterexamples in the model's own runtime. This is no part of a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certify.kernel.floats import Floats, Mask
from certify.kernel.requirements import Breach, Number
from certify.model import operators as ops
from certify.model.head import Head
from certify.sources.guards import first_line, listed
from certify.sources.rules.book import RuleBook
from certify.text import shown_class


@dataclass(frozen=True)
class Replay:
    # Whether the runtime breaks the rule too; None if it could not be asked.
    confirmed: bool | None
    note: str


def replayed(
    head: Head, book: RuleBook, points: Mapping[int, Sequence[Fraction]]
) -> dict[int, Replay]:
    """By claim."""
    graph = head.graph
    if not (points and graph and graph.runtime):
        return dict.fromkeys(points, Replay(None, "not replayed: no runtime is at hand"))
    try:
        outputs = graph.run(np.array(list(points.values()), float))
    except Exception as error:  # The model's own code ran.
        return dict.fromkeys(points, Replay(None, f"not replayed: {first_line(error)}"))
    if not book.notes.about_predictions:
        return {
            claim: _on_scores(book.breaches[claim], point, scores.ravel(), graph.runtime.name)
            for (claim, point), scores in zip(points.items(), outputs, strict=True)
        }
    replays, predicted = {}, _predicted(head, outputs)
    for (claim, point), chosen in zip(points.items(), predicted, strict=True):
        names = ", ".join(shown_class(head, k) for k in np.flatnonzero(chosen).tolist())
        note = f"{graph.runtime.name} predicts {f'class {names}' if names else 'no label'}"
        if not (confirmed := _breaks(head, book.breaches[claim], point, chosen)):
            note = f"it does not replay: {note}, as the scores tie here or are within its rounding"
        replays[claim] = Replay(confirmed, note)
    return replays


def _on_scores(breach: Breach, point: Sequence[Fraction], scores: Floats, runtime: str) -> Replay:
    """For rules about the model's raw output."""
    note = f"{runtime} puts out {listed([f'{y:.7g}' for y in scores], 10)}"
    if np.isfinite(scores).all() and _is_met(breach, point, list(map(Fraction, scores.tolist()))):
        return Replay(True, note)
    return Replay(False, f"it does not replay: {note}, as it meets the query only within rounding")


def _predicted(head: Head, outputs: Floats) -> Mask:
    """Points by classes, from whatever the model puts out: a class, probabilities or scores."""
    assert head.graph
    outputs, tail = outputs.reshape(len(outputs), -1), head.graph.after_head
    classes, level = np.arange(head.shape[0]), np.array(head.origin.logit_threshold)
    if any(isinstance(layer, ops.Pick) for layer in tail):
        return np.asarray(outputs == classes)
    if not head.multi_label:
        return np.asarray((-outputs if head.argmin else outputs).argmax(axis=1)[:, None] == classes)
    if any(isinstance(layer, ops.Threshold) for layer in tail):
        return outputs > 0.5
    squashed = any(layer.operation == "sigmoid" for layer in tail)
    return np.asarray(outputs > (1 / (1 + np.exp(-level)) if squashed else level))


def _breaks(head: Head, breach: Breach, point: Sequence[Fraction], chosen: Mask) -> bool:
    """Whether the claim is met by scores that give this prediction."""
    scores = np.where(chosen, 1, -1) * (-1 if head.argmin else 1)
    scores = scores + np.array(head.origin.logit_threshold) * head.multi_label
    return _is_met(breach, point, scores.tolist())


def _is_met(breach: Breach, point: Sequence[Fraction], scores: Sequence[Number]) -> bool:
    return any(all(row.holds(point, scores) for row in case) for case in breach.cases)
