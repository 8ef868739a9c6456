"""A recorded call, and the table of the functions that can be translated.

A translator takes the TorchCall, and then torch's own arguments, with a Node for each tensor that
depends on the input. An argument that its signature lacks makes the call opaque.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from certify.kernel.floats import Floats, as_floats
from certify.model.graph import Node, NotUnderstood, ancestors, require
from certify.model.operators import MaxPool, Relu, Reshape, Select, Shape, Transpose
from certify.sources.live.torch_loans import mapped
from certify.sources.live.torch_trace import TracedStep

Translator = Callable[..., Node]

TRANSLATORS: dict[str, Translator] = {}
# The functions in which more than the first argument may depend on the input.
_MERGES: set[str] = set()
# The record shows the type of each result, and each write in place.
_HARMLESS = ("inplace", "dtype", "_stacklevel")
_OTHER_NAMES = {"axis": "dim", "keepdims": "keepdim", "train": "training"}
# These put out only numbers that they were given, or zero.
_PICKING = (MaxPool, Relu, Reshape, Select, Transpose)
_DECISIONS = ("argmax", "argmin", "gt", "max", "min", "topk")


def translates(*functions: str, merge: bool = False) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(functions, translator))
        _MERGES.update(functions if merge else ())
        return translator

    return register


@dataclass(frozen=True)
class TorchCall:
    step: TracedStep
    nodes: Mapping[TracedStep, Node]
    # Each name of a parameter of the module, with its address.
    parameters: Mapping[str, int]

    @property
    def function(self) -> str:
        return self.step.function.strip("_")

    @property
    def name(self) -> str:
        return self.step.module

    @property
    def before(self) -> Shape:
        return self.step.sources[0].shape[1:]

    @property
    def after(self) -> Shape:
        return self.step.shape[1:]

    def translate(self) -> Node:
        """Raises NotUnderstood unless the function and each argument are accounted for."""
        step, function = self.step, self.function
        require(function in TRANSLATORS and min(step.shape, default=0) > 0)
        require(all(source.shape[:1] == step.shape[:1] for source in step.sources))
        keeps_type = step.dtype == step.sources[0].dtype and function not in _MERGES
        require(step.dtype.is_floating_point or step.grid or keeps_type or function in _DECISIONS)
        arguments, given = mapped((step.arguments, step.keywords), self.nodes.get, TracedStep)
        keywords = {
            _OTHER_NAMES.get(key, key): value
            for key, value in given.items()
            if value is not None and key not in _HARMLESS
        }
        arguments = (keywords.pop("input"), *arguments) if "input" in keywords else arguments
        require(function in _MERGES or (len(step.sources) == 1 and isinstance(arguments[0], Node)))
        signature = inspect.signature(TRANSLATORS[function])
        try:
            signature.bind(self, *arguments, **keywords)
        except TypeError:
            unknown = ", ".join(key for key in keywords if key not in signature.parameters)
            raise NotUnderstood(f"with {unknown or 'these arguments'}") from None
        node = TRANSLATORS[function](self, *arguments, **keywords)
        require(node.shape == self.after)
        return node.then(step.grid) if step.grid and not self._stays_on_grid(node) else node

    def _stays_on_grid(self, node: Node) -> bool:
        source, grid = self.step.sources[0], self.step.grid
        if not (grid and source.grid and vars(grid) == vars(source.grid)):
            return False
        added = ancestors([node], [self.nodes[source]])[1:]
        return all(isinstance(x.operator, _PICKING) for x in added)

    def floats(self, constant: Any) -> Floats:
        return as_floats(constant, f"a constant of {self.name or self.function}")

    def axis(self, dim: int) -> int:
        """Within a sample."""
        axis = dim % (len(self.before) + 1) - 1
        require(axis >= 0, "across the batch")
        return axis

    def each_axis(self, values: Any) -> Shape:
        """An argument of a function such as conv2d that is one number, or one for each axis."""
        require(f"{len(self.before) - 1}d" in self.function, "without a batch")
        return tuple(np.broadcast_to(values, len(self.before) - 1).tolist())

    def stored(self, weight: torch.Tensor, bias: torch.Tensor | None) -> dict[str, Any]:
        """The keywords of a Dense or a Convolution."""
        return {
            "bias": bias,
            "name": self._name_of(weight, "weight"),
            "bias_name": None if bias is None else self._name_of(bias, "bias"),
            "dtype": str(weight.dtype).removeprefix("torch."),
        }

    def _name_of(self, tensor: torch.Tensor, role: str) -> str:
        """A parameter's own name, or the usual one where the tensor is computed."""
        usual = f"{self.name}.{role}".removeprefix(".")
        names = [name for name, address in self.parameters.items() if address == tensor.data_ptr()]
        return usual if usual in names or not names else names[0]
