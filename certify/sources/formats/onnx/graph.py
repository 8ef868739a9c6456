"""An ONNX graph: its nodes by the values that they make, and its constants."""

from collections.abc import Callable, Iterator, Sequence
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.sources.guards import extra, first_bytes, parsing
from certify.sources.models.folder import inside
from certify.sources.tensors import Tensor

Node = Any
# None stands for a length that is not fixed.
Dims = tuple[int | None, ...]

_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
# Every machine computes these alike, so constants may be folded through them.
_EXACT = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Sqrt", "Reciprocal", "DequantizeLinear"}
_EXACT |= {"Identity", "Cast", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand"}
_EXACT |= {"Concat", "Gather", "Slice", "Constant", "ConstantOfShape", "QuantizeLinear"}
# These are computed in float64 and rounded to float32, which hides how machines differ.
_INEXACT = {"Exp", "Log", "ReduceSum", "ReduceL2"}
# The first version of DequantizeLinear that reads every quantised type.
_DEQUANTISE_OPSET = 23


class Graph:
    def __init__(self, path: Path, fetch: Callable[[str], Path]) -> None:
        self.onnx, self._path, self._fetch = extra("onnx"), path, fetch
        # As stored. Rewriting changes `nodes` and `tensors` only.
        self.model = self.onnx.load(path, format="protobuf", load_external_data=False)
        if self.model.functions:
            self.model = import_module("onnx.inliner").inline_local_functions(self.model)
        graph = self.model.graph
        if not graph.output:
            raise ValueError("it has no outputs")
        standard = [o.version for o in self.model.opset_import if o.domain in ("", "ai.onnx")]
        self.opset = max(standard, default=13)
        stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                stored[node.output[0]] = node.attribute[0].t
        self.tensors = {str(k): self._tensor(str(k), proto) for k, proto in stored.items()}
        self.inputs = {value.name: value for value in graph.input if value.name not in stored}
        self.outputs = [value.name for value in graph.output]
        self.stored_nodes = _in_order(graph.node)
        self._stored_names = {*self.inputs, *(name for node in graph.node for name in node.output)}
        self.nodes: list[Node] = []
        # Filled in by `infer_shapes`.
        self.dims: dict[str, Dims] = {}
        self.types: dict[str, int] = {}
        self.dequantised: set[str] = set()
        self._makers: dict[str, Node] = {}
        self._constants = set(self.tensors)

    def add(self, node: Node) -> None:
        """Nodes come in the order of computing."""
        if node.op_type == "Constant" and node.output[0] in self.tensors:
            return
        self._makers |= dict.fromkeys(filter(None, node.output), node)
        self.nodes.append(node)
        if operator(node) in _EXACT | _INEXACT and not self.variables(node):
            self._constants.update(node.output)

    def emit(self, op: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> str:
        """Adds a plain node, and gives the name of its value."""
        output = output or f"{op}#{len(self.nodes)}"
        self.add(self.onnx.helper.make_node(op, inputs, [output], **attributes))
        return output

    def store(self, name: str, values: NDArray[Any]) -> str:
        """Adds a constant, under `name` if that is free."""
        taken = name in self.tensors or name in self._stored_names
        name = f"{name}#{len(self.tensors)}" if taken else name
        self.tensors[name] = Tensor(name, values.shape, values.dtype.name, values.copy)
        self._constants.add(name)
        return name

    def store_dequantised(self, tensor: Tensor) -> str:
        """Adds a constant that is computed from quantised ones when it is read."""
        name = f"dequantised#{len(self.tensors)}"
        self.tensors[name] = tensor
        self._constants.add(name)
        self.dequantised.add(name)
        return name

    def maker(self, value: str, *operators: str) -> Node:
        """The node that computes `value`, if it is one of `operators` or none are named."""
        node = self._makers.get(value)
        return node if node is None or not operators or operator(node) in operators else None

    def variables(self, node: Node) -> list[str]:
        """The node's inputs that are not constant."""
        return [value for value in node.input if value and value not in self._constants]

    def ancestors(self, value: str) -> Iterator[str]:
        waiting, seen = [value], {value}
        while waiting:
            yield (value := waiting.pop())
            fresh = set(getattr(self.maker(value), "input", ())) - seen
            waiting += sorted(fresh)
            seen |= fresh

    def attribute(self, node: Node, name: str, default: Any = None) -> Any:
        return self.attributes(node).get(name, default)

    def attributes(self, node: Node) -> dict[str, Any]:
        return {a.name: self.onnx.helper.get_attribute_value(a) for a in node.attribute}

    def operand(self, node: Node, position: int, attribute: str = "", default: Any = None) -> Any:
        """A constant input, which older versions of the operator have as `attribute`."""
        if position < len(node.input) and node.input[position]:
            return self.array(node.input[position])
        value = self.attribute(node, attribute, default)
        return None if value is None else np.array(value)

    def array(self, value: str) -> Any:
        """The numbers of a constant, or None if `value` is not one."""
        if value in self.tensors:
            return self.tensors[value].read()
        if value not in self._constants:
            return None
        node = self._makers[value]
        inputs = {name: self.array(name) for name in node.input if name}
        return None if any(x is None for x in inputs.values()) else self.evaluate(node, inputs)

    def evaluate(self, node: Node, inputs: dict[str, Any]) -> Any:
        """What a node makes of constants, or None unless all machines would agree."""
        op = operator(node)
        if op in _INEXACT and inputs[node.input[0]].dtype == np.float32:
            inputs = inputs | {node.input[0]: inputs[node.input[0]].astype(np.float64)}
        elif op not in _EXACT:
            return None
        version = _DEQUANTISE_OPSET if op.endswith("izeLinear") else self.opset
        helper = self.onnx.helper
        ends = ([*map(helper.make_empty_tensor_value_info, x)] for x in (inputs, node.output))
        # Given a bare node, the evaluator would take the operator's latest version.
        alone = helper.make_graph([node], "constant", *ends)
        try:
            evaluator = import_module("onnx.reference").ReferenceEvaluator(alone, {"": version})
            result = np.asarray(evaluator.run(None, inputs)[0])
        except (TypeError, RuntimeError):  # it lacks some types and versions
            return None
        return result.astype(np.float32) if op in _INEXACT else result

    def stored(self, value: str) -> Tensor | None:
        """The largest stored tensor behind a constant, which lends it a name and a type."""
        tensors = [self.tensors[name] for name in self.ancestors(value) if name in self.tensors]
        return max(tensors, key=lambda tensor: np.prod(tensor.shape), default=None)

    def dtype(self, code: int) -> str:
        name = self.onnx.TensorProto.DataType.Name(code)
        return _DTYPES.get(name, name.lower())

    def _tensor(self, name: str, proto: Any) -> Tensor:
        def read() -> NDArray[Any]:
            local, folder = type(proto)(), self._path.parent
            local.CopyFrom(proto)
            for entry in local.external_data:
                if entry.key == "location":
                    # onnx refuses links, which is what the Hugging Face cache is made of.
                    data = self._fetch(inside(entry.value, str(self._path)))
                    first_bytes(data)
                    entry.value, folder = data.resolve().name, data.resolve().parent
            with parsing(self._path, "ONNX"):
                return np.array(self.onnx.numpy_helper.to_array(local, str(folder)))

        return Tensor(name, tuple(proto.dims), self.dtype(proto.data_type), read)


def _in_order(nodes: Sequence[Node]) -> list[Node]:
    """Each after those that it takes values from. A cycle raises, so every walk back ends."""
    makers = {value: k for k, node in enumerate(nodes) for value in node.output if value}
    needs = {k: [makers[v] for v in node.input if v in makers] for k, node in enumerate(nodes)}
    return [nodes[k] for k in TopologicalSorter(needs).static_order()]


def operator(node: Node) -> str:
    """With its domain in front, unless it is a standard one."""
    return node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def names(values: Any) -> list[str]:
    """Class labels as text."""
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(values).tolist()]
