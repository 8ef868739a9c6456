"""Finds the curves that a model writes out as x times a gate. A product would have no lines."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import add, mul

from numpy.polynomial import Polynomial

from certify.model import operators as ops
from certify.model.graph import Node

# The constants of GELU's form with tanh. A model holds them rounded to float32.
SLOPE, CUBIC, ROUNDED = math.sqrt(2 / math.pi), 0.044715, 2.0**-21
# How many operators may lie between x and its gate.
DEPTH = 6
_IDENTITY = Polynomial([0.0, 1.0])


def as_curve(left: Node, right: Node, name: str) -> Node | None:
    """Their product, if it is a multiple of a curve at a multiple of x."""
    for factor, gated in ((left, right), (right, left)):
        *_, (gate, outer) = _before_scaling(gated)
        for x, multiple in _before_scaling(factor):
            inner = _polynomial(gate.inputs[0], x, DEPTH) if gate.inputs else None
            if inner is None or multiple.coef[0]:
                continue
            if found := _curve(
                gate.operator, inner.coef.real.tolist(), outer.coef[0] / outer.coef[1]
            ):
                function, stretch, height = found
                size = multiple.coef[1] * outer.coef[1] * height / stretch
                return x.then(*_times(stretch), ops.Activation(function, name=name), *_times(size))
    return None


def _curve(gate: ops.Operator, inner: list[float], lift: float) -> tuple[str, float, float] | None:
    """A curve f, and numbers k and h with `x (gate(inner(x)) + lift) = h f(k x) / k`."""
    match gate, inner, lift:
        case ops.Activation(function="sigmoid"), [0, slope], 0:
            return "silu", slope, 1
        case ops.Activation(function="erf"), [0, slope], 1:
            return "gelu", slope * math.sqrt(2), 2
        case ops.Activation(function="tanh"), [0, slope, 0, cubic], 1:
            stretch = slope / SLOPE
            if math.isclose(cubic, SLOPE * CUBIC * stretch**3, rel_tol=ROUNDED):
                return "gelu_tanh", stretch, 2
        case ops.Quantise(), _, _:
            return None
        case ops.Clip(lower=0, upper=top), [middle, slope], 0 if top == 2 * middle > 0:
            return "hard_swish", 6 * slope / top, top
    return None


def _times(factor: float) -> list[ops.Operator]:
    return [] if factor == 1 else [ops.Scale(factor)]


def _before_scaling(node: Node) -> Iterator[tuple[Node, Polynomial]]:
    """The node and each that it is scaled from, with the node as a polynomial in that one."""
    whole = _IDENTITY
    yield node, whole
    while (step := _scaling(node.operator)) is not None:
        node, whole = node.inputs[0], whole(step)
        yield node, whole


def _scaling(layer: ops.Operator) -> Polynomial | None:
    """No term is negative, so none cancels, and the curve's noise covers their rounding."""
    if not isinstance(layer, ops.Scale) or layer.factor.ndim or layer.shift.ndim:
        return None
    is_modest = 2.0**-10 <= layer.factor <= 2.0**10 and layer.shift >= 0
    return Polynomial([layer.shift, layer.factor]) if is_modest and not layer.shift_terms else None


def _polynomial(node: Node, x: Node, depth: int) -> Polynomial | None:
    """The node's entries as a polynomial in those of x."""
    if node is x:
        return _IDENTITY
    scaling = _scaling(node.operator)
    if not depth or (scaling is None and not isinstance(node.operator, ops.Sum | ops.Product)):
        return None
    parts = [p for part in node.inputs if (p := _polynomial(part, x, depth - 1)) is not None]
    if len(parts) < len(node.inputs):
        return None
    if scaling is not None:
        return scaling(parts[0])
    return reduce(add if isinstance(node.operator, ops.Sum) else mul, parts)
