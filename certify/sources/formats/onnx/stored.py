"""Opens an ONNX file, and gives its tensors and its nodes as they are stored."""

import gzip
from collections.abc import Callable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.sources.guards import extra, first_bytes, parsing
from certify.sources.models.folder import inside
from certify.sources.tensors import Tensor

_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}


class StoredModel:
    """`fetch` gets a file that lies beside the model."""

    def __init__(self, path: Path, fetch: Callable[[str], Path]) -> None:
        self.onnx, self.path, self._fetch = extra("onnx"), path, fetch
        compressed = path.suffix.lower() == ".gz"
        data = gzip.decompress(path.read_bytes()) if compressed else path.read_bytes()
        # As a runtime takes it. Only by its path does it find weights that are in other files.
        self.unchanged = data if compressed else str(path)
        self.proto = self.onnx.load_model_from_string(data)
        graph = self.proto.graph
        if not graph.output:
            raise ValueError("it has no outputs")
        imports = [
            *self.proto.opset_import,
            *(o for f in self.proto.functions for o in f.opset_import),
        ]
        self.versions = {o.domain.removesuffix("ai.onnx"): o.version for o in reversed(imports)}
        self._functions = {(f.domain, f.name, f.overload): f for f in self.proto.functions}
        self.calls = _in_order(graph.node)
        self.tensors = {str(t.name): self.tensor(str(t.name), t) for t in graph.initializer}
        self.tensors |= {t.values.name: self._sparse(t) for t in graph.sparse_initializer}
        self.inputs = {value.name: value for value in graph.input if value.name not in self.tensors}
        self.outputs = [value.name for value in graph.output]

    def written_out(self, call: Any) -> Iterator[Any]:
        """With the model's own functions inlined. onnx's inliner would lose their defaults."""
        function = self._functions.get((call.domain, call.op_type, call.overload))
        if function is None:
            yield call
            return
        given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        names = {
            v: f"{v}#{list(call.output)}" for inner in function.node for v in inner.output if v
        }
        names |= {own: v for own, v in zip(function.output, call.output, strict=False) if v}
        names |= dict(zip_longest(function.input, call.input, fillvalue=""))
        for inner in _in_order(function.node):
            ends = ([names.get(v, v) for v in values] for values in (inner.input, inner.output))
            copy = self.onnx.helper.make_node(
                inner.op_type, *ends, domain=inner.domain, overload=inner.overload
            )
            for attribute in inner.attribute:
                if not attribute.ref_attr_name or attribute.ref_attr_name in given:
                    copy.attribute.append(given.get(attribute.ref_attr_name, attribute))
                    copy.attribute[-1].name = attribute.name
            yield from self.written_out(copy)

    def external_files(self) -> set[str]:
        """Those that any tensor is kept in, whether or not it is needed for the head."""
        found, pending = set(), [self.proto]
        while pending:
            for field, value in pending.pop().ListFields():
                if field.name == "external_data":
                    found |= {inside(x.value, str(self.path)) for x in value if x.key == "location"}
                elif field.message_type:
                    pending += [value] if hasattr(value, "ListFields") else value
        return found

    def dtype(self, code: int) -> str:
        name = self.onnx.TensorProto.DataType.Name(code)
        return _DTYPES.get(name, name.lower())

    def tensor(self, name: str, proto: Any) -> Tensor:
        def read() -> NDArray[Any]:
            local, folder = type(proto)(), self.path.parent
            local.CopyFrom(proto)
            for entry in local.external_data:
                if entry.key == "location":
                    # onnx refuses links, which is what the Hugging Face cache is made of.
                    data = self._fetch(inside(entry.value, str(self.path)))
                    first_bytes(data)
                    entry.value, folder = data.resolve().name, data.resolve().parent
            with parsing(self.path, "ONNX"):
                return np.array(self.onnx.numpy_helper.to_array(local, str(folder)))

        return Tensor(name, tuple(proto.dims), self.dtype(proto.data_type), read)

    def _sparse(self, proto: Any) -> Tensor:
        """Its indices are either positions in the flattened tensor or rows of coordinates."""
        values, shape = self.tensor(proto.values.name, proto.values), tuple(proto.dims)

        def read() -> NDArray[Any]:
            numbers, at = values.read(), self.tensor("indices", proto.indices).read()
            with parsing(self.path, "ONNX"):
                dense = np.zeros(shape, numbers.dtype)
                dense.put(at if at.ndim == 1 else np.ravel_multi_index(at.T, shape), numbers)
            return dense

        return Tensor(values.name, shape, values.dtype, read)


def _in_order(calls: Sequence[Any]) -> list[Any]:
    """Each after those that it takes values from. A cycle raises, so every walk back ends."""
    makers = {value: k for k, call in enumerate(calls) for value in call.output if value}
    needs = {k: [makers[v] for v in call.input if v in makers] for k, call in enumerate(calls)}
    return [calls[k] for k in TopologicalSorter(needs).static_order()]
