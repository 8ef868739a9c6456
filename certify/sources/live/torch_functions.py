"""torch's arithmetic, activations, reductions and decisions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from certify.model import operators as ops
from certify.model.building import along_axis, arithmetic, elu, hard_sigmoid, power, prelu, reduced
from certify.model.graph import Node, require
from certify.model.operators import Activation, Clip, Operator, Scale
from certify.sources.live.torch_calls import TorchCall, translates

_ENTRYWISE: dict[str, Operator] = {
    "relu": ops.Relu(),
    "relu6": Clip(0.0, 6.0),
    "neg": Scale(-1.0),
    "hardswish": Activation("hard_swish"),
    **{name: Activation(name) for name in ("sigmoid", "tanh", "softsign", "exp", "log")},
    **{name: Activation(name) for name in ("selu", "silu", "mish", "erf")},
}
_ARITHMETIC: dict[str, Any] = {
    **dict.fromkeys(["add", "radd", "iadd"], "add"),
    **dict.fromkeys(["sub", "rsub", "isub", "subtract"], "subtract"),
    **dict.fromkeys(["mul", "rmul", "imul", "multiply"], "multiply"),
    **dict.fromkeys(["div", "rdiv", "idiv", "truediv", "true_divide", "divide"], "divide"),
    **dict.fromkeys(["max", "maximum"], "maximum"),
    **dict.fromkeys(["min", "minimum"], "minimum"),
}
# Beyond it, softplus differs from the identity by less than float32 can show.
_SOFTPLUS_THRESHOLD = 20


@translates(*_ARITHMETIC.keys() - {"max", "min"}, merge=True)
def _arithmetic(call: TorchCall, left: Any, other: Any, *, alpha: float = 1) -> Node:
    step = call.step
    # Otherwise broadcasting lines the batch up with another axis.
    require(all(len(source.shape) == len(step.shape) for source in step.sources))
    require(step.dtype.is_floating_point)
    left, other = (x if isinstance(x, Node) else call.floats(x) for x in (left, other))
    left, other = (other, left) if call.function.startswith("r") else (left, other)
    if alpha != 1:
        other = other.then(Scale(alpha)) if isinstance(other, Node) else np.float64(alpha) * other
    return arithmetic(_ARITHMETIC[call.function], left, other, name=call.name)


@translates(*_ENTRYWISE)
def _entrywise(call: TorchCall, x: Node) -> Node:
    return x.then(replace(_ENTRYWISE[call.function], name=call.name))


@translates("pow")
def _power(call: TorchCall, x: Node, exponent: Any) -> Node:
    return power(x, call.floats(exponent), call.name)


@translates("leaky_relu")
def _leaky_relu(call: TorchCall, x: Node, negative_slope: float = 0.01) -> Node:
    return x.then(ops.LeakyRelu(negative_slope, name=call.name))


@translates("prelu")
def _prelu(call: TorchCall, x: Node, weight: Any) -> Node:
    return prelu(x, call.floats(weight).reshape(-1, *[1] * len(call.before[1:])), call.name)


@translates("hardtanh")
def _hardtanh(call: TorchCall, x: Node, min_val: float = -1.0, max_val: float = 1.0) -> Node:
    return _clamp(call, x, min_val, max_val)


@translates("clamp", "clip", "clamp_min")
def _clamp(call: TorchCall, x: Node, min: Any = None, max: Any = None) -> Node:
    lower = call.floats(-math.inf if min is None else min)
    upper = call.floats(math.inf if max is None else max)
    require(lower.size == upper.size == 1 and lower <= upper, "with these ends")
    return x.then(Clip(lower.item(), upper.item(), name=call.name))


@translates("hardsigmoid")
def _hard_sigmoid(call: TorchCall, x: Node) -> Node:
    return hard_sigmoid(x, 1 / 6, 0.5, call.name)


@translates("gelu")
def _gelu(call: TorchCall, x: Node, approximate: str = "none") -> Node:
    return x.then(Activation("gelu" if approximate == "none" else "gelu_tanh", name=call.name))


@translates("elu")
def _elu(call: TorchCall, x: Node, alpha: float = 1.0) -> Node:
    return elu(x, alpha, call.name)


@translates("softplus")
def _softplus(call: TorchCall, x: Node, beta: float = 1, threshold: float = 20) -> Node:
    require(threshold >= _SOFTPLUS_THRESHOLD and beta > 0, f"with {beta=}, {threshold=}")
    curve = Activation("softplus", name=call.name)
    return x.then(curve) if beta == 1 else x.then(Scale(beta), curve, Scale(1 / beta))


@translates("normalize")
def _normalise(call: TorchCall, x: Node, p: float = 2, dim: Any = 1, eps: float = 1e-12) -> Node:
    require(p in (1, 2) and dim in (-1, len(call.before)))
    require(0 < eps <= 1, f"with {eps=}")
    return x.then(Activation(f"l{int(p)}_normalise", floor=eps, name=call.name))


@translates("mean", "sum", "amax", "logsumexp")
def _reduce(call: TorchCall, x: Node, dim: Any = 0, keepdim: bool = False) -> Node:
    kind: Any = call.function.removeprefix("a")
    axes = [call.axis(one) for one in np.ravel(dim).tolist()]
    return reduced(kind, x, axes, keep=keepdim, name=call.name)


@translates("max", "min", merge=True)
def _extreme(call: TorchCall, x: Any, dim: Any = 0, keepdim: bool = False) -> Node:
    """Of two tensors; or along an axis, with the values and their indices as its two results."""
    if not isinstance(dim, int):
        return _arithmetic(call, x, dim)
    if call.step.part == 1:
        return _pick(call, x, dim, keepdim)
    require(call.function == "max")
    return _reduce(call, x, dim, keepdim)


@translates("argmax", "argmin")
def _pick(call: TorchCall, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    pick = ops.Pick(least=call.function.endswith("min"))
    return along_axis(pick, x, call.axis(dim or 0)).then(ops.Reshape(call.after))


@translates("softmax", "log_softmax")
def _softmax(call: TorchCall, x: Node, dim: int | None = None) -> Node:
    # Without a dim, it takes the classes of a batch of vectors.
    axis = call.axis(int(len(call.before) == 1) if dim is None else dim)
    return along_axis(Activation(call.function, name=call.name), x, axis)


@translates("topk")
def _top_k(
    call: TorchCall, x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Node:
    require(largest, "with largest=0")
    require(dim in (-1, len(call.before)), "along another axis")
    return x.then(ops.Opaque("TopK", call.after, weighted=False, name=call.name))


@translates("gt")
def _greater(call: TorchCall, x: Node, other: Any) -> Node:
    require(call.floats(other).ndim <= min(len(call.before), 1))
    return x.then(ops.Threshold(call.floats(other), name=call.name))
