"""Rules for products with weights, for windows that slide, and for norms."""

import re
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model.building import padded, pooled
from certify.model.graph import Node, require
from certify.model.operators import (
    Convolution,
    Deferred,
    Dense,
    Norm,
    Reshape,
    Scale,
    Shape,
    Transpose,
    Window,
)
from certify.model.operators.operator import wide_array
from certify.sources.formats.onnx.step import OnnxStep, Rule
from certify.sources.guards import parsing

# With more entries than this after the last window, onnxruntime's auto_pad moves the windows.
_MOST_UNREAD = 2
_EINSUM = re.compile(
    r"(?P<rows>(?:\.\.\.)?\w*)(?P<inner>\w),(?P<matrix>\w\w)->(?P=rows)(?P<outer>\w)"
)


def real(values: Any) -> Floats:
    """In float64, without leading axes of length 1, so that it broadcasts against a sample."""
    values = wide_array(values)
    while values.shape[:1] == (1,):
        values = values[0, ...]
    return values


def _weights(step: OnnxStep, position: int, transposed: bool = False) -> dict[str, Any]:
    """The weights at `position`, with their names and their stored type, as a layer takes them."""
    program, name = step.program, step.name(position)
    factor = step.options.take("alpha", 1) if step.op == "Gemm" else 1
    require(name in program.constants, "of two values")
    dims: Any = program.dims.get(name, (None,))
    shape = step.constant(position).shape if None in dims else dims

    if program.is_recomputed(name):
        # Whether they drift must be known before they are used.
        step.numbers(position)

    def read() -> Any:
        with parsing(program.stored.path, "ONNX"):
            values = step.numbers(position).T if transposed else step.numbers(position)
        return values if factor == 1 else wide_array(values) * factor

    return {
        "weights": Deferred(shape[::-1] if transposed else shape, read),
        "name": step.stored_name(position),
        "bias_name": step.stored_name(2),
        "dtype": getattr(program.source(name), "dtype", None),
    }


def _dense(x: Node, weights: dict[str, Any], bias: Any = None) -> Node:
    outputs, *inputs = weights["weights"].shape
    require(len(inputs) == 1, "with weights that are no matrix")
    require(bias is None or real(bias).shape in ((), (outputs,)), "with a bias for each sample")
    return x.then(
        Dense(bias=None if bias is None else np.broadcast_to(real(bias), outputs), **weights)
    )


def _product(step: OnnxStep) -> Node:
    """Gemm and MatMul. With the weights on the left, the vectors are columns."""
    flip_left, flip_right = step.options.take("transA"), step.options.take("transB")
    beta = step.options.take("beta", 1)
    bias = np.atleast_2d(wide_array(step.numbers(2))) * beta if step.name(2) else None
    if step.varies(0):
        return _dense(
            _rows(step, 0) if flip_left else step.x, _weights(step, 1, not flip_right), bias
        )
    x, rank = step.value(1).node, len(step.program.dims.get(step.name(1), ()))
    require(x.shape and step.program.batch == 1 and rank in (1, 2), "with the weights on the left")
    rows = x if flip_right or rank == 1 else _rows(step, 1)
    y = _dense(rows, _weights(step, 0, flip_left), None if bias is None else bias.T)
    return y.then(Transpose((1, 0))) if len(y.shape or ()) == 2 else y


def _rows(step: OnnxStep, position: int) -> Node:
    """The transpose of an input that is a matrix."""
    x = step.value(position).node
    require(step.program.batch == 1 and len(x.shape or ()) == 2, "along the batch")
    return x.then(Reshape((-1,)) if x.shape and x.shape[1] == 1 else Transpose((1, 0)))


def _einsum(step: OnnxStep) -> Node:
    """One that multiplies the last axis by a matrix."""
    equation = step.options["equation"].replace(" ", "")
    terms, _, result = equation.partition("->")
    position = int(step.varies(0))
    in_order = terms if position else ",".join(reversed(terms.split(",")))
    match: Any = _EINSUM.fullmatch(f"{in_order}->{result}")
    require(match, equation)
    rows, inner, matrix, outer = match.groups()
    letters = rows.lstrip(".") + inner + outer
    require(set(matrix) == {inner, outer} and len(set(letters)) == len(letters), equation)
    return _dense(step.value(1 - position).node, _weights(step, position, matrix[0] == inner))


def _space(step: OnnxStep) -> Shape:
    """The lengths after the channels."""
    shape = step.x.shape or ()
    require(0 < len(shape) != len(step.dims or ()), "on an input of unknown shape")
    return shape[1:]


def _window(step: OnnxStep, size: Shape) -> Window:
    options, ones = step.options, [1] * len(size)
    pads, mode = options.take("pads", [0, 0] * len(size)), options.take("auto_pad", "NOTSET")
    require(mode == "NOTSET" or not any(pads), f"with both pads and auto_pad={mode}")
    window = Window(
        tuple(size),
        tuple(options.take("strides", ones)),
        tuple(zip(pads[: len(size)], pads[len(size) :], strict=True)),
        tuple(options.take("dilations", ones)),
    )
    options.expect("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if "SAME" not in mode:
        return window
    unread = np.subtract(_space(step), 1) % window.strides + 1 - size
    require(unread.max() <= _MOST_UNREAD, "with auto_pad and strides far longer than its window")
    return window.same(_space(step), extra_first=mode == "SAME_LOWER")


def _convolution(step: OnnxStep) -> Node:
    weights = _weights(step, 1)
    size = weights["weights"].shape[2:]
    step.options.expect("kernel_shape", list(size))
    window, groups = _window(step, size), step.options.take("group", 1)
    return step.x.then(Convolution(bias=step.numbers(2), window=window, groups=groups, **weights))


def _pool(step: OnnxStep) -> Node:
    window = _window(step, step.options.take("kernel_shape", _space(step)))
    if "SAME" in step.options.take("auto_pad", ""):
        # onnxruntime then pads otherwise than the standard says.
        require(max(window.dilations) == 1, "with both auto_pad and dilations")
    ceil, counts_padding = (bool(step.options.take(x)) for x in ("ceil_mode", "count_include_pad"))
    return pooled("max" if "Max" in step.op else "mean", step.x, window, ceil, counts_padding)


def _pad(step: OnnxStep) -> Node:
    ends = step.constant(1, "pads").reshape(2, -1).T
    rank = len(step.dims or ends)
    pads = np.zeros((rank, 2), int)
    pads[step.constant(3, default=range(rank))] = ends
    if step.x.shape is None or len(step.x.shape) < rank or step.program.batch > 1:
        require(not pads[0].any(), "along axis 0")
    pads = pads[-len(step.x.shape or pads[1:]) :]
    if len(pads) == 1 and not pads.any():
        return step.x
    fill = float(step.constant(2, "value", 0).item())
    return padded(step.x, pads.tolist(), step.options.take("mode", "constant"), fill, name="Pad")


def _scaler(step: OnnxStep) -> Node:
    offset, factor = real(step.options.take("offset", 0.0)), real(step.options.take("scale", 1.0))
    return step.x.then(Scale(factor, -offset * factor, name="Scaler"))


def _batch_norm(step: OnnxStep) -> Node:
    require(not any(step.call.output[1:]), "in training")
    space_axes = -step.axis(1) - 1
    gain, shift, mean, variance = (
        step.constant(k).reshape(-1, *[1] * space_axes) for k in range(1, 5)
    )
    epsilon = step.options.take("epsilon", 1e-5)
    return step.x.then(Scale.batch_norm(mean, variance, epsilon, gain, shift))


def _norm(step: OnnxStep) -> Node:
    axis = step.options.take("axis", -1)
    require(step.axis(axis) == -1, f"from axis {axis} on")
    gain, shift = step.constant(1), step.constant(2, default=0.0)
    require(gain.ndim == 1 and shift.shape in ((), gain.shape), "with a gain that is no vector")
    norm = Norm(
        gain,
        np.broadcast_to(shift, gain.shape),
        step.options.take("epsilon", 1e-5),
        centred=step.op == "LayerNormalization",
        name=" and ".join(filter(None, step.call.input[1:])),
    )
    return step.x.then(norm)


RULES: dict[str, Rule] = {
    "Gemm": _product,
    "MatMul": _product,
    "Einsum": _einsum,
    "Conv": _convolution,
    "Pad": _pad,
    "Scaler": _scaler,
    "BatchNormalization": _batch_norm,
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "MaxPool", "GlobalMaxPool"), _pool),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _norm
    ),
}
