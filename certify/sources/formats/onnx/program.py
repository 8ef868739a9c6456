"""A model's calls of plain operators, by the values that they make, and its constants."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.model.graph import require
from certify.model.operators import Shape
from certify.sources.formats.onnx.stored import StoredModel
from certify.sources.tensors import Tensor

# One of onnx's NodeProtos.
Call = Any
# None stands for a length that is not fixed.
Dims = tuple[int | None, ...]

# The doc string of an Identity that stands for dynamic quantisation.
ROUNDS = "rounds to 8 bits"
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
SELECTIONS = ("Gather", "Slice", "Split", "Expand", "Tile", "DepthToSpace", "SpaceToDepth")
# Their other inputs only say which numbers go where, and may be computed from shapes.
MOVERS = (*RESHAPES, *SELECTIONS, "Transpose")

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
# Every machine computes these alike, so constants may be folded through them.
_ROUNDING = {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal"}
_KEEPING = {*MOVERS, "Neg", "Abs", "Identity", "Concat"}
_MAKING = {"Cast", "Constant", "ConstantOfShape", "QuantizeLinear", "DequantizeLinear"}
_EXACT = _ROUNDING | _KEEPING | _MAKING
# These are computed in float64 and rounded to float32, which hides how machines differ.
_INEXACT = {"Exp", "Log", "ReduceSum", "ReduceL2"}
_RECOMPUTED = {*_ROUNDING, *_INEXACT, "DequantizeLinear"}
_PRODUCTS = ("Gemm", "MatMul", "Einsum", "Conv")
# The first version of DequantizeLinear that reads every quantised type.
_DEQUANTISE_OPSET = 23
# Four roundings of a weight, which half of a step's spare operations pay for.
_COVERED_DRIFT = 2.0**-22


class Program:
    """It starts with no calls. They are added in the order of computing, rewritten or as stored."""

    def __init__(self, stored: StoredModel, *, ideal: bool = False) -> None:
        """Unless `ideal`, constants are computed in their own type, as a runtime does."""
        # Whether a runtime's constants then differ by more than the noise of float32 allows for.
        self.ideal, self.drifts = ideal, False
        self.stored, self.onnx, self.opset = stored, stored.onnx, stored.versions.get("", 13)
        self.calls: list[Call] = []
        self.tensors = dict(stored.tensors)
        self.constants = set(self.tensors)
        # How many calls and outputs take each value.
        self.uses = Counter(stored.outputs)
        self.quantised = False
        # Filled in by `infer_shapes`.
        # Without a batch, the whole input is one sample.
        self.batch, self.batched = 1, True
        self.dims: dict[str, Dims] = {}
        self.types: dict[str, int] = {}
        self._makers: dict[str, Call] = {}
        # The values that are computed from shapes and constants, as in `x.view(len(x), -1)`.
        self._sizes: set[str] = set()

    def add(self, call: Call) -> None:
        op, first = operator(call), str(call.output[0])
        if op == "Constant" and call.attribute[0].name == "value":
            self.tensors[first] = self.stored.tensor(first, call.attribute[0].t)
            self.constants.add(first)
            return
        self._makers |= dict.fromkeys(filter(None, call.output), call)
        self.calls.append(call)
        self.uses.update(call.input)
        self.quantised |= op == "DequantizeLinear"
        variables = self.variables(call)
        if op == "Shape" or (
            (op in _EXACT or op in _INEXACT) and self._sizes.issuperset(variables)
        ):
            (self._sizes if variables or op == "Shape" else self.constants).update(call.output)

    def emit(self, op: str, inputs: Sequence[str], output: str = "", /, **attributes: Any) -> str:
        """Adds a plain call, and gives the name of its value."""
        output = output or f"{op}#{len(self.calls)}"
        self.add(self.onnx.helper.make_node(op, inputs, [output], **attributes))
        return output

    def store(self, name: str, values: NDArray[Any]) -> str:
        return self.store_tensor(Tensor(name, values.shape, values.dtype.name, values.copy))

    def store_tensor(self, tensor: Tensor) -> str:
        """Adds a constant, and gives the name of its value."""
        value = f"constant#{len(self.tensors)}"
        self.tensors[value] = tensor
        self.constants.add(value)
        return value

    def maker(self, value: str, *operators: str) -> Call:
        """The call that computes `value`, if it is one of `operators` or none are named."""
        call = self._makers.get(value)
        return call if call is None or not operators or operator(call) in operators else None

    def behind(self, value: str, *operators: str) -> list[Call]:
        """The calls behind `value` by first inputs, which must be `operators`."""
        calls = []
        for op in operators:
            require(call := self.maker(value, op))
            calls.append(call)
            value = call.input[0]
        return calls

    def variables(self, call: Call) -> list[str]:
        """The call's inputs that are not constant."""
        return [value for value in call.input if value and value not in self.constants]

    def ancestors(self, *values: str) -> Iterator[str]:
        waiting, seen = list(values), set(values)
        while waiting:
            yield (value := waiting.pop())
            fresh = set(getattr(self.maker(value), "input", ())) - seen
            waiting += sorted(fresh)
            seen |= fresh

    def attributes(self, call: Call) -> dict[str, Any]:
        values = {a.name: self.onnx.helper.get_attribute_value(a) for a in call.attribute}
        return {k: x.decode() if isinstance(x, bytes) else x for k, x in values.items()}

    def sample(self, value: str) -> Shape | None:
        """Its shape without the batch, which is the first axis or has been merged into it."""
        dims = self.dims.get(value, ())
        lengths = [length for length in dims if length is not None]
        if not dims or len(lengths) < len(dims) or lengths[0] % self.batch:
            return None
        first, *rest = lengths
        return tuple(rest) if first == self.batch and rest else (first // self.batch, *rest)

    def array(self, value: str) -> Any:
        """The numbers of a constant or of a size that is known; otherwise None."""
        if value in self.tensors:
            return self.tensors[value].read()
        if value not in self.constants and value not in self._sizes:
            return None
        call = self._makers[value]
        if operator(call) == "Shape":
            options = self.attributes(call)
            dims = self.dims.get(call.input[0], ())[options.get("start") : options.get("end")]
            return None if None in dims or not dims else np.array(dims, np.int64)
        if (exact := self._dequantised(value, self.array)) is not None:
            return exact.astype(self.array(call.input[1]).dtype)
        return self.evaluate(value, {})

    def weights(self, value: str, output: str) -> Any:
        """A constant that goes into `output`.

        In the hidden layers of a model that rounds its activations, integers times their scale are
        exact. Elsewhere they are rounded to the scale's type, which certificates' hashes rely on,
        unless the program is ideal.
        """
        is_exact = output in self._computed_exactly
        exact = self._dequantised(value, self.meant) if is_exact else None
        return self.meant(value, _COVERED_DRIFT) if exact is None else exact

    def meant(self, value: str, covered_drift: float = 0) -> Any:
        """As `array`, but in an ideal program it is computed in float64."""
        own = self.array(value)
        if not (_is_float(own) and self.is_recomputed(value)):
            return own
        wide = self._in_float64(value)
        if wide is not None:
            self.drifts |= not np.allclose(own.astype(float), wide, rtol=covered_drift, atol=0)
        return wide

    def is_recomputed(self, value: str) -> bool:
        calls = filter(None, map(self.maker, self.ancestors(value)))
        return self.ideal and any(operator(call) in _RECOMPUTED for call in calls)

    def _in_float64(self, value: str) -> Any:
        own, call = self.array(value), self.maker(value, *_ROUNDING, *_INEXACT, *_KEEPING)
        if not _is_float(own):
            return own
        if call:
            return self._run(value, {name: self._in_float64(name) for name in call.input if name})
        # A cast that keeps every number rounds nothing.
        if (cast := self.maker(value, "Cast")) and _holds(own, self.array(cast.input[0])):
            return self._in_float64(cast.input[0])
        exact = self._dequantised(value, self._in_float64)
        return own.astype(np.float64) if exact is None else exact

    @cached_property
    def _computed_exactly(self) -> set[str]:
        rounds = any(
            call.op_type == "QuantizeLinear" and self.variables(call) for call in self.calls
        )
        taken = [call.input[0] for call in self.calls if call.op_type in _PRODUCTS]
        return set(self.ancestors(*taken) if rounds else ())

    def _dequantised(self, value: str, read: Callable[[str], Any]) -> Any:
        """In float64, if it is a tensor of integers with one scale, or one for each channel."""
        call = self.maker(value, "DequantizeLinear")
        if call is None or self.attributes(call).keys() - {"axis"}:
            return None
        codes, scale, zero = [*(read(name) for name in call.input if name), np.zeros(())][:3]
        if codes is None or scale is None or zero is None:
            return None
        axis = self.attributes(call).get("axis", 1) % max(codes.ndim, 1)
        per_channel = [-1 if k == axis else 1 for k in range(codes.ndim)]
        scale, zero = (x.astype(np.float64).reshape(per_channel) for x in (scale, zero))
        return np.asarray((codes.astype(np.float64) - zero) * scale)

    def evaluate(self, value: str, given: Mapping[str, Any]) -> Any:
        """What a call makes of `given` and constants, or None unless all machines would agree."""
        call = self._makers[value]
        inputs = {name: self.array(name) for name in call.input if name} | dict(given)
        if operator(call) not in _INEXACT:
            return self._run(value, inputs)
        if (first := inputs[call.input[0]]) is None or first.dtype != np.float32:
            return None
        result = self._run(value, inputs | {call.input[0]: first.astype(np.float64)})
        return None if result is None else result.astype(np.float32)

    def _run(self, value: str, inputs: Mapping[str, Any]) -> Any:
        if any(x is None for x in inputs.values()):
            return None
        call, helper = self._makers[value], self.onnx.helper
        version = _DEQUANTISE_OPSET if call.op_type.endswith("izeLinear") else self.opset
        ends = ([*map(helper.make_empty_tensor_value_info, x)] for x in (inputs, [value]))
        # Given a bare call, the evaluator would take the operator's latest version.
        alone = helper.make_graph([call], "constant", *ends)
        try:
            evaluator = import_module("onnx.reference").ReferenceEvaluator(alone, {"": version})
            return np.asarray(evaluator.run(None, inputs)[0])
        except (TypeError, RuntimeError):  # it lacks some types and versions
            return None

    def source(self, value: str) -> Tensor | None:
        """The largest stored tensor behind a constant, which lends it a name and a type."""
        tensors = [self.tensors[name] for name in self.ancestors(value) if name in self.tensors]
        return max(tensors, key=lambda tensor: np.prod(tensor.shape), default=None)


def _is_float(array: Any) -> bool:
    return array is not None and "float" in array.dtype.name


def _holds(wider: Any, array: Any) -> bool:
    """Whether the type of `wider` has every number of the type of `array`, which is a float."""
    return _is_float(array) and np.can_cast(array.dtype, wider.dtype)


def operator(call: Call) -> str:
    """With its domain in front, unless it is a standard one."""
    return call.op_type if call.domain in _STANDARD_DOMAINS else f"{call.domain}.{call.op_type}"


def names(values: Any) -> list[str]:
    """Class labels as text."""
    return [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(values).tolist()]
