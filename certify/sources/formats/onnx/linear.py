"""Rules for products with weights, for windows that slide, and for norms."""

import re
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model.building import padded, pooled
from certify.model.graph import Node, NotUnderstood, require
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
from certify.sources.formats.onnx.step import Rule, Step
from certify.sources.guards import parsing

_PAD_MODES = ("constant", "reflect", "edge", "wrap")
_EINSUM = re.compile(
    r"(?P<rows>(?:\.\.\.)?\w*)(?P<inner>\w),(?P<matrix>\w\w)->(?P=rows)(?P<outer>\w)"
)


def real(values: Any) -> Floats:
    """In float64, without leading axes of length 1, so that it broadcasts against a sample."""
    values = wide_array(values)
    while values.shape[:1] == (1,):
        values = values[0, ...]
    return values


def _weights(step: Step, position: int, *, transposed: bool = False, factor: float = 1) -> Deferred:
    program, name = step.program, step.name(position)
    require(name in program.constants, "of two values")
    dims: Any = program.dims.get(name, (None,))
    shape = step.constant(position).shape if None in dims else dims

    def read() -> Any:
        with parsing(program.stored.path, "ONNX"):
            values = program.weights(name, step.output)
            values = values.T if transposed else values
        return values if factor == 1 else wide_array(values) * factor

    return Deferred(shape[::-1] if transposed else shape, read)


def _bias(step: Step) -> Any:
    return (
        step.program.weights(step.name(2), step.output)
        if step.constant(2, default=None) is not None
        else None
    )


def _description(step: Step, position: int) -> dict[str, Any]:
    """The names and the stored type of the weights at `position`, and of the bias."""
    source = step.program.source(step.name(position))
    bias_name = step.stored_name(2) if step.name(2) else None
    return {
        "name": step.stored_name(position),
        "bias_name": bias_name,
        "dtype": source and source.dtype,
    }


def _dense(step: Step, x: Node, position: int, weights: Deferred, bias: Any = None) -> Node:
    require(len(weights.shape) == 2, "with weights that are no matrix")
    if bias is not None:
        require(real(bias).shape in ((), weights.shape[:1]), "with a bias for each sample")
        bias = np.broadcast_to(real(bias), weights.shape[:1])
    return x.then(Dense(weights, bias, **_description(step, position)))


def _product(step: Step) -> Node:
    """Gemm and MatMul. With the weights on the left, the vectors are columns."""
    flip_left, flip_right = step.options.take("transA"), step.options.take("transB")
    alpha, beta = step.options.take("alpha", 1), step.options.take("beta", 1)
    bias = None if (stored := _bias(step)) is None else wide_array(stored) * beta
    if step.varies(0):
        weights = _weights(step, 1, transposed=not flip_right, factor=alpha)
        return _dense(step, _rows(step, 0) if flip_left else step.x, 1, weights, bias)
    x, dims = step.value(1).node, step.program.dims.get(step.name(1), ())
    require(step.program.batch == 1 and len(dims) in (1, 2), "with the weights on the left")
    weights = _weights(step, 0, transposed=flip_left, factor=alpha)
    rows = x if flip_right or len(dims) == 1 else _rows(step, 1)
    y = _dense(step, rows, 0, weights, None if bias is None else np.atleast_2d(bias).T)
    require(y.shape, "on an input of unknown shape")
    return y.then(Transpose((1, 0))) if len(y.shape or ()) == 2 else y


def _rows(step: Step, position: int) -> Node:
    """The transpose of an input that is a matrix."""
    x = step.value(position).node
    if step.program.batch > 1 or x.shape is None or len(x.shape) != 2:
        raise NotUnderstood("along the batch")
    return x.then(Reshape(x.shape[:1]) if x.shape[1] == 1 else Transpose((1, 0)))


def _einsum(step: Step) -> Node:
    """One that multiplies the last axis by a matrix."""
    equation = step.options["equation"].replace(" ", "")
    terms, _, result = equation.partition("->")
    position = int(step.varies(0))
    in_order = terms if position else ",".join(reversed(terms.split(",")))
    match = _EINSUM.fullmatch(f"{in_order}->{result}")
    if match is None:
        raise NotUnderstood(equation)
    rows, inner, matrix, outer = match.groups()
    letters = rows.lstrip(".") + inner + outer
    require(set(matrix) == {inner, outer} and len(set(letters)) == len(letters), equation)
    weights = _weights(step, position, transposed=matrix[0] == inner)
    return _dense(step, step.value(1 - position).node, position, weights)


def _space(step: Step) -> Shape:
    """The lengths after the channels."""
    if step.x.shape is None or len(step.x.shape) == len(step.dims or ()):
        raise NotUnderstood("on an input of unknown shape")
    return step.x.shape[1:]


def _window(step: Step, size: Shape) -> Window:
    options, ones = step.options, [1] * len(size)
    pads, mode = options.take("pads", [0, 0] * len(size)), options.take("auto_pad", "NOTSET")
    require(mode == "NOTSET" or not any(pads), f"with both pads and auto_pad={mode}")
    window = Window(
        tuple(size),
        tuple(options.take("strides", ones)),
        tuple(zip(pads[: len(size)], pads[len(size) :], strict=True)),
        tuple(options.take("dilations", ones)),
    )
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        options.expect("auto_pad", "NOTSET", "VALID")
        return window
    return window.same(_space(step), extra_first=mode == "SAME_LOWER")


def _convolution(step: Step) -> Node:
    weights = _weights(step, 1)
    step.options.expect("kernel_shape", list(weights.shape[2:]))
    window, groups = _window(step, weights.shape[2:]), step.options.take("group", 1)
    return step.x.then(
        Convolution(weights, _bias(step), window=window, groups=groups, **_description(step, 1))
    )


def _pool(step: Step) -> Node:
    window = _window(step, step.options.take("kernel_shape", _space(step)))
    ceil, counts_padding = (bool(step.options.take(x)) for x in ("ceil_mode", "count_include_pad"))
    return pooled("max" if "Max" in step.op else "mean", step.x, window, ceil, counts_padding)


def _pad(step: Step) -> Node:
    step.options.expect("mode", *_PAD_MODES)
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


def _scaler(step: Step) -> Node:
    offset, factor = real(step.options.take("offset", 0.0)), real(step.options.take("scale", 1.0))
    return step.x.then(Scale(factor, -offset * factor, name="Scaler"))


def _batch_norm(step: Step) -> Node:
    step.options.expect("training_mode", 0)
    step.options.expect("spatial", 1)
    step.options.expect("is_test", 1)
    require(not any(step.call.output[1:]), "in training")
    space_axes = -step.axis(1) - 1
    gain, shift, mean, variance = (
        step.constant(k).reshape(-1, *[1] * space_axes) for k in range(1, 5)
    )
    epsilon = step.options.take("epsilon", 1e-5)
    return step.x.then(Scale.batch_norm(mean, variance, epsilon, gain, shift))


def _norm(step: Step) -> Node:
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
