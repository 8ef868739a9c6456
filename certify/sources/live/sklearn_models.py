"""A scikit-learn model, with whatever pipelines and wrappers are around its classifier."""

import sys
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import Graph, Node, NotUnderstood
from certify.model.operators import Column, Dense, Input, Opaque, Pick, Threshold
from certify.model.runtime import Runtime
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.graphs import read_translation
from certify.sources.guards import first_line
from certify.sources.live.sklearn_classifiers import Classifier, describe, require_own_methods
from certify.sources.live.sklearn_columns import (
    Categories,
    as_text,
    categories_of,
    dropped_by,
    entries_of,
    transformed,
)
from certify.sources.live.sklearn_steps import NamedStep, flattened, own_class, unknown
from certify.sources.reading import Reading


def read_estimator(model: Any, choices: Choices, source: str) -> Reading:
    choices.forbid("weight", "transpose", source=source)
    steps, final = _unwrap(model)
    classifier = describe(final)
    try:
        features, entry, runner = _features(model, steps, final, classifier)
    except (AttributeError, ValueError) as error:
        raise InputError(f"a step of this {source} is not fitted: {first_line(error)}") from error
    scores, level = features.then(*classifier.scores), classifier.threshold
    link = classifier.link or [Opaque("an unknown link", weighted=False)]
    outputs = {
        "predict": scores.then(Pick() if level is None else Threshold(np.array(level))),
        "decision_function": scores,
        "predict_proba": scores.then(*link),
    }
    outputs = {method: node for method, node in outputs.items() if hasattr(final, method)}
    keys = {entry: "input"} | {node: method for method, node in outputs.items()}
    no_probability = f"this {type(final).__name__} gives no probabilities"
    translation = Translation(
        outputs=outputs,
        runtime=Runtime(name="the estimator", keys=keys, evaluate=runner, entries=[entry]),
        labels={"predict": list(map(str, final.classes_))} if level is None else {},
        input_names=_entry_names(features, model),
        no_probability=None if "predict_proba" in outputs else no_probability,
    )
    return replace(read_translation(translation, choices, f"this {source}"), why=classifier.why)


def _unwrap(model: Any) -> tuple[list[NamedStep], Any]:
    """The transformers in order, and the classifier."""
    kind = own_class(model)
    require_own_methods(model)
    if kind == "FrozenEstimator":
        return _unwrap(model.estimator)
    if isinstance(getattr(model, "steps", None), list):
        steps, final = _unwrap(model.steps[-1][1])
        return flattened(model.steps[:-1]) + steps, final
    if hasattr(model, "best_estimator_"):
        return _unwrap(model.best_estimator_)
    if hasattr(model, "best_params_"):
        raise InputError(f"this {type(model).__name__} kept no model: fit it with refit=True")
    if kind in ("RFE", "RFECV", "SelfTrainingClassifier") and hasattr(model, "estimator_"):
        steps, final = _unwrap(model.estimator_)
        return [(kind, model)] * kind.startswith("RFE") + steps, final
    return [], model


def _features(
    model: Any, steps: list[NamedStep], final: Any, classifier: Classifier
) -> tuple[Node, Node, "_Runner"]:
    """What the classifier takes; and the node after the last unknown step, where a run starts."""
    assert isinstance(classifier.scores[0], Dense)
    estimators = [*(step for _, step in steps), final]
    widths = [getattr(step, "n_features_in_", None) for _, step in steps]
    widths.append(classifier.scores[0].weights.shape[1])
    categories = categories_of(steps)
    node = entry = _input(estimators[0], widths[0], categories)
    runner = _Runner([model], final, categories)
    for k, (name, step) in enumerate(steps, 1):
        try:
            node, categories = transformed(node, categories, step, name)
        except NotUnderstood as reason:
            node = entry = node.then(unknown(step, name, widths[k], str(reason)))
            before = _Runner(estimators[:k], final, categories_of(steps))
            runner, categories = _Runner(estimators[k:], final, {}, before), {}
    return node, entry, runner


def _input(first: Any, width: int | None, categories: Categories) -> Node:
    if width is None:
        return Node.input(None)
    names, texts = (
        getattr(first, "feature_names_in_", [f"x{k}" for k in range(width)]),
        as_text(categories),
    )
    ignored = dropped_by(first)
    columns = tuple(
        Column(name, texts.get(k), ignored=k in ignored, values=tuple(categories.get(k, ())))
        for k, name in enumerate(names)
    )
    return Node(Input(columns), (), (entries_of(width, categories)[-1].stop,))


def _entry_names(node: Node, model: Any) -> list[str] | None:
    """None unless the model was fitted on named columns."""
    start = Graph(node).inputs[0].operator
    assert isinstance(start, Input)
    names = [name for column in start.columns for name in column.entry_names]
    return names if hasattr(model, "feature_names_in_") else None


@dataclass(frozen=True)
class _Runner:
    """Calls the user's own estimators, one after another, on rows as they take them."""

    estimators: list[Any]
    classifier: Any
    categories: Categories
    # The steps up to the last unknown one, which only real inputs are put through.
    before: "_Runner | None" = None

    def __call__(self, entry: Node, batch: Floats, methods: list[str]) -> list[Floats]:
        if self.before and not entry.inputs:
            [batch] = self.before(entry, batch, ["transform"])
        entries, rows = self._rows(batch)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return [entries if name == "input" else self._call(name, rows) for name in methods]

    def _rows(self, batch: Floats) -> tuple[Floats, Any]:
        """The entries with a single 1 for each column's category, and the same as raw rows."""
        entries = batch.astype(np.float64)
        width = entries.shape[1] - sum(len(values) - 1 for values in self.categories.values())
        spans = entries_of(width, self.categories)
        rows = entries[:, [span.start for span in spans]].astype(
            object if self.categories else float
        )
        for k, values in self.categories.items():
            chosen = entries[:, spans[k]].argmax(axis=1)
            entries[:, spans[k]] = chosen[:, None] == np.arange(len(values))
            rows[:, k] = values[chosen]
        names = getattr(self.estimators[0], "feature_names_in_", None)
        if names is not None and "pandas" in sys.modules:
            rows = sys.modules["pandas"].DataFrame(rows, columns=names).infer_objects()
        return entries, rows

    def _call(self, method: str, rows: Any) -> Floats:
        # A step with copy=False overwrites what it is given.
        rows = rows.copy()
        for step in self.estimators[:-1]:
            rows = step.transform(rows)
        result = getattr(self.estimators[-1], method)(rows)
        if isinstance(result, list):
            return np.column_stack([off_and_on[:, 1] for off_and_on in result])
        result = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
        if result.ndim > 1:
            return result
        if method == "predict":
            return (result[:, None] == self.classifier.classes_).argmax(axis=1)
        return np.column_stack([np.zeros(len(result)), result])
