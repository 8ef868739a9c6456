"""torch's linear layers, pools and norms."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from certify.model.building import padded, pooled, rearranged
from certify.model.graph import Node, require
from certify.model.operators import Convolution, Dense, Norm, Scale, Window
from certify.sources.live.torch_calls import TorchCall, translates


def _of_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


@translates("linear")
def _linear(call: TorchCall, x: Node, weight: Any, bias: Any = None) -> Node:
    require(weight.ndim == 2 and x.shape and (bias is None or bias.shape == call.after[-1:]))
    return x.then(Dense(weight, **call.stored(weight, bias)))


@translates("matmul", "mm")
def _matmul(call: TorchCall, x: Node, other: Any) -> Node:
    require(other.ndim == 2)
    return _linear(call, x, other.T)


@translates("addmm", merge=True)
def _addmm(call: TorchCall, bias: Any, mat1: Any, mat2: Any) -> Node:
    require(isinstance(mat1, Node) and len(call.step.sources) == 1)
    return _linear(call, mat1, mat2.T, bias)


def window_of(call: TorchCall, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> Window:
    pads = tuple((pad, pad) for pad in call.each_axis(0 if isinstance(padding, str) else padding))
    strides = call.each_axis(stride or size)
    window = Window(call.each_axis(size), strides, pads, call.each_axis(dilation))
    return window.same(call.before[1:]) if padding == "same" else window


@translates(*_of_each_rank("conv{}d"))
def _convolution(
    call: TorchCall,
    x: Node,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Node:
    window = window_of(call, weight.shape[2:], stride, padding, dilation)
    return x.then(Convolution(weight, window=window, groups=groups, **call.stored(weight, bias)))


@translates(*_of_each_rank("avg_pool{}d"))
def _average_pool(
    call: TorchCall,
    x: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    require(divisor_override is None, "with divisor_override")
    window = window_of(call, kernel_size, stride, padding)
    return pooled(
        "mean", x, window, ceil=ceil_mode, counts_padding=count_include_pad, name=call.name
    )


@translates(*_of_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def _max_pool(
    call: TorchCall,
    x: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Node:
    window = window_of(call, kernel_size, stride, padding, dilation)
    return pooled("max", x, window, ceil=ceil_mode, name=call.name)


@translates(*_of_each_rank("adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def _adaptive_pool(
    call: TorchCall, x: Node, output_size: Any, return_indices: bool = False
) -> Node:
    kind: Any = "max" if "max" in call.function else "mean"
    lengths, counts = call.each_axis(call.before[1:]), call.after[1:]
    if not np.remainder(lengths, counts).any():
        size = np.floor_divide(lengths, counts).tolist()
        return pooled(kind, x, window_of(call, size, size, 0), name=call.name)
    # Along one axis at a time, the entries of each window are repeated until all are equally long.
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True), 1):
        spans = [
            range(k * length // count, math.ceil((k + 1) * length / count)) for k in range(count)
        ]
        common = math.lcm(*map(len, spans))
        entries = np.concatenate([np.repeat(span, common // len(span)) for span in spans])
        size = [common if k == axis else 1 for k in range(1, len(call.before))]
        x = rearranged(x, partial(np.take, indices=entries, axis=axis), call.name)
        x = pooled(kind, x, window_of(call, size, size, 0), name=call.name)
    return x


@translates("pad")
def _pad(call: TorchCall, x: Node, pad: Any, mode: str = "constant", value: float = 0.0) -> Node:
    pads = np.reshape(pad, (-1, 2)).tolist()[::-1]
    require(len(pads) <= len(call.before), "across the batch")
    require(mode == "constant" or np.min(pads) >= 0, f"that crops, with mode={mode}")
    pads = [[0, 0]] * (len(call.before) - len(pads)) + pads
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return padded(x, pads, mode=mode, value=value, name=call.name)


@translates("batch_norm")
def _batch_norm(
    call: TorchCall,
    x: Node,
    running_mean: Any,
    running_var: Any,
    *,
    weight: Any = 1.0,
    bias: Any = 0.0,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Node:
    require(not training, "without running statistics")
    mean, variance, gain, shift = (
        call.floats(values).reshape(-1, *[1] * len(call.before[1:]))
        for values in (running_mean, running_var, weight, bias)
    )
    name = f"BatchNorm {call.name}".strip()
    return x.then(Scale.batch_norm(mean, variance, eps, gain, shift, name=name))


@translates("layer_norm")
def _layer_norm(
    call: TorchCall,
    x: Node,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Node:
    require(np.size(normalized_shape) == 1, "over several axes")
    ones = np.ones(call.before[-1], np.float32)
    gain = ones if weight is None else call.floats(weight)
    shift = 0 * ones if bias is None else call.floats(bias)
    return x.then(Norm(gain, shift, eps, call.function == "layer_norm", name=call.name))


@translates("rms_norm")
def _rms_norm(
    call: TorchCall, x: Node, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Node:
    epsilon = torch.finfo(call.step.dtype).eps if eps is None else eps
    return _layer_norm(call, x, normalized_shape, weight, None, epsilon)
