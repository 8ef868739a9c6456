"""A fitted scikit-learn classifier, as the layers from its input to its scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats
from certify.model.operators import Activation, Dense, Operator, Pick, Relu, Threshold
from certify.sources.live.sklearn_steps import own_class

_HIDDEN: dict[str, list[Operator]] = {
    "identity": [],
    "relu": [Relu()],
    "tanh": [Activation("tanh")],
    "logistic": [Activation("sigmoid")],
}


@dataclass(frozen=True)
class Classifier:
    # They end in what `method` returns, except that two classes always have two scores.
    scores: list[Operator]
    method: str | None
    # From the scores to the prediction.
    decision: Operator
    labels: list[str] | None
    why: str


def describe(model: Any) -> Classifier:
    name, kind = type(model).__name__, own_class(model)
    if not hasattr(model, "classes_"):
        raise InputError(f"this {name} is not a fitted classifier")
    if hasattr(model, "coefs_"):
        return _perceptron(model)
    if kind == "OneVsRestClassifier":
        return _joined(model, multi_label=model.multilabel_, method="decision_function")
    if kind == "MultiOutputClassifier":
        if not all(np.array_equal(classes, [0, 1]) for classes in model.classes_):
            raise InputError(
                f"the outputs of this {name} are not labels that are 0 or 1: pass each of its "
                "estimators_ in turn"
            )
        return _joined(model, multi_label=True, method=None)
    if kind in ("MultinomialNB", "ComplementNB"):
        prior = model.class_log_prior_ if kind == "MultinomialNB" else None
        dense = Dense(
            model.feature_log_prob_, prior, name="feature_log_prob_", bias_name="class_log_prior_"
        )
        scores = [dense, Activation("softmax")]
        return Classifier(scores, "predict_proba", Pick(), _labels(model), "its log probabilities")
    weights, bias = _coefficients(model)
    return _linear(model, weights, bias, _is_multi_label(model), "decision_function")


def _labels(model: Any) -> list[str]:
    return [str(label) for label in model.classes_]


def _is_multi_label(model: Any) -> bool:
    return "multilabel" in getattr(getattr(model, "_label_binarizer", None), "y_type_", "")


def _coefficients(model: Any) -> tuple[Floats, Floats]:
    name = type(model).__name__
    if hasattr(model, "support_vectors_") and len(model.classes_) > 2:
        raise InputError(
            f"the rows of this {name} are votes between pairs of classes, not one score a class: "
            "fit a LinearSVC instead"
        )
    if not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
        raise InputError(f"this {name} is not a linear classifier: it has no coef_ and intercept_")
    coefficients = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    weights = np.atleast_2d(as_floats(coefficients, "coef_"))
    return weights, np.broadcast_to(as_floats(model.intercept_, "intercept_"), len(weights))


def _last_layer(
    model: Any, weights: Floats, bias: Floats, multi_label: bool, names: tuple[str, str]
) -> tuple[Dense, str]:
    """With one score for two classes, the first class gets a row of zeros."""
    why = "the estimator's coefficients"
    if not multi_label and len(weights) == 1 and len(model.classes_) == 2:
        weights, bias = np.vstack([np.zeros_like(weights), weights]), np.append(0.0, bias)
        why += ", after a zero row for the first of its two classes"
    return Dense(weights, bias, name=names[0], bias_name=names[1]), why


def _linear(
    model: Any, weights: Floats, bias: Floats, multi_label: bool, method: str | None
) -> Classifier:
    dense, why = _last_layer(model, weights, bias, multi_label, ("coef_", "intercept_"))
    if multi_label:
        return Classifier([dense], method, Threshold(np.zeros(())), None, why)
    return Classifier([dense], method, Pick(), _labels(model), why)


def _joined(model: Any, *, multi_label: bool, method: str | None) -> Classifier:
    """One binary classifier for each class or label."""
    rows, biases = [], []
    for part in model.estimators_:
        if own_class(part) == "_ConstantPredictor":
            # It stands for a label that was always on, or never.
            weights, bias = np.zeros((1, part.n_features_in_)), part.y_.astype(float)
        elif hasattr(part, "coef_") and hasattr(part, "decision_function"):
            weights, bias = _coefficients(part)
        else:
            raise InputError(
                f"this {type(model).__name__} is not one linear layer, since each class has a "
                f"{type(part).__name__} of its own; fit linear classifiers in it, with any scaler "
                "before it in a Pipeline"
            )
        rows.append(weights)
        biases.append(bias)
    return _linear(model, np.vstack(rows), np.concatenate(biases), multi_label, method)


def _perceptron(model: Any) -> Classifier:
    multi_label, last = _is_multi_label(model), len(model.coefs_) - 1
    scores: list[Operator] = []
    for k in range(last):
        weights, bias = model.coefs_[k].T, model.intercepts_[k]
        scores.append(Dense(weights, bias, name=f"coefs_[{k}]", bias_name=f"intercepts_[{k}]"))
        scores += _HIDDEN[model.activation]
    names = f"coefs_[{last}]", f"intercepts_[{last}]"
    dense, why = _last_layer(
        model, model.coefs_[last].T, model.intercepts_[last], multi_label, names
    )
    scores += [dense, Activation("sigmoid" if multi_label else "softmax")]
    if multi_label:
        return Classifier(scores, "predict_proba", Threshold(np.array(0.5)), None, why)
    return Classifier(scores, "predict_proba", Pick(), _labels(model), why)
