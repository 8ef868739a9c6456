"""An ONNX graph, to be walked backwards from its outputs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.sources.guards import extra, first_bytes, parsing
from certify.sources.models.folder import inside
from certify.sources.tensors import Tensor

_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


class Graph:
    def __init__(self, path: Path, fetch: Callable[[str], Path]) -> None:
        self._onnx, self._path, self._fetch = extra("onnx"), path, fetch
        with parsing(path, "ONNX"):
            graph = self._onnx.load(path, format="protobuf", load_external_data=False).graph
            if not graph.output:
                raise ValueError("it has no outputs")
        self.outputs = {out.name: len(out.type.tensor_type.shape.dim) for out in graph.output}
        self._makers = {name: node for node in graph.node for name in node.output if name}
        stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                stored[node.output[0]] = node.attribute[0].t
        self.tensors = {str(k): self._tensor(str(k), proto) for k, proto in stored.items()}

    def maker(self, value: str) -> Any:
        """The node that computes `value`, or None unless it is a standard operator."""
        node = self._makers.get(value)
        return node if node is not None and node.domain in _STANDARD_DOMAINS else None

    def skip(self, value: str, passes: Callable[[Any], bool]) -> Any:
        """The first node, going back from `value` by first inputs, that `passes` does not pass."""
        node = self.maker(value)
        for _ in self._makers:  # a damaged graph may have a cycle
            if node is None or not passes(node):
                return node
            node = self.maker(node.input[0])
        return None

    def attribute(self, node: Any, name: str, default: Any = None) -> Any:
        values = (
            self._onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name
        )
        return next(values, default)

    def casts_to(self, node: Any) -> str | None:
        return self._dtype(self.attribute(node, "to")) if node.op_type == "Cast" else None

    def constant(self, value: str) -> Tensor | None:
        """The stored tensor behind `value`, as the graph presents it."""
        if value in self.tensors:
            return self.tensors[value]
        node = self.maker(value)
        if node is None or node.op_type not in (
            "Identity",
            "Cast",
            "Transpose",
            "DequantizeLinear",
        ):
            return None
        tensor = self.constant(node.input[0])
        if tensor is None or node.op_type == "Identity":
            return tensor
        if node.op_type == "Transpose":
            if len(tensor.shape) != 2 or self.attribute(node, "perm", [1, 0]) != [1, 0]:
                return None
            return replace(tensor, shape=tensor.shape[::-1], read=lambda: tensor.read().T)
        if node.op_type == "DequantizeLinear":
            return replace(tensor, dtype=f"{tensor.dtype} with a scale")
        widens = self.casts_to(node) in (tensor.dtype, "float64") or (
            self.casts_to(node) == "float32" and tensor.dtype != "float64"
        )
        return tensor if widens else None

    def _dtype(self, code: int) -> str:
        name = self._onnx.TensorProto.DataType.Name(code)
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
                return np.array(self._onnx.numpy_helper.to_array(local, str(folder)))

        return Tensor(name, tuple(proto.dims), self._dtype(proto.data_type), read)
