"""Holds the values that a real runtime computed against the kernel's noise, node by node."""

from dataclasses import replace

import numpy as np

from certify.kernel.network.curves import Curve
from certify.kernel.network.intervals import Intervals
from certify.model import operators as ops
from certify.model.lowering import LOWERINGS, StepBuilder, can_lower
from certify.model.passes.lines import line_to

# A curve is evaluated at so many points of its unit's interval, which is a few roundings wide.
POINTS = 33


class Lowered:
    """The nodes of a graph that a refutation can go through, and the kernel's steps for them."""

    def __init__(self, graph, *, float32):
        builder = StepBuilder(graph.input_shape)
        self.views = {graph.inputs[0]: builder.input}
        for node in graph.nodes:
            layer, known = node.operator, all(x in self.views for x in node.inputs)
            if known and can_lower(layer) and not isinstance(layer, ops.Product):
                read = [self.views[x] for x in node.inputs]
                self.views[node] = LOWERINGS[type(layer)](builder, layer, *read)
        self.network = replace(builder.network(), float32=float32)
        # The runtime holds these as integers, and shows the nearest float32 of their multiples.
        self.dequantised = {
            view.value for x, view in self.views.items() if isinstance(x.operator, ops.Quantise)
        }

    def excesses(self, batch, shown):
        """For each node shown: its greatest error as a share of what the noise allows.

        Each is taken from the runtime's values at the nodes shown before it.
        """
        network, x = self.network, batch.reshape(len(batch), -1).astype(float)
        ranges = np.full((len(x), network.variables, 2), (-np.inf, np.inf))
        intervals = Intervals(network, np.stack([x, x], axis=-1), ranges)
        nodes, shares = {self.views[node].value: node for node in shown}, {}
        for k, step in network.numbered():
            low, high = intervals.ends(k)
            if isinstance(step.operator, Curve):
                values = step.operator.forward(np.linspace(*intervals.unit_ends(k), POINTS))
                noise = intervals.noise(k) if network.float32 else 0
                low, high = values.min(axis=0) - noise, values.max(axis=0) + noise
            if k in self.dequantised and network.float32:
                low, high = (end.astype(np.float32).astype(float) for end in (low, high))
            if node := nodes.get(k):
                found = np.empty_like(low)
                found[:, self.views[node].places.ravel()] = shown[node].reshape(low.shape)
                allowed = (high - low) / 2 + 1e-14 * (np.abs(found) + 1e-20)
                shares[node] = (np.abs(found - (low + high) / 2) / allowed).max()
                low = high = found
            intervals._ends[k] = low, high
        return shares


def described(node):
    """With the operators before it, since a runtime fuses several."""
    return ", ".join(x.operator.operation for x in line_to(node)[-5:])
