"""Each of the model's operators, in the kernel's.

Every weight of the result is a weight of the model, or comes from an entrywise operation on a few
of them, so the hash is the same on every machine. No two layers are multiplied out.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from certify.kernel.floats import Floats, Indices, widen
from certify.kernel.network.arithmetic import Multiplication, Round
from certify.kernel.network.bends import Maximum
from certify.kernel.network.curves import Curve
from certify.kernel.network.formulas import FORMULAS
from certify.kernel.network.gathering import NOWHERE, Correlation
from certify.kernel.network.linear import Linear, Matrix
from certify.model import operators as ops
from certify.model.activations import SELU_ALPHA, SELU_SCALE
from certify.model.lowering.builder import NotANetwork, StepBuilder, View, side_by_side

CURVES = {formula.name: Curve(number) for number, formula in enumerate(FORMULAS)}


def _dense(builder: StepBuilder, layer: ops.Dense, x: View) -> View:
    weights, shape = widen(layer.weights), (*x.places.shape[:-1], len(layer.bias))
    if x.places.ndim == 1:
        return builder.add(Matrix(weights[:, np.argsort(x.places)], layer.bias), [x], shape)
    return _in_order(builder, Matrix(weights, np.broadcast_to(layer.bias, shape).ravel()), x, shape)


def _convolution(builder: StepBuilder, layer: ops.Convolution, x: View) -> View:
    window, shape = layer.window, layer.shape_after(x.places.shape) or ()
    geometry = map(np.array, (x.places.shape[1:], window.strides, window.dilations, window.pads))
    bias = layer.bias.repeat(math.prod(shape[1:]))
    operator = Correlation(widen(layer.weights), bias, layer.groups, *geometry)
    return _in_order(builder, operator, x, shape)


def _in_order(builder: StepBuilder, operator: Linear, x: View, shape: ops.Shape) -> View:
    result = builder.add(operator, [builder.ordered(x)], shape)
    if not x.in_order:
        builder.join_last_two()
    return result


def _average_pool(builder: StepBuilder, layer: ops.AveragePool, x: View) -> View:
    terms = _windows(layer.window, x, may_be_empty=layer.counts_padding)
    counts = len(terms) if layer.counts_padding else (terms != NOWHERE).sum(axis=0)
    return builder.gather([x], terms, counts)


def _max_pool(builder: StepBuilder, layer: ops.MaxPool, x: View) -> View:
    terms = _windows(layer.window, x)
    # Any entry of its window can stand in for padding.
    return _greatest(builder, x, np.where(terms == NOWHERE, terms.max(axis=0), terms))


def _greatest(builder: StepBuilder, x: View, terms: Indices) -> View:
    """Of the entries at `terms`, along its first axis, by a tournament in pairs."""
    if terms.size == x.places.size and (terms.ravel() == np.arange(terms.size)).all():
        x = View(x.value, terms)
    elif len(terms) == 1 or len(terms) % 2 == 0:
        x = builder.gather([x], terms[None])
    if len(terms) == 1:
        return View(x.value, x.places[0])
    if len(terms) % 2:
        both = [_greatest(builder, x, some) for some in (terms[:-1], terms[-1:])]
        return builder.add(Maximum(), both, terms.shape[1:], rounds=False)
    winners = builder.add(Maximum(), [x], (len(terms) // 2, *terms.shape[1:]), rounds=False)
    return _greatest(builder, winners, winners.places)


def _windows(window: ops.Window, x: View, *, may_be_empty: bool = False) -> Indices:
    """The places under each tap of a window, and then by channel and position."""
    patches = window.patches(x.places[None].astype(float), NOWHERE)[0].astype(np.int64)
    terms = np.moveaxis(patches.reshape(*patches.shape[: x.places.ndim], -1), -1, 0)
    if not may_be_empty and (terms.max(axis=0) == NOWHERE).any():
        raise NotANetwork("one of its pools has a window that holds nothing but padding")
    return terms


def _moved(builder: StepBuilder, layer: ops.Reshape | ops.Transpose, x: View) -> View:
    return View(x.value, layer.apply(x.places[None].astype(float))[0].astype(np.int64))


def _select(builder: StepBuilder, layer: ops.Select, x: View) -> View:
    return builder.gather([x], np.append(x.places, NOWHERE)[layer.positions][None])


def _concatenate(builder: StepBuilder, layer: ops.Concatenate, *parts: View) -> View:
    return builder.gather(parts, np.concatenate(side_by_side(parts), axis=layer.axis)[None])


def _sum(builder: StepBuilder, layer: ops.Sum, *terms: View) -> View:
    places = np.stack(np.broadcast_arrays(*side_by_side(terms)))
    return builder.gather(terms, places, like=_widest(*terms))


def _product(builder: StepBuilder, layer: ops.Product, *factors: View) -> View:
    like = _widest(*factors)
    result = builder.add(Multiplication(), [builder.spread(x, like) for x in factors], like)
    builder.steps[-1] = replace(builder.steps[-1], name=str(layer))
    return result


def _widest(*views: View, constants: tuple[Any, ...] = ()) -> View:
    """A view of the shape that all broadcast to. If it is one of them, that saves a step."""
    shape = np.broadcast_shapes(*(x.places.shape for x in views), *map(np.shape, constants))
    fresh = View(NOWHERE, np.arange(math.prod(shape)).reshape(shape))
    return next((view for view in views if view.places.shape == shape), fresh)


def _scale(builder: StepBuilder, layer: ops.Scale, x: View) -> View:
    x = builder.spread(x, _widest(x, constants=(layer.factor, layer.shift)))
    if builder.exact_quotients and layer.divisor is not None:
        return _quotient(builder, layer.divisor, x)
    return builder.scale(x, layer.factor, layer.shift, shift_terms=layer.shift_terms)


def _quotient(builder: StepBuilder, divisor: Floats, x: View) -> View:
    """A float is an odd number times a power of two, whose reciprocal is exact."""
    digits = np.ldexp(np.frexp(np.abs(divisor))[0], 53).astype(np.int64)
    odd = digits // (digits & -digits)
    if (odd > 1).any():
        x = builder.gather([x], x.places[None], odd, like=x)
    return builder.scale(x, odd / divisor)


def _relu(builder: StepBuilder, layer: ops.Relu, x: View) -> View:
    return builder.rectify(x)


def _leaky_relu(builder: StepBuilder, layer: ops.LeakyRelu, x: View) -> View:
    slope = float(layer.slope)
    if 0 <= slope <= 1:
        return x if slope == 1 else builder.rectify(x, slope)
    # It is `relu(x) - slope * relu(-x)`.
    column = (2, *[1] * x.places.ndim)
    both = builder.gather([x], np.stack([x.places] * 2)[None])
    both = builder.scale(both, np.reshape([1, -1], column), rounds=False)
    builder.join_last_two()
    weighted = builder.scale(builder.rectify(both), np.reshape([1, -slope], column))
    result = builder.gather([weighted], weighted.places)
    if slope != -1:
        builder.join_last_two()
    return result


def _clip(builder: StepBuilder, layer: ops.Clip, x: View) -> View:
    """As `lower + relu(x - lower)` and `upper - relu(upper - x)`."""
    for sign, end in ((1, layer.lower), (-1, layer.upper)):
        if end != -sign * math.inf:
            beyond = builder.rectify(builder.scale(x, sign, -sign * end, rounds=False))
            x = builder.scale(beyond, sign, end, rounds=False)
    return x


def _quantise(builder: StepBuilder, layer: ops.Quantise, x: View) -> View:
    """A model that picks its steps as it runs is taken without its rounding."""
    if layer.step is not None:
        x = builder.add(Round(float(layer.step), x.places.size), [x], x)
    return _clip(builder, layer, x)


def _activation(builder: StepBuilder, layer: ops.Activation, x: View) -> View:
    if layer.function != "selu":
        return builder.add(CURVES[layer.function], [x], x)
    elu = builder.add(CURVES["elu"], [x], x)
    return builder.scale(_leaky_relu(builder, ops.LeakyRelu(SELU_ALPHA), elu), SELU_SCALE)


LOWERINGS: dict[type[ops.Operator], Callable[..., View]] = {
    ops.Dense: _dense,
    ops.Convolution: _convolution,
    ops.AveragePool: _average_pool,
    ops.MaxPool: _max_pool,
    ops.Reshape: _moved,
    ops.Transpose: _moved,
    ops.Select: _select,
    ops.Concatenate: _concatenate,
    ops.Sum: _sum,
    ops.Product: _product,
    ops.Scale: _scale,
    ops.Relu: _relu,
    ops.LeakyRelu: _leaky_relu,
    ops.Clip: _clip,
    ops.Quantise: _quantise,
    ops.Activation: _activation,
}


def can_lower(layer: ops.Operator | None) -> bool:
    if isinstance(layer, ops.Activation):
        return layer.function in (*CURVES, "selu")
    return type(layer) in LOWERINGS
