"""A scikit-learn model, with whatever pipelines and wrappers are around its classifier."""

import sys
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.chain import Chain
from certify.model.operators import Dense, Opaque, Pick
from certify.sources.chains.reading import read_last_layer
from certify.sources.chains.self_test import compare, sample_inputs, untested
from certify.sources.choices import Choices
from certify.sources.guards import first_line
from certify.sources.live.sklearn_classifiers import Classifier, describe
from certify.sources.live.sklearn_steps import own_class, transformer_layers
from certify.sources.reading import Reading

# A transformer, and its name in the pipeline.
_Step = tuple[str, Any]


def read_estimator(model: Any, choices: Choices, source: str) -> Reading:
    choices.forbid("weight", "transpose", source=source)
    steps, final = _unwrap(model)
    classifier = describe(final)
    try:
        parts = [transformer_layers(step, name) for name, step in steps]
    except (AttributeError, ValueError) as error:
        raise InputError(f"a step of this {source} is not fitted: {first_line(error)}") from error
    opaque = [k for k, part in enumerate(parts) if any(isinstance(x, Opaque) for x in part)]
    hidden = opaque[-1] + 1 if opaque else 0
    # What the test feeds is the whole model, or else all that follows the last unknown step.
    fed = [*(step for _, step in steps[hidden:]), final] if hidden else [model]
    unknown = [layer for part in parts[:hidden] for layer in part]
    known = [layer for part in parts[hidden:] for layer in part] + classifier.scores
    width = _width([step for _, step in steps[hidden:]], known)
    if unknown:
        # One stands for them all, since only the last one's output has a known shape.
        unknown = [
            replace(layer, shape=(width,)) for layer in unknown[-1:] if isinstance(layer, Opaque)
        ]
    chain = Chain(None if unknown else (width,), [*unknown, *known, classifier.decision])
    chain = _tested(chain, len(unknown), fed, final, classifier, source)
    return replace(read_last_layer(chain, source), why=classifier.why, labels=classifier.labels)


def _unwrap(model: Any) -> tuple[list[_Step], Any]:
    """The transformers in order, and the classifier."""
    kind = own_class(model)
    if kind == "FrozenEstimator":
        return _unwrap(model.estimator)
    if isinstance(getattr(model, "steps", None), list):
        steps, final = _unwrap(model.steps[-1][1])
        return _flattened(model.steps[:-1]) + steps, final
    if hasattr(model, "best_estimator_"):
        return _unwrap(model.best_estimator_)
    if hasattr(model, "best_params_"):
        raise InputError(f"this {type(model).__name__} kept no model: fit it with refit=True")
    if kind in ("RFE", "RFECV", "SelfTrainingClassifier") and hasattr(model, "estimator_"):
        steps, final = _unwrap(model.estimator_)
        return [(kind, model)] * kind.startswith("RFE") + steps, final
    return [], model


def _flattened(steps: list[_Step]) -> list[_Step]:
    flat = []
    for name, step in steps:
        if own_class(step) == "FrozenEstimator":
            flat += _flattened([(name, step.estimator)])
        elif own_class(step) == "Pipeline":
            flat += _flattened(step.steps)
        elif not isinstance(step, str | None):
            flat.append((name, step))
    return flat


def _width(steps: list[Any], layers: list[Any]) -> int:
    """How many numbers go into these transformers, or into the layers that stand for them."""
    stated = [step.n_features_in_ for step in steps if hasattr(step, "n_features_in_")]
    matrices = [layer.weights.shape[1] for layer in layers if isinstance(layer, Dense)]
    return int([*stated, *matrices][0])


def _tested(
    chain: Chain, start: int, fed: list[Any], final: Any, classifier: Classifier, source: str
) -> Chain:
    """Both the scores and the predictions must be those of the chain."""
    batch = sample_inputs(chain.shapes[start] or (), chain.layers[start:]).astype(np.float64)
    # Points between the samples make it likelier that a shifted decision shows.
    inputs = np.vstack([batch, (batch[:-1] + batch[1:]) / 2, (batch[:-1] - batch[1:]) / 2])
    has_scores = classifier.method is not None and hasattr(fed[-1], classifier.method)
    try:
        predicted = _call(fed, "predict", inputs)
        scores = _call(fed, classifier.method or "", inputs) if has_scores else None
    except Exception as error:  # The model's own code ran.
        return untested(chain, f"it fails on random inputs ({first_line(error)})")
    runtime, source = f"its own predict{f' and {classifier.method}' * has_scores}", f"this {source}"
    if isinstance(classifier.decision, Pick):
        matches = predicted.reshape(-1, 1) == np.asarray(final.classes_)
        predicted = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        if scores is not None and scores.size == len(inputs):
            scores = np.column_stack([np.zeros(len(inputs)), scores])
    if scores is not None:
        compare(chain, inputs, scores, runtime, source, start=start, stop=-1)
    return compare(chain, inputs, predicted, runtime, source, start=start)


def _call(fed: list[Any], method: str, inputs: Floats) -> Any:
    # A step with copy=False overwrites what it is given.
    values: Any = inputs.copy()
    names = getattr(fed[0], "feature_names_in_", None)
    if names is not None and "pandas" in sys.modules:
        values = sys.modules["pandas"].DataFrame(values, columns=names)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for step in fed[:-1]:
            values = step.transform(values)
        result = getattr(fed[-1], method)(values)
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)
