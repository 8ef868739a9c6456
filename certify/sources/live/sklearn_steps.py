"""What the transformers of a scikit-learn pipeline do to a row of numbers."""

from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model.operators import Activation, Clip, Dense, Opaque, Operator, Scale
from certify.sources.chains.flow import NotUnderstood, require

# Choosing columns is written as a matrix, which for a vocabulary would not fit in memory.
_MOST_CELLS = 2**22


def own_class(model: object) -> str:
    """The name of a class of scikit-learn's, or "". A subclass may compute something else."""
    return type(model).__name__ if type(model).__module__.startswith("sklearn.") else ""


def transformer_layers(step: Any, name: str) -> list[Operator]:
    try:
        return _translate(step, name)
    except NotUnderstood:
        return [Opaque(type(step).__name__, name=name)]


def _translate(step: Any, name: str) -> list[Operator]:
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return []
    kind = own_class(step)
    match kind:
        case "StandardScaler":
            centre = step.mean_ if step.with_mean else 0
            return [_centred(centre, step.scale_ if step.with_std else 1, name)]
        case "RobustScaler":
            centre = step.center_ if step.with_centering else 0
            return [_centred(centre, step.scale_ if step.with_scaling else 1, name)]
        case "MinMaxScaler":
            clip = [Clip(*map(float, step.feature_range), name=name)] * step.clip
            return [Scale(step.scale_, step.min_, name=name), *clip]
        case "MaxAbsScaler":
            clip = [Clip(-1.0, 1.0, name=name)] * getattr(step, "clip", False)
            return [_centred(0, step.scale_, name), *clip]
        case "PCA" | "IncrementalPCA":
            projection = [_centred(step.mean_, 1, name), Dense(step.components_, name=name)]
            deviation = np.sqrt(step.explained_variance_)
            deviation = np.maximum(deviation, np.finfo(deviation.dtype).eps)
            return projection + [_centred(0, deviation, name)] * step.whiten
        case "TruncatedSVD":
            return [Dense(step.components_, name=name)]
        case "Normalizer" if step.norm != "max":
            return [Activation(f"{step.norm}_normalise", name=name)]
        case "FunctionTransformer" if step.func is None:
            return []
        case "SimpleImputer" if _fills_only_gaps(step):
            return []
        case "ColumnTransformer":
            return _columns(step, name)
        case "Binarizer" | "OneHotEncoder":
            return [Opaque(kind, lower=0.0, upper=1.0, name=name)]
        case "CountVectorizer" | "TfidfVectorizer":
            normalised = getattr(step, "norm", None) is not None
            return [Opaque(kind, lower=0.0, upper=1.0 if normalised else np.inf, name=name)]
    require(kind and hasattr(step, "get_support"))
    return [_choosing(step.get_support(indices=True), len(step.get_support()), name)]


def _centred(centre: Any, deviation: Any, name: str) -> Scale:
    centre, deviation = np.asarray(centre, np.float64), np.asarray(deviation, np.float64)
    return Scale(1 / deviation, -centre / deviation, name=name)


def _fills_only_gaps(imputer: Any) -> bool:
    """Then it leaves every row of real numbers as it is."""
    marks_with_nan = isinstance(imputer.missing_values, float) and np.isnan(imputer.missing_values)
    keeps_all = imputer.statistics_.dtype.kind == "f" and not np.isnan(imputer.statistics_).any()
    return marks_with_nan and keeps_all and not imputer.add_indicator


def _choosing(columns: Any, width: int, name: str) -> Dense:
    require(len(columns) * width <= _MOST_CELLS)
    return Dense((np.arange(width) == np.reshape(columns, (-1, 1))).astype(np.float32), name=name)


def _columns(step: Any, name: str) -> list[Operator]:
    """One that only chooses, orders and scales columns."""
    require(not step.transformer_weights)
    order: list[int] = []
    factors: list[Floats] = []
    shifts: list[Floats] = []
    for part_name, part, _ in step.transformers_:
        columns = step._transformer_to_input_indices[part_name]
        if (isinstance(part, str) and part == "drop") or not len(columns):
            continue
        inner = [one for _, one in part.steps] if own_class(part) == "Pipeline" else [part]
        factor, shift = np.ones(len(columns)), np.zeros(len(columns))
        for layer in (layer for one in inner for layer in _translate(one, name)):
            if not isinstance(layer, Scale):
                raise NotUnderstood
            factor, shift = layer.factor * factor, layer.factor * shift + layer.shift
        order += list(columns)
        factors.append(factor)
        shifts.append(shift)
    scale = Scale(np.concatenate(factors), np.concatenate(shifts), name=name)
    if order == list(range(step.n_features_in_)):
        return [scale]
    return [_choosing(order, step.n_features_in_, name), scale]
