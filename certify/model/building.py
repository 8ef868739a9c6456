"""Steps that many formats have, written in the few operators. Each may raise NotUnderstood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.floats import Floats
from certify.model import operators as ops
from certify.model.gating import as_curve
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Operator, Scale, Shape, Window
from certify.model.operators.operator import wide_array

Arithmetic = Literal["add", "subtract", "multiply", "divide", "maximum", "minimum"]
Reduction = Literal["mean", "sum", "max", "logsumexp"]


def arithmetic(
    operation: Arithmetic, left: Node | ArrayLike, right: Node | ArrayLike, name: str = ""
) -> Node:
    """One side may be a constant, which broadcasts against a batch."""
    if isinstance(left, Node) and isinstance(right, Node):
        left, right = _same_rank(left, right)
        return _merged(operation, left, right, name)
    constant_first = isinstance(right, Node)
    node, constant = (right, left) if constant_first else (left, right)
    assert isinstance(node, Node) and not isinstance(constant, Node)
    values = _for_one_sample(constant, node)
    if operation in ("maximum", "minimum"):
        return node.then(*_clipped(operation, values, name))
    require(np.isfinite(values).all(), "with a constant that is not finite")
    match operation:
        case "add":
            return node.then(Scale(shift=values, name=name))
        case "subtract" if constant_first:
            return node.then(Scale(-1.0, values, name=name))
        case "subtract":
            return node.then(Scale(shift=-values, name=name))
        case "multiply":
            return node.then(Scale(values, name=name))
    require(not constant_first and values.all())
    return node.then(Scale(1 / values, name=name, divisor=values))


def _for_one_sample(constant: ArrayLike, node: Node) -> Floats:
    values = wide_array(constant)
    while values.ndim and len(values) == 1:
        values = values[0]
    rank = 1 if node.shape is None else len(node.shape)
    require(values.ndim <= rank, "with a constant for each sample")
    return values


def _clipped(operation: Arithmetic, end: Floats, name: str) -> list[Operator]:
    sign = 1.0 if operation == "maximum" else -1.0
    if not end.ndim:
        require(sign * end < math.inf, "with a constant that is not finite")
        lower, upper = (float(end), math.inf) if sign > 0 else (-math.inf, float(end))
        return [ops.Clip(lower, upper, name=name)]
    require(np.isfinite(end).all(), "with a constant that is not finite")
    return [Scale(sign, -sign * end, name=name), ops.Relu(name=name), Scale(sign, end, name=name)]


def _merged(operation: Arithmetic, left: Node, right: Node, name: str) -> Node:
    negate = Scale(-1.0, name=name)
    match operation:
        case "add":
            return Node.of(ops.Sum(name=name), left, right)
        case "subtract":
            return _merged("add", left, right.then(negate), name)
        case "multiply":
            return as_curve(left, right, name) or Node.of(ops.Product(name=name), left, right)
        case "maximum" | "minimum":
            excess = _merged("subtract", left, right, name).then(ops.Relu(name=name))
            if operation == "maximum":
                return _merged("add", right, excess, name)
            return _merged("subtract", left, excess, name)
    raise NotUnderstood("by a value that is not constant")


def _same_rank(*nodes: Node) -> list[Node]:
    """With leading axes of length 1 where a sample has fewer than the others."""
    rank = max(len(node.shape or ()) for node in nodes)
    return [
        node
        if node.shape is None or len(node.shape) == rank
        else node.then(ops.Reshape((1,) * (rank - len(node.shape)) + node.shape))
        for node in nodes
    ]


def power(node: Node, exponent: ArrayLike, name: str = "") -> Node:
    """Only a cube, as GELU's form with tanh has."""
    require(np.ravel(exponent).tolist() == [3])
    return _merged("multiply", node, _merged("multiply", node, node, name), name)


def prelu(node: Node, slopes: ArrayLike, name: str = "") -> Node:
    """A leaky ReLU whose slopes broadcast against a batch."""
    values = _for_one_sample(slopes, node)
    if not np.ptp(values):
        return node.then(ops.LeakyRelu(float(values.flat[0]), name=name))
    below = node.then(Scale(-1.0, name=name), ops.Relu(name=name), Scale(-values, name=name))
    return _merged("add", node.then(ops.Relu(name=name)), below, name)


def elu(node: Node, alpha: float = 1.0, name: str = "") -> Node:
    curve = node.then(ops.Activation("elu", name=name))
    # The curve is negative exactly where the input is.
    return curve if alpha == 1 else curve.then(ops.LeakyRelu(float(alpha), name=name))


def hard_sigmoid(node: Node, alpha: float, beta: float, name: str = "") -> Node:
    return node.then(Scale(alpha, beta, name=name), ops.Clip(0.0, 1.0, name=name))


def along_axis(layer: Operator, node: Node, axis: int) -> Node:
    """A layer that acts along the last axis, such as a softmax, along any axis of a sample."""
    if axis == -1 or _positions([axis], _shape(node)) == [len(_shape(node)) - 1]:
        return node.then(layer)
    order = list(range(len(_shape(node))))
    order.append(order.pop(axis))
    # The name lets a refusal say which axis is at fault.
    moved = node.then(ops.Transpose(tuple(order), name=f"for {layer} along axis {axis}"), layer)
    if isinstance(layer, ops.Pick):
        return moved
    return moved.then(ops.Transpose(tuple(np.argsort(order).tolist())))


def concatenate(nodes: Sequence[Node], axis: int, name: str = "") -> Node:
    (position,) = _positions([axis], _shape(nodes[0]))
    return nodes[0] if len(nodes) == 1 else Node.of(ops.Concatenate(position, name=name), *nodes)


def reduced(
    kind: Reduction, node: Node, axes: Sequence[int], *, keep: bool, name: str = ""
) -> Node:
    """Along some axes of a sample; with `keep`, they stay with a length of 1."""
    shape = _shape(node)
    axes = _positions(axes, shape)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    order, space = (*others, *axes), tuple(shape[axis] for axis in axes)
    if order != tuple(range(len(shape))):
        node = node.then(ops.Transpose(order))
    if kind == "logsumexp":
        node = node.then(ops.Reshape((-1, math.prod(space))), ops.Activation(kind, name=name))
    else:
        node = node if len(others) == 1 else node.then(ops.Reshape((-1, *space)))
        node = pooled("max" if kind == "max" else "mean", node, Window.plain(space), name=name)
    if kind == "sum":
        node = node.then(Scale(math.prod(space), name=name))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return node.then(ops.Reshape(kept if keep else tuple(shape[axis] for axis in others)))


def rearranged(node: Node, move: Callable[[Any], Any], name: str = "") -> Node:
    """`move` is any NumPy function that only moves or repeats the entries of one sample."""
    shape = _shape(node)
    try:
        positions = np.array(move(np.arange(math.prod(shape)).reshape(shape)))
    except (ValueError, IndexError) as error:
        raise NotUnderstood(f"on an input of shape {shape}") from error
    require(positions.size, "that leaves nothing")
    return node.then(ops.Select(positions, name=name))


def padded(
    node: Node,
    pads: Sequence[Sequence[int]],
    mode: Any = "constant",
    value: float = 0.0,
    name: str = "",
) -> Node:
    """(before, after) for each axis of a sample, in one of np.pad's modes. Less than 0 crops."""
    crops, around_space = np.min(pads) < 0, len(pads) > 1 and not any(pads[0])
    # Formats differ in whether they crop before they mirror.
    require(mode == "constant" or not crops, "that crops")
    if mode == "constant" and not value and around_space and not crops:
        # The mean of one entry is that entry, and a pool needs no table of positions.
        around = tuple((before, after) for before, after in pads[1:])
        window = replace(Window.plain((1,) * len(around)), pads=around)
        return node.then(ops.AveragePool(window, counts_padding=True, name=name))
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pads)
    options: Any = {"constant_values": -1} if mode == "constant" else {}
    result = rearranged(node, lambda x: np.pad(x[kept], np.maximum(pads, 0), mode, **options), name)
    assert isinstance(result.operator, ops.Select)
    if mode != "constant" or not value:
        return result
    require(math.isfinite(value), "with a constant that is not finite")
    return result.then(Scale(shift=np.where(result.operator.positions < 0, value, 0), name=name))


def pooled(
    kind: Literal["mean", "max"],
    node: Node,
    window: Window,
    ceil: bool = False,
    counts_padding: bool = False,
    name: str = "",
) -> Node:
    """Of (channels, *space). With `ceil`, a last window may hang over the padding's end."""
    longer = window.rounded_up(_shape(node)[1:]) if ceil else window
    if kind == "max":
        return node.then(ops.MaxPool(longer, name=name))
    if counts_padding and longer != window:
        # The padding counts towards the mean, and the overhang does not.
        node = padded(node, [(0, 0), *window.pads], name=name)
        pairs = zip(longer.pads, window.pads, strict=True)
        overhang = tuple((0, long - short) for (_, long), (_, short) in pairs)
        longer, counts_padding = replace(window, pads=overhang), False
    return node.then(ops.AveragePool(longer, counts_padding, name=name))


def channels_last(space_axes: int, *layers: Operator) -> list[Operator]:
    """Layers that take (channels, *space), on values that are (*space, channels)."""
    to_front = ops.Transpose((space_axes, *range(space_axes)))
    return [to_front, *layers, ops.Transpose((*range(1, space_axes + 1), 0))]


def channels_to_front(node: Node) -> Node:
    return node.then(channels_last(len(_shape(node)) - 1)[0])


def channels_to_back(node: Node) -> Node:
    return node.then(channels_last(len(_shape(node)) - 1)[-1])


def _shape(node: Node) -> Shape:
    if node.shape is None:
        raise NotUnderstood("on an input of unknown shape")
    return node.shape


def _positions(axes: Sequence[int], shape: Shape) -> list[int]:
    """In order, and counted from 0."""
    fit = len(axes) and all(-len(shape) <= axis < len(shape) for axis in axes)
    require(fit, f"on an input of shape {shape}")
    return sorted({axis % len(shape) for axis in axes})
