"""Turns any reader's translation into a head, or into a tested graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from certify.kernel.errors import InputError
from certify.model import operators as ops
from certify.model.graph import Graph, HeadedGraph, Node, ancestors, operators_of
from certify.model.lowering import can_lower
from certify.model.origin import HeadOnly
from certify.model.passes.ranges import own_range
from certify.model.passes.self_test import self_test
from certify.model.passes.tail import MULTI_LABEL
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.guards import listed
from certify.sources.outputs import Output, Outputs
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import QUANTISED, Tensor, Tensors

# The identity after them is held as a matrix.
MAX_RAW_OUTPUTS = 2**12

_AnyGraph = TypeVar("_AnyGraph", bound=Graph)


def read_translation(
    model: Translation, choices: Choices, source: str, tensors: Tensors | None = None
) -> Reading:
    """The head of the prediction. --weight names another output, or one of `tensors`."""
    if choices.raw_output:
        return _raw_output(model, source, choices.weight)
    tensors = _dense_tensors(model) if tensors is None else tensors
    outputs = Outputs(model.outputs, choices.weight, source)
    named = [o for o in outputs.read if o.name == choices.weight and not choices.transpose]
    wanted = named or [o for o in outputs.read if not choices.overrule(o.found.layer.name)]
    if wanted:
        chosen = outputs.choose(wanted)
        if choices.weight is None:
            outputs.require_prediction(chosen)
        return replace(_reading(model, outputs, chosen, source), tensors=tensors)
    faults = outputs.faults
    if choices.weight in faults and choices.weight not in tensors:
        raise InputError(faults[choices.weight])
    likeliest = [faults[name] for name in sorted(faults, key=outputs.classifies, reverse=True)[:1]]
    if choices.weight is None or not (tensors or outputs.read):
        raise InputError(likeliest[0])
    doubts = [f"the head of {source} is {o.found.layer.name or None}" for o in outputs.read]
    doubts += [warning for o in outputs.read for warning in _warnings(model, o)]
    return read_bare(tensors, choices, source, list(dict.fromkeys(doubts + likeliest)))


def read_bare(tensors: Tensors, choices: Choices, source: str, doubts: list[str]) -> Reading:
    reading = pick(tensors, choices, source)
    reading.warnings += [
        f"{reading.weight_name} is read as a bare matrix, without the layers around it",
        *doubts,
    ]
    return reading


def read_graph(model: Translation, source: str, output: str | None = None) -> Graph:
    """The self-tested graph of the only output or of a named one, which need not have a head."""
    names = [name for name in model.outputs if output in (None, name)]
    if len(names) != 1:
        raise InputError(f"name one of the outputs of {source}: {listed(list(model.outputs))}")
    node = model.outputs[names[0]]
    return _tested(Graph(node), model, [node], node, source)


def _raw_output(model: Translation, source: str, name: str | None) -> Reading:
    """An identity after the output stands for the head, so no layer is folded or left out."""
    graph = read_graph(model, source, name)
    if (size := graph.output.size) is None:
        raise InputError(f"the size of the output of {source} is not fixed")
    if size > MAX_RAW_OUTPUTS:
        raise InputError(f"{source} has {size:,} outputs, over the limit of {MAX_RAW_OUTPUTS:,}")
    identity = np.eye(size)
    identity.flags.writeable = False
    head = graph.output.then(ops.Reshape((size,)), ops.Dense(identity, np.zeros(size)))
    if (runtime := graph.runtime) and graph.output in runtime.keys:
        runtime = replace(runtime, keys={**runtime.keys, head: runtime.keys[graph.output]})
    headed = HeadedGraph(
        head,
        head=head,
        logits=head,
        input_names=graph.input_names,
        quantised=graph.quantised,
        exact_quotients=True,
        self_test=graph.self_test,
        runtime=runtime,
    )
    return Reading(
        weights=identity,
        multi_label=True,
        raw_output=True,
        graph=headed,
        why="an identity after the model's output",
        unknown_rounding="the model is quantised" if graph.quantised else None,
        warnings=[QUANTISED] if graph.quantised else [],
    )


def _tested(
    graph: _AnyGraph, model: Translation, outputs: Sequence[Node], first: Node, source: str
) -> _AnyGraph:
    return replace(
        graph,
        input_names=model.input_names,
        quantised=_is_quantised(model, graph),
        self_test=self_test(outputs, first, model.runtime, source),
        runtime=None if isinstance(model.runtime, str) else model.runtime,
    )


def _reading(model: Translation, outputs: Outputs, chosen: Output, source: str) -> Reading:
    found = chosen.found
    twins = [chosen, *(o for o in outputs.read if o is not chosen and o.has_scores_of(chosen))]
    graph = _tested(found.graph, model, [o.found.graph.output for o in twins], chosen.head, source)
    domain, range_note = own_range(graph.features, found.weights.shape[1])
    labels = next(filter(None, (model.labels.get(o.name) for o in twins)), None)
    reading = Reading(
        weights=found.weights,
        bias=found.bias,
        labels=list(labels) if labels else None,
        own_range=domain,
        range_note=range_note,
        scale=found.scale,
        soft_cap=found.soft_cap,
        multi_label=found.multi_label,
        logit_threshold=graph.logit_threshold,
        argmin=found.argmin,
        graph=graph,
        weight_name=found.layer.name or None,
        bias_name=" + ".join(found.bias_names) or None,
        why=f"the last linear layer behind the output {chosen.name}",
        dtype=found.layer.dtype,
        unknown_rounding=f"{found.rounds_apart} follows the head" if found.rounds_apart else None,
        unknown_offset=f"{found.shift} adds one number to every class" if found.shift else None,
        warnings=_warnings(model, chosen),
    )
    if model.categorical and found.multi_label and len(found.weights) > 1 and not chosen.decides:
        reading.multi_label = False
        reading.warnings[reading.warnings.index(MULTI_LABEL)] = (
            "a sigmoid follows the logits, but the model was trained with a categorical loss, so "
            "its highest score is taken as its prediction; if it is not, pass --multi-label"
        )
    # Beside a label, outputs that are made from the same scores do not matter.
    harmless = {o.name for o in twins}
    harmless |= {x for x in outputs.faults if chosen.decides and outputs.follows(x, chosen.head)}
    if left_out := [name for name in model.outputs if name not in harmless]:
        reading.warnings.append(f"the output {chosen.name} is read; left out: {listed(left_out)}")
    # A cap, a clip and a threshold are each in the units of the scaled logits.
    in_own_units = found.soft_cap or graph.clipping or any(graph.logit_threshold)
    if found.scale != 1 and not in_own_units and any(o.found.scale == 1 for o in twins):
        reading.scale = 1.0
        reading.warnings.append(
            f"the logits are read as the model puts them out; for margins of {chosen.name}, pass "
            f"--logit-scale {found.scale!r}"
        )
    _read_probability(reading, model, outputs, twins)
    return reading


def _read_probability(
    reading: Reading, model: Translation, outputs: Outputs, twins: list[Output]
) -> None:
    """Bare scores are taken to be meant for a softmax, unless the model shows otherwise."""
    names = {o.name for o in twins}
    softmax = next((o.found for o in twins if o.found.softmax and not o.found.distortion), None)
    others = [
        *(f"{o.found.distortion} follows the logits" for o in twins if o.found.distortion),
        *(
            f"the output {name} is not known to be the softmax of the logits"
            for name in model.outputs
            if name not in names and outputs.holds_probabilities(name, twins[0].head)
        ),
    ]
    if softmax and not twins[0].found.graph.clipping:
        reading.temperature = softmax.temperature * reading.scale / softmax.scale
    else:
        reading.unknown_probability = next(iter(others), model.no_probability)


def _warnings(model: Translation, output: Output) -> list[str]:
    found = output.found
    quantised = [QUANTISED] if _is_quantised(model, found.graph) else []
    return quantised + found.warnings + _not_inputs(found.graph, found.weights.shape[1])


def _is_quantised(model: Translation, graph: Graph) -> bool:
    return model.quantised or any(isinstance(layer, ops.Quantise) for layer in graph.layers)


def _not_inputs(graph: HeadedGraph, features: int) -> list[str]:
    """A warning where bounds meant for the inputs could be laid on the features unnoticed."""
    steps = [x for x in graph.before_head if not isinstance(x, ops.Reshape | ops.Quantise)]
    same_size = [node.size for node in graph.inputs] == [features]
    entrywise = not any(isinstance(x, ops.Dense | ops.Convolution | ops.Opaque) for x in steps)
    if not steps or not (same_size or entrywise or _rescales(steps[0])):
        return []
    provable = all(map(can_lower, graph.before_head))
    advice = "; those take --input-lower and --input-upper" if provable else ""
    warning = (
        f"the head comes after {listed([str(layer) for layer in steps], 4)}, so --lower, --upper "
        f"and --radius bound what that puts out, not the model's inputs{advice}"
    )
    return [HeadOnly(warning)]


def _rescales(layer: ops.Operator) -> bool:
    return isinstance(layer, ops.Scale) and bool((layer.factor != 1).any() or layer.shift.any())


def _dense_tensors(model: Translation) -> Tensors:
    """The matrices as outputs by inputs, whichever way the format stores them."""
    tensors = {}
    for layer in operators_of(ancestors(model.outputs.values())):
        if isinstance(layer, ops.Dense):
            for name, values in ((layer.name, layer.stored), (layer.bias_name, layer.bias)):
                if name:
                    tensors[name] = Tensor(name, values.shape, layer.dtype, values.copy, None, True)
    return tensors
