"""The activations that are not piecewise linear, with bounds on what each can put out."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from certify.kernel.floats import Floats

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True)
class Function:
    apply: Callable[[Floats], Floats]
    # Rounded outwards where the true bound is irrational.
    lower: float = -math.inf
    upper: float = math.inf


def _sigmoid(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -x))


def _log_softmax(x: Floats) -> Floats:
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def _elu(x: Floats, alpha: float = 1.0) -> Floats:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _gelu(x: Floats) -> Floats:
    return x * (1 + _erf(x / math.sqrt(2))) / 2


def _gelu_tanh(x: Floats) -> Floats:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _divided(x: Floats, size: Floats) -> Floats:
    return x / np.where(size > 0, size, 1)[..., None]


ACTIVATIONS = {
    "sigmoid": Function(_sigmoid, 0, 1),
    "tanh": Function(np.tanh, -1, 1),
    "erf": Function(_erf, -1, 1),
    "softsign": Function(lambda x: x / (1 + np.abs(x)), -1, 1),
    "softplus": Function(lambda x: np.logaddexp(0, x), 0),
    "exp": Function(np.exp, 0),
    "log": Function(np.log),
    "elu": Function(_elu, -1),
    "selu": Function(lambda x: SELU_SCALE * _elu(x, SELU_ALPHA), -1.7581),
    "gelu": Function(_gelu, -0.17),
    "gelu_tanh": Function(_gelu_tanh, -0.1701),
    "silu": Function(lambda x: x * _sigmoid(x), -0.2785),
    "mish": Function(lambda x: x * np.tanh(np.logaddexp(0, x)), -0.3089),
    "hard_swish": Function(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), -0.375),
    "softmax": Function(lambda x: np.exp(_log_softmax(x)), 0, 1),
    "log_softmax": Function(_log_softmax, upper=0),
    # The last axis is left with one entry.
    "logsumexp": Function(lambda x: np.logaddexp.reduce(x, axis=-1, keepdims=True)),
    "l1_normalise": Function(lambda x: _divided(x, np.abs(x).sum(-1)), -1, 1),
    "l2_normalise": Function(lambda x: _divided(x, np.linalg.norm(x, axis=-1)), -1, 1),
}
