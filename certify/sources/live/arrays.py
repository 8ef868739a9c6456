"""A matrix of weights, bare or with the names of a DataFrame."""

from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import as_floats
from certify.sources.choices import Choices
from certify.sources.formats.pytorch import flatten
from certify.sources.guards import quoted
from certify.sources.reading import Reading

_BIAS_NAMES = ("bias", "intercept")


def read_array(source: Any, choices: Choices) -> Reading:
    choices.forbid("weight", source="an array")
    weights = as_floats(source, "the weights")
    if weights.ndim != 2:
        raise InputError(f"the weights must be classes by features, not of shape {weights.shape}")
    dtype = str(getattr(source, "dtype", weights.dtype)).removeprefix("torch.")
    return Reading(weights=(weights.T if choices.transpose else weights).copy(), dtype=dtype)


def read_frame(frame: Any, choices: Choices) -> Reading:
    """The index labels the classes, and `bias` may name a column."""
    reading = read_array(frame, choices)
    classes, features = frame.axes[::-1] if choices.transpose else frame.axes
    if list(classes) != list(range(len(classes))):
        reading.labels = [str(label) for label in classes]
    names = [str(name) for name in features]
    if isinstance(choices.bias, str) and choices.bias in names:
        column = names.index(choices.bias)
        reading.tensors = flatten({choices.bias: reading.weights[:, column]})
        reading.weights = np.delete(reading.weights, column, axis=1)
    elif choices.bias is None:
        reading.warnings += [
            f"{quoted(name)} is read as a feature; if it is the bias, pass bias={name!r}"
            for name in names
            if name.lower() in _BIAS_NAMES
        ]
    return reading
