"""Inputs for an assessor to run on the real device, with what they should give."""

import random
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.floats import Floats
from certify.model.graph import HeadedGraph, evaluate
from certify.model.operators import Operator, Quantise
from certify.model.whole import point_ends
from certify.pipeline.result import fractions
from certify.second_checker.certificate import Inspection
from certify.second_checker.examples import expected
from certify.second_checker.traits import Traits

MOST_WITNESSES, RANDOM_POINTS = 16, 4
# The second checker runs each example, so a large network has fewer. About ten seconds' work.
MOST_PRODUCTS = 10**8
# A head with more classes than this lists only the best few.
ALL_SCORES_UP_TO, BEST_SCORES = 1024, 16

_Point = tuple[str, Floats]  # With the reason for choosing it.


def examples_of(findings: Findings, inspection: Inspection, traits: Traits) -> dict[str, Any]:
    """The scores are the second checker's, since floats may round an int8 tie otherwise."""
    graph, network = findings.head.graph, inspection.head.network
    drawing = random.Random(0)
    if network:
        points = chain(_witnesses(findings, inspection), _in_domain(findings, inspection, drawing))
        chosen = islice(points, max(1, MOST_PRODUCTS // network.work_at_a_point))
        examples = [_from_input(graph, why, x, with_features=False) for why, x in chosen]
    else:
        examples = _through_earlier_layers(graph, drawing) or [
            {"why": why, "features": _float32(z)}
            for why, z in chain(_witnesses(findings, inspection), _features(findings, drawing))
        ]
    kept = []
    for example in examples:
        point = example["input" if network else "features"]
        if np.isfinite(point).all():
            classes = range(inspection.head.n) if network else _best(findings, point)
            kept.append(example | expected(inspection, traits, point, classes))
    names = book.input_names if (book := inspection.statement.question.rulebook) else {}
    return {
        "input_shape": graph and graph.input_shape,
        "input_names": [names.get(j) for j in range(len(kept[0]["input"]))] if names else None,
        "examples": kept,
    }


def _witnesses(findings: Findings, inspection: Inspection) -> Iterator[_Point]:
    for k in findings.result.argmaxable[:MOST_WITNESSES]:
        point = list(fractions(findings.witness(k)))
        if not inspection.head.network:
            point = inspection.statement.domain.features(point) or point
        why = "a counterexample" if findings.result.rules else "the witness"
        with suppress(OverflowError):
            yield f"{why} for claim {k}", np.array(point, float)


def _in_domain(
    findings: Findings, inspection: Inspection, drawing: random.Random
) -> Iterator[_Point]:
    """In a rule's box, whole and one-hot where it must be, but heedless of its other rows."""
    book, statement = inspection.statement.question.rulebook, findings.statement
    for _ in range(RANDOM_POINTS):
        ends = drawing.choice(book.claims)[:2] if book else point_ends(statement.domain, 0)
        lower, upper = np.array(ends, float)
        point = lower + (upper - lower) * [drawing.random() for _ in lower]
        if book:
            point[sorted(book.whole)] = point[sorted(book.whole)].round()
            for inputs in book.one_hot:
                point[inputs] = 0
                point[drawing.choice([j for j in inputs if upper[j]] or inputs)] = 1
        yield "random", point


def _features(findings: Findings, drawing: random.Random) -> Iterator[_Point]:
    for _ in range(RANDOM_POINTS):
        yield "random", np.array([drawing.random() for _ in range(findings.head.shape[1])])


def _through_earlier_layers(
    graph: HeadedGraph | None, drawing: random.Random
) -> list[dict[str, Any]]:
    """A proof about a head names no inputs, so these are from 0 to 1. Empty if it cannot run."""
    if not (graph and graph.input_shape) or any(x.categories or x.whole for x in graph.columns):
        return []
    size = int(np.prod(graph.input_shape))
    points = (np.array([drawing.random() for _ in range(size)]) for _ in range(RANDOM_POINTS))
    examples = [_from_input(graph, "random", x, with_features=True) for x in points]
    return [example for example in examples if "features" in example]


def _from_input(
    graph: HeadedGraph | None, why: str, point: Floats, *, with_features: bool
) -> dict[str, Any]:
    assert graph
    example: dict[str, Any] = {"why": why, "input": _float32(point)}
    batch = np.array([example["input"]])
    if with_features and (features := _values(graph, batch, at_features=True)) is not None:
        example["features"] = _float32(features)
    if (output := _values(graph, batch, at_features=False)) is not None:
        example["output"] = [float(f"{y:.6g}") for y in output]
    return example


def _values(graph: HeadedGraph, batch: Floats, *, at_features: bool) -> Floats | None:
    """By our reading of the model, or by its runtime where we could not read a layer."""
    node, runtime = graph.features if at_features else graph.output, graph.runtime
    try:
        [values] = evaluate({graph.inputs[0]: batch}, [node], _with_rounding)
    except Exception:
        if not (runtime and node in runtime.keys and graph.inputs[0] in runtime.entries):
            return None
        try:
            [values] = runtime.values(graph.inputs[0], batch, [node])
        except Exception:  # The model's own code ran.
            return None
    return values.ravel() if np.isfinite(values).all() else None


def _with_rounding(operator: Operator, inputs: list[Floats]) -> Floats:
    values = operator.apply(*inputs)
    step = operator.step if isinstance(operator, Quantise) else None
    return np.round(values / step) * step if step else values


@np.errstate(over="ignore")
def _float32(values: Floats) -> list[float]:
    return values.astype(np.float32).tolist()


def _best(findings: Findings, features: list[float]) -> list[int]:
    head = findings.head
    if head.shape[0] <= ALL_SCORES_UP_TO:
        return list(range(head.shape[0]))
    scores = head.weights @ features + head.bias
    order = np.argsort(scores if findings.statement.argmin else -scores, kind="stable")
    return order[:BEST_SCORES].tolist()
