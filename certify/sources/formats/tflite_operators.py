"""What each TFLite operator does to one sample."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from certify.model import building, operators
from certify.model.attributes import Attributes
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Activation, Clip, Opaque, Operator, Relu, Reshape, Shape, Window
from certify.sources.formats.tflite_file import Instruction, Subgraph

_FUSED: dict[str, Operator] = {
    "RELU": Relu(),
    "RELU6": Clip(0.0, 6.0),
    "RELU_N1_TO_1": Clip(-1.0, 1.0),
}
_WITHOUT_OPTIONS = _FUSED | {
    "RELU_0_TO_1": Clip(0.0, 1.0),
    "NEG": operators.Scale(-1.0),
    "TANH": Activation("tanh"),
    "LOGISTIC": Activation("sigmoid"),
    "ELU": Activation("elu"),
    "EXP": Activation("exp"),
    "LOG": Activation("log"),
    "HARD_SWISH": Activation("hard_swish"),
    "LOG_SOFTMAX": Activation("log_softmax"),
    "L2_NORMALIZATION": Activation("l2_normalise"),
}
_ARITHMETIC: dict[str, Any] = {
    "ADD": "add",
    "SUB": "subtract",
    "MUL": "multiply",
    "DIV": "divide",
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
}
_REDUCTIONS: dict[str, Any] = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max"}
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_SELECTIONS = ("TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER")
# These copy the stored numbers, so they round nothing.
_COPIES = (*_RESHAPES, *_SELECTIONS, "PAD", "MIRROR_PAD", "MAX_POOL_2D", "REDUCE_MAX")
# The tensors' own shapes and types say the same, or these only choose how a kernel rounds.
_HARMLESS = {
    *("newShape", "squeezeDims", "keepDims", "keepNumDims", "depthMultiplier"),
    *("inDataType", "outDataType", "outputType", "quantizedBiasType"),
    *("asymmetricQuantizeInputs", "potScaleInt16"),
}
_LSTM_PROJECTION = 16


class OperatorReader:
    """One operator of the file, with the nodes of the tensors that are made before it."""

    def __init__(self, file: Subgraph, call: Instruction, nodes: dict[int, Node]) -> None:
        self.file, self.call, self.nodes = file, call, nodes
        self.options = Attributes(call.options, harmless=_HARMLESS)
        self.name = file.name(call.outputs[0])

    def translated(self) -> Node:
        """The output, as the file's tensor holds it. Raises NotUnderstood."""
        file, kind, output = self.file, self.call.kind, self.call.outputs[0]
        with self.options:
            node, fused = self._operation(), self._fused()
        shape, rounding = file.sample_shape(output), file.rounding(output)
        require(np.prod(node.shape or ()) == math.prod(shape), "whose result has another size")
        is_real = rounding or file.dtype(output).startswith("float")
        require(is_real or kind in (*_COPIES, "ARG_MAX", "ARG_MIN"), "on plain integers")
        if kind in _COPIES and not fused:
            grids = [list(map(vars, one)) for one in (file.rounding(self.call.inputs[0]), rounding)]
            require(grids[0] == grids[1], "that changes the scale")
            rounding = []
        if kind == "MEAN" and rounding and isinstance(grid := rounding[0], operators.Quantise):
            # LiteRT's optimised kernel also rounds the zero point, which takes a step of its own.
            rounding = [operators.Quantise(step=grid.step), grid]
        return _shaped(node, shape).then(*fused, *rounding)

    def opaque(self, output: int, reason: NotUnderstood) -> Node:
        """What is still known of one output of an operator that is not understood."""
        file, call = self.file, self.call
        node = Node.of(
            Opaque(f"{call.kind} {reason}".strip(), file.sample_shape(output), name=self.name),
            *(self.nodes[tensor] for tensor in call.inputs if tensor in self.nodes),
        )
        fused = file.word("ActivationFunctionType", call.options.get("fusedActivationFunction", 0))
        # A recurrent layer's output has the bounds of its activation, unless a matrix follows it.
        is_lstm = call.kind.endswith("LSTM") and not call.kind.startswith("BIDIRECTIONAL")
        unprojected = is_lstm and call.inputs[_LSTM_PROJECTION:][:1] == [-1]
        if fused == "TANH" and (unprojected or "RNN" in call.kind):
            node = node.then(Clip(-1.0, 1.0))
        elif fused in _FUSED and "LSTM" not in call.kind:
            node = node.then(_FUSED[fused])
        return node.then(*file.rounding(output))

    @property
    def _first(self) -> Node:
        require(self.call.inputs[0] in self.nodes, "of a constant")
        return self.nodes[self.call.inputs[0]]

    def _constant(self, position: int) -> Any:
        return self.file.constant(self.call.inputs[position])

    def _operands(self) -> list[Any]:
        return [self.nodes.get(tensor) or self.file.constant(tensor) for tensor in self.call.inputs]

    def _fused(self) -> list[Operator]:
        kind = self.file.word(
            "ActivationFunctionType", self.options.take("fusedActivationFunction", 0)
        )
        require(kind in ("NONE", *_FUSED), f"with a fused {kind}")
        return [] if kind == "NONE" else [_FUSED[kind]]

    def _operation(self) -> Node:
        kind, options, name = self.call.kind, self.options, self.name
        match kind:
            case _ if kind in _WITHOUT_OPTIONS:
                return self._first.then(_WITHOUT_OPTIONS[kind])
            case _ if kind in _ARITHMETIC:
                left, right = self._operands()
                return building.arithmetic(_ARITHMETIC[kind], left, right, name=name)
            case _ if kind in (*_RESHAPES, "QUANTIZE", "DEQUANTIZE"):
                return self._first
            case _ if kind in _REDUCTIONS:
                # A sum depends on the sizes, for which the file may have only placeholders.
                is_open = any(map(self.file.varies, self.file.inputs))
                require(kind != "SUM" or not is_open, "in a model for inputs of any size")
                axes, how = self._axes(self._constant(1)), _REDUCTIONS[kind]
                return building.reduced(how, self._first, axes, keep=False, name=name)
            case _ if kind in _SELECTIONS:
                return self._selection()
            case "CAST" if self.file.dtype(self.call.outputs[0]) in ("float32", "float64"):
                require(not self.file.rounding(self.call.inputs[0]), "of quantised values")
                return self._first
            case "FULLY_CONNECTED" | "BATCH_MATMUL":
                return self._dense()
            case "CONV_2D" | "DEPTHWISE_CONV_2D":
                return self._convolution(self._first)
            case "BATCH_TO_SPACE_ND":
                return self._dilated_convolution()
            case "AVERAGE_POOL_2D" | "MAX_POOL_2D":
                window = self._window((options["filterHeight"], options["filterWidth"]))
                pool = operators.MaxPool if kind == "MAX_POOL_2D" else operators.AveragePool
                return self._first.then(*building.channels_last(2, pool(window, name=name)))
            case "CONCATENATION":
                require(self.nodes.keys() >= set(self.call.inputs), "with a constant")
                [axis] = self._axes(options["axis"])
                return building.concatenate(self._operands(), axis, name=name)
            case "PAD" | "MIRROR_PAD":
                mode = "constant" if kind == "PAD" else ("reflect", "symmetric")[options["mode"]]
                pads = self._constant(1)[-len(self._first.shape or ()) :].tolist()
                front = building.channels_to_front(self._first)
                padded = building.padded(front, [pads[-1], *pads[:-1]], mode, name=name)
                return building.channels_to_back(padded)
            case "SOFTMAX":
                scale = [] if options["beta"] == 1 else [operators.Scale(options["beta"])]
                return self._first.then(*scale, Activation("softmax"))
            case "LEAKY_RELU":
                return self._first.then(operators.LeakyRelu(options["alpha"]))
            case "PRELU":
                return building.prelu(self._first, self._constant(1), name=name)
            case "GELU":
                function = "gelu_tanh" if options.take("approximate", False) else "gelu"
                return self._first.then(Activation(function))
            case "ARG_MAX" | "ARG_MIN":
                require(self._axes(self._constant(1)) == [-1], "along another axis than the last")
                return self._first.then(operators.Pick(kind == "ARG_MIN"))
        raise NotUnderstood

    def _axes(self, stated: Any) -> list[int]:
        """Counted from the end, which is the same with and without the batch's axis."""
        rank = len(self.file.shapes[self.call.inputs[0]])
        axes = sorted({axis % rank - rank for axis in np.ravel(stated).tolist()})
        require(axes and -axes[0] <= len(self._first.shape or ()), "across the batch")
        return axes

    def _selection(self) -> Node:
        stored, given = self.file.shapes[self.call.inputs[0]], self._constant(1).tolist()
        index: tuple[Any, ...]
        match self.call.kind:
            case "TRANSPOSE":
                batch = len(stored) - len(self._first.shape or ())
                order = tuple(k - batch for k in np.mod(given, len(stored)).tolist() if k >= batch)
                return self._first.then(operators.Transpose(order))
            case "GATHER":
                self.options.expect("batchDims", 0)
                index = (*[slice(None)] * (self.options["axis"] % len(stored)), given)
            case "SLICE":
                spans = zip(given, self._constant(2).tolist(), strict=True)
                index = tuple(slice(at, None if size == -1 else at + size) for at, size in spans)
            case _:
                index = tuple(map(self._strided_index, range(len(given))))
        shape = self.file.sample_shape(self.call.outputs[0])
        return building.rearranged(
            self._first, lambda x: x.reshape(stored)[index].reshape(shape), name=self.name
        )

    def _strided_index(self, entry: int) -> Any:
        """As Python writes that entry between the brackets."""
        self.options.expect("offset", False)
        begin, end, stride = (int(self._constant(k)[entry]) for k in (1, 2, 3))
        masks = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        bits = {mask for mask in masks if self.options.take(f"{mask}Mask", 0) >> entry & 1}
        if bits & {"ellipsis", "newAxis"}:
            return ... if "ellipsis" in bits else None
        if "shrinkAxis" in bits:
            return 0 if "begin" in bits else begin
        return slice(None if "begin" in bits else begin, None if "end" in bits else end, stride)

    def _weights(self) -> tuple[Any, dict[str, Any], list[Operator]]:
        """The weights; the other arguments of a Dense or Convolution; and what comes before it."""
        file, (values, weights, bias) = self.file, [*self.call.inputs, -1][:3]
        numbers = file.constant(weights)
        require(numbers.dtype.kind == "f", "with integer weights and no scale")
        others: dict[str, Any] = {"name": file.name(weights), "dtype": file.dtype(weights)}
        if bias >= 0:
            others |= {"bias": file.constant(bias), "bias_name": file.name(bias)}
        # Integer weights on float inputs round those inputs, on a grid chosen for each sample.
        is_dynamic = file.is_quantised(weights) and not file.rounding(values)
        return numbers, others, [operators.Quantise()] if is_dynamic else []

    def _dense(self) -> Node:
        weights, others, rounding = self._weights()
        for option in ("weightsFormat", "adjX", "quantSpec"):
            self.options.expect(option, 0, None)
        require(weights.ndim == 2, "with several matrices")
        if self.call.kind == "BATCH_MATMUL" and not self.options.take("adjY", False):
            weights = weights.T
        # The operator cuts its input into rows of d numbers, whatever the shape.
        shape, d = self._first.shape or (), weights.shape[1]
        count = math.prod(shape) // d
        rows = shape if shape[-1:] == (d,) else (d,) if count == 1 else (count, d)
        return _shaped(self._first.then(*rounding), rows).then(operators.Dense(weights, **others))

    def _convolution(self, image: Node, window: Window | None = None) -> Node:
        weights, others, rounding = self._weights()
        # Stored as (outputs, height, width, inputs), or depthwise as (1, height, width, outputs).
        kernel = weights.transpose((0, 3, 1, 2) if self.call.kind == "CONV_2D" else (3, 0, 1, 2))
        window = window or self._window(kernel.shape[2:])
        groups = self.file.shapes[self.call.inputs[0]][-1] // kernel.shape[1]
        layer = operators.Convolution(kernel, window=window, groups=groups, **others)
        return image.then(*rounding, *building.channels_last(2, layer))

    def _window(self, size: Shape) -> Window:
        options = self.options
        dilations = (options.take("dilationHFactor", 1), options.take("dilationWFactor", 1))
        strides = (options["strideH"], options["strideW"])
        window = replace(Window.plain(size), strides=strides, dilations=dilations)
        is_same = self.file.word("Padding", options["padding"]) == "SAME"
        return window.same(self.file.shapes[self.call.inputs[0]][1:3]) if is_same else window

    def _dilated_convolution(self) -> Node:
        """The converter may write one as SPACE_TO_BATCH_ND, a convolution, BATCH_TO_SPACE_ND."""
        middle = self._earlier("CONV_2D", "DEPTHWISE_CONV_2D")
        first = middle._earlier("SPACE_TO_BATCH_ND")
        gaps, pads = first._constant(1).tolist(), first._constant(2) - self._constant(2)
        require(gaps == self._constant(1).tolist() and len(gaps) <= 2 and pads.min() >= 0)
        # A convolution along one axis is stored as one of height 1.
        missing, size = 2 - len(gaps), self.file.shapes[middle.call.inputs[1]][1:3]
        image = _shaped(first._first, (1,) * missing + (first._first.shape or ()))
        pairs = ((0, 0),) * missing + tuple(map(tuple, pads.tolist()))
        window = Window(size, (1, 1), pairs, (1,) * missing + tuple(gaps))
        with middle.options:
            require(middle._window(size) == Window.plain(size))
            return middle._convolution(image, window).then(*middle._fused())

    def _earlier(self, *kinds: str) -> "OperatorReader":
        """The operator that makes this one's input, reshapes aside. It must be of these kinds."""
        require(self.call.inputs[0] in self.file.makers)
        step = OperatorReader(self.file, self.file.makers[self.call.inputs[0]], self.nodes)
        require(step.call.kind in (*kinds, *_RESHAPES))
        return step if step.call.kind in kinds else step._earlier(*kinds)


def _shaped(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else node.then(Reshape(shape))
