"""What the layers before a head can put out, whatever the model's input."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from certify.kernel.domains import Box, Domain, LayerNormRange, RMSNormRange
from certify.kernel.floats import Floats
from certify.model import operators as ops
from certify.model.activations import ACTIVATIONS
from certify.model.graph import Node, operators_of
from certify.model.operators import Operator
from certify.model.passes.lines import from_last_linear, line_to

_Bounds = tuple[Floats, Floats]


def own_range(node: Node, features: int) -> tuple[Domain | None, str]:
    """The range and the layers that give it, or None and the reason."""
    return _range_after(line_to(node), features)


def partial_ranges(node: Node, features: int) -> Iterator[Domain]:
    """What a reader would take for the range if it did not understand one of the last layers.

    Earlier releases understood fewer, though all knew a ReLU and a reshape.
    """
    line = from_last_linear(node) or line_to(node)
    for k, unread in enumerate(line):
        if not isinstance(unread.operator, ops.Relu | ops.Reshape):
            found, _ = _range_after([Node.input(unread.shape), *line[k + 1 :]], features)
            yield (found or Box()).sized(features)


def _range_after(line: Sequence[Node], features: int) -> tuple[Domain | None, str]:
    norm = _last_norm(line, features)
    if norm is not None:
        kind = LayerNormRange if norm.centred else RMSNormRange
        return kind(norm.gain, norm.shift), norm.name or norm.operation
    bounds = _same(-math.inf, math.inf)
    causes: list[str] = []
    start = line[0].operator
    if isinstance(start, ops.Input) and start.columns and all(x.categories for x in start.columns):
        bounds, causes = _same(0, 1), ["one-hot encoding"]
    for layer in operators_of(line):
        before, bounds = bounds, _bounds_after(layer, bounds)
        if np.isinf(bounds[0]).all() and np.isinf(bounds[1]).all():
            causes = []
        elif not all(map(np.array_equal, before, bounds)):
            causes.append(layer.operation)
    if not causes:
        last = [x for x in operators_of(line) if not isinstance(x, ops.Reshape)][-1:]
        return None, (
            f"no bounds are known for {last[0]}, which comes before the head"
            if last
            else "the head takes the model's input"
        )
    lower, upper = bounds
    if {lower.shape, upper.shape} - {(), (features,)}:
        lower, upper = _hull(bounds)
    note = f"{', then '.join(causes)} before the head"
    if not lower.any() and np.isinf(upper).all():
        note += ", which says only that z ≥ 0"
    return Box(lower, upper), note


def _last_norm(line: Sequence[Node], features: int) -> ops.Norm | None:
    """The norm whose output vectors reach the head whole."""
    for node in reversed(line):
        match layer := node.operator:
            case ops.Norm() if layer.gain.shape == (features,):
                return layer
            case ops.Reshape() if layer.shape[-1:] == (features,) or layer.shape == (-1,):
                continue
            case ops.Opaque(keeps="rows") | ops.Quantise(step=None):
                continue
            case ops.Select() if layer.keeps_rows(node.inputs[0].shape):
                continue
        break
    return None


def _bounds_after(layer: Operator, bounds: _Bounds) -> _Bounds:
    """Bounds are single numbers, or broadcast against a sample."""
    lower, upper = bounds
    match layer:
        case ops.Relu() | ops.Clip():
            return layer.apply(lower), layer.apply(upper)
        case ops.Activation():
            function = ACTIVATIONS[layer.function]
            return _same(function.lower, function.upper)
        case ops.Threshold():
            return _same(0, 1)
        case ops.Scale():
            return _scaled(layer, bounds)
        case ops.AveragePool(counts_padding=True) if np.any(layer.window.pads):
            return _same(min(lower.min(), 0), max(upper.max(), 0))
        case ops.Select() if (layer.positions < 0).any():
            return _same(min(lower.min(), 0), max(upper.max(), 0))
        case ops.Reshape() | ops.Transpose() | ops.Select():
            return _hull(bounds)
        case ops.AveragePool() | ops.MaxPool():
            return _hull(bounds)
        case ops.Opaque():
            return _hull(bounds) if layer.keeps else _same(layer.lower, layer.upper)
    return _same(-math.inf, math.inf)


def _scaled(layer: ops.Scale, bounds: _Bounds) -> _Bounds:
    factor, shift = layer.factor, layer.shift
    with np.errstate(invalid="ignore", over="ignore"):
        ends = [np.where(factor == 0, 0, factor * end) for end in bounds]
    outwards = []
    for product, away in ((np.minimum(*ends), -np.inf), (np.maximum(*ends), np.inf)):
        # One step outwards covers each rounding. Nothing is rounded where a term is zero.
        exact = np.all([(end == 0) | np.isinf(end) for end in bounds], axis=0) | (factor == 1)
        product = np.where(exact, product, np.nextafter(product, away))
        total = product + shift
        outwards.append(np.where((product == 0) | (shift == 0), total, np.nextafter(total, away)))
    return outwards[0], outwards[1]


def _hull(bounds: _Bounds) -> _Bounds:
    return _same(bounds[0].min(), bounds[1].max())


def _same(lower: float, upper: float) -> _Bounds:
    return np.array(lower, np.float64), np.array(upper, np.float64)
