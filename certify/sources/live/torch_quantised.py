"""The calls of torch.ao.quantization: on real integers, and faked in floats for training.

The rounding of a quantised result is added by `TorchCall.translate`, whichever call made it.
"""

from typing import Any

from certify.model.building import arithmetic
from certify.model.graph import Node, require
from certify.model.operators import Convolution, Dense, Relu
from certify.sources.live.torch_calls import TorchCall, translates
from certify.sources.live.torch_layers import window_of
from certify.sources.live.torch_trace import grid_of


def _with_or_without_relu(*names: str) -> list[str]:
    return [f"quantized::{name.format(relu)}" for name in names for relu in ("", "_relu")]


def _fused(call: TorchCall, x: Node) -> Node:
    return x.then(Relu(name=call.name)) if "_relu" in call.function else x


def _unpacked(call: TorchCall, packed: Any) -> tuple[Any, dict[str, Any]]:
    weight, bias = packed.unpack()
    require(weight.is_quantized)
    return weight.dequantize(), call.stored(weight, bias) | {"dtype": "int8"}


@translates("quantize_per_tensor", "dequantize")
def _stored(call: TorchCall, x: Node, *grid: Any) -> Node:
    return x


@translates(*_with_or_without_relu("linear{}"))
def _linear(call: TorchCall, x: Node, packed: Any, *grid: Any) -> Node:
    weight, stored = _unpacked(call, packed)
    return _fused(call, x.then(Dense(weight, **stored)))


@translates(*_with_or_without_relu("conv2d{}"))
def _convolution(call: TorchCall, x: Node, packed: Any, *grid: Any) -> Node:
    weight, stored = _unpacked(call, packed)
    window = window_of(call, weight.shape[2:], packed.stride(), packed.padding(), packed.dilation())
    return _fused(
        call, x.then(Convolution(weight, window=window, groups=packed.groups(), **stored))
    )


@translates(*_with_or_without_relu("add{}"), merge=True)
def _add(call: TorchCall, x: Node, other: Any, scale: float, zero_point: int) -> Node:
    require(isinstance(x, Node) and isinstance(other, Node))
    return _fused(call, arithmetic("add", x, other, call.name))


@translates("fake_quantize_per_tensor_affine")
def _faked(call: TorchCall, x: Node, scale: Any, zero: Any, least: int, greatest: int) -> Node:
    return x.then(grid_of(float(scale), int(zero), least, greatest))


@translates("fused_moving_avg_obs_fake_quant")
def _observed(call: TorchCall, x: Node, observes: Any, rounds: Any, *others: Any) -> Node:
    _, _, scale, zero, _, least, greatest, _, by_channel, *_ = others
    require(not observes, "whose observer is still on")
    require(not by_channel, "with a scale for each channel")
    return _faked(call, x, scale, zero, least, greatest) if rounds else x
