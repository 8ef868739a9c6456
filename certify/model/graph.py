"""A model as a graph of operators, whatever format it came in."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from certify.kernel.floats import Floats
from certify.model.operators import Input, Operator, Shape


@dataclass(frozen=True, eq=False)
class Node:
    """One value in a model: what `operator` makes of `inputs`."""

    operator: Operator
    inputs: tuple["Node", ...] = field(repr=False)
    # Of one sample; None if it is unknown or varies.
    shape: Shape | None

    @staticmethod
    def input(shape: Shape | None, name: str = "") -> "Node":
        return Node(Input(name=name), (), shape)

    @staticmethod
    def of(operator: Operator, *inputs: "Node") -> "Node":
        """Raises ValueError or IndexError if the inputs' shapes do not fit."""
        return Node(operator, inputs, operator.shape_after(*(node.shape for node in inputs)))

    def then(self, *operators: Operator) -> "Node":
        node = self
        for operator in operators:
            node = Node.of(operator, node)
        return node


@dataclass(frozen=True, eq=False)
class Graph:
    """All that one output of a model is computed from."""

    output: Node

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Each after its inputs, in an order that depends on nothing but the graph."""
        ordered: dict[Node, None] = {}
        pending = [self.output]
        while pending:
            missing = [node for node in pending[-1].inputs if node not in ordered]
            if missing:
                pending.append(missing[0])
            else:
                ordered[pending.pop()] = None
        return tuple(ordered)

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if isinstance(node.operator, Input))

    def forward(self, batch: Floats) -> Floats:
        """The output in float64, for a graph with one input. Samples may come flattened."""
        (start,) = self.inputs
        x = np.asarray(batch, np.float64)
        values: dict[Node, Floats] = {start: x.reshape(len(x), *(start.shape or x.shape[1:]))}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                if node is not start:
                    values[node] = node.operator.apply(*(values[x] for x in node.inputs))
        return values[self.output]
