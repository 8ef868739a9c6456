"""A network from the arrays of an export, and what the hash covers of it."""

import re
import struct
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

from .arithmetic import split
from .curves import FORMULAS
from .linear import Axis, Diagonal, Gather, Linear, correlation, matrix
from .network import (
    CORRELATION,
    CURVE,
    DIAGONAL,
    GATHER,
    MATRIX,
    MAXIMUM,
    PRODUCT,
    RECTIFIER,
    ROUND,
    Network,
    Step,
)
from .scaled import Scaled
from .tensors import FLOATS, Tensor, denominator, float64_bytes, numerators
from .verdicts import form

# Each operator's arrays in the order of the hash, with their numbers of axes. None allows any.
ARRAYS: dict[int, dict[str, int | None]] = {
    MATRIX: {"weights": 2, "bias": 1},
    DIAGONAL: {"weights": 1, "bias": 1},
    GATHER: {"positions": 2, "divisors": 1, "width": 0},
    CORRELATION: {"weights": None, "bias": 1, "groups": 0, "space": 1, "strides": 1}
    | {"dilations": 1, "pads": 2},
    RECTIFIER: {"leak": 0},
    MAXIMUM: {},
    CURVE: {"formula": 0},
    ROUND: {"step": 0, "width": 0},
    PRODUCT: {},
}
EVERY_STEP: dict[str, int | None] = {"kind": 0, "reads": 1, "rounds": 0}


class Exported(NamedTuple):
    network: Network
    hashed: bytes  # What follows the head in the hash.
    layers: int | None  # Of a chain.


def exact(tensor: Tensor) -> Scaled:
    return Scaled(numerators(tensor.words(), tensor.dtype), denominator(tensor.dtype)).reduced()


def whole_numbers(tensor: Tensor) -> list[int]:
    found = exact(tensor)
    form(found.unit == 1, "an array of the network does not hold whole numbers")
    return found.whole


def whole_number(tensor: Tensor) -> int:
    [number] = whole_numbers(tensor)
    return number


def as_integers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def as_numbers(x: Scaled) -> bytes:
    """Python divides integers to the nearest float. Adding 0 takes the sign off a zero."""
    return struct.pack(f"<{len(x)}d", *(entry / x.unit + 0.0 for entry in x.whole))


def read_linear(kind: int, arrays: dict[str, Tensor], width: int) -> Linear:
    if kind == GATHER:
        positions, divisors = whole_numbers(arrays["positions"]), whole_numbers(arrays["divisors"])
        terms, outputs = arrays["positions"].shape
        form(outputs == len(divisors) and min(divisors) >= 1, "a gather has bad divisors")
        form(all(-1 <= i < width for i in positions), "a gather has a bad position")
        return Gather(split(positions, [outputs] * terms), divisors, width)
    weights, shape = exact(arrays["weights"]), arrays["weights"].shape
    if kind == DIAGONAL:
        return Diagonal(weights)
    if kind == MATRIX:
        return matrix(weights, shape, width)
    space, strides, dilations, pads = (
        whole_numbers(arrays[name]) for name in ("space", "strides", "dilations", "pads")
    )
    form(space and arrays["pads"].shape == [len(space), 2], "a correlation has bad pads")
    axes = zip(space, shape[2:], strides, dilations, pads[::2], pads[1::2], strict=True)
    return correlation(weights, shape, whole_number(arrays["groups"]), [Axis(*x) for x in axes])


def in_hash_order(arrays: dict[str, Tensor]) -> list[Tensor]:
    """A step's arrays, which must be just those of its kind."""
    kind = whole_number(arrays["kind"])
    form(kind in ARRAYS, "a step is of an unknown kind")
    axes = EVERY_STEP | ARRAYS[kind]
    if kind <= CORRELATION and "bias_terms" in arrays:
        axes["bias_terms"] = 1
    form(arrays.keys() == axes.keys(), f"a step of kind {kind} must have {', '.join(axes)}")
    for name, count in axes.items():
        form(count in (None, len(arrays[name].shape)), f"a step's {name} has the wrong shape")
    return [arrays[name] for name in axes]


def read_step(arrays: dict[str, Tensor], sizes: list[int]) -> Step:
    """`sizes` are those of the earlier values."""
    kind, rounds = whole_number(arrays["kind"]), whole_number(arrays["rounds"])
    reads = whole_numbers(arrays["reads"])
    form(reads and all(0 <= i < len(sizes) for i in reads), "a step reads no earlier value")
    form(rounds in (0, 1), "a step's flag rounds is not 0 or 1")
    width = sum(sizes[i] for i in reads)
    form("width" not in arrays or whole_number(arrays["width"]) == width, "a step has a bad width")
    if kind <= CORRELATION:
        linear = read_linear(kind, arrays, width)
        form(linear.inputs == width, "a linear step does not fit what it reads")
        bias = exact(arrays["bias"]) if "bias" in arrays else Scaled([0] * linear.outputs)
        step = Step.affine(kind, reads, bool(rounds), linear, bias)
        if "bias_terms" in arrays:
            step.bias_terms = terms = exact(arrays["bias_terms"])
            form(len(terms) == step.size and min(terms.whole) >= 0, "a step has bad bias_terms")
        return step
    step = Step(kind, reads, bool(rounds), width)
    if kind in (MAXIMUM, PRODUCT):
        step.size = width // 2
        form(width % 2 == 0, "what a step reads has no halves")
    if kind == RECTIFIER:
        [step.leak] = arrays["leak"].values()
        form(0 <= step.leak < 1, "a leak is not from 0 to below 1")
    if kind == CURVE:
        step.formula = whole_number(arrays["formula"])
        form(0 <= step.formula < len(FORMULAS), "a curve has an unknown formula")
    if kind == ROUND:
        [step.spacing] = arrays["step"].values()
        form(step.spacing > 0, "a rounding's step is not positive")
    return step


def hashed_run(run: list[Step], width: int) -> bytes:
    """One layer of a chain, which reads `width` entries."""
    leak = Fraction(1)
    if run and run[-1].kind == RECTIFIER:
        run, leak = run[:-1], run[-1].leak
    linears = [step.linear for step in run if step.linear]
    form(len(linears) == len(run), "a layer of the chain is not linear before its rectifier")
    bias = run[-1].bias if run else Scaled([0] * width)
    if not run or (len(run) == 1 and run[0].kind == DIAGONAL):
        ones = Scaled([1] * width)
        axes, rows = 1, [linears[0].times(ones) if run else ones]
    else:
        axes, rows = 2, [Scaled.basis(j, len(bias)) for j in range(len(bias))]
        for linear in reversed(linears):
            rows = list(map(linear.transposed_times, rows))
    numbers = map(as_numbers, [*rows, bias, Scaled.of([leak])])
    return as_integers(len(bias), axes) + b"".join(numbers)


def as_chain(network: Network, counts: list[int]) -> Exported:
    in_line = all(step.reads == [k] for k, step in enumerate(network.steps))
    cut_up = min(counts, default=0) >= 0 and sum(counts) == len(network.steps)
    form(in_line and cut_up, "the layers do not make the network a chain")
    widths = [network.sizes[k] for k in accumulate(counts, initial=0)]
    runs = map(hashed_run, split(network.steps, counts), widths)
    return Exported(network, as_integers(network.inputs, len(counts)) + b"".join(runs), len(counts))


def numbered(stored: dict[str, Tensor], prefix: str, first: int) -> list[dict[str, Tensor]]:
    """The arrays prefix.K.NAME by NAME, for each K in order."""
    found: dict[int, dict[str, Tensor]] = {}
    for name, tensor in stored.items():
        if match := re.fullmatch(rf"{prefix}\.(0|[1-9][0-9]*)\.(.+)", name):
            found.setdefault(int(match[1]), {})[match[2]] = tensor
    numbers = range(first, first + len(found))
    form(found.keys() == set(numbers), f"the numbers of the arrays {prefix}.K leave a gap")
    return [found[k] for k in numbers]


def read_graph(stored: dict[str, Tensor]) -> Exported:
    inputs, described = whole_number(stored["graph.inputs"]), numbered(stored, "graph", 1)
    steps, sizes, hashed = [], [inputs], [as_integers(0, inputs, len(described))]
    for arrays in described:
        tensors = in_hash_order(arrays)
        hashed.append(as_integers(len(tensors)))
        for tensor in tensors:
            hashed.append(as_integers(len(tensor.shape), *tensor.shape))
            hashed.append(float64_bytes(tensor.words(), tensor.dtype))
        steps.append(read_step(arrays, sizes))
        sizes.append(steps[-1].size)
    were_read = {i for step in steps for i in step.reads}
    form(min(sizes) >= 1 and len(were_read) == len(steps), "a value is empty, or is never read")
    network = Network(inputs, steps)
    if "graph.layers" in stored:
        return as_chain(network, whole_numbers(stored["graph.layers"]))
    return Exported(network, b"".join(hashed), None)


def read_layers(stored: dict[str, Tensor]) -> Exported:
    """The older form, which holds only chains."""
    form(stored["network.inputs"].dtype not in FLOATS, "network.inputs is not an integer")
    inputs = width = whole_number(stored["network.inputs"])
    steps: list[Step] = []
    counts = []
    for layer in numbered(stored, "network", 0):
        form(layer.keys() >= {"weights", "bias", "leak"}, "a layer lacks one of its arrays")
        shape, [leak] = layer["weights"].shape, layer["leak"].values()
        fits = len(shape) in (1, 2) and shape[-1] == width and layer["bias"].shape == shape[:1]
        form(fits and shape[0], "a layer has the wrong shape")
        form(0 <= leak <= 1, "a layer has a leak outside 0 to 1")
        kind = DIAGONAL if len(shape) == 1 else MATRIX
        linear, width = read_linear(kind, layer, width), shape[0]
        steps.append(Step.affine(kind, [len(steps)], True, linear, exact(layer["bias"])))
        if leak < 1:
            steps.append(Step(RECTIFIER, [len(steps)], leak > 0, width, leak=leak))
        counts.append(2 if leak < 1 else 1)
    return as_chain(Network(inputs, steps), counts)


# The forms of an export by the prefix of their arrays, the preferred one first.
NETWORK_READERS = {"graph": read_graph, "network": read_layers}
