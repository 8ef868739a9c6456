"""Compares a chain with the model's own runtime. It is evidence about the reader, and no proof.

The tolerance is measured: the chain is run several times with noise of the size of the model's
rounding after each layer, and the runtime may differ by a multiple of the spread.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.chain import Chain, SelfTest
from certify.model.operators import (
    Convolution,
    Dense,
    Opaque,
    Operator,
    Pick,
    Quantise,
    Reshape,
    Scale,
    Shape,
    Threshold,
)

# Small inputs show the biases and leave a softmax unsaturated; large ones reach the clips.
_MAGNITUDES = (0.1, 0.1, 0.5, 1.0, 1.0, 1.0, 3.0, 10.0)
# Relative noise. float32's has room for long sums and for approximate exp and tanh.
_NOISE = {"float64": 2.0**-20, "float32": 2.0**-18, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_NOISY_RUNS = 8
_SPREADS_ALLOWED = 5
_DYNAMIC_STEPS = 255
# Multiplications for one sample, which keeps the test to a second or two. Giving a value its noise
# costs about as much as a hundred of them.
_MOST_WORK, _WORK_PER_VALUE = 2**26, 100
TOO_LARGE = "the layers are too large to run on every load"


def self_test(
    chain: Chain,
    run: Callable[[Floats], ArrayLike],
    runtime: str,
    source: str,
    *,
    precision: str = "float32",
) -> Chain:
    """The chain with its `self_test` filled in, or an InputError if `run` computes another one.

    `run` takes a float32 batch of `input_shape` and gives the outputs of the chain's last layer,
    as real numbers. `precision` is the narrowest float type that it computes in. Where the chain
    has an Opaque layer and the runtime shows the values after it, call `compare` instead.
    """
    opaque = [layer for layer in chain.layers if isinstance(layer, Opaque)]
    if opaque:
        return untested(chain, f"certify cannot run {opaque[-1]}")
    if chain.input_shape is None:
        return untested(chain, "the input's shape is unknown")
    if not affordable(chain):
        return untested(chain, TOO_LARGE)
    inputs = sample_inputs(chain.input_shape, chain.layers)
    return compare(chain, inputs, run(inputs), runtime, source, precision=precision)


def untested(chain: Chain, reason: str) -> Chain:
    return replace(chain, self_test=SelfTest(False, reason))


def affordable(chain: Chain, start: int = 0) -> bool:
    """Whether the layers from `start` on are small enough to be tested."""
    work = math.prod(chain.shapes[start] or ()) * _WORK_PER_VALUE
    for layer, shape in zip(chain.layers[start:], chain.shapes[start + 1 :], strict=True):
        outputs, *fan_in = layer.weights.shape if isinstance(layer, Dense | Convolution) else (0, 0)
        work += (math.prod(shape) if shape else outputs) * (math.prod(fan_in) + _WORK_PER_VALUE)
    return work <= _MOST_WORK


def sample_inputs(shape: Shape, layers: Sequence[Operator] = ()) -> Floats:
    """A fixed float32 batch, which is of ordinary size after any scalers that start `layers`."""
    x = np.stack([np.random.default_rng(k).normal(0, s, shape) for k, s in enumerate(_MAGNITUDES)])
    scalers = []
    for layer in layers:
        if not isinstance(layer, Scale):
            break
        scalers.append(layer)
    for scaler in reversed(scalers):
        x = (x - scaler.shift) / np.where(scaler.factor == 0, 1, scaler.factor)
    return x.astype(np.float32)


def compare(
    chain: Chain,
    values: ArrayLike,
    outputs: ArrayLike,
    runtime: str,
    source: str,
    *,
    start: int = 0,
    stop: int | None = None,
    precision: str = "float32",
) -> Chain:
    """As `self_test`, given a batch of the runtime's `values` into `layers[start:stop]`."""
    x, found = np.asarray(values, np.float64), np.asarray(outputs, np.float64)
    shape = chain.shapes[start]
    x = x if shape is None else x.reshape(-1, *shape)
    mismatch = disagreement(chain.layers[start:stop], x, found, precision)
    if mismatch:
        raise InputError(
            f"{source} was misread: its layers as read and {runtime} disagree ({mismatch})"
        )
    part = "the whole chain" if start == 0 else f"the chain from {chain.layers[start]} on"
    return replace(chain, self_test=SelfTest(True, f"{part} agrees with {runtime}"))


def disagreement(
    layers: Sequence[Operator], x: Floats, found: Floats, precision: str
) -> str | None:
    """How `found` differs from what the layers make of `x`, if by more than rounding."""
    steps = list(layers)
    while steps and isinstance(steps[-1], Reshape):
        steps.pop()
    decision = steps.pop() if steps and isinstance(steps[-1], Pick | Threshold) else None
    noise, random = _NOISE[precision], np.random.default_rng(0)
    with np.errstate(all="ignore"):
        expected = x
        for layer in steps:
            expected = layer.apply(expected)
        runs = [_noisy(steps, x, noise, random) for _ in range(_NOISY_RUNS)]
        spread = np.abs(np.array(runs) - expected).max(axis=0)
        allowed = _SPREADS_ALLOWED * (spread + noise * (1 + np.abs(expected)))
        wanted = expected if decision is None else decision.apply(expected)
        if found.size != wanted.size:
            return f"{wanted.size} outputs against {found.size}"
        found = found.reshape(wanted.shape)
        if isinstance(decision, Pick):
            scores = -expected if decision.least else expected
            could_win = ~(scores + allowed < (scores - allowed).max(axis=-1, keepdims=True))
            wrong = ~(could_win & (found[..., None] == np.arange(scores.shape[-1]))).any(axis=-1)
        elif isinstance(decision, Threshold):
            wrong = (found != wanted) & (np.abs(expected - decision.level) > allowed)
        else:
            # Where either side overflows, as the log of a tiny probability does, nothing is known.
            wrong = np.isfinite(found) & (np.abs(found - expected) > allowed)
    if not (np.isfinite(found) & np.isfinite(wanted)).any():
        return "no output is a finite number"
    return f"{wanted[wrong][0]:.6g} against {found[wrong][0]:.6g}" if wrong.any() else None


def _noisy(
    layers: Sequence[Operator], x: Floats, noise: float, random: np.random.Generator
) -> Floats:
    for layer in layers:
        x = layer.apply(x * (1 + noise * random.uniform(-1, 1, x.shape)))
        if isinstance(layer, Quantise):
            axes = tuple(range(1, x.ndim))
            span = x.max(axes, keepdims=True, initial=0) - x.min(axes, keepdims=True, initial=0)
            step = span / _DYNAMIC_STEPS if layer.step is None else layer.step
            x = x + step * random.choice([-0.5, 0.5], x.shape)
    return x
