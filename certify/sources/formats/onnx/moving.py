"""ONNX operators that move numbers about, or that act along an axis, as layers."""

import math

from certify.model import operators as layers
from certify.model.operators import Operator, Reshape, Transpose
from certify.sources.formats.onnx.graph import Node, names, operator
from certify.sources.formats.onnx.linear import Layers, Rule
from certify.sources.formats.onnx.tracing import Trace

# From this version on, Softmax acts along one axis, and not over all the axes from there on.
_ONE_AXIS_SOFTMAX = 13


def _reshape(trace: Trace, node: Node) -> Layers:
    graph, after = trace.graph, trace.sample(node.output[0])
    if trace.picked:
        return []
    if trace.shape is not None and after is not None:
        return [] if after == trace.shape else [Reshape(after)]
    if operator(node) == "Flatten" and graph.attribute(node, "axis", 1) == 1:
        return [Reshape((-1,))]
    last = graph.dims.get(node.output[0], (None,))[-1:]
    if trace.dims and last == trace.dims[-1:] != (None,):
        return trace.opaque(node, "rows")
    return None


def _transpose(trace: Trace, node: Node) -> Layers:
    order = trace.graph.attribute(node, "perm")
    if not order:
        return None
    if order[0] == 0 and trace.shape is not None and len(trace.shape) == len(order) - 1:
        return [Transpose(tuple(axis - 1 for axis in order[1:]))]
    return trace.opaque(node, "rows") if order[-1] == len(order) - 1 else None


def _select(trace: Trace, node: Node) -> Layers:
    graph, op = trace.graph, operator(node)
    if node.input[0] != trace.value:
        return _look_up(trace, node)
    if op == "ArrayFeatureExtractor":
        return trace.opaque(node, "bounds")
    axes = graph.operand(node, 3, "axes") if op == "Slice" else [graph.attribute(node, "axis", 0)]
    if axes is None or {trace.from_end(int(axis)) for axis in axes} & {None, -1}:
        return None
    return trace.opaque(node, "rows")


def _look_up(trace: Trace, node: Node) -> Layers:
    """A table that the winner's index is looked up in holds the labels."""
    table = trace.graph.array(node.input[0]) if trace.picked and trace.labels is None else None
    if table is None or table.ndim != 1:
        return trace.opaque(node)
    trace.labels = names(table)
    return []


def _moved_last(trace: Trace, axes: list[int], name: str) -> Transpose | None:
    """Puts `axes` at the end of a sample; None if one is the batch or the shape is unknown."""
    if trace.shape is None:
        return None
    rank, ends = len(trace.shape), [trace.from_end(axis) for axis in axes]
    moved = sorted(rank + end for end in ends if end is not None and end >= -rank)
    if len(moved) < len(axes):
        return None
    return Transpose((*(axis for axis in range(rank) if axis not in moved), *moved), name=name)


def along(trace: Trace, node: Node, axis: int, layer: Operator) -> Layers:
    """A layer that acts along the last axis, made to act along `axis`."""
    if trace.from_end(axis) == -1:
        return [layer]
    there = _moved_last(trace, [axis], f"{operator(node)} along axis {axis}")
    if there is None:
        return trace.opaque(node, detail=f" along axis {axis}")
    if isinstance(layer, layers.Pick):
        return [there, layer]
    back = tuple(there.axes.index(axis) for axis in range(len(there.axes)))
    return [there, layer, Transpose(back, name=there.name)]


def _softmax(trace: Trace, node: Node) -> Layers:
    layer = layers.Activation("softmax" if operator(node) == "Softmax" else "log_softmax")
    modern = trace.graph.opset >= _ONE_AXIS_SOFTMAX
    axis = trace.graph.attribute(node, "axis", -1 if modern else 1)
    end = trace.from_end(axis)
    if modern or end == -1 or trace.shape is None or end is None or end < -len(trace.shape):
        return along(trace, node, axis, layer)
    flat = Reshape((*trace.shape[:end], -1), name=f"{operator(node)} from axis {axis} on")
    return [flat, layer, Reshape(trace.shape)]


def _pick(trace: Trace, node: Node) -> Layers:
    axis = trace.graph.attribute(node, "axis", 0)
    return along(trace, node, axis, layers.Pick(least=operator(node) == "ArgMin"))


def _normalise(trace: Trace, node: Node) -> Layers:
    options = trace.graph.attributes(node)
    norm = options.get("norm", b"MAX") if operator(node) == "Normalizer" else options.get("p", 2)
    power = {b"L1": 1, b"L2": 2, 1: 1, 2: 2}.get(norm)
    if power is None:
        return None
    return along(trace, node, options.get("axis", -1), layers.Activation(f"l{power}_normalise"))


def _mean(trace: Trace, node: Node) -> Layers:
    axes = trace.graph.operand(node, 1, "axes")
    there = None if axes is None else _moved_last(trace, axes.ravel().tolist(), "ReduceMean")
    if there is None or trace.shape is None or not axes.size:
        return None
    count = math.prod(trace.shape[axis] for axis in there.axes[-axes.size :])
    pool = layers.AveragePool(layers.Window.plain((count,)))
    return [there, Reshape((-1, count)), pool]


RULES: dict[str, Rule] = {
    "Transpose": _transpose,
    "ReduceMean": _mean,
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("Gather", "Slice", "ArrayFeatureExtractor"), _select),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("ArgMax", "ArgMin"), _pick),
    **dict.fromkeys(("Normalizer", "LpNormalization"), _normalise),
}
