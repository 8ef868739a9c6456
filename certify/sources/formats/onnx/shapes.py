"""The shapes of a graph's values, for a batch of one unless the graph fixes another size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from certify.sources.formats.onnx.graph import Dims, Graph, Node, operator

# Larger constants are never shapes or axes, so inference needs only their dimensions.
_LARGEST_SHAPE = 16
# Each round works out the targets of further Reshape nodes.
_ROUNDS = 4
_KEEP_RANK = ("Add", "Mul", "Div", "Cast", "Identity", "Sigmoid", "Softmax", "LogSoftmax")
_KEEP_SHAPE = (
    *("Binarizer", "RMSNormalization", "SimplifiedLayerNormalization"),
    *(f"com.microsoft.{op}" for op in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")),
)


def infer_shapes(graph: Graph, nodes: Sequence[Node]) -> None:
    """Fills in `graph.dims` and `graph.types`."""
    targets: dict[str, Any] = {}
    for _ in range(_ROUNDS):
        _infer(graph, nodes, targets)
        unknown = {
            node.input[1]
            for node in graph.nodes
            if operator(node) == "Reshape" and None in graph.dims.get(node.output[0], (None,))
        }
        found = {name: _from_shapes(graph, name) for name in unknown - {*targets, *graph.tensors}}
        found = {name: target for name, target in found.items() if target is not None}
        if not found:
            return
        targets |= found


def _infer(graph: Graph, nodes: Sequence[Node], targets: dict[str, Any]) -> None:
    onnx, stored = graph.onnx, graph.model.graph
    inputs, constants = [], dict(targets)
    for value in graph.inputs.values():
        inputs.append(type(value)())
        inputs[-1].CopyFrom(value)
        dims = inputs[-1].type.tensor_type.shape.dim
        if len(dims) > 1 and dims[0].dim_value <= 0:
            dims[0].dim_value = 1
    codes = {graph.dtype(code): code for code in onnx.TensorProto.DataType.values()}
    codes["object"] = codes["string"]
    for name, tensor in graph.tensors.items():
        if tensor.dtype == "int64" and math.prod(tensor.shape) <= _LARGEST_SHAPE:
            constants[name] = tensor.read()
        else:
            inputs.append(
                onnx.helper.make_tensor_value_info(name, codes[tensor.dtype], tensor.shape)
            )
    given = targets.keys() | graph.tensors.keys()
    bare = onnx.helper.make_graph(
        [_with_inference(graph, node) for node in nodes if node.output[0] not in given],
        "shapes",
        inputs,
        [],
        [onnx.numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    versions = {o.domain: o.version for o in graph.model.opset_import} | {"": graph.opset}
    imports = [onnx.helper.make_opsetid(*pair) for pair in versions.items()]
    model = onnx.helper.make_model(bare, opset_imports=imports)
    found = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    # What the file declares may be for another batch, so only ranks and last lengths are used.
    declared = {
        name: (*[None] * (len(dims) - 1), dims[-1])
        for name, dims in _dims([*stored.value_info, *stored.output]).items()
        if dims
    }
    values = [*found.input, *found.value_info]
    graph.dims = declared | _dims(values)
    _carry_ranks(graph, nodes)
    graph.types = {v.name: v.type.tensor_type.elem_type for v in [*stored.value_info, *values]}


def _carry_ranks(graph: Graph, nodes: Sequence[Node]) -> None:
    """Even where onnx knows nothing about its input, a Gemm gives a matrix."""
    for node in nodes:
        if operator(node) == "Gemm":
            graph.dims.setdefault(node.output[0], (None, None))
        elif operator(node) in _KEEP_RANK and all(name in graph.dims for name in node.input):
            rank = max(len(graph.dims[name]) for name in node.input)
            graph.dims.setdefault(node.output[0], (None,) * rank)


def _with_inference(graph: Graph, node: Node) -> Node:
    """onnx infers no shapes for some operators, so those get a stand-in."""
    make, ends = graph.onnx.helper.make_node, (node.input[:1], node.output[:1])
    if operator(node) in ("Scaler", "Normalizer"):
        return make("Cast", *ends, to=graph.onnx.TensorProto.FLOAT)
    if operator(node) == "com.microsoft.FusedMatMul":
        options = graph.attributes(node)
        a, b = "ji" if options.get("transA") else "ij", "kj" if options.get("transB") else "jk"
        if not (options.get("transBatchA") or options.get("transBatchB")):
            return make("Einsum", node.input, node.output, equation=f"...{a},...{b}->...ik")
    return make("Identity", *ends) if operator(node) in _KEEP_SHAPE else node


def _dims(values: list[Any]) -> dict[str, Dims]:
    return {
        value.name: tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
        for value in values
        if (tensor := value.type.tensor_type).HasField("shape")
    }


def _from_shapes(graph: Graph, value: str, depth: int = 12) -> Any:
    """A value that is computed from constants and known shapes, as in `x.view(len(x), -1)`."""
    node = graph.maker(value)
    if node is None or not depth:
        return graph.array(value)
    if operator(node) == "Shape":
        dims = graph.dims.get(node.input[0], (None,))
        dims = dims[graph.attribute(node, "start") : graph.attribute(node, "end")]
        return None if None in dims or not dims else np.array(dims, np.int64)
    inputs = {}
    for name in filter(None, node.input):
        small = name not in graph.tensors or math.prod(graph.tensors[name].shape) <= _LARGEST_SHAPE
        inputs[name] = _from_shapes(graph, name, depth - 1) if small else None
        if inputs[name] is None:
            return None
    return graph.evaluate(node, inputs)
