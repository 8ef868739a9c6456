"""The recorded steps of a torch module, as a graph."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from certify.kernel.floats import Floats
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Opaque
from certify.model.runtime import Runtime

# These fill the table of translators.
from certify.sources.live import torch_functions, torch_layers, torch_quantised  # noqa: F401
from certify.sources.live.torch_calls import TorchCall
from certify.sources.live.torch_inputs import BATCH, Feed
from certify.sources.live.torch_loans import isolated, mapped
from certify.sources.live.torch_moves import RESHAPES, moves_whole_rows
from certify.sources.live.torch_trace import Trace, TracedStep, Tracer, tensors

_NARROW_FIRST = (torch.bfloat16, torch.float16)


def graph_of(
    tracer: Tracer, given: Feed, trace: Trace, doubts: Mapping[TracedStep, str]
) -> dict[TracedStep, Node]:
    """The node of each step. A step with a doubt is opaque."""
    start = Node.input(given.shape if given.certain else None)
    guess = Opaque("an input of a guessed shape; pass input_shape=", given.shape)
    nodes = {trace.steps[0]: start if given.certain else start.then(guess)}
    for step in trace.steps[1:]:
        nodes[step] = _node(TorchCall(step, nodes, tracer.addresses), doubts.get(step, ""))
    return nodes


def _node(call: TorchCall, doubt: str) -> Node:
    step = call.step
    try:
        node = call.translate()
        require(not doubt, doubt)
    except NotUnderstood as reason:
        unknown = Opaque(
            f"{call.function} {reason}".strip(),
            call.after,
            "rows" if not doubt and moves_whole_rows(call) else None,
            weighted=any(x.ndim > 1 for _, x in tensors((step.arguments, step.keywords))),
            name=call.name,
        )
        return Node.of(unknown, *(call.nodes[source] for source in step.sources))
    return node


def differences(trace: Trace, other: Trace) -> set[TracedStep]:
    """Walking back from the outputs, the steps at which the other run did something else."""
    pending = [(step, other.outputs.get(name)) for name, step in trace.outputs.items()]
    seen, different = set(), set()
    while pending:
        step, twin = pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if twin and _same_call(step, twin):
            pending += zip(step.sources, twin.sources, strict=True)
        else:
            different.add(step)
    return different


def _same_call(step: TracedStep, twin: TracedStep) -> bool:
    if (step.function, step.part, len(step.sources)) != (
        twin.function,
        twin.part,
        len(twin.sources),
    ):
        return False
    # These take the size of the batch as an argument.
    if step.function in (*RESHAPES, "expand"):
        return True
    ours, theirs = (
        mapped((x.arguments, x.keywords), lambda _: ..., TracedStep) for x in (step, twin)
    )
    return mapped(ours, lambda _: ...) == mapped(theirs, lambda _: ...) and all(
        a is b or torch.equal(a.to_dense(), b.to_dense())
        for (_, a), (_, b) in zip(tensors(ours), tensors(theirs), strict=True)
    )


def _real(tensor: torch.Tensor) -> Floats:
    return (tensor.dequantize() if tensor.is_quantized else tensor).double().numpy()


def runtime_of(
    tracer: Tracer, given: Feed, trace: Trace, nodes: Mapping[TracedStep, Node]
) -> Runtime:
    def evaluate(_: Node, batch: Floats, wanted: Sequence[int]) -> list[Floats]:
        """In batches of the size that was recorded, so that the steps keep their positions."""
        filled = np.resize(batch, (math.ceil(len(batch) / BATCH), BATCH, *given.shape))
        with isolated():
            runs = [tracer.run(given.batch(tracer.module, x), wanted).values for x in filled]
        found = (np.concatenate([_real(run[k]) for run in runs]) for k in wanted)
        # Where the batch is no longer the first axis, that axis stands in for it.
        return [np.resize(values, (len(batch), *values.shape[1:])) for values in found]

    # Where steps share a node, an output stands for it.
    shown = [step for step in (*nodes, *trace.outputs.values()) if step.shape]
    types = {step.dtype for step in nodes}
    narrowest = next((one for one in _NARROW_FIRST if one in types), torch.float32)
    return Runtime(
        name="the module",
        keys={nodes[step]: step.position for step in shown},
        evaluate=evaluate,
        entries=[nodes[trace.steps[0]]],
        precision=str(narrowest).removeprefix("torch."),
    )
