"""Tells what kind of object in memory it was given."""

import sys
from collections.abc import Mapping
from typing import Any

from certify.kernel.errors import InputError
from certify.kernel.floats import as_floats
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.pytorch import flatten
from certify.sources.live.arrays import read_array, read_frame
from certify.sources.live.sklearn_models import read_estimator
from certify.sources.reading import Reading


def read_object(source: Any, choices: Choices) -> Reading:
    name = type(source).__name__
    # An object of a library's class means that the library is loaded. Until then it is not.
    if _is_a(source, "sklearn.base", "BaseEstimator"):
        return read_estimator(source, choices, name)
    if _is_a(source, "transformers.modeling_utils", "PreTrainedModel"):
        from certify.sources.live.pretrained import read_pretrained

        return read_pretrained(source, choices, name)
    if _is_a(source, "keras", "Model") or _is_a(source, "tf_keras", "Model"):
        raise InputError(f"save this {name} with model.save('model.keras'), and name that file")
    if _is_a(source, "torch.nn", "Module"):
        from certify.sources.live.torch_modules import read_module

        return read_module(source, choices, name)
    if _is_a(source, "pandas", "DataFrame"):
        return read_frame(source, choices)
    if isinstance(source, Mapping):
        arrays = {k: as_floats(v, k) if isinstance(v, list) else v for k, v in source.items()}
        return read_tensors(flatten(arrays), choices, name)
    if isinstance(source, list | tuple) or hasattr(source, "__array__"):
        return read_array(source, choices)
    raise InputError(f"cannot read a head from an object of type {name}")


def _is_a(source: object, module: str, name: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), name, ()))
