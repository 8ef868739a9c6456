"""What each torch function that a module called does to one sample."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from certify.model import operators as layers
from certify.model.operators import Activation, Clip, Opaque, Operator, Reshape, Window
from certify.sources.chains.flow import (
    Arithmetic,
    NotUnderstood,
    mean_over,
    require,
    with_constant,
    zero_padding,
)
from certify.sources.live.torch_calls import Call
from certify.sources.live.torch_trace import Step

_COPIES = ("contiguous", "clone", "detach", "data", "cpu", "to", "type", "float", "double", "half")
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
_DECISIONS = ("argmax", "argmin", "gt")
_ENTRYWISE: dict[str, Operator] = {
    "relu": layers.Relu(),
    "relu6": Clip(0.0, 6.0),
    "hardswish": Activation("hard_swish"),
    **{name: Activation(name) for name in ("sigmoid", "tanh", "softsign", "exp", "log")},
    **{name: Activation(name) for name in ("selu", "silu", "mish")},
}
# An "r" in front swaps the operands, as in `__rsub__`.
_ARITHMETIC: dict[str, Arithmetic] = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "true_divide": "divide",
}


def translate(call: Call) -> list[Operator]:
    """Raises NotUnderstood for a function that has no counterpart."""
    step, source = call.step, call.step.sources[0]
    function, keeps_batch = step.function.strip("_"), step.shape[:1] == source.shape[:1] != ()
    if function == "getitem" or (function in _RESHAPES and not keeps_batch):
        return [_selection(call)]
    if function in ("permute", "transpose"):
        return [_transposition(call, function)]
    if function in ("max", "min") and not step.dtype.is_floating_point:
        require(source.dtype.is_floating_point)
        function = f"arg{function}"  # the second of its two results
    if function == "topk":
        require(
            call.get(3, "largest", True) and call.get(2, "dim", -1) in (-1, len(call.before)),
            "of the least, or along another axis",
        )
        raise NotUnderstood
    truncates = source.dtype.is_floating_point and not step.dtype.is_floating_point
    require(keeps_batch and step.keywords.get("out") is None)
    require(not truncates or function in _DECISIONS)
    if function.removeprefix("r").removeprefix("i") in _ARITHMETIC:
        return [_arithmetic(call, function)]
    require(call.get(1 if function == "addmm" else 0, "input") is source)
    if function in _ENTRYWISE:
        return [replace(_ENTRYWISE[function], name=step.module)]
    if function in _COPIES:
        return []
    if function in _RESHAPES:
        require(step.dtype == source.dtype)
        return [Reshape(call.after, name=step.module)] * (call.before != call.after)
    if "dropout" in function:
        require(not call.get(2, "training", call.get(2, "train")), "that stays on in eval mode")
        return []
    if function[-2:] in ("1d", "2d", "3d"):
        require(len(call.before) == int(function[-2]) + 1, "without a batch")
        return _spatial(call, function[:-2])
    found = _linear(call, function) or _norm(call, function) or _along_axes(call, function)
    return found or [_activation(call, function)]


def _selection(call: Call) -> Operator:
    """Indexing, or a reshape that moves the batch axis."""
    step, source = call.step, call.step.sources[0]
    require(call.get(0, "input") is source and call.before[-1:] == call.after[-1:] != ())
    if "getitem" in step.function:
        index = call.get(1, "indices")
        parts = index if isinstance(index, tuple) else (index,)
        require(all(type(part) in (int, slice, type(...)) for part in parts))
        reaches_last = len(parts) >= len(source.shape) or any(part is ... for part in parts)
        require(not reaches_last or parts[-1] in (..., slice(None)))
    return Opaque(step.function.strip("_"), call.after, "rows", name=step.module)


def _transposition(call: Call, function: str) -> Operator:
    order = list(range(len(call.before) + 1))
    if function == "permute":
        dims = call.step.keywords.get("dims", call.step.arguments[1:])
        order = [order[dim] for dim in np.ravel(dims).tolist()]
    else:
        one, other = call.get(1, "dim0"), call.get(2, "dim1")
        order[one], order[other] = order[other], order[one]
    if order[0] == 0:
        return layers.Transpose(tuple(axis - 1 for axis in order[1:]))
    require(order[-1] == len(order) - 1, "across the batch")
    return Opaque(function, call.after, "rows", name=call.step.module)


def _arithmetic(call: Call, function: str) -> Operator:
    step = call.step
    require(len(step.arguments) == 2 and not step.keywords and call.before == call.after)
    constant_is_first = not isinstance(step.arguments[0], Step)
    constant = call.floats(0 if constant_is_first else 1, "other")
    return with_constant(
        _ARITHMETIC[function.removeprefix("r").removeprefix("i")],
        constant,
        len(call.before),
        first=constant_is_first != function.startswith("r"),
        name=step.module,
    )


def _linear(call: Call, function: str) -> list[Operator]:
    match function:
        case "linear":
            weight, bias = call.get(1, "weight"), call.get(2, "bias")
        case "matmul" | "mm":
            weight, bias = call.get(1, "other"), None
        case "addmm" if not call.step.keywords:
            weight, bias = call.get(2, "mat2"), call.get(0, "input")
        case _:
            return []
    require(weight.ndim == 2 and call.before and (bias is None or bias.shape == call.after[-1:]))
    return [layers.Dense(weight if function == "linear" else weight.T, **call.stored(weight, bias))]


def _spatial(call: Call, function: str) -> list[Operator]:
    name, space = call.step.module, call.before[1:]
    if function == "conv":
        weight, padding = call.get(1, "weight"), call.get(4, "padding", 0)
        window = _window(call, weight.shape[2:], call.get(3, "stride", 1), padding)
        window = replace(window, dilations=call.each_axis(call.get(5, "dilation", 1)))
        window = window.same(space) if padding == "same" else window
        stored = call.stored(weight, call.get(2, "bias"))
        return [
            layers.Convolution(weight, window=window, groups=call.get(6, "groups", 1), **stored)
        ]
    if function == "avg_pool" and not call.get(6, "divisor_override"):
        size = call.get(1, "kernel_size")
        window = _window(call, size, call.get(2, "stride") or size, call.get(3, "padding", 0))
        pool = layers.AveragePool(window, call.get(5, "count_include_pad", True), name=name)
        # ceil_mode adds windows that hang over the edge.
        require(pool.shape_after(call.before) == call.after, "with ceil_mode")
        return [pool]
    if function == "adaptive_avg_pool" and not np.remainder(space, call.after[1:]).any():
        size = np.floor_divide(space, call.after[1:])
        return [layers.AveragePool(_window(call, size, size, 0), name=name)]
    require(function in ("max_pool", "adaptive_max_pool", "adaptive_avg_pool"))
    return [Opaque(call.step.function, call.after, "bounds", name=name)]


def _window(call: Call, size: Any, strides: Any, padding: Any) -> Window:
    pads = call.each_axis(0 if isinstance(padding, str) else padding)
    plain = Window.plain(call.each_axis(size))
    return replace(plain, strides=call.each_axis(strides), pads=tuple(zip(pads, pads, strict=True)))


def _norm(call: Call, function: str) -> list[Operator]:
    name, rank = call.step.module, len(call.before)
    match function:
        case "batch_norm" if "running_mean" in call.step.keywords or len(call.step.arguments) == 3:
            require(not call.get(5, "training"), "without running statistics")
            statistics = call.floats(1, "running_mean"), call.floats(2, "running_var")
            affine = call.floats(3, "weight", 1.0), call.floats(4, "bias", 0.0)
            mean, variance, gain, shift = (
                values.reshape(-1, *[1] * (rank - 1)) for values in (*statistics, *affine)
            )
            epsilon, name = call.get(7, "eps"), f"BatchNorm {name}".strip()
            return [layers.Scale.batch_norm(mean, variance, epsilon, gain, shift, name=name)]
        case "layer_norm" | "rms_norm":
            require(np.size(call.get(1, "normalized_shape")) == 1, "over several axes")
            centred, ones = function == "layer_norm", np.ones(call.before[-1], np.float32)
            shift = call.floats(3, "bias", 0.0) if centred else np.zeros(1)
            epsilon = call.get(4 if centred else 3, "eps", torch.finfo(call.step.dtype).eps)
            gain = call.floats(2, "weight", 1.0)
            return [layers.Norm(gain * ones, shift * ones, epsilon, centred, name=name)]
    return []


def _along_axes(call: Call, function: str) -> list[Operator]:
    name, rank = call.step.module, len(call.before)
    match function:
        case "mean":
            axes = [call.axis(dim) for dim in np.ravel(call.dim(0)).tolist()]
            return mean_over(axes, call.before, keep=len(call.after) == rank, name=name)
        case "pad" if call.get(2, "mode", "constant") == "constant" and not call.get(3, "value"):
            pads = np.reshape(call.get(1, "pad"), (-1, 2)).tolist()[::-1]
            require(len(pads) < rank, "of the channels")
            return [zero_padding([[0, 0]] * (rank - 1 - len(pads)) + pads, name)]
        case "softmax" | "log_softmax" | "argmax" | "argmin":
            return _along_classes(call, function)
        case "normalize" if (
            call.get(1, "p") in (1, 2) and call.axis(call.get(2, "dim")) == rank - 1
        ):
            return [Activation(f"l{int(call.get(1, 'p'))}_normalise", name=name)]
    return []


def _along_classes(call: Call, function: str) -> list[Operator]:
    # Without a dim, softmax takes the classes of a batch of vectors.
    axis = call.axis(call.dim(1 if len(call.before) == 1 else 0))
    is_pick, name = function in _DECISIONS, call.step.module
    last = layers.Pick(function == "argmin") if is_pick else Activation(function, name=name)
    order = (*(k for k in range(len(call.before)) if k != axis), axis)
    there = layers.Transpose(order, name=f"{function} along axis {axis + 1}")
    back = layers.Transpose(tuple(np.argsort(order).tolist()))
    moved = axis != len(call.before) - 1
    return [there] * moved + [last] + ([Reshape(call.after)] if is_pick else [back] * moved)


def _activation(call: Call, function: str) -> Operator:
    name = call.step.module
    match function:
        case "neg":
            return layers.Scale(-1.0, name=name)
        case "leaky_relu":
            return layers.LeakyRelu(call.get(1, "negative_slope", 0.01), name=name)
        case "prelu" if call.get(1, "weight").numel() == 1:
            return layers.LeakyRelu(call.floats(1, "weight").item(), name=name)
        case "hardtanh":
            return Clip(call.get(1, "min_val", -1.0), call.get(2, "max_val", 1.0), name=name)
        case "clamp" | "clip" | "clamp_min":
            ends = call.floats(1, "min", -math.inf), call.floats(2, "max", math.inf)
            require(ends[0].size == ends[1].size == 1)
            return Clip(ends[0].item(), ends[1].item(), name=name)
        case "gelu":
            exact = call.get(1, "approximate", "none") == "none"
            return Activation("gelu" if exact else "gelu_tanh", name=name)
        case "elu" if call.get(1, "alpha", 1) == 1:
            return Activation("elu", name=name)
        case "softplus" if call.get(1, "beta", 1) == 1 and call.get(2, "threshold", 20) >= 20:
            return Activation("softplus", name=name)
        case "hardsigmoid":
            return Opaque(function, call.after, lower=0.0, upper=1.0, name=name)
        case "gt" if call.before == call.after and call.floats(1, "other").ndim <= 1:
            return layers.Threshold(call.floats(1, "other"), name=name)
    raise NotUnderstood
