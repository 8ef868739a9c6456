"""Runs a file in Keras 3, unless that could run code from the file."""

import functools
import importlib.metadata
import importlib.util
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model.graph import Node
from certify.model.runtime import Runtime, as_integers
from certify.sources.formats.keras_file import Saved
from certify.sources.formats.keras_graph import Walk

# Earlier releases have known ways round their safe mode.
_OLDEST_SAFE = (3, 14)
_HOLDS_CODE = re.compile(r"'class_name': '(Lambda|__lambda__|TorchModuleWrapper|TFSMLayer)'")


def runtime_of(path: Path, model: Saved, walk: Walk, precision: str) -> Runtime | str:
    """Or the reason that there is none."""
    if _HOLDS_CODE.search(str(model.config)) or not all(x.built_in for x in model.descendants()):
        return "the model has layers with code of their own, which is never run"
    release = importlib.util.find_spec("keras") and importlib.metadata.version("keras")
    if tuple(map(int, re.findall(r"\d+", release or ""))) < _OLDEST_SAFE:
        return "it needs a recent Keras: pip install 'argmax-certify[keras]'"
    # A layer's name is a key if it gives only one tensor, and an output's position is one too.
    keys: dict[Node, Any] = {x[0]: name for name, x in walk.results.items() if len(x) == 1}
    keys |= {node: position for position, node in enumerate(walk.outputs.values())}
    keys |= {node: name for name, node in walk.inputs.items()}
    loaded = _Loaded(path.absolute(), model, walk.inputs)
    return Runtime(
        name="Keras",
        keys=keys,
        evaluate=loaded.evaluate,
        evaluate_named=loaded.evaluate_named,
        entries=list(walk.inputs.values()),
        fills_inputs=True,
        starts_slowly=True,
        precision=precision,
    )


class _Loaded:
    def __init__(self, path: Path, model: Saved, inputs: dict[str, Node]) -> None:
        self._path, self._inputs = path, inputs
        self._has_embedding = any(layer.kind == "Embedding" for layer in model.descendants())
        # What each layer gave in this run.
        self._shown: dict[Any, Any] = {}

    def evaluate(self, _: Node, batch: Floats, wanted: list[Any]) -> list[Floats]:
        """Each input gets the batch, repeated or cut to its size."""
        with warnings.catch_warnings(action="ignore"):
            ports = self._keras_and_model[1].inputs
        given = {}
        for (name, node), port in zip(self._inputs.items(), ports, strict=True):
            values = np.resize(batch, (len(batch), *(node.shape or batch.shape[1:])))
            is_real = "float" in port.dtype and not self._has_embedding
            given[name] = values if is_real else np.array([*map(as_integers, values)], np.int32)
        return self.evaluate_named(given, wanted)

    def evaluate_named(self, given: Mapping[str, Any], wanted: list[Any]) -> list[Floats]:
        with warnings.catch_warnings(action="ignore"):
            keras, model = self._keras_and_model
            flat = [given[name] for name in self._inputs]
            packed = flat[0] if len(flat) == 1 else keras.tree.pack_sequence_as(model.input, flat)
            outputs = keras.tree.flatten(model(packed, training=False))
            shown, self._shown = self._shown | dict(enumerate(outputs)) | dict(given), {}
            if missing := [key for key in wanted if not hasattr(shown.get(key), "shape")]:
                raise ValueError(f"the layer {missing[0]} does not give a single tensor")
            return [keras.ops.convert_to_numpy(keras.ops.cast(shown[k], "float32")) for k in wanted]

    @functools.cached_property
    def _keras_and_model(self) -> tuple[Any, Any]:
        # Keras would look for TensorFlow, and torch is always at hand.
        if importlib.util.find_spec("tensorflow") is None:
            os.environ.setdefault("KERAS_BACKEND", "torch")
        keras = importlib.import_module("keras")
        model = keras.saving.load_model(self._path, compile=False, safe_mode=True)
        pending = list(model.layers)
        for layer in pending:
            pending += getattr(layer, "layers", [])
            layer.call = functools.partial(self._record, layer.name, layer.call)
            layer.quantized_call = functools.partial(self._record, layer.name, layer.quantized_call)
        return keras, model

    def _record(self, name: str, call: Any, /, *arguments: Any, **options: Any) -> Any:
        self._shown[name] = call(*arguments, **options)
        return self._shown[name]
