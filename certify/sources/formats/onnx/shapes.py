"""The shapes of a program's values, for a batch of one unless the model fixes another size."""

import copy
import math
from typing import Any

from certify.sources.formats.onnx.program import MOVERS, Call, Dims, Program, operator

# Larger constants are never shapes or axes, so inference needs only their dimensions.
_LARGEST_SHAPE = 16
# Each round works out the targets of further reshapes, and the ends of further slices.
_ROUNDS = 4
# In ceil mode, runtimes drop a window that starts in the padding. Older versions' shapes keep it.
# They also lack Einsum, which a rewrite may add.
_INFERRED_AS_LATEST = ("MaxPool", "AveragePool", "Einsum")
_LATEST, _OWN = 22, "certify.inference"
_KEEP_RANK = ("Add", "Mul", "Div", "Cast", "Identity", "Sigmoid", "Softmax", "LogSoftmax")
_KEEP_SHAPE = (
    *("Binarizer", "RMSNormalization", "SimplifiedLayerNormalization"),
    *(f"com.microsoft.{op}" for op in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")),
)


def infer_shapes(program: Program) -> None:
    """Fills in `program.dims`, `program.types` and `program.batch`."""
    targets: dict[str, Any] = {}
    for _ in range(_ROUNDS):
        _infer(program, targets)
        unknown = {
            name
            for call in program.calls
            if operator(call) in MOVERS and None in program.dims.get(call.output[0], (None,))
            for name in filter(None, call.input[1:])
        }
        found = {name: program.array(name) for name in unknown - {*targets, *program.tensors}}
        found = {name: target for name, target in found.items() if target is not None}
        if not found:
            break
        targets |= found
    program.batch = _batch(program)


def _holds_columns(program: Program, name: str) -> bool:
    """Whether weights multiply the input from the left, so that its first axis is no batch."""
    products = (call for call in program.calls if operator(call) in ("Gemm", "MatMul"))
    return any(x.input[1] == name and not program.attributes(x).get("transB") for x in products)


def _batch(program: Program) -> int:
    """The length of the input's first axis, if that can be a batch."""
    first = next(iter(program.stored.inputs), "")
    length, *rest = program.dims.get(first) or (None,)
    if not (length and rest) or _holds_columns(program, first):
        return 1
    ends = [(program.dims.get(name) or (None,))[0] or length for name in program.stored.outputs]
    return length if any(end % length == 0 for end in ends) else 1


def _infer(program: Program, targets: dict[str, Any]) -> None:
    onnx, helper, stored = program.onnx, program.onnx.helper, program.stored.proto.graph
    inputs, constants = [], dict(targets)
    for name, value in program.stored.inputs.items():
        inputs.append(copy.copy(value))
        dims = inputs[-1].type.tensor_type.shape.dim
        axis = -1 if _holds_columns(program, name) else 0
        if len(dims) > 1 and dims[axis].dim_value <= 0:
            dims[axis].dim_value = 1
    codes = {program.stored.dtype(code): code for code in onnx.TensorProto.DataType.values()}
    codes["object"] = codes["string"]
    for name, tensor in program.tensors.items():
        if tensor.dtype == "int64" and math.prod(tensor.shape) <= _LARGEST_SHAPE:
            constants[name] = tensor.read()
        else:
            inputs.append(helper.make_tensor_value_info(name, codes[tensor.dtype], tensor.shape))
    functions: list[Any] = []
    calls = [
        _with_inference(program, x, functions) for x in program.calls if x.output[0] not in targets
    ]
    bare = helper.make_graph(
        calls,
        "shapes",
        inputs,
        [],
        [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    versions = program.stored.versions | {"": program.opset, _OWN: 1}
    imports = [helper.make_opsetid(*pair) for pair in versions.items()]
    model = helper.make_model(bare, opset_imports=imports, functions=functions)
    found = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    # What the file declares may be for another batch, so only ranks and last lengths are used.
    declared = {
        name: (*[None] * (len(dims) - 1), dims[-1])
        for name, dims in _dims([*stored.value_info, *stored.output]).items()
        if dims
    }
    values = [*found.input, *found.value_info]
    program.dims = declared | _dims(values)
    _carry_ranks(program)
    program.types = {v.name: v.type.tensor_type.elem_type for v in [*stored.value_info, *values]}


def _carry_ranks(program: Program) -> None:
    """Even where onnx knows nothing about its input, a Gemm gives a matrix."""
    for call in program.calls:
        if operator(call) == "Gemm":
            program.dims.setdefault(call.output[0], (None, None))
        elif operator(call) in _KEEP_RANK and all(name in program.dims for name in call.input):
            rank = max(len(program.dims[name]) for name in call.input)
            program.dims.setdefault(call.output[0], (None,) * rank)


def _with_inference(program: Program, call: Call, functions: list[Any]) -> Call:
    """onnx infers no shapes for some operators, or wrong ones, so those get a stand-in."""
    helper, ends = program.onnx.helper, (call.input[:1], call.output[:1])
    if operator(call) in _INFERRED_AS_LATEST:
        name, version = f"f{len(functions)}", [helper.make_opsetid("", _LATEST)]
        inputs = list(dict.fromkeys(call.input))
        functions.append(helper.make_function(_OWN, name, inputs, call.output, [call], version))
        return helper.make_node(name, inputs, call.output, domain=_OWN)
    if operator(call) in ("Scaler", "Normalizer"):
        return helper.make_node("Cast", *ends, to=program.onnx.TensorProto.FLOAT)
    return helper.make_node("Identity", *ends) if operator(call) in _KEEP_SHAPE else call


def _dims(values: list[Any]) -> dict[str, Dims]:
    return {
        value.name: tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
        for value in values
        if (tensor := value.type.tensor_type).HasField("shape")
    }
