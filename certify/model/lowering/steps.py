"""Each of the model's operators, in the kernel's.

Every weight of the result is a weight of the model, or comes from an entrywise operation on a few
of them, so the hash is the same on every machine. No two layers are multiplied out.
"""

import math
from collections.abc import Callable

import numpy as np

from certify.kernel.floats import Indices, widen
from certify.kernel.network import linear
from certify.kernel.network.linear import NOWHERE
from certify.model import operators as ops
from certify.model.lowering.builder import StepBuilder, View


def _dense(builder: StepBuilder, layer: ops.Dense, x: View) -> View:
    weights, shape = widen(layer.weights), (*x.places.shape[:-1], len(layer.bias))
    if x.places.ndim == 1:
        return builder.add(linear.Matrix(weights[:, np.argsort(x.places)], layer.bias), [x], shape)
    operator = linear.Matrix(weights, np.broadcast_to(layer.bias, shape).ravel())
    return builder.add(operator, [builder.ordered(x)], shape, joins=not x.in_order)


def _convolution(builder: StepBuilder, layer: ops.Convolution, x: View) -> View:
    window, shape = layer.window, layer.shape_after(x.places.shape) or ()
    geometry = map(np.array, (x.places.shape[1:], window.strides, window.dilations, window.pads))
    bias = layer.bias.repeat(math.prod(shape[1:]))
    operator = linear.Correlation(widen(layer.weights), bias, layer.groups, *geometry)
    return builder.add(operator, [builder.ordered(x)], shape, joins=not x.in_order)


def _average_pool(builder: StepBuilder, layer: ops.AveragePool, x: View) -> View:
    terms = _windows(layer.window, x)
    counts = len(terms) if layer.counts_padding else (terms != NOWHERE).sum(axis=0)
    return builder.gather([x], terms, counts)


def _windows(window: ops.Window, x: View) -> Indices:
    """The places under each tap of a window, and then by channel and position."""
    patches = window.patches(x.places[None].astype(float), NOWHERE)[0].astype(np.int64)
    return np.moveaxis(patches.reshape(*patches.shape[: x.places.ndim], -1), -1, 0)


def _moved(builder: StepBuilder, layer: ops.Reshape | ops.Transpose, x: View) -> View:
    return View(x.value, layer.apply(x.places[None].astype(float))[0].astype(np.int64))


def _scale(builder: StepBuilder, layer: ops.Scale, x: View) -> View:
    return builder.scale(x, layer.factor, layer.shift)


def _relu(builder: StepBuilder, layer: ops.Relu, x: View) -> View:
    return builder.bend(x)


def _leaky_relu(builder: StepBuilder, layer: ops.LeakyRelu, x: View) -> View:
    slope = float(layer.slope)
    if 0 <= slope <= 1:
        return x if slope == 1 else builder.bend(x, slope)
    # It is `relu(x) - slope * relu(-x)`.
    column = (2, *[1] * x.places.ndim)
    both = builder.gather([x], np.stack([x.places] * 2)[None])
    both = builder.bend(builder.scale(both, np.reshape([1, -1], column), joins=True))
    weighted = builder.scale(both, np.reshape([1, -slope], column))
    return builder.gather([weighted], weighted.places, joins=slope != -1)


def _clip(builder: StepBuilder, layer: ops.Clip, x: View) -> View:
    """As `lower + relu(x - lower)` and `upper - relu(upper - x)`."""
    for sign, end in ((1, layer.lower), (-1, layer.upper)):
        if end != -sign * math.inf:
            x = builder.scale(builder.bend(builder.scale(x, sign, -sign * end)), sign, end)
    return x


LOWERINGS: dict[type[ops.Operator], Callable[..., View]] = {
    ops.Dense: _dense,
    ops.Convolution: _convolution,
    ops.AveragePool: _average_pool,
    ops.Reshape: _moved,
    ops.Transpose: _moved,
    ops.Scale: _scale,
    ops.Relu: _relu,
    ops.LeakyRelu: _leaky_relu,
    ops.Clip: _clip,
}
