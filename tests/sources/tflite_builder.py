"""Writes small TFLite files without TensorFlow: in floats, with int8 weights, or wholly in int8.

model = Builder((4,))
hidden = model.add("FULLY_CONNECTED", model.input, weights, bias, fusedActivationFunction="RELU")
model.add("SOFTMAX", hidden, beta=1.0)
content = model.quantised(samples).content()
"""

import copy
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

# The axis of the weights along which the outputs lie.
WEIGHTED = {"FULLY_CONNECTED": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 3}
# The kernels of these need one grid for their inputs and their output.
SAME_GRID = [
    "AVERAGE_POOL_2D",
    "MAX_POOL_2D",
    "REDUCE_MAX",
    "RESHAPE",
    "TRANSPOSE",
    "PAD",
    "MIRROR_PAD",
    "SLICE",
    "STRIDED_SLICE",
    "GATHER",
    "CONCATENATION",
    "MAXIMUM",
    "MINIMUM",
]
FIXED_GRIDS = {
    "SOFTMAX": (1 / 256, -128),
    "LOGISTIC": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}
# LiteRT's optimised ADD wraps round where a sum lies tens of thousands of steps below its grid.
_LEAST_RANGE = 0.5
_OPTIONS = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "L2_NORMALIZATION": "L2Norm",
    "MEAN": "Reducer",
    "SUM": "Reducer",
    "REDUCE_MAX": "Reducer",
}
_ENUMERATIONS = {
    "fusedActivationFunction": schema.ActivationFunctionType,
    "padding": schema.Padding,
    "mode": schema.MirrorPadMode,
    "outputType": schema.TensorType,
}


@dataclass
class Tensor:
    shape: tuple
    dtype: str = "float32"
    values: np.ndarray | None = None
    # The scales, the zero point, and the axis along which the scales vary.
    grid: tuple | None = None

    def real(self, stored):
        if self.grid is None:
            return stored
        scales, zero, axis = self.grid
        return (stored.astype(float) - zero) * _along(scales, axis, stored.ndim)

    def stored(self, real):
        if self.grid is None:
            return real.astype(self.dtype)
        scales, zero, axis = self.grid
        steps, limits = np.round(real / _along(scales, axis, real.ndim)), np.iinfo(self.dtype)
        return np.clip(steps + zero, limits.min, limits.max).astype(self.dtype)

    def quantise(self, scales, zero=0, axis=0, dtype="int8"):
        self.dtype, self.grid = dtype, (np.ravel(scales).astype(np.float32), int(zero), axis)
        if self.values is not None:
            self.values = self.stored(self.values)


def _along(scales, axis, rank):
    return scales.astype(float).reshape([-1 if k == axis else 1 for k in range(rank)])


class Builder:
    """Tensors are known by their positions. The last operator gives the output."""

    input = 0

    def __init__(self, sample_shape):
        self.tensors, self.operators = [Tensor((1, *sample_shape))], []

    @property
    def output(self):
        return self.operators[-1][2]

    def shape(self, tensor):
        return self.tensors[tensor].shape

    def add(self, kind, *inputs, **options):
        """Inputs are tensors, or constants as arrays or lists. LiteRT works out the shape."""
        positions = [one if isinstance(one, int) else self._constant(one) for one in inputs]
        self.tensors.append(Tensor((), options.get("outputType", "float32").lower()))
        self.operators.append((kind, positions, len(self.tensors) - 1, options))
        self.tensors[-1].shape = self.run(np.zeros((1, *self.shape(self.input)[1:])))[-1].shape[1:]
        return self.output

    def _constant(self, values):
        values = np.asarray(values)
        values = values.astype("float32" if values.dtype.kind == "f" else "int32")
        self.tensors.append(Tensor(values.shape, values.dtype.name, values))
        return len(self.tensors) - 1

    def run(self, samples):
        """For each tensor, the real numbers that LiteRT gives it for each sample."""
        interpreter = Interpreter(
            model_content=self.content(),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        runs = []
        for sample in samples:
            interpreter.set_tensor(self.input, self.tensors[self.input].stored(sample[None]))
            interpreter.invoke()
            runs.append([t.real(interpreter.get_tensor(k)) for k, t in enumerate(self.tensors)])
        return [np.array(values) for values in zip(*runs, strict=True)]

    def with_int8_weights(self, per_channel=True):
        """A copy whose activations stay floats, which LiteRT rounds as it runs."""
        model = copy.deepcopy(self)
        for kind, inputs, _, _ in model.operators:
            if kind in WEIGHTED:
                weights, axis = model.tensors[inputs[1]], WEIGHTED[kind]
                sizes = np.abs(np.moveaxis(weights.values, axis, 0))
                largest = sizes.reshape(len(sizes), -1).max(axis=1)
                # LiteRT needs a scale for each channel where there are groups.
                grouped = weights.shape[-1] != self.shape(inputs[0])[-1]
                by_channel = per_channel or grouped or kind == "DEPTHWISE_CONV_2D"
                weights.quantise((largest if by_channel else largest.max()) / 127, axis=axis)
        return model

    def quantised(self, samples, per_channel=True):
        """A copy in int8, with the ranges that the samples reach."""
        model, values = self.with_int8_weights(per_channel), self.run(samples)
        biases = {
            inputs[2]: inputs for kind, inputs, _, _ in self.operators if _biased(kind, inputs)
        }
        fixed = {
            out: FIXED_GRIDS[kind] for kind, _, out, _ in self.operators if kind in FIXED_GRIDS
        }
        for k, group in enumerate(self._grid_groups()):
            if model.tensors[k].dtype == "float32" and k not in biases:
                grid = next((fixed[one] for one in group if one in fixed), None)
                model.tensors[k].quantise(*grid or _covering([values[one] for one in group]))
        for bias, (source, weights, _) in biases.items():
            scales = model.tensors[source].grid[0] * model.tensors[weights].grid[0]
            model.tensors[bias].quantise(scales, dtype="int32")
        return model

    def unrounded(self):
        """A float model with this one's real weights, which clips where this one would round."""
        twin = Builder(self.shape(self.input)[1:])
        moved = {-1: -1}

        def clipped(tensor, position):
            if self.tensors[tensor].grid is None:
                return position
            lower, upper = self.tensors[tensor].real(np.array([[-128], [127]]))
            return twin.add("MINIMUM", twin.add("MAXIMUM", position, lower), upper)

        moved[self.input] = clipped(self.input, twin.input)
        for kind, inputs, output, options in self.operators:
            given = [moved[k] if k in moved else _real_values(self.tensors[k]) for k in inputs]
            moved[output] = clipped(output, twin.add(kind, *given, **options))
        return twin

    def _grid_groups(self):
        groups = [{k} for k in range(len(self.tensors))]
        for kind, inputs, output, _ in self.operators:
            if kind in SAME_GRID:
                floats = [k for k in (*inputs, output) if self.tensors[k].dtype == "float32"]
                group = set().union(*(groups[k] for k in floats))
                groups = [group if k in group else old for k, old in enumerate(groups)]
        return groups

    def content(self, outputs=None):
        model, graph = schema.ModelT(), schema.SubGraphT()
        model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
        graph.tensors = [_tensor(one, f"t{k}", model) for k, one in enumerate(self.tensors)]
        model.operatorCodes = []
        graph.operators = [_operator(*one, model) for one in self.operators]
        graph.inputs, graph.outputs = [self.input], outputs or [self.output]
        writer = flatbuffers.Builder()
        writer.Finish(model.Pack(writer), b"TFL3")
        return bytes(writer.Output())


def _real_values(tensor):
    return tensor.real(tensor.values)


def _biased(kind, inputs):
    return kind in WEIGHTED and len(inputs) == 3 and inputs[2] >= 0


def _covering(arrays):
    """The scale and zero point of an int8 grid that holds 0 and all of these."""
    lower, upper = min(0, *map(np.min, arrays)), max(_LEAST_RANGE, *map(np.max, arrays))
    scale = (upper - lower) / 255
    return scale, -128 - round(lower / scale)


def _tensor(tensor, name, model):
    stored = schema.TensorT()
    stored.name, stored.shape = name, list(tensor.shape)
    stored.type = getattr(schema.TensorType, tensor.dtype.upper())
    if tensor.values is not None:
        stored.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(tensor.values.tobytes(), np.uint8)
    if tensor.grid is not None:
        grid = stored.quantization = schema.QuantizationParametersT()
        grid.scale, zero, grid.quantizedDimension = tensor.grid
        grid.zeroPoint = [zero] * len(grid.scale)
    return stored


def _operator(kind, inputs, output, options, model):
    code, stored = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = getattr(schema.BuiltinOperator, kind)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    stored.opcodeIndex, stored.inputs, stored.outputs = len(model.operatorCodes), inputs, [output]
    model.operatorCodes.append(code)
    if options:
        table = _OPTIONS.get(kind, kind.title().replace("_", "")) + "Options"
        stored.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        stored.builtinOptions = getattr(schema, f"{table}T")()
        for key, value in options.items():
            value = getattr(_ENUMERATIONS[key], value) if key in _ENUMERATIONS else value
            setattr(stored.builtinOptions, key, value)
    return stored
