"""Runs a torch module, and records each function that its input passes through.

What is recorded is what ran, so hooks, subclasses and computed weights need no case of their own.
"""

import random
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from certify.model.operators import Shape
from certify.sources.live.torch_copies import copy_for_inference

# These hand a tensor's values to Python, where the record cannot follow them.
_ESCAPES = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__contains__"}
    | {"__bool__", "__float__", "__int__", "__index__", "__array__", "__dlpack__"}
)


@dataclass(eq=False)
class Step:
    """A tensor that depends on the input, and the call that made it."""

    # In the order of the run, which the next run repeats. The input is 0.
    position: int
    function: str
    # The module that made the call.
    module: str
    # With the batch.
    shape: Shape
    dtype: torch.dtype
    # A Step stands in for each tensor that depends on the input; those are the `sources`.
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    sources: list["Step"] = field(default_factory=list)


@dataclass
class Trace:
    outputs: dict[str, Step]
    # Of the outputs and of the steps that were asked for, by position.
    values: dict[int, torch.Tensor]
    # The last call that took values out of torch, and how many steps came before it.
    escape: str | None
    steps_before_escape: int


class Tracer:
    """Runs a copy of the module, in eval mode."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self._twins = copy_for_inference(module)
        self._running = [""]
        for path, part in self.module.named_modules():
            self._watch(path, part)

    def _watch(self, path: str, part: nn.Module) -> None:
        def leave(*_: object) -> None:
            self._running.pop()

        part.register_forward_pre_hook(lambda *_: self._running.append(path), prepend=True)
        part.register_forward_hook(leave, always_call=True)

    def run(self, inputs: torch.Tensor, keep: Collection[int] = ()) -> Trace:
        recorder = _Recorder(self._running, self._twins, keep)
        recorder.note(inputs, "the input")
        with recorder:
            result = self.module(inputs)
        outputs = {}
        for name, tensor in _tensors(result, "output"):
            if (step := recorder.step_of(tensor)) is not None:
                # As it was returned, so that a change that escaped the record still shows.
                outputs[name], recorder.values[step.position] = step, tensor
        return Trace(outputs, recorder.values, recorder.escape, recorder.steps_before_escape)


@contextmanager
def isolated() -> Iterator[None]:
    """Plain inference, whatever the caller has switched on, that uses up no random numbers."""
    states = random.getstate(), np.random.get_state()
    compiling = "torch._dynamo" in sys.modules
    try:
        with (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            # Nothing is compiled unless the compiler is loaded, which takes seconds.
            torch.compiler.set_stance("force_eager") if compiling else nullcontext(),
        ):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class _Recorder(TorchFunctionMode):
    def __init__(self, running: list[str], twins: dict[int, Any], keep: Collection[int]) -> None:
        super().__init__()
        self._running, self._twins, self._keep = running, twins, keep
        self._steps, self._count = WeakIdKeyDictionary(), 0
        self.values: dict[int, torch.Tensor] = {}
        self.escape: str | None = None
        self.steps_before_escape = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # A closure in the copy still refers to the user's own tensors.
        args, kwargs = _mapped((args, kwargs or {}), lambda one: self._twins.get(id(one), one))
        sources: list[Step] = []

        def marked(tensor: torch.Tensor) -> object:
            step = self.step_of(tensor)
            sources.extend([step] if step else [])
            return step or tensor

        arguments, keywords = _mapped((args, kwargs), marked)
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", str(func))
        name = func.__self__.__name__ if name == "__get__" else name
        if sources and name in _ESCAPES:
            self.escape = f"{name} in {self._running[-1] or 'forward'}"
            self.steps_before_escape = self._count
        made = args[0] if name == "__setitem__" else result
        for _, tensor in _tensors(made, "") if sources else ():
            self.note(tensor, name, arguments, keywords, sources)
        return result

    def note(self, tensor: torch.Tensor, function: str, *call: Any) -> Step:
        shape = () if tensor.is_nested else tuple(tensor.shape)
        step = Step(self._count, function, self._running[-1], shape, tensor.dtype, *call)
        self._steps[tensor] = step, _version(tensor)
        self._count += 1
        if step.position in self._keep:
            self.values[step.position] = tensor.clone()
        return step

    def step_of(self, tensor: torch.Tensor) -> Step | None:
        step, version = self._steps.get(tensor, (None, None))
        if step is not None and version != _version(tensor):
            return self.note(tensor, "a change in place, through a view", (), {}, [step])
        return step


def _version(tensor: torch.Tensor) -> int:
    """It counts the changes to the tensor and to all its views."""
    return 0 if tensor.is_inference() else tensor._version


def _mapped(value: Any, change: Callable[[torch.Tensor], object]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, change) for item in value)
    if type(value) is dict:
        return {key: _mapped(item, change) for key, item in value.items()}
    return value


def _tensors(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors(item, str(key))
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _tensors(item, f"{name}[{position}]")
    elif hasattr(value, "__dataclass_fields__"):
        yield from _tensors(vars(value), name)
