"""What the layers before a head can put out, whatever the model's input."""

import math
from collections.abc import Sequence

import numpy as np

from certify.kernel.domains import Box, Domain, LayerNormRange, RMSNormRange
from certify.kernel.floats import Floats
from certify.model import operators as layers
from certify.model.activations import ACTIVATIONS
from certify.model.chain import Chain
from certify.model.operators import Operator

_Bounds = tuple[Floats, Floats]


def own_range(chain: Chain, features: int) -> tuple[Domain | None, str]:
    """The range and the layers that give it, or None and the reason."""
    norm = _last_norm(chain.before_head, features)
    if norm is not None:
        kind = LayerNormRange if norm.centred else RMSNormRange
        return kind(norm.gain, norm.shift), norm.name or norm.operation
    bounds = _same(-math.inf, math.inf)
    causes: list[str] = []
    for layer in chain.before_head:
        before, bounds = bounds, _bounds_after(layer, bounds)
        if np.isinf(bounds[0]).all() and np.isinf(bounds[1]).all():
            causes = []
        elif not all(map(np.array_equal, before, bounds)):
            causes.append(layer.operation)
    if not causes:
        last = [layer for layer in chain.before_head if not isinstance(layer, layers.Reshape)][-1:]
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


def _last_norm(before: Sequence[Operator], features: int) -> layers.Norm | None:
    """The norm whose output vectors reach the head whole."""
    for layer in reversed(before):
        match layer:
            case layers.Norm() if layer.gain.shape == (features,):
                return layer
            case layers.Reshape() if layer.shape[-1:] == (features,) or layer.shape == (-1,):
                continue
            case layers.Opaque(keeps="rows") | layers.Quantise(step=None):
                continue
        break
    return None


def _bounds_after(layer: Operator, bounds: _Bounds) -> _Bounds:
    """Bounds are single numbers, or broadcast against a sample."""
    lower, upper = bounds
    match layer:
        case layers.Relu() | layers.Clip():
            return layer.apply(lower), layer.apply(upper)
        case layers.Activation():
            function = ACTIVATIONS[layer.function]
            return _same(function.lower, function.upper)
        case layers.Threshold():
            return _same(0, 1)
        case layers.Scale():
            return _scaled(layer, bounds)
        case layers.AveragePool(counts_padding=True) if np.any(layer.window.pads):
            return _same(min(lower.min(), 0), max(upper.max(), 0))
        case layers.Reshape() | layers.Transpose() | layers.AveragePool():
            return _hull(bounds)
        case layers.Opaque():
            return _hull(bounds) if layer.keeps else _same(layer.lower, layer.upper)
    return _same(-math.inf, math.inf)


def _scaled(layer: layers.Scale, bounds: _Bounds) -> _Bounds:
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
