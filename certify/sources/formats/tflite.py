"""TFLite models, in floats or quantised."""

from contextlib import suppress
from pathlib import Path

from certify.model.chain import Chain
from certify.model.operators import Opaque, Operator
from certify.sources.chains.flow import Flow, NotUnderstood, require, runnable_span
from certify.sources.chains.self_test import compare, sample_inputs, untested
from certify.sources.chains.several import read_chains
from certify.sources.choices import Choices
from certify.sources.formats.tflite_file import Call, Graph, Runtime
from certify.sources.formats.tflite_operators import (
    RESHAPES,
    dilated_convolution,
    fused_activation,
    sample,
    translate,
)
from certify.sources.guards import first_line, parsing
from certify.sources.reading import Reading


def read_head(path: Path, choices: Choices) -> Reading:
    with parsing(path, "TFLite"):
        graph = Graph(path)
        try:
            runtime = Runtime(graph)
            runtime.run()
            shapes = runtime.shapes()
            graph.shapes = [shapes.get(k, shape) for k, shape in enumerate(graph.shapes)]
            failure = None
        except (RuntimeError, TypeError, ValueError) as error:
            failure = f"LiteRT cannot run the model ({first_line(error)})"
        walk = _Walk(graph)
        chains = {}
        for tensor in graph.outputs:
            chain = walk.flows.get(tensor, Flow.start(None)).chain()
            chains[graph.name(tensor)] = (
                untested(chain, failure) if failure else walk.tested(chain, tensor, runtime, path)
            )
    return read_chains(chains, choices, str(path))


class _Walk:
    """The layers that lead to each tensor."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.flows: dict[int, Flow] = {}
        # For the self-test: the tensor that an Opaque takes, and the one that its operator gives.
        self._around: dict[Operator, tuple[int, int]] = {}
        for tensor in graph.inputs:
            self._start(tensor)
        for operator in graph.operators:
            if not all(map(graph.is_constant, operator.outputs)):
                self._follow(operator)

    def _start(self, tensor: int) -> None:
        graph, shape = self._graph, sample(self._graph.shapes[tensor])
        flow = Flow.start(shape)
        if len(graph.inputs) > 1 or graph.varies(tensor):
            what = "one of several inputs" if len(graph.inputs) > 1 else "an input of any size"
            flow = Flow.start(None).then(Opaque(what, shape, name=graph.name(tensor)))
            self._around[flow.layers[0]] = tensor, tensor
        self.flows[tensor] = flow.then(*filter(None, [graph.rounding(tensor)]))

    def _follow(self, operator: Call) -> None:
        graph, result = self._graph, operator.outputs[0]
        # The new shape of a reshape may be computed, but holds none of the sample's values.
        inputs = operator.inputs[:1] if operator.kind in RESHAPES else operator.inputs
        sources = [tensor for tensor in inputs if tensor in self.flows]
        if not sources:
            return
        source = sources[0]
        try:
            require(len(sources) == len(operator.outputs) == 1)
            if operator.kind == "BATCH_TO_SPACE_ND":
                source, steps = dilated_convolution(graph, operator)
            else:
                steps = translate(graph, operator, source)
            self._record(operator, source, result, self.flows[source].then(*steps))
        except NotUnderstood as reason:
            flow = self.flows[source]
            for tensor in operator.outputs:
                shape, name = sample(graph.shapes[tensor]), graph.name(tensor)
                opaque = Opaque(f"{operator.kind} {reason}".strip(), shape, name=name)
                after = flow.then(opaque) if len(sources) == 1 else flow.restart(opaque)
                self._record(operator, source, tensor, after)

    def _record(self, operator: Call, source: int, result: int, flow: Flow) -> None:
        graph = self._graph
        require(flow.shape == sample(graph.shapes[result]), "whose result has another shape")
        flow = flow.then(*fused_activation(graph, operator))
        with suppress(NotUnderstood):
            # Moving values about, as a reshape does, rounds none of them again.
            rounding = graph.rounding(result)
            moved = operator.kind in (*RESHAPES, "TRANSPOSE", "PAD")
            flow = flow.then(rounding) if rounding and not moved else flow
        for layer in flow.layers:
            if isinstance(layer, Opaque):
                self._around.setdefault(layer, (source, result))
        self.flows[result] = flow

    def tested(self, chain: Chain, output: int, runtime: Runtime, path: Path) -> Chain:
        span, entry = runnable_span(chain), self._graph.inputs[0]
        if not span:
            return chain
        first = self._around[chain.layers[span.start - 1]][1] if span.start else entry
        last = self._around[chain.layers[span.stop]][0] if span.stop < len(chain.layers) else output
        values, outputs = [], []
        for inputs in sample_inputs(sample(self._graph.shapes[entry]), chain.layers):
            runtime.run(inputs)
            values.append(runtime.value(first))
            outputs.append(runtime.value(last))
        start = len(self.flows[first].layers) if span.start else 0
        # Kernels for 16-bit activations take exp from a coarse table.
        coarse = any(self._graph.dtype(tensor) == "int16" for tensor in self.flows)
        options = {"start": start, "stop": span.stop}
        precision = "float16" if coarse else "float32"
        return compare(chain, values, outputs, "LiteRT", str(path), precision=precision, **options)
