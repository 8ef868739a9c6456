"""A model as a graph of operators, whatever format it came in."""

import math
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.operators import Column, Input, Operator, Shape

if TYPE_CHECKING:
    from certify.model.runtime import Runtime


class NotUnderstood(ValueError):
    """A step of the model has no counterpart among the operators, so it becomes an Opaque.

    The message, if there is one, continues the step's name: "with int4 weights".
    """


def require(condition: object, otherwise: str = "") -> None:
    if not condition:
        raise NotUnderstood(otherwise)


@dataclass(frozen=True, eq=False)
class Node:
    """One value in a model: what `operator` makes of `inputs`."""

    operator: Operator
    inputs: tuple["Node", ...] = field(repr=False)
    # Of one sample; None if it is unknown or varies.
    shape: Shape | None

    @staticmethod
    def input(shape: Shape | None, name: str = "", dtype: str = "") -> "Node":
        is_whole = re.fullmatch(r"u?int(8|16|32|64)", dtype)
        integers = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_whole else None
        return Node(Input(integers=integers, name=name), (), shape)

    @staticmethod
    def of(operator: Operator, *inputs: "Node") -> "Node":
        """Raises NotUnderstood if the inputs' shapes do not fit."""
        shapes = [node.shape for node in inputs]
        try:
            return Node(operator, inputs, operator.shape_after(*shapes))
        except (ValueError, IndexError) as error:
            raise NotUnderstood(f"on an input of shape {' and '.join(map(str, shapes))}") from error

    def then(self, *operators: Operator) -> "Node":
        node = self
        for operator in operators:
            node = Node.of(operator, node)
        return node

    @property
    def size(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)


def ancestors(ends: Iterable[Node], starts: Container[Node] = ()) -> tuple[Node, ...]:
    """`ends` and all that they are computed from, looking no further back than `starts`.

    Each comes after its inputs, in an order that depends on nothing but the graph.
    """
    ordered: dict[Node, None] = {}
    pending = list(ends)[::-1]
    while pending:
        inputs = () if pending[-1] in starts else pending[-1].inputs
        missing = [node for node in inputs if node not in ordered]
        if missing:
            pending.append(missing[0])
        else:
            ordered[pending.pop()] = None
    return tuple(ordered)


def _apply(operator: Operator, inputs: list[Floats]) -> Floats:
    return operator.apply(*inputs)


def evaluate(
    given: Mapping[Node, Any],
    wanted: Sequence[Node],
    apply: Callable[[Operator, list[Floats]], Floats] = _apply,
) -> list[Floats]:
    """The batches of `wanted` in float64, from those of `given`, which may come flattened."""
    nodes = ancestors(wanted, given)
    last_user = {x: node for node in nodes if node not in given for x in node.inputs}
    values: dict[Node, Floats] = {}
    for node in nodes:
        if node in given:
            batch = np.asarray(given[node], np.float64)
            values[node] = batch.reshape(len(batch), *(node.shape or batch.shape[1:]))
            continue
        with np.errstate(all="ignore"):
            values[node] = apply(node.operator, [values[x] for x in node.inputs])
        for spent in {x for x in node.inputs if last_user[x] is node}.difference(wanted):
            del values[spent]
    return [values[node] for node in wanted]


@dataclass(frozen=True)
class SelfTest:
    """Whether the graph was compared with the model's runtime. A mismatch is never recorded."""

    ran: bool = False
    # What was compared, or why nothing was.
    note: str = "this format has no runtime at hand"


@dataclass(frozen=True, eq=False)
class Graph:
    """All that one output of a model is computed from."""

    output: Node
    # One for each entry of the flattened input, where the model names them.
    input_names: Sequence[str] | None = field(default=None, kw_only=True)
    quantised: bool = field(default=False, kw_only=True)
    # Whether a division is proved through exactly, and not as format 2's product with a reciprocal.
    exact_quotients: bool = field(default=False, kw_only=True)
    self_test: SelfTest = field(default=SelfTest(), kw_only=True)
    runtime: "Runtime | None" = field(default=None, kw_only=True, repr=False)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return ancestors([self.output])

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if isinstance(node.operator, Input))

    @property
    def input_shape(self) -> Shape | None:
        """Of one sample; None if it is unknown or varies, or if there are several inputs."""
        return self.inputs[0].shape if len(self.inputs) == 1 else None

    @property
    def columns(self) -> tuple[Column, ...]:
        """Those of the table that it takes, if any. Without `input_names`, they are unnamed."""
        each = [getattr(node.operator, "columns", ()) for node in self.inputs]
        return each[0] if len(each) == 1 else ()

    @property
    def integers(self) -> tuple[int, int] | None:
        """The range of its input's type, if it takes integers."""
        return getattr(self.inputs[0].operator, "integers", None) if len(self.inputs) == 1 else None

    @property
    def layers(self) -> tuple[Operator, ...]:
        return operators_of(self.nodes)

    def forward(self, batch: Floats, start: Node | None = None, stop: Node | None = None) -> Floats:
        """From the values of `start` to those of `stop`: by default, from input to output."""
        return evaluate({start or self.inputs[0]: batch}, [stop or self.output])[0]

    def run(self, batch: Floats) -> Floats:
        """The output as the model's own runtime computes it."""
        runtime, (start, *others) = self.runtime, self.inputs
        if not runtime or others or start not in runtime.entries or self.output not in runtime.keys:
            raise InputError("the model's own runtime is not at hand, or cannot be given inputs")
        return runtime.values(start, batch, [self.output])[0]

    def __getstate__(self) -> dict[str, Any]:
        """The runtime stays behind. With the nodes first, pickle need not recurse through them."""
        return {"nodes": self.nodes} | vars(self) | {"runtime": None}


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadedGraph(Graph):
    """The model is the nodes up to `features`, the Head with its soft cap, and then `tail`."""

    # The last Dense, or a Convolution that has one position.
    head: Node
    # The last node that is folded into the Head.
    logits: Node
    # From the logits to the output. All but `clipping` keep the order, or decide by it.
    tail: tuple[Node, ...] = ()
    # A ReLU or clip in the tail. It makes ties, so the head alone does not say who wins.
    clipping: Operator | None = None
    # What a multi-label model compares its logits with: one number, or one for each class.
    logit_threshold: tuple[float, ...] = (0.0,)

    @property
    def features(self) -> Node:
        return self.head.inputs[0]

    @property
    def before_head(self) -> tuple[Operator, ...]:
        return operators_of(ancestors([self.features]))

    @property
    def after_head(self) -> tuple[Operator, ...]:
        return operators_of(self.tail)


def operators_of(nodes: Iterable[Node]) -> tuple[Operator, ...]:
    return tuple(node.operator for node in nodes if not isinstance(node.operator, Input))
