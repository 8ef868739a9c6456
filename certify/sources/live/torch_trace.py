"""Runs a torch module, and records each function that its input passes through.

What is recorded is what ran, so hooks, subclasses and computed weights need no case of their own.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from certify.model.operators import Quantise, Shape
from certify.sources.live.torch_loans import Loan, mapped

# Any other call that returns no tensor may hand values to Python, where no record follows them.
_SIZES = ("shape", "size", "numel", "nelement", "__len__", "nbytes")
_DESCRIPTIONS = re.compile(
    r"dim|ndim|ndimension|dtype|type|device|get_device|layout|stride|storage_offset|element_size"
    r"|itemsize|requires_grad|names|__repr__|__format__|__hash__|is_(?!nonzero).*"
)
_SIZED_BY_VALUES = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive")
_IN_PLACE = re.compile(r".*[^_]_|__(set|setitem|i(add|sub|mul|.*div|mod|pow|and|x?or))__")


@dataclass(eq=False)
class TracedStep:
    """A tensor that depends on the input, and the call that made it."""

    # In the order of the run. The input is 0.
    position: int
    function: str
    # The module that made the call.
    module: str
    # With the batch.
    shape: Shape
    dtype: torch.dtype
    # A TracedStep stands in for each tensor that depends on the input; those are the `sources`.
    sources: list["TracedStep"]
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    callee: Callable[..., Any] = NotImplemented
    # Which of the call's results it is.
    part: int = 0
    # That of a quantised tensor.
    grid: Quantise | None = None

    @property
    def is_sized_by_values(self) -> bool:
        """As `x[x > 0]` is."""
        indices = self.sources if self.function == "__getitem__" else []
        return (
            self.function in _SIZED_BY_VALUES
            or (self.function == "where" and len(self.arguments) + len(self.keywords) == 1)
            or any(
                index.dtype == torch.bool and index not in self.arguments[:1] for index in indices
            )
        )


class Tracer:
    """Runs the module in eval mode."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self._loan, self._running = module, Loan(module), [""]
        with self._loan.active():
            parameters = module.named_parameters(remove_duplicate=False)
            self.addresses = {name: tensor.data_ptr() for name, tensor in parameters}
            for path, part in module.named_modules():
                self._watch(path, part)

    def _watch(self, path: str, part: nn.Module) -> None:
        def leave(*_: object) -> None:
            self._running.pop()

        part.register_forward_pre_hook(lambda *_: self._running.append(path), prepend=True)
        part.register_forward_hook(leave, always_call=True)

    def run(self, inputs: torch.Tensor, keep: Collection[int] = ()) -> "Trace":
        trace = Trace(self._running, self._loan.twins, keep)
        trace.note(inputs, "the input", [])
        with self._loan.active(), trace:
            result = self.module(inputs)
        for name, tensor in tensors(result):
            if step := trace.step_of(tensor):
                # As it was returned, so that a change that escaped the record still shows.
                trace.outputs[name], trace.values[step.position] = step, tensor
        return trace


class Trace(TorchFunctionMode):
    """The record of one run."""

    def __init__(self, running: list[str], twins: Any, keep: Collection[int]) -> None:
        super().__init__()
        self._running, self._twins, self._keep = running, twins, keep
        # The step and the version of each tensor, and the last step that wrote to each storage.
        self._known, self._writers = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self.steps: list[TracedStep] = []
        self.outputs: dict[str, TracedStep] = {}
        # Of the outputs and of the steps that were asked for, by position.
        self.values: dict[int, torch.Tensor] = {}
        # The last call that took values out of torch, and how many steps came before it.
        self.escape, self.steps_before_escape = "", 0
        self.read_a_size = False
        # The steps whose sizes give values away.
        self._revealing: set[TracedStep] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A closure may refer to the user's own tensors.
        args, kwargs = mapped((args, kwargs or {}), lambda one: self._twins.get(one, one))
        sources = []

        def recorded(tensor: torch.Tensor) -> object:
            if step := self.step_of(tensor):
                sources.append(step)
            # A vector may be changed later. Larger constants are weights, and are not copied.
            return step or (tensor.clone() if _is_loose_vector(tensor) else tensor)

        arguments, keywords = mapped((args, kwargs), recorded)
        result = func(*args, **kwargs)
        if not sources:
            return result
        name = getattr(func, "__name__", str(func))
        # These share their names with the functions on floats.
        if (qualified := getattr(func, "_qualified_op_name", "")).startswith("quantized::"):
            name = qualified
        in_place = _IN_PLACE.fullmatch(name) or kwargs.get("inplace")
        written = [*args, *kwargs.values()][0] if in_place else kwargs.get("out")
        name = func.__self__.__name__ if name == "__get__" else name
        name = f"an assignment to {func.__self__.__name__}" if name == "__set__" else name
        made = [tensor for _, tensor in tensors(result if written is None else written)]
        for part, tensor in enumerate(made):
            step = self.note(tensor, name, sources, arguments, keywords, func, part)
            if step.is_sized_by_values or (written is None and sources[0] in self._revealing):
                self._revealing.add(step)
            if written is not None:
                self._writers[_memory(tensor)] = step
        self.read_a_size |= name in _SIZES
        harmless_size = name in _SIZES and sources[0] not in self._revealing
        if not (made or result is None or harmless_size or _DESCRIPTIONS.fullmatch(name)):
            self.escape = f"{name} in {self._running[-1] or 'forward'}"
            self.steps_before_escape = len(self.steps)
        return result

    def note(self, tensor: torch.Tensor, function: str, *call: Any) -> TracedStep:
        shape = () if tensor.is_nested else tuple(tensor.shape)
        step = TracedStep(len(self.steps), function, self._running[-1], shape, tensor.dtype, *call)
        if tensor.is_quantized and tensor.qscheme() == torch.per_tensor_affine:
            limits = torch.iinfo(tensor.dtype)
            step.grid = grid_of(tensor.q_scale(), tensor.q_zero_point(), limits.min, limits.max)
        self._known[tensor] = step, _version(tensor)
        self.steps.append(step)
        if step.position in self._keep:
            self.values[step.position] = tensor.clone()
        return step

    def step_of(self, tensor: torch.Tensor) -> TracedStep | None:
        """A write through `.data` leaves the version alone, so writes are also kept by storage."""
        step, version = self._known.get(tensor, (None, _version(tensor)))
        writer = self._writers.get(_memory(tensor))
        if writer and (step is None or writer.position > step.position):
            cause = f"{writer.function.strip('_')} in place, through a view"
            return self.note(tensor, cause, [step, writer] if step else [writer])
        if version != _version(tensor):
            return self.note(tensor, "a change in place", [step])
        return step


def grid_of(scale: float, zero_point: int, least: int, greatest: int) -> Quantise:
    return Quantise((least - zero_point) * scale, (greatest - zero_point) * scale, scale)


def _is_loose_vector(tensor: torch.Tensor) -> bool:
    return tensor.ndim < 2 and not isinstance(tensor, nn.Parameter)


def _memory(tensor: torch.Tensor) -> object:
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _version(tensor: torch.Tensor) -> int:
    """It counts the changes to the tensor and to its views, even those made outside Python."""
    return 0 if tensor.is_inference() else tensor._version


def tensors(value: Any, name: str = "output") -> Iterator[tuple[str, torch.Tensor]]:
    """Those in a nested value, with their names."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from tensors(item, str(key))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from tensors(item, f"{name}[{position}]")
    elif hasattr(value, "__dataclass_fields__"):
        yield from tensors(vars(value), name)
