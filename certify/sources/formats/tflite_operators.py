"""What each TFLite operator does to one sample."""

import math
from dataclasses import replace

import numpy as np

from certify.model import operators as layers
from certify.model.operators import Activation, Clip, Opaque, Operator, Relu, Reshape, Shape, Window
from certify.sources.chains.flow import (
    Arithmetic,
    NotUnderstood,
    channels_last,
    mean_over,
    require,
    with_constant,
    zero_padding,
)
from certify.sources.formats.tflite_file import Call, Graph

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
# Operators without options. Some can also be fused into another.
_ENTRYWISE: dict[str, Operator] = {
    "RELU": Relu(),
    "RELU6": Clip(0.0, 6.0),
    "RELU_N1_TO_1": Clip(-1.0, 1.0),
    "RELU_0_TO_1": Clip(0.0, 1.0),
    "NEG": layers.Scale(-1.0),
    "TANH": Activation("tanh"),
    "LOGISTIC": Activation("sigmoid"),
    "ELU": Activation("elu"),
    "EXP": Activation("exp"),
    "LOG": Activation("log"),
    "HARD_SWISH": Activation("hard_swish"),
    "LOG_SOFTMAX": Activation("log_softmax"),
    "L2_NORMALIZATION": Activation("l2_normalise"),
}
_ARITHMETIC: dict[str, Arithmetic] = {
    "ADD": "add",
    "SUB": "subtract",
    "MUL": "multiply",
    "DIV": "divide",
}


def sample(shape: Shape) -> Shape:
    """A tensor holds one sample, under a batch axis of length 1 or under none."""
    return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape


def fused_activation(graph: Graph, operator: Call) -> list[Operator]:
    number = getattr(operator.options, "fusedActivationFunction", 0)
    kind = graph.word("ActivationFunctionType", number)
    if kind == "NONE":
        return []
    return [_ENTRYWISE.get(kind) or Opaque(kind, sample(graph.shapes[operator.outputs[0]]))]


def translate(graph: Graph, operator: Call, source: int) -> list[Operator]:
    """`source` is the one input that is not a constant. Raises NotUnderstood."""
    kind, options, name = operator.kind, operator.options, graph.name(operator.outputs[0])
    before, after = sample(graph.shapes[source]), sample(graph.shapes[operator.outputs[0]])
    if kind in _ENTRYWISE:
        return [_ENTRYWISE[kind]]
    if kind in RESHAPES:
        return [Reshape(after)] if before != after else []
    if kind in _ARITHMETIC or kind in ("MAXIMUM", "MINIMUM"):
        return [_with_constant(graph, operator, source)]
    require(source == operator.inputs[0])
    match kind:
        case "QUANTIZE" | "DEQUANTIZE":
            return []
        case "CAST" if graph.dtype(operator.outputs[0]) in ("float32", "float64"):
            return []
        case "FULLY_CONNECTED" | "BATCH_MATMUL":
            return _dense(graph, operator, before, after)
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return convolution(graph, operator, before)
        case "AVERAGE_POOL_2D" if len(before) == 3:
            window = _window(graph, operator, (options.filterHeight, options.filterWidth), before)
            return channels_last(2, layers.AveragePool(window, name=name))
        case "MEAN":
            axes = _axes(graph, operator)
            return [*mean_over(axes, before, keep=options.keepDims, name=name)[:-1], Reshape(after)]
        case "MAX_POOL_2D" | "REDUCE_MAX":
            return [Opaque(kind, after, "bounds", name=name)]
        case "TRANSPOSE":
            order = graph.constant(operator.inputs[1]).tolist()
            batch = len(order) - len(before)
            return [layers.Transpose(tuple(k - batch for k in order if k >= batch)), Reshape(after)]
        case "PAD":
            pads = graph.constant(operator.inputs[1])[-len(before) :].tolist()
            require(len(before) > 1 and pads[-1] == [0, 0], "of the channels")
            return channels_last(len(before) - 1, zero_padding(pads[:-1], name))
        case "SOFTMAX":
            return [*[layers.Scale(options.beta)] * (options.beta != 1), Activation("softmax")]
        case "LEAKY_RELU":
            return [layers.LeakyRelu(options.alpha)]
        case "GELU":
            return [Activation("gelu_tanh" if options and options.approximate else "gelu")]
        case "ARG_MAX" | "ARG_MIN":
            require(_axes(graph, operator) == [len(before) - 1], "along another axis than the last")
            return [layers.Pick(kind == "ARG_MIN"), Reshape(after)]
        case "STRIDED_SLICE" | "SLICE" if _keeps_rows(graph, operator):
            return [Opaque(kind, after, "rows", name=name)]
    raise NotUnderstood


def _axes(graph: Graph, operator: Call) -> list[int]:
    """Those in the operator's second input, counted within a sample."""
    shape = graph.shapes[operator.inputs[0]]
    batch = len(shape) - len(sample(shape))
    axes = {axis % len(shape) - batch for axis in graph.constant(operator.inputs[1]).flat}
    require(min(axes) >= 0, "across the batch")
    return sorted(map(int, axes))


def _keeps_rows(graph: Graph, operator: Call) -> bool:
    before, after = graph.shapes[operator.inputs[0]], graph.shapes[operator.outputs[0]]
    if operator.kind == "STRIDED_SLICE":
        options, strides = operator.options, graph.constant(operator.inputs[3])
        drops_last = options.shrinkAxisMask >> (len(before) - 1)
        if options.ellipsisMask or options.newAxisMask or drops_last or (strides < 0).any():
            return False
    return before[-1:] == after[-1:]


def _with_constant(graph: Graph, operator: Call, source: int) -> Operator:
    first, name = operator.inputs[0] != source, graph.name(operator.outputs[0])
    constant = graph.constant(operator.inputs[0 if first else 1])
    require(graph.shapes[source] == graph.shapes[operator.outputs[0]], "that repeats its input")
    if operator.kind in _ARITHMETIC:
        rank = len(sample(graph.shapes[source]))
        return with_constant(_ARITHMETIC[operator.kind], constant, rank, first=first, name=name)
    require(constant.size == 1)
    end = float(constant.item())
    return Clip(lower=end) if operator.kind == "MAXIMUM" else Clip(upper=end)


def _stored(graph: Graph, operator: Call) -> tuple[np.ndarray | None, dict[str, str]]:
    """The bias, and what a Dense or a Convolution records of its tensors."""
    weights, bias = [*operator.inputs, -1][1:3]
    facts = {"name": graph.name(weights), "dtype": graph.dtype(weights)}
    if bias < 0:
        return None, facts
    return graph.constant(bias), facts | {"bias_name": graph.name(bias)}


def _dynamic_rounding(graph: Graph, operator: Call) -> list[Operator]:
    """Integer weights on float inputs round those inputs, on a grid chosen for each sample."""
    values, weights = operator.inputs[:2]
    return [layers.Quantise()] * (graph.is_quantised(weights) and graph.rounding(values) is None)


def _dense(graph: Graph, operator: Call, before: Shape, after: Shape) -> list[Operator]:
    weights, options = graph.constant(operator.inputs[1]), operator.options
    require(weights.ndim == 2 and not getattr(options, "weightsFormat", 0), "with shuffled weights")
    require(weights.dtype.kind == "f", "with integer weights and no scale")
    if operator.kind == "BATCH_MATMUL":
        require(not options.adjX)
        weights = weights if options.adjY else weights.T
    bias, facts = _stored(graph, operator)
    n, d = weights.shape
    # The operator cuts its input into rows of d numbers, whatever the shape.
    rows = before if before[-1:] == (d,) else sample((math.prod(before) // d, d))
    return [
        *_dynamic_rounding(graph, operator),
        *[Reshape(rows)] * (rows != before),
        layers.Dense(weights, bias, **facts),
        *[Reshape(after)] * ((*rows[:-1], n) != after),
    ]


def convolution(
    graph: Graph, operator: Call, before: Shape, window: Window | None = None
) -> list[Operator]:
    require(len(before) == 3, "on a batch of images")
    kernel = graph.constant(operator.inputs[1])
    require(kernel.dtype.kind == "f", "with integer weights and no scale")
    # Stored as (outputs, height, width, inputs), or if depthwise as (1, height, width, outputs).
    kernel = kernel.transpose((0, 3, 1, 2) if operator.kind == "CONV_2D" else (3, 0, 1, 2))
    bias, facts = _stored(graph, operator)
    window = window or _window(graph, operator, kernel.shape[2:], before)
    groups = before[-1] // kernel.shape[1]
    layer = layers.Convolution(kernel, bias, window=window, groups=groups, **facts)
    return [*_dynamic_rounding(graph, operator), *channels_last(2, layer)]


def _window(graph: Graph, operator: Call, size: Shape, before: Shape) -> Window:
    options = operator.options
    dilations = (getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1))
    strides = (options.strideH, options.strideW)
    window = replace(Window.plain(size), strides=strides, dilations=dilations)
    return window.same(before[:2]) if graph.word("Padding", options.padding) == "SAME" else window


def dilated_convolution(graph: Graph, last: Call) -> tuple[int, list[Operator]]:
    """The input and layers of SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND.

    That is how the converter writes some dilated convolutions.
    """
    middle = _maker_before_reshapes(graph, last)
    first = _maker_before_reshapes(graph, middle)
    require(middle.kind in CONVOLUTIONS and first.kind == "SPACE_TO_BATCH_ND")
    gaps, pads = (graph.constant(tensor) for tensor in first.inputs[1:])
    same_gaps, crops = (graph.constant(tensor) for tensor in last.inputs[1:])
    before = sample(graph.shapes[first.inputs[0]])
    size = graph.shapes[middle.inputs[1]][1:3]
    require(_window(graph, middle, size, graph.shapes[middle.inputs[0]][1:]) == Window.plain(size))
    require(np.array_equal(gaps, same_gaps) and (pads >= crops).all() and len(gaps) <= 2)
    # A convolution along one axis is stored as one of height 1.
    missing = 2 - len(gaps)
    image = (1,) * missing + before
    pairs = ((0, 0),) * missing + tuple((a, b) for a, b in (pads - crops).tolist())
    window = Window(size, (1, 1), pairs, (1,) * missing + tuple(gaps.tolist()))
    steps = [Reshape(image), *convolution(graph, middle, image, window)]
    steps += [*fused_activation(graph, middle), Reshape(sample(graph.shapes[last.outputs[0]]))]
    return first.inputs[0], steps


def _maker_before_reshapes(graph: Graph, operator: Call) -> Call:
    for _ in graph.operators:
        require(operator.inputs[0] in graph.makers)
        operator = graph.makers[operator.inputs[0]]
        if operator.kind not in RESHAPES:
            break
    return operator
