"""Follows a Keras model's layers from its input to each of its outputs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.model import operators as layers
from certify.model.operators import Opaque, Operator, Shape
from certify.sources.chains.flow import Arithmetic, Flow, NotUnderstood, require, with_constant
from certify.sources.formats.keras_activations import activation
from certify.sources.formats.keras_file import Saved
from certify.sources.formats.keras_layers import Call, Sizes, known, translate

# The layer that makes a tensor, which of its calls does, and which of that call's outputs it is.
_Reference = tuple[str, int, int]
_ENTRYWISE_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
# Functions of tensors, by the class in Keras 3 or the TensorFlow function in Keras 2.
_ARITHMETIC: dict[str, Arithmetic] = {
    "add": "add",
    "subtract": "subtract",
    "multiply": "multiply",
    "divide": "divide",
    "truedivide": "divide",
    "truediv": "divide",
}
_ACTIVATIONS = {name: name for name in ("relu", "relu6", "tanh", "sigmoid", "softmax")} | {
    "logsoftmax": "log_softmax"
}


@dataclass(frozen=True)
class Value:
    flow: Flow
    # What is known of its shape, even where the flow's is unknown.
    sizes: Sizes


def outputs(model: Saved, stated: Shape | None) -> dict[str, Flow]:
    """By the name of the layer that gives each. `stated` is the user's word on the input."""
    inputs = [_input_sizes(layer) for layer in model.layers if layer.kind == "InputLayer"]
    if not inputs:
        inputs = [_input_sizes(model) or _input_sizes(model.layers[0])]
    if stated is not None and len(inputs) == 1:
        sizes = inputs[0] or stated
        if len(sizes) != len(stated) or any(
            a not in (None, b) for a, b in zip(sizes, stated, strict=True)
        ):
            raise InputError(f"--input-shape does not fit the model, which takes {sizes}")
        inputs = [stated]
    shape = known(inputs[0]) if len(inputs) == 1 else None
    values = [Value(Flow.start(shape), sizes) for sizes in inputs]
    return {name: value.flow for name, value in _through(model, values, "").items()}


def _input_sizes(layer: Saved) -> Sizes:
    for key in ("batch_shape", "batch_input_shape", "build_input_shape"):
        if layer.config.get(key):
            return tuple(layer.config[key][1:])
    return None


def _through(model: Saved, inputs: list[Value], prefix: str) -> dict[str, Value]:
    if model.kind != "Sequential":
        return _through_graph(model, inputs, prefix)
    value = inputs[0]
    for layer in model.layers:
        if layer.kind != "InputLayer":
            value = _apply(layer, [value], [], {}, prefix)[0]
    return {model.layers[-1].name: value}


def _through_graph(model: Saved, inputs: list[Value], prefix: str) -> dict[str, Value]:
    ports = _references(model.config["input_layers"])
    made = {(port[0], 0): [value] for port, value in zip(ports, inputs, strict=True)}
    skipped, skipped_at_output = _skipped_calls(model)

    def find(reference: _Reference, skipped: set[str]) -> Value | None:
        name, call, position = reference
        results = made.get((name, call - (name in skipped)), [])
        # A layer that is not understood has one stand-in for all its outputs.
        return results[position if len(results) > 1 else 0] if results else None

    # A layer that is called twice is listed once, so the list is not quite in order.
    waiting = [(layer, k) for layer in model.layers for k in range(len(layer.calls))]
    while waiting:
        for layer, k in waiting:
            arguments, options = _arguments(layer.calls[k])
            if layer.kind != "Softmax":
                # Keras passes masks on by itself. They mark the padding of a sequence.
                options = {key: value for key, value in options.items() if key != "mask"}
            found = [find(one, skipped) for one in _references([arguments, options])]
            values = [value for value in found if value is not None]
            if values and len(values) == len(found):
                values[0] = _with_sizes(values[0], _stated_sizes(arguments))
                made[layer.name, k] = _apply(layer, values, arguments, options, prefix)
        later = [(layer, k) for layer, k in waiting if (layer.name, k) not in made]
        waiting = later if len(later) < len(waiting) else []
    ends: dict[str, Value] = {}
    for reference in _references(model.config["output_layers"]):
        name, value = reference[0], find(reference, skipped_at_output)
        if value is None:
            raise ValueError(f"no layer leads from the input to {name}")
        ends[f"{name} ({len(ends)})" if name in ends else name] = value
    return ends


def _skipped_calls(model: Saved) -> tuple[set[str], set[str]]:
    """The nested models whose own graph counts as call 0: between layers, and as an output.

    Keras 3 counts it only in the list of outputs.
    """
    everything = [[layer.calls for layer in model.layers], model.config["output_layers"]]
    used = {(name, call) for name, call, _ in _references(everything)}
    called = [layer for layer in model.layers if layer.calls]
    from_one = {layer.name for layer in called if (layer.name, len(layer.calls)) in used}
    if not any("args" in layer.calls[0] for layer in called):
        return from_one, from_one
    return set(), from_one | {layer.name for layer in called if layer.kind == "Functional"}


def _references(saved: Any) -> Iterator[_Reference]:
    match saved:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            yield from _references(history)
        case [str(name), int(call), int(position), *rest] if name != "_CONSTANT_VALUE":
            yield name, call, position
            yield from _references(rest)
        case dict():
            yield from _references(list(saved.values()))
        case list():
            for item in saved:
                yield from _references(item)


def _arguments(call: Any) -> tuple[list[Any], dict[str, Any]]:
    """Keras 2 writes the keywords after each tensor, and a lone tensor with or without a list."""
    if isinstance(call, dict) and "args" in call:
        return call["args"], call["kwargs"]
    if isinstance(call, dict):
        return [call], {}
    entries = [call] if isinstance(call[0], str) else call
    options = entries[0][3] if len(entries[0]) == 4 and isinstance(entries[0][3], dict) else {}
    constant = ["_CONSTANT_VALUE", -1]
    return [e[2] if e[:2] == constant else e[:3] if options else e for e in entries], options


def _stated_sizes(arguments: list[Any]) -> Sizes:
    match arguments:
        case [{"class_name": "__keras_tensor__", "config": {"shape": [_, *sizes]}}, *_]:
            return tuple(sizes)
    return None


def _with_sizes(value: Value, sizes: Sizes) -> Value:
    """The file may say what a layer that is not understood puts out."""
    if sizes is None or value.flow.shape is not None:
        return value
    flow = value.flow
    if flow.layers and isinstance(last := flow.layers[-1], Opaque):
        shaped = replace(last, shape=known(sizes))
        flow = replace(flow, layers=(*flow.layers[:-1], shaped), shape=shaped.shape)
    return Value(flow, sizes)


def _apply(
    layer: Saved, inputs: list[Value], arguments: list[Any], options: dict[str, Any], prefix: str
) -> list[Value]:
    name, value = prefix + layer.name, inputs[0]
    if len(layer.calls) <= 1:
        value = _with_sizes(value, layer.built_for)
    training = options.get("training") is True
    if layer.is_model and not training:
        return list(_through(layer, [value, *inputs[1:]], f"{name}/").values())
    if len(inputs) > 1:
        same = layer.kind in _ENTRYWISE_MERGES or _function(layer) in _ARITHMETIC
        sizes = _broadcast([one.sizes for one in inputs]) if same else None
        return [Value(value.flow.restart(Opaque(layer.kind, known(sizes), name=name)), sizes)]
    call = Call(layer, name, value.sizes)
    try:
        require(not training, "in training mode")
        steps = _operation(call, arguments, options) if _function(layer) else translate(call)
        flow = value.flow.then(*steps)
    except NotUnderstood as reason:
        operator = f"{layer.config.get('function') if _is_op(layer) else layer.kind} {reason}"
        flow, steps = value.flow.then(Opaque(operator.strip(), name=name)), None
    return [Value(flow, flow.shape or _sizes_after(call, steps))]


def _broadcast(all_sizes: list[Sizes]) -> Sizes:
    stated = [sizes for sizes in all_sizes if sizes is not None]
    if len(stated) < len(all_sizes) or len(set(map(len, stated))) > 1:
        return None
    columns = zip(*stated, strict=True)
    return tuple(None if None in column else max(column) for column in columns)


def _sizes_after(call: Call, steps: list[Operator] | None) -> Sizes:
    """Where the shape is not wholly known: the number of axes, and the channels if they are."""
    kind, sizes = call.layer.kind, call.sizes
    linear = [step for step in steps or () if isinstance(step, layers.Dense | layers.Convolution)]
    width = len(linear[-1].weights) if linear else call.config.get("filters")
    if kind == "Flatten" or kind.startswith("Global"):
        return None if call.config.get("keepdims") else (None,)
    if re.fullmatch(r"(\w*Conv|\w+Pooling|ZeroPadding)[123]D", kind) and call.is_channels_last:
        channels = width if "Conv" in kind or not sizes else sizes[-1]
        return (*[None] * call.space_axes, channels)
    if steps is None or sizes is None or re.search("Reshape|Permute|[123]D", kind):
        return None
    return (*sizes[:-1], width) if linear else sizes


def _is_op(layer: Saved) -> bool:
    return layer.built_in and layer.kind == "TFOpLambda"


def _function(layer: Saved) -> str | None:
    """The plain name of a function of tensors, such as "truediv"; None for a real layer."""
    if _is_op(layer):
        return layer.config["function"].rpartition(".")[2].replace("_", "")
    is_layer = "trainable" in layer.config or not layer.built_in
    return None if is_layer else layer.kind.lower()


def _operation(call: Call, arguments: list[Any], options: dict[str, Any]) -> list[Operator]:
    function = _function(call.layer)
    given = [*arguments, *(x for key, x in options.items() if key != "name" and x is not None)]
    if function in _ARITHMETIC and len(given) == 2:
        first = not any(_references(given[0]))
        rank = None if call.sizes is None else len(call.sizes)
        constant = _constant(given[0 if first else 1])
        return [with_constant(_ARITHMETIC[function], constant, rank, first=first, name=call.name)]
    require(len(given) == 1 or given[1:] == [-1])
    require(function in _ACTIVATIONS and call.is_last(call.config.get("axis", -1)))
    return activation(_ACTIVATIONS[function or ""], call.name)


def _constant(saved: Any) -> Any:
    if isinstance(saved, dict) and saved.get("class_name") in ("__numpy__", "__tensor__"):
        saved = saved["config"]["value"]
    require(isinstance(saved, int | float | list))
    return np.asarray(saved, np.float32)
