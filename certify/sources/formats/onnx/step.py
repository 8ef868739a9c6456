"""One call of an operator, as the rule that translates it sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from certify.model.attributes import Attributes
from certify.model.graph import Node, require
from certify.model.operators import Opaque, Operator, Pick, Reshape
from certify.sources.formats.onnx.program import MOVERS, Call, Dims, Program, operator

_REQUIRED = object()


@dataclass(frozen=True)
class Translated:
    """A value of the program. Its node holds the real numbers or the class that it stands for."""

    node: Node
    # The scale and zero point, if the program holds it as integers.
    coding: tuple[float, float] | None = None
    # The classes' labels, if it holds a label in place of an index, or a map from labels.
    labels: Any = None

    @property
    def made_by(self) -> Operator:
        """The last operator that is no reshape."""
        node = self.node
        while isinstance(node.operator, Reshape):
            (node,) = node.inputs
        return node.operator

    @property
    def picked(self) -> bool:
        """Whether it is a class. Its shape then no longer matters."""
        return isinstance(self.made_by, Pick)


@dataclass(frozen=True)
class OnnxStep:
    """Whatever cannot be told raises NotUnderstood."""

    program: Program
    call: Call
    output: str
    options: Attributes
    # Those that have been translated so far.
    values: Mapping[str, Translated]

    @property
    def op(self) -> str:
        return operator(self.call)

    @property
    def dims(self) -> Dims | None:
        """Of the first input."""
        return self.program.dims.get(self.call.input[0])

    @property
    def x(self) -> Node:
        return self.value(0).node

    def name(self, position: int) -> str:
        """An input's name, which is empty if the input is left out."""
        return self.call.input[position] if position < len(self.call.input) else ""

    def varies(self, position: int) -> bool:
        return self.name(position) in self.values

    def value(self, position: int) -> Translated:
        require(self.varies(position), "of a constant")
        return self.values[self.name(position)]

    def constant(self, position: int, attribute: str = "", default: Any = _REQUIRED) -> Any:
        """An input, which older versions of the operator have as `attribute`."""
        if self.name(position):
            found = self.program.meant(self.name(position))
            require(found is not None, "with an input that is not constant")
            return found
        found = self.options.take(attribute, default)
        require(found is not _REQUIRED, f"without {attribute or 'an input'}")
        return None if found is None else np.array(found)

    def numbers(self, position: int) -> Any:
        """A constant input of real numbers, such as a bias, or None if it is left out."""
        if not (name := self.name(position)):
            return None
        require(name in self.program.constants, "with an input that is not constant")
        found = self.program.weights(name, self.output)
        require(found is not None and found.dtype.kind not in "iub", "of integers")
        return found

    def stored_name(self, position: int) -> str:
        source = self.program.source(self.name(position))
        return self.name(position) if source is None else source.name

    def axis(self, axis: int) -> int:
        """An axis of the first input, counted from its end. It must not run through the batch."""
        dims, reason = self.dims or (), f"along axis {axis}"
        require(axis < len(dims), reason)
        end = axis if axis < 0 else axis - len(dims)
        if dims and end == -len(dims):
            require(self.program.batch == 1 and (len(dims) == 1 or dims[0] != 1), reason)
        return int(end)

    def opaque(self, reason: str = "", keeps: Literal["bounds", "rows"] | None = None) -> Node:
        program, names = self.program, self.call.input
        moves = self.op in MOVERS and self.varies(0)
        inputs = [self.values[x].node for x in (names[:1] if moves else names) if x in self.values]
        constants = (program.dims.get(x, ()) for x in names if x in program.constants)
        # Operators of other domains may hold their weights as attributes.
        weighted = bool(self.call.domain) or any(len(x) - x.count(1) > 1 for x in constants)
        what, shape = f"{self.op} {reason}".strip(), program.sample(self.output)
        return Node.of(
            Opaque(what, shape, keeps if self.varies(0) else None, weighted=weighted), *inputs
        )


Rule = Callable[[OnnxStep], Node | Translated]
