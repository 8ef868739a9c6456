"""Follows a Keras model's layers from its inputs to each of its outputs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from certify.kernel.errors import InputError
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Opaque, Reshape, Shape
from certify.sources.formats.keras_call import Call, Context
from certify.sources.formats.keras_file import Saved
from certify.sources.formats.keras_layers import translate_layer

# For a size that the model leaves open. Such a size comes only after an opaque node, and the
# stand-in lets the layers after it know their axes and channels. Deep networks halve it often.
_ANY_SIZE = 128
_MODEL_KEYS = {
    *("name", "trainable", "dtype", "layers", "input_layers", "output_layers"),
    *("build_input_shape", "batch_input_shape"),
}
# Layers that never mix the vectors along the last axis.
_PER_VECTOR = re.compile(
    r"Sequential|Functional|Model|InputLayer|Dense|TimeDistributed|\w*Dropout\w*|GaussianNoise"
    r"|Activation|Softmax|\w*ELU|\w*Re[lL][uU]6?|(Batch|Layer|RMS)?Normalization|Rescaling|Identity"
    r"|ActivityRegularization|TFOpLambda|Add|Subtract|Multiply|(True)?Divide|LogSoftmax|Sigmoid"
)
_Sizes = Sequence[int | None] | None


class Walk:
    """The nodes of a model. `stated` is the user's word on the shape of its input."""

    def __init__(self, model: Saved, major_version: int, stated: Shape | None) -> None:
        layouts = {layer.config.get("data_format") for layer in model.descendants()}
        self._context = Context(major_version, set(filter(None, layouts)))
        self._is_per_vector = all(_PER_VECTOR.fullmatch(x.kind) for x in model.descendants())
        # For each layer's name, what each of its calls gives.
        self.results: dict[str, list[Node]] = defaultdict(list)
        layers = {layer.name: layer for layer in model.layers}
        ports = model.config.get("input_layers", [model.layers[0].name, 0, 0])
        self.inputs = {
            name: self._input(layers[name].input_sizes or model.input_sizes, stated, layers[name])
            for name, *_ in _references(ports)
        }
        self.outputs = self._through(model, self.inputs, "")

    def _input(self, sizes: _Sizes, stated: Shape | None, layer: Saved) -> Node:
        name = layer.name
        if stated is not None:
            pairs = zip(sizes or stated, stated, strict=False)
            if len(sizes or stated) != len(stated) or any(a not in (None, b) for a, b in pairs):
                raise InputError(f"--input-shape does not fit the model, which takes {sizes}")
        if self._is_per_vector and sizes and sizes[-1] and not stated:
            # Each position is treated alike, so one stands for all.
            stated = tuple(size or 1 for size in sizes)
        shape = stated or self._filled(sizes)
        if shape == (stated or sizes):
            return Node.input(shape, name, layer.policy)
        return Node.input(None, name).then(Opaque("an input of any size", shape, name=name))

    def _filled(self, sizes: _Sizes) -> Shape | None:
        self._context.open_sizes |= None in (sizes or ())
        return None if sizes is None else tuple(size or _ANY_SIZE for size in sizes)

    def _with_sizes(self, node: Node, sizes: _Sizes) -> Node:
        """The file may say what a layer that is not understood puts out."""
        shape = self._filled(sizes) if node.shape is None else None
        return node if shape is None else node.then(Reshape(shape, name=node.operator.name))

    def _through(self, model: Saved, inputs: dict[str, Node], prefix: str) -> dict[str, Node]:
        """Inputs and outputs go by their layers' names, and the outputs are in Keras's order."""
        follow = self._through_list if model.kind == "Sequential" else self._through_graph
        ends = follow(model, inputs, prefix)
        if unread := sorted(model.config.keys() - _MODEL_KEYS):
            opaque = Opaque(f"{model.kind} with {', '.join(unread)}", name=model.name)
            return {name: node.then(opaque) for name, node in ends.items()}
        return ends

    def _through_list(self, model: Saved, inputs: dict[str, Node], prefix: str) -> dict[str, Node]:
        [node] = inputs.values()
        for layer in model.layers:
            if layer.kind != "InputLayer":
                node = self._apply(layer, [node], {}, prefix)[0]
        return {model.layers[-1].name: node}

    def _through_graph(self, model: Saved, inputs: dict[str, Node], prefix: str) -> dict[str, Node]:
        layers = {layer.name: layer for layer in model.layers}
        made = {(name, 0): [node] for name, node in inputs.items()}
        skipped, skipped_at_output = _skipped_calls(model)

        def result(name: str, call: int, position: int, sizes: _Sizes = None) -> Node:
            if (name, call) not in made:
                arguments, options = _resolved(_arguments(layers[name].calls[call]), referenced)
                made[name, call] = self._apply(layers[name], arguments, options, prefix)
            # A layer that is not understood has one stand-in for all its outputs.
            return self._with_sizes(
                made[name, call][min(position, len(made[name, call]) - 1)], sizes
            )

        def referenced(name: str, call: int, position: int, sizes: _Sizes) -> Node:
            return result(name, call - (name in skipped), position, sizes)

        # The list is nearly in order, so going down it keeps the recursion shallow.
        for layer in filter(lambda layer: layer.calls, model.layers):
            result(layer.name, 0, 0)
        ends: dict[str, Node] = {}
        for name, call, position, _ in _references(model.config["output_layers"]):
            node = result(name, call - (name in skipped_at_output), position)
            ends[f"{name} ({len(ends)})" if name in ends else name] = node
        return ends

    def _apply(
        self, layer: Saved, arguments: list[Any], options: dict[str, Any], prefix: str
    ) -> list[Node]:
        name, context = prefix + layer.name, self._context
        sources = [x for x in _flattened([arguments, options]) if isinstance(x, Node)]
        mask = [x for x in _flattened(options.pop("mask", None)) if x is not None]
        context.masked |= bool(mask or layer.kind == "Masking" or layer.config.get("mask_zero"))
        try:
            require(not options.pop("training", None), "in training mode")
            require(not mask or layer.kind != "Softmax", "with a mask")
            nodes = self._understood(layer, name, arguments, options)
        except NotUnderstood as reason:
            nodes = [Node.of(Opaque(f"{layer.operation} {reason}".strip(), name=name), *sources)]
        self.results[layer.name] += [] if layer.is_function else nodes
        return nodes

    def _understood(
        self, layer: Saved, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> list[Node]:
        named = [options.pop(key) for key in ("x", "x1", "y", "x2") if key in options]
        first, *others = arguments + named or [None]
        given = _flattened(first)
        if not all(isinstance(x, Node) for x in given):
            require(layer.is_function, "with a constant")
            given = [first]
        elif len(given) == 1 and len(layer.calls) <= 1:
            given = [self._with_sizes(given[0], layer.built_for)]
        if not layer.is_model:
            # Keras 2 keeps a function's options with its arguments, and Keras 3 in its config.
            config = layer.config | {key: x for key, x in options.items() if x is not None}
            call = Call(replace(layer, config=config), name, given + others, self._context)
            return [translate_layer(call)]
        ports = layer.config.get("input_layers", [name, 0, 0])
        names = [port for port, *_ in _references(ports)]
        if isinstance(first, dict):
            # A dict is matched by the model's own keys, or else by its inputs' names.
            keys = sorted(ports) if isinstance(ports, dict) else names
            given = _flattened([first.get(key, []) for key in keys])
        require(len(given) == len(names) and not others and not options, "with further arguments")
        return list(self._through(layer, dict(zip(names, given, strict=True)), f"{name}/").values())


def _skipped_calls(model: Saved) -> tuple[set[str], set[str]]:
    """The nested models whose own graph counts as call 0: between layers, and as an output.

    Keras 3 counts it only in the list of outputs.
    """
    calls = [_arguments(call) for layer in model.layers for call in layer.calls]
    used = {(name, call) for name, call, *_ in _references([calls, model.config["output_layers"]])}
    called = [layer for layer in model.layers if layer.calls]
    from_one = {layer.name for layer in called if (layer.name, len(layer.calls)) in used}
    if not any("args" in layer.calls[0] for layer in called):
        return from_one, from_one
    return set(), from_one | {layer.name for layer in called if layer.kind == "Functional"}


def _arguments(call: Any) -> list[Any]:
    """The positional ones and the keywords.

    Keras 2 saves only the first positional one, and writes the keywords after each of its tensors.
    """
    if isinstance(call, dict) and "args" in call:
        return [call["args"], call["kwargs"]]
    entry = call
    while not isinstance(entry, list) or not isinstance(entry[0], str):
        entry = next(iter(entry.values() if isinstance(entry, dict) else entry))
    return [[entry if call == [entry] else call], entry[3] if len(entry) > 3 else {}]


def _resolved(saved: Any, find: Callable[[str, int, int, _Sizes], Any]) -> Any:
    """With each tensor replaced by what `find` gives for its layer, call, position and sizes."""
    match saved:
        case {"config": {"keras_history": [name, call, position], "shape": [_, *sizes]}}:
            return find(name, call, position, tuple(sizes))
        case ["_CONSTANT_VALUE", -1, value, *_]:
            return value
        case [str(name), int(call), int(position), *_]:
            return find(name, call, position, None)
        case dict():
            return {key: _resolved(value, find) for key, value in saved.items()}
        case list():
            return [_resolved(item, find) for item in saved]
    return saved


def _references(saved: Any) -> list[tuple[str, int, int, _Sizes]]:
    leaves = _flattened(_resolved(saved, lambda *reference: reference))
    return [leaf for leaf in leaves if isinstance(leaf, tuple)]


def _flattened(nested: Any) -> list[Any]:
    """In Keras's order, which takes a dict's entries by their sorted keys."""
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    return (
        [x for item in nested for x in _flattened(item)] if isinstance(nested, list) else [nested]
    )
