"""Compares a graph with the model's own runtime. It is evidence about the reader, and no proof.

The tolerance is measured: while a difference is unexplained, the graph is run again with noise of
the size of the model's rounding at each node. The runtime may differ by a multiple of the spread.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, Mask
from certify.model import operators as ops
from certify.model.graph import Node, SelfTest, ancestors, evaluate
from certify.model.operators import Operator, Shape
from certify.model.passes.head import require_finite
from certify.model.runtime import Runtime

# The mean and deviation of each sample. Small inputs show the biases and leave a softmax
# unsaturated; large ones reach the clips. Some are like pixels, of at most 1 or of at most 255.
_MODEST = ((0, 1), (0, 10), (0, 0.1), (0.5, 0.25), (0, 3), (0, 1), (0, 0.5), (0, 0.1))
_SAMPLES = (*_MODEST, (128, 64), (0, 100), (-2, 1), (2, 1), (0, 30), (10, 10), (0, 3), (0, 1))
# Relative noise. float32's has room for long sums and for approximate exp and tanh.
_NOISE = {"float64": 2.0**-20, "float32": 2.0**-18, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_UNDERFLOW = 2.0**-126
_NOISY_RUNS = 8
_SPREADS_ALLOWED = 5
_DYNAMIC_STEPS = 127
# In multiplications; handling a value costs about as much as a hundred. A larger model gets fewer
# samples. The most for one sample, which takes about a second, leaves room for a ResNet-18.
_WORK_FOR_ALL, _MOST_WORK, _WORK_PER_VALUE = 2**29, 2**32, 100
_FEWEST_SAMPLES = 2
# These can be run where only the last axis is known.
_ON_VECTORS = (ops.Activation, ops.Clip, ops.Norm, ops.Relu)
_in_a_hurry = ContextVar("in a hurry", default=False)


class Misread(InputError):
    """The graph and the model's own runtime disagree."""


@contextmanager
def without_slow_runtimes() -> Iterator[None]:
    """For a check, which accepts only the reading that `prove` had, and had the chance to test."""
    token = _in_a_hurry.set(True)
    try:
        yield
    finally:
        _in_a_hurry.reset(token)


def self_test(
    outputs: Sequence[Node], first: Node, runtime: Runtime | str, source: str
) -> SelfTest:
    """Compares every value that the runtime shows from `first` to the outputs.

    A graph that quantises is compared throughout and node by node, each from the runtime's own
    values before it, since runtimes differ by a step at each rounding and those steps add up.
    Raises InputError if a value differs by more than rounding.
    """
    if isinstance(runtime, str):
        return SelfTest(False, runtime)
    if runtime.starts_slowly and _in_a_hurry.get():
        return SelfTest(False, f"a check does not start {runtime.name}; `certify inspect` does")
    reason = f"{runtime.name} cannot be given random inputs for it"
    earlier = set(ancestors(first.inputs))
    cuts = earlier if runtime.fills_inputs else earlier.intersection(_cuts(outputs))
    for entry in (node for node in runtime.entries if node in cuts):
        nodes = ancestors([entry, *outputs], [entry])
        taken, compared = _plan(nodes, entry, nodes[0] if _rounds(nodes) else first, runtime)
        shape = _sample_shape(nodes)
        run = [node for node in ancestors(compared, taken) if node not in taken]
        if not compared:
            reason = f"{runtime.name} shows no value that certify can compute"
        elif shape is None:
            reason = "the input's shape is unknown"
        elif (work := sum(map(_work, [entry, *run]))) > _MOST_WORK:
            reason = "the layers are too large to run on every load"
        else:
            # Large inputs overflow 16 bits.
            most = len(_MODEST if runtime.precision.endswith("16") else _SAMPLES)
            count = min(max(_WORK_FOR_ALL // max(work, 1), _FEWEST_SAMPLES), most)
            batch = _before_scalers(sample_inputs(shape, count), nodes)
            return _compare(runtime, entry, batch, taken, compared, source)
    return SelfTest(False, reason)


def sample_inputs(shape: Shape, count: int = len(_MODEST)) -> Floats:
    """A fixed float32 batch."""
    random = np.random.default_rng(0)
    return np.array([random.normal(mean, size, shape) for mean, size in _SAMPLES[:count]], "f4")


def _rounds(nodes: Sequence[Node]) -> bool:
    return any(isinstance(node.operator, ops.Quantise) for node in nodes)


def _cuts(outputs: Sequence[Node]) -> Iterator[Node]:
    """The nodes that each determine all of the outputs."""
    needed = set(outputs)
    for node in reversed(ancestors(outputs)):
        if needed == {node}:
            yield node
        if node.inputs:
            needed = needed.difference([node]).union(node.inputs)


def _plan(
    nodes: Sequence[Node], entry: Node, first: Node, runtime: Runtime
) -> tuple[set[Node], list[Node]]:
    """The nodes whose values are taken as given, and those that are computed and compared."""
    taken, known, late = {entry}, {entry}, {first}
    for node in nodes[1:]:
        if known.issuperset(node.inputs) and not isinstance(node.operator, ops.Opaque | ops.Input):
            known.add(node)
        elif node in runtime.keys:
            taken.add(node)
            known.add(node)
        if late.intersection(node.inputs):
            late.add(node)
    comparable = (late & known & runtime.keys.keys()) - taken
    return taken, [node for node in nodes if node in comparable]


def _sample_shape(nodes: Sequence[Node]) -> Shape | None:
    """That of the first node, or else of the vectors that a Dense takes from it."""
    if nodes[0].shape is not None:
        return nodes[0].shape
    later = (node.operator for node in nodes[1:] if not isinstance(node.operator, _ON_VECTORS))
    sized = next(later, None)
    return sized.weight_shape[1:] if isinstance(sized, ops.Dense) else None


def _work(node: Node) -> int:
    layer = node.operator
    if not isinstance(layer, ops.Dense | ops.Convolution):
        return (node.size or 0) * _WORK_PER_VALUE
    outputs, *fan_in = layer.weight_shape
    return (node.size or outputs) * (math.prod(fan_in) + _WORK_PER_VALUE)


def _before_scalers(batch: Floats, nodes: Sequence[Node]) -> Floats:
    """Inputs that give `batch` after any scalers that follow the first node."""
    scalers = []
    for node in nodes[1:]:
        if not isinstance(node.operator, ops.Scale) or node.shape != nodes[0].shape:
            break
        scalers.append(node.operator)
    for scaler in reversed(scalers):
        batch = (batch - scaler.shift) / np.where(scaler.factor == 0, 1, scaler.factor)
    return batch.astype(np.float32)


def _compare(
    runtime: Runtime,
    entry: Node,
    batch: Floats,
    taken: set[Node],
    compared: list[Node],
    source: str,
) -> SelfTest:
    nodes = ancestors(compared, taken)
    starts = [node for node in nodes if node in taken]
    asked = [node for node in (*starts, *compared) if node in runtime.keys]
    try:
        shown = dict(zip(asked, runtime.values(entry, batch, asked), strict=True))
    except InputError:
        raise
    except Exception as error:  # The model's own code ran.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
        return SelfTest(False, f"{runtime.name} cannot run it ({cause})")
    given = {node: shown.get(node, batch) for node in starts}
    found = {node: shown[node] for node in compared}
    for part in [{node: x} for node, x in found.items()] if _rounds(nodes) else [found]:
        if mismatch := disagreement(given, part, runtime.precision):
            require_finite(nodes, source)
            raise Misread(
                f"{source} was misread: its layers as read and {runtime.name} disagree ({mismatch})"
            )
        given |= part
    tested = "the whole model"
    if inner := [node for node in starts if not isinstance(node.operator, ops.Input)]:
        tested = f"the model from {next(x for x in nodes if inner[-1] in x.inputs).operator} on"
    return SelfTest(True, f"{tested} agrees with {runtime.name}")


def disagreement(
    given: Mapping[Node, Floats], found: Mapping[Node, Floats], precision: str
) -> str | None:
    """How `found` differs from what the graph makes of `given`, if by more than rounding."""
    decisions = [_decision(node, given) for node in found]
    scores = [x.inputs[0] if x else node for node, x in zip(found, decisions, strict=True)]
    expected, noise = evaluate(given, scores), _NOISE[precision]
    spreads = [np.zeros_like(values) for values in expected]
    noisy = partial(_noisy, noise, np.random.default_rng(0))
    # A ReLU can hide all of an entry's noise, so one grid's entries share the largest spread.
    rounds = _rounds([node for node in ancestors(scores, given) if node not in given])
    # A sample on which the runtime overflows says nothing.
    count = len(expected[0])
    usable = ~np.any([np.isnan(x).reshape(count, -1).any(axis=1) for x in found.values()], axis=0)
    if not (usable.any() and any(np.isfinite(values).any() for values in expected)):
        return "no output is a finite number"
    with np.errstate(all="ignore"):
        for run in range(_NOISY_RUNS + 1):
            if run:
                others = zip(spreads, evaluate(given, scores, noisy), expected, strict=True)
                spreads = [np.maximum(spread, np.abs(x - y)) for spread, x, y in others]
            pairs = zip(map(_largest, spreads) if rounds else spreads, expected, strict=True)
            allowed = [_SPREADS_ALLOWED * (spread + noise * (1 + abs(x))) for spread, x in pairs]
            differences = map(
                partial(_difference, usable), decisions, expected, allowed, found.values()
            )
            if not (difference := next(filter(None, differences), None)):
                break
    return difference


def _decision(node: Node, given: Mapping[Node, Floats]) -> Node | None:
    """The argmax or threshold whose result `node` holds, if it does."""
    while isinstance(node.operator, ops.Reshape | ops.Transpose) and node not in given:
        if isinstance(node.operator, ops.Transpose) and node.size != max(node.shape or (1,)):
            return None
        node = node.inputs[0]
    decides = isinstance(node.operator, ops.Pick | ops.Threshold) and node not in given
    return node if decides else None


def _difference(
    usable: Mask, decision: Node | None, scores: Floats, allowed: Floats, found: Floats
) -> str | None:
    layer = decision.operator if decision else None
    wanted = layer.apply(scores) if layer else scores
    if found.size != wanted.size:
        return f"{wanted.size} outputs against {found.size}"
    found = found.reshape(wanted.shape)
    if isinstance(layer, ops.Pick):
        scores = -scores if layer.least else scores
        could_win = ~(scores + allowed < (scores - allowed).max(axis=-1, keepdims=True))
        wrong = ~(could_win & (found[..., None] == np.arange(scores.shape[-1]))).any(axis=-1)
    elif isinstance(layer, ops.Threshold):
        wrong = (found != wanted) & (np.abs(scores - layer.level) > allowed)
    else:
        # Where either side overflows, as the log of a tiny probability does, nothing is known.
        wrong = np.isfinite(found) & (np.abs(found - scores) > allowed)
    wrong[~usable] = False
    return f"{wanted[wrong][0]:.6g} against {found[wrong][0]:.6g}" if wrong.any() else None


def _largest(batch: Floats) -> Floats:
    return np.abs(batch).max(tuple(range(1, batch.ndim)), keepdims=True, initial=_UNDERFLOW)


def _noisy(
    noise: float, random: np.random.Generator, layer: Operator, inputs: list[Floats]
) -> Floats:
    x = layer.apply(
        *(x + (noise * np.abs(x) + _UNDERFLOW) * random.uniform(-1, 1, x.shape) for x in inputs)
    )
    if not isinstance(layer, ops.Quantise):
        return x
    step = layer.step or _largest(x) / _DYNAMIC_STEPS
    # The sign depends on the value before any noise, since equal entries round alike.
    phase = layer.apply(*inputs) / step * random.uniform(1, 9) + random.uniform(0, 2 * math.pi)
    return x + np.copysign(step / 2, np.sin(phase))
