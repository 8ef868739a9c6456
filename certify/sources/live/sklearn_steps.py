"""What the transformers of a scikit-learn pipeline do to a row of numbers."""

from typing import Any

import numpy as np

from certify.model.attributes import Attributes
from certify.model.graph import NotUnderstood, require
from certify.model.operators import Activation, Clip, Dense, Opaque, Operator, Scale, Select

# A transformer, and its name in the pipeline.
NamedStep = tuple[str, Any]

# The parameters that only steer fitting, or the container that comes out.
HARMLESS = {
    *("copy", "n_jobs", "verbose", "random_state", "tol", "batch_size", "n_iter", "algorithm"),
    *("quantile_range", "unit_variance", "strategy", "fill_value", "keep_empty_features"),
    *("n_components", "svd_solver", "iterated_power", "n_oversamples"),
    *("power_iteration_normalizer", "validate", "accept_sparse", "sparse_output"),
    *("inverse_func", "inv_kw_args", "check_inverse", "feature_names_out"),
    *("feature_name_combiner", "verbose_feature_names_out", "force_int_remainder_cols"),
    *("transformers", "remainder", "sparse_threshold"),
}
# Chosen columns are written as a matrix, unless there are as many as in a vocabulary.
_MOST_CELLS = 2**22


def own_class(model: object) -> str:
    """The name of a class of scikit-learn's, or "". Anything else may compute something else."""
    patched = "transform" in getattr(model, "__dict__", ())
    is_own = type(model).__module__.startswith("sklearn.") and not patched
    return type(model).__name__ if is_own else ""


def flattened(steps: list[NamedStep]) -> list[NamedStep]:
    """Without nested pipelines, and without "passthrough"."""
    flat = []
    for name, step in steps:
        if own_class(step) == "FrozenEstimator":
            flat += flattened([(name, step.estimator)])
        elif own_class(step) == "Pipeline":
            flat += flattened(step.steps)
        elif not isinstance(step, str | None):
            flat.append((name, step))
    return flat


def operators_of(step: Any, name: str) -> list[Operator]:
    """Raises NotUnderstood for a step, or a parameter of one, that nobody has accounted for."""
    require(own_class(step))
    if hasattr(step, "get_support"):
        return [choosing(step.get_support(indices=True), len(step.get_support()), name)]
    with Attributes(step.get_params(deep=False), HARMLESS) as given:
        return _translate(step, given, name)


def _translate(step: Any, given: Attributes, name: str) -> list[Operator]:
    match own_class(step):
        case "StandardScaler":
            centre = step.mean_ if given["with_mean"] else 0
            return [_centred(centre, step.scale_ if given["with_std"] else 1, name)]
        case "RobustScaler":
            centre = step.center_ if given["with_centering"] else 0
            return [_centred(centre, step.scale_ if given["with_scaling"] else 1, name)]
        case "MinMaxScaler":
            clip = [Clip(*map(float, given["feature_range"]), name=name)] * given["clip"]
            return [Scale(step.scale_, step.min_, name=name), *clip]
        case "MaxAbsScaler":
            clip = [Clip(-1.0, 1.0, name=name)] * given.take("clip", False)
            return [_centred(0, step.scale_, name), *clip]
        case "PCA" | "IncrementalPCA":
            projection = [_centred(step.mean_, 1, name), Dense(step.components_, name=name)]
            deviation = np.sqrt(step.explained_variance_)
            deviation = np.maximum(deviation, np.finfo(deviation.dtype).eps)
            return projection + [_centred(0, deviation, name)] * given["whiten"]
        case "TruncatedSVD":
            return [Dense(step.components_, name=name)]
        case "Normalizer":
            given.expect("norm", "l1", "l2")
            return [Activation(f"{step.norm}_normalise", name=name)]
        case "FunctionTransformer" if given["func"] is None:
            given.take("kw_args")
            return []
        case "SimpleImputer":
            # It must leave every row without gaps as it is, and so keep each column.
            given.expect("add_indicator", False)
            require(str(given["missing_values"]) in ("nan", "None", "<NA>"), "of a real value")
            require("nan" not in map(str, step.statistics_), "that drops a column")
            return []
    raise NotUnderstood


def unknown(step: Any, name: str, width: int | None, reason: str) -> Opaque:
    """It stands for a step that is not understood, with the bounds that it is known to keep."""
    lower, upper = -np.inf, np.inf
    if own_class(step) in ("Binarizer", "OneHotEncoder"):
        lower, upper = 0.0, 1.0
    elif own_class(step) in ("CountVectorizer", "TfidfVectorizer"):
        lower, upper = 0.0, 1.0 if getattr(step, "norm", None) else np.inf
    operator, shape = f"{type(step).__name__} {reason}".strip(), (width,) if width else None
    return Opaque(operator, shape, lower=lower, upper=upper, name=name)


def choosing(columns: Any, width: int, name: str) -> Operator:
    if len(columns) * width > _MOST_CELLS:
        return Select(np.array(columns), name=name)
    return Dense((np.arange(width) == np.reshape(columns, (-1, 1))).astype(np.float32), name=name)


def _centred(centre: Any, deviation: Any, name: str) -> Scale:
    centre, deviation = np.asarray(centre, np.float64), np.asarray(deviation, np.float64)
    return Scale(1 / deviation, -centre / deviation, name=name)
