"""A fitted scikit-learn classifier, as the layers from its input to each thing that it gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats
from certify.model.operators import Activation, Dense, Operator, Relu, Scale
from certify.sources.live.sklearn_steps import own_class

_SIGMOID, _SOFTMAX = Activation("sigmoid"), Activation("softmax")
_HIDDEN: dict[str, list[Operator]] = {
    "identity": [],
    "relu": [Relu()],
    "tanh": [Activation("tanh")],
    "logistic": [_SIGMOID],
}


@dataclass(frozen=True)
class Classifier:
    # They end in the head. Two classes always have two scores.
    scores: list[Operator]
    why: str
    # From the scores to predict_proba; None if that is unknown.
    link: list[Operator] | None
    # A label is on above this score. None if the model picks one class.
    threshold: float | None


def describe(model: Any) -> Classifier:
    name, kind = type(model).__name__, own_class(model)
    if not hasattr(model, "classes_"):
        raise InputError(f"this {name} is not a fitted classifier")
    if hasattr(model, "coefs_"):
        return _perceptron(model)
    if kind == "OneVsRestClassifier":
        # It takes the first estimator's threshold for all, and a constant one's is a half.
        level = 0.5 if own_class(model.estimators_[0]) == "_ConstantPredictor" else 0.0
        return _joined(model, level if model.multilabel_ else None)
    if kind == "MultiOutputClassifier":
        if not all(np.array_equal(classes, [0, 1]) for classes in model.classes_):
            raise InputError(
                f"the outputs of this {name} are not labels that are 0 or 1: pass each of its "
                "estimators_ in turn"
            )
        return _joined(model, 0.0)
    if kind in ("MultinomialNB", "ComplementNB"):
        prior = model.class_log_prior_ if kind == "MultinomialNB" else None
        dense = Dense(
            model.feature_log_prob_, prior, name="feature_log_prob_", bias_name="class_log_prior_"
        )
        return Classifier([dense], "its log probabilities", [_SOFTMAX], None)
    threshold = _threshold(model)
    dense, why = _last_layer(model, *_coefficients(model), threshold, ("coef_", "intercept_"))
    return Classifier([dense], why, _link(model), threshold)


def require_own_methods(model: Any) -> None:
    """What another program does with the same numbers is unknown."""
    for method in ("predict", "decision_function"):
        owner = getattr(getattr(model, method, None), "__module__", None)
        if hasattr(model, method) and not str(owner).startswith(("sklearn.", "imblearn.")):
            raise InputError(
                f"this {type(model).__name__} has a {method} of its own, which may disagree with "
                "its coefficients: to ask about those, pass coef_ with bias=intercept_"
            )


def _threshold(model: Any) -> float | None:
    target = getattr(getattr(model, "_label_binarizer", None), "y_type_", "")
    return 0.0 if "multilabel" in target else None


def _link(model: Any) -> list[Operator] | None:
    """Going by the class whose predict_proba a linear model has."""
    method = getattr(model, "predict_proba", None)
    owner = f"{getattr(method, '__module__', '')} {getattr(method, '__qualname__', '')}"
    kind = owner.split()[-1].split(".")[0] if owner.startswith("sklearn.") else None
    one_vs_rest = _each_alone(model, None)
    # Before scikit-learn 1.8, a logistic regression had a choice.
    choice = getattr(model, "multi_class", "auto")
    match kind:
        case "LogisticRegression" if choice == "multinomial":
            return [Scale(2.0), _SOFTMAX] if len(model.classes_) == 2 else [_SOFTMAX]
        case "LogisticRegression" if choice == "ovr" or model.solver == "liblinear":
            return one_vs_rest
        case "LogisticRegression" | "LinearDiscriminantAnalysis":
            return [_SOFTMAX]
        case "SGDClassifier" if model.loss == "log_loss":
            return one_vs_rest
    return None


def _each_alone(model: Any, threshold: float | None) -> list[Operator]:
    """The probabilities where each class has a sigmoid of its own."""
    if threshold is not None:
        return [_SIGMOID]
    return [_SOFTMAX] if len(model.classes_) == 2 else [_SIGMOID, Activation("l1_normalise")]


def _coefficients(model: Any) -> tuple[Floats, Floats]:
    name = type(model).__name__
    if hasattr(model, "support_vectors_") and len(model.classes_) > 2:
        raise InputError(
            f"the rows of this {name} are votes between pairs of classes, not one score a class: "
            "fit a LinearSVC instead"
        )
    if not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
        raise InputError(f"this {name} is not a linear classifier: it has no coef_ and intercept_")
    require_own_methods(model)
    coefficients = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    weights = np.atleast_2d(as_floats(coefficients, "coef_"))
    return weights, np.broadcast_to(as_floats(model.intercept_, "intercept_"), len(weights))


def _last_layer(
    model: Any, weights: Floats, bias: Floats, threshold: float | None, names: tuple[str, str]
) -> tuple[Dense, str]:
    """With one score for two classes, the first class gets a row of zeros."""
    why = "the estimator's coefficients"
    if threshold is None and len(weights) == 1 and len(model.classes_) == 2:
        weights, bias = np.vstack([np.zeros_like(weights), weights]), np.append(0.0, bias)
        why += ", after a zero row for the first of its two classes"
    return Dense(weights, bias, name=names[0], bias_name=names[1]), why


def _joined(model: Any, threshold: float | None) -> Classifier:
    """One binary classifier for each class or label."""
    rows, biases = zip(*(_row(part, model) for part in model.estimators_), strict=True)
    names = "coef_", "intercept_"
    dense, why = _last_layer(model, np.vstack(rows), np.concatenate(biases), threshold, names)
    logistic = all(hasattr(x, "coef_") and _link(x) == [_SOFTMAX] for x in model.estimators_)
    return Classifier([dense], why, _each_alone(model, threshold) if logistic else None, threshold)


def _row(part: Any, model: Any) -> tuple[Floats, Floats]:
    if own_class(part) == "_ConstantPredictor":
        # It stands for a label that was always on, or never.
        return np.zeros((1, part.n_features_in_)), part.y_.astype(float)
    if not (hasattr(part, "coef_") and hasattr(part, "decision_function")):
        raise InputError(
            f"this {type(model).__name__} is not one linear layer, since each class has a "
            f"{type(part).__name__} of its own; fit linear classifiers in it, with any scaler "
            "before it in a Pipeline"
        )
    return _coefficients(part)


def _perceptron(model: Any) -> Classifier:
    threshold, last = _threshold(model), len(model.coefs_) - 1
    scores: list[Operator] = []
    for k in range(last):
        weights, bias = model.coefs_[k].T, model.intercepts_[k]
        scores.append(Dense(weights, bias, name=f"coefs_[{k}]", bias_name=f"intercepts_[{k}]"))
        scores += _HIDDEN[model.activation]
    names = f"coefs_[{last}]", f"intercepts_[{last}]"
    dense, why = _last_layer(model, model.coefs_[last].T, model.intercepts_[last], threshold, names)
    return Classifier(
        [*scores, dense], why, [_SOFTMAX if threshold is None else _SIGMOID], threshold
    )
