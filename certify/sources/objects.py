"""Sources that are already in memory."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import as_floats
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.pytorch import flatten
from certify.sources.models.checkpoint import describe_classes
from certify.sources.models.config import Config
from certify.sources.models.locating import read_model
from certify.sources.reading import Reading


def read_object(source: Any, choices: Choices) -> Reading:
    name = type(source).__name__
    # An object of a library's class means that the library is loaded, so none is imported here.
    if _is_a(source, "sklearn.base", "BaseEstimator"):
        choices.forbid("weight", "transpose", source=name)
        return _read_estimator(source, name)
    if _is_a(source, "transformers.modeling_utils", "PreTrainedModel"):
        config = Config(source.config.to_dict() | {"architectures": [name], "auto_map": None})
        reading = read_model(config, flatten(source.state_dict()), choices, name)
        generation = getattr(source, "generation_config", None)
        describe_classes(reading, config, None, generation.to_dict() if generation else {})
        return reading
    if _is_a(source, "torch.nn", "Linear"):
        # Not the state_dict: with a parametrisation, the weight in use is computed from it.
        return read_tensors(flatten({"weight": source.weight, "bias": source.bias}), choices, name)
    if _is_a(source, "torch.nn", "Module"):
        return read_tensors(flatten(source.state_dict()), choices, name)
    if isinstance(source, Mapping):
        arrays = {k: as_floats(v, k) if isinstance(v, list) else v for k, v in source.items()}
        return read_tensors(flatten(arrays), choices, name)
    if not (isinstance(source, list | tuple) or hasattr(source, "__array__")):
        raise InputError(f"cannot read a head from an object of type {name}")
    choices.forbid("weight", source="an array")
    weights = as_floats(source, "the weights")
    if weights.ndim != 2:
        raise InputError(f"the weights must be classes by features, not of shape {weights.shape}")
    dtype = str(getattr(source, "dtype", weights.dtype)).removeprefix("torch.")
    return Reading(weights=(weights.T if choices.transpose else weights).copy(), dtype=dtype)


def _is_a(source: object, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _read_estimator(model: Any, name: str) -> Reading:
    if hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        inner = "its last step, pipeline[-1]" if hasattr(model, "steps") else "its best_estimator_"
        raise InputError(f"a {name} is not a linear layer: pass {inner}")
    if not hasattr(model, "classes_"):
        raise InputError(f"this {name} is not a fitted classifier")
    labels = [str(label) for label in model.classes_]
    if hasattr(model, "support_vectors_") and len(labels) > 2:
        raise InputError(
            f"the rows of this {name} are votes between pairs of classes, not one score a class: "
            "fit a LinearSVC instead"
        )
    if not (hasattr(model, "coef_") and hasattr(model, "intercept_")):
        raise InputError(f"this {name} is not a linear classifier: it has no coef_ and intercept_")
    if "multilabel" in getattr(getattr(model, "_label_binarizer", None), "y_type_", ""):
        raise InputError(f"this {name} predicts several labels at once, so it takes no argmax")
    coefficients = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    weights = np.atleast_2d(as_floats(coefficients, "coef_")).copy()
    bias = np.broadcast_to(as_floats(model.intercept_, "intercept_"), len(weights))
    why = "the estimator's coefficients"
    if len(weights) == 1 and len(labels) == 2:
        weights, bias = np.vstack([np.zeros_like(weights), weights]), np.append(0.0, bias)
        why += ", after a zero row for the first of its two classes"
    return Reading(
        weights=weights,
        bias=bias,
        labels=labels,
        weight_name="coef_",
        bias_name="intercept_",
        dtype=weights.dtype.name,
        why=why,
    )
