"""The tensors and operators of a TFLite file, and what LiteRT makes of them."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import require
from certify.model.operators import Opaque, Operator, Quantise, Shape
from certify.model.runtime import as_integers
from certify.sources.guards import extra

_MAGIC = b"TFL3"
_NUMBERS = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64")


@dataclass(frozen=True)
class Instruction:
    kind: str
    # Positions in the list of tensors. An optional input that is left out is -1.
    inputs: list[int]
    outputs: list[int]
    options: dict[str, Any]


class Subgraph:
    """The model's main subgraph."""

    def __init__(self, path: Path) -> None:
        self._schema = extra("tflite", "ai_edge_litert.schema_py_generated")
        self.content = path.read_bytes()
        if self.content[4:8] != _MAGIC:
            raise ValueError("it lacks the format's mark")
        self._model = self._schema.ModelT.InitFromPackedBuf(self.content, 0)
        if len(self._model.signatureDefs or ()) > 1:
            raise InputError(f"{path} holds several signatures: convert the one that classifies")
        main = self._model.subgraphs[0]
        self._tensors = main.tensors
        self.inputs, self.outputs = _integers(main.inputs), _integers(main.outputs)
        self.calls = [self._call(stored) for stored in main.operators or ()]
        self.makers = {tensor: call for call in self.calls for tensor in call.outputs}
        # The file's shapes can be placeholders. A run gives the true ones.
        self.shapes = {k: tuple(_integers(one.shape)) for k, one in enumerate(self._tensors)}

    def _call(self, stored: Any) -> Instruction:
        code = self._model.operatorCodes[stored.opcodeIndex]
        kind = self.word("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))
        if kind == "CUSTOM":
            kind = f"the custom operator {(code.customCode or b'').decode(errors='replace')}"
        options = vars(stored.builtinOptions) if stored.builtinOptions else {}
        return Instruction(kind, _integers(stored.inputs), _integers(stored.outputs), options)

    def word(self, enumeration: str, number: int) -> str:
        members = vars(getattr(self._schema, enumeration))
        return next((name for name in members if members[name] == number), f"number {number}")

    def name(self, tensor: int) -> str:
        """The converter joins the names of all that it fused; the first will do."""
        stored = self._tensors[self._source(tensor)].name or b""
        return stored.decode(errors="replace").split(";")[0] or f"tensor {tensor}"

    def dtype(self, tensor: int) -> str:
        """As stored, before any operator that only widens it."""
        return self.word("TensorType", self._tensors[self._source(tensor)].type).lower()

    def sample_shape(self, tensor: int) -> Shape:
        """A tensor holds one sample, under a batch axis of length 1 or under none."""
        shape = self.shapes[tensor]
        return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape

    def varies(self, tensor: int) -> bool:
        """Whether a size other than the batch's is left open."""
        return -1 in _integers(self._tensors[tensor].shapeSignature)[1:]

    def _source(self, tensor: int) -> int:
        maker = self.makers.get(tensor)
        widens = maker is not None and maker.kind in ("DEQUANTIZE", "CAST")
        return maker.inputs[0] if maker and widens and self._bytes(maker.inputs[0]) else tensor

    def _bytes(self, tensor: int) -> memoryview:
        buffer = self._model.buffers[self._tensors[tensor].buffer]
        # Large models keep their data after the flatbuffer. An offset of 1 is a placeholder.
        if getattr(buffer, "offset", 0) > 1:
            return memoryview(self.content)[buffer.offset : buffer.offset + buffer.size]
        return memoryview(b"" if buffer.data is None else buffer.data)

    def constant(self, tensor: int) -> NDArray[Any]:
        """The real numbers that it stands for."""
        tensor = self._source(tensor)
        stored, dtype = self._tensors[tensor], self.dtype(tensor)
        require(self._bytes(tensor) and not stored.isVariable, "with weights that are computed")
        require(stored.sparsity is None, "with sparse weights")
        require(dtype in _NUMBERS, f"with {dtype} weights")
        require(not getattr(stored.quantization, "detailsType", 0), "with blockwise quantisation")
        values = np.frombuffer(self._bytes(tensor), np.dtype(dtype).newbyteorder("<"))
        return self.real(tensor, values.reshape(_integers(stored.shape)))

    def _grid(self, tensor: int) -> tuple[Floats, Floats] | None:
        """The scale and the zero point, which broadcast against the tensor."""
        stored = self._tensors[tensor]
        grid = stored.quantization
        is_integer = "INT" in self.word("TensorType", stored.type)
        if not is_integer or grid is None or grid.scale is None or not len(grid.scale):
            return None
        shape = [1] * len(_integers(stored.shape))
        if len(grid.scale) > 1:
            # Old converters give a bias the axis of its weights.
            shape[grid.quantizedDimension if len(shape) > 1 else 0] = -1
        zero = np.zeros(1) if grid.zeroPoint is None else grid.zeroPoint
        return np.reshape(grid.scale, shape).astype(float), np.reshape(zero, shape).astype(float)

    def is_quantised(self, tensor: int) -> bool:
        return self._grid(self._source(tensor)) is not None

    def real(self, tensor: int, stored: NDArray[Any]) -> NDArray[Any]:
        grid = self._grid(tensor)
        return stored if grid is None else (stored - grid[1]) * grid[0]

    def stored(self, tensor: int, values: Floats) -> NDArray[Any]:
        """The nearest values that an input can hold."""
        dtype, grid = np.dtype(self.dtype(tensor)), self._grid(tensor)
        if dtype.kind == "f":
            return values.astype(dtype)
        steps = as_integers(values) if grid is None else np.round(values / grid[0]) + grid[1]
        return np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    def rounding(self, tensor: int) -> list[Operator]:
        """What storing a value in this tensor does to it: nothing, if it holds floats."""
        grid = self._grid(tensor)
        if grid is None:
            return []
        if grid[0].size > 1 or self.dtype(tensor) not in _NUMBERS:
            return [Opaque("an unusual quantisation", self.sample_shape(tensor), weighted=False)]
        limits = np.iinfo(self.dtype(tensor))
        lower, upper = (((end - grid[1]) * grid[0]).item() for end in (limits.min, limits.max))
        return [Quantise(lower, upper, grid[0].item())]


class Interpreter:
    """LiteRT on the file as it is, with every tensor of a run kept."""

    def __init__(self, file: Subgraph) -> None:
        litert = extra("tflite", "ai_edge_litert.interpreter")
        self._file = file
        with _without_logs():
            self._litert = litert.Interpreter(
                model_content=file.content,
                experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                experimental_preserve_all_tensors=True,
            )
            self._litert.allocate_tensors()

    def shapes(self) -> dict[int, Shape]:
        self.values(np.zeros((1, 1)), [])
        details = self._litert.get_tensor_details()
        return {one["index"]: tuple(_integers(one["shape"])) for one in details}

    def values(self, batch: Floats, tensors: list[int]) -> list[Floats]:
        """For each of these tensors, the batch of real numbers that it holds."""
        file = self._file
        # Each input gets each sample, repeated or cut to its size.
        inputs = {file.name(x): [np.resize(y, file.shapes[x]) for y in batch] for x in file.inputs}
        return self.named_values(inputs, tensors)

    def named_values(self, inputs: Mapping[str, Any], tensors: list[int]) -> list[Floats]:
        samples = zip(*(inputs[self._file.name(x)] for x in self._file.inputs), strict=True)
        runs = [self._run(sample, tensors) for sample in samples]
        return [np.array(values) for values in zip(*runs, strict=True)]

    def _run(self, sample: tuple[Floats, ...], tensors: list[int]) -> list[Floats]:
        file = self._file
        for tensor, given in zip(file.inputs, sample, strict=True):
            self._litert.set_tensor(tensor, file.stored(tensor, given.reshape(file.shapes[tensor])))
        self._litert.invoke()
        return [
            file.real(tensor, self._litert.get_tensor(tensor)).reshape(file.sample_shape(tensor))
            for tensor in tensors
        ]


@contextmanager
def _without_logs() -> Iterator[None]:
    """LiteRT's C++ writes notes on how a file is aligned straight to the standard error."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _integers(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]
