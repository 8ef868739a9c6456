"""Chooses the output that is the model's prediction, and names those that are left out."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from certify.base.layers import Activation, Opaque, Pick, Quantise, Reshape, Threshold
from certify.kernel.errors import InputError
from certify.sources.chains.reading import read_bare, read_last_layer
from certify.sources.choices import Choices
from certify.sources.formats.onnx import classifiers, fused
from certify.sources.formats.onnx.graph import Graph, operator
from certify.sources.formats.onnx.operators import trace_output
from certify.sources.formats.onnx.runtime import run_self_test
from certify.sources.formats.onnx.shapes import infer_shapes
from certify.sources.formats.onnx.tracing import Trace
from certify.sources.guards import listed, parsing
from certify.sources.reading import Reading

_SCORES = re.compile(r"(?i)logit|score|prob|label|class")
_NOT_SCORES = re.compile(
    r"(?i)embed|hidden|feature|representation|(?<![a-z])(pool|(embs?|presents?|past)(?![a-z]))"
)
_CLASSIFYING = ("Softmax", "LogSoftmax", "ArgMax", "ArgMin", "ZipMap")
_RULES = fused.RULES | classifiers.RULES
# Why each output that has no head has none.
_Faults = dict[str, str]


@dataclass(frozen=True)
class _Output:
    name: str
    trace: Trace
    reading: Reading

    @property
    def finality(self) -> int:
        """2 for a decision, 1 for probabilities and the like, and 0 for bare scores."""
        assert self.reading.chain is not None
        steps = [x for x in self.reading.chain.after_head if not isinstance(x, Reshape | Quantise)]
        return 2 if self.trace.decided else int(any(not isinstance(x, Opaque) for x in steps))

    @property
    def classifies(self) -> bool:
        """A sigmoid is no sign of it, since it also ends box regressors."""
        assert self.reading.chain is not None
        return any(
            isinstance(x, Pick | Threshold)
            or (isinstance(x, Activation) and "softmax" in x.function)
            for x in self.reading.chain.after_head
        )

    def is_hidden_layer_of(self, other: "_Output") -> bool:
        graph, head = self.trace.graph, self.trace.head
        activated = self.finality and not (self.classifies or _classifies(graph, self.name))
        return (
            bool(activated)
            and head != other.trace.head
            and head in graph.ancestors(other.trace.head)
        )

    def has_scores_of(self, other: "_Output") -> bool:
        """Up to a temperature."""
        mine, theirs = self.reading, other.reading
        return (
            self.trace.head == other.trace.head
            and np.array_equal(mine.weights, theirs.weights)
            and np.array_equal(np.asarray(mine.bias), np.asarray(theirs.bias))
        )

    @property
    def question(self) -> tuple[object, ...]:
        assert self.reading.chain is not None
        chain = self.reading.chain
        return (
            self.reading.multi_label,
            self.reading.argmin,
            chain.logit_threshold,
            not chain.clipping,
        )


def read_head(path: Path, choices: Choices, fetch: Callable[[str], Path]) -> Reading:
    with parsing(path, "ONNX"):
        graph = Graph(path, fetch)
        stored = dict(graph.tensors)
        _rewrite(graph)
        outputs, faults = _read_outputs(graph, choices, str(path))
        named = [o for o in outputs if choices.weight == o.name]
        wanted = named or [o for o in outputs if not choices.overrule(o.reading.weight_name or "")]
        if wanted:
            chosen = _choose(wanted, path)
            if choices.weight is None:
                _require_prediction(chosen, faults)
            return replace(_finished(chosen, outputs, str(path)), tensors=stored)
    if choices.weight in faults and choices.weight not in stored:
        raise InputError(faults[choices.weight])
    likeliest = sorted(faults, key=lambda name: not _classifies(graph, name))[:1]
    if choices.weight is None:
        raise InputError(faults[likeliest[0]])
    doubts = [warning for output in outputs for warning in output.reading.warnings]
    doubts += [faults[name] for name in likeliest]
    if not choices.transpose:
        doubts.append(f"{choices.weight} is read as classes by features; for MatMul, --transpose")
    return read_bare(stored, choices, str(path), list(dict.fromkeys(doubts)))


def _rewrite(graph: Graph) -> None:
    """Fills the graph with its nodes, in plain operators where a rule has them."""
    nodes = graph.stored_nodes
    if any(node.op_type == "Concat" for node in nodes):
        infer_shapes(graph, nodes)
    for node in nodes:
        rule = _RULES.get(operator(node))
        if rule is None or not rule(graph, node):
            graph.add(node)
    infer_shapes(graph, graph.nodes)


def _classifies(graph: Graph, output: str) -> bool:
    """Going by its name and its last operator."""
    return bool(graph.maker(output, *_CLASSIFYING) or _SCORES.search(output))


def _named_like_features(graph: Graph, output: str) -> bool:
    return bool(_NOT_SCORES.search(output)) and not _classifies(graph, output)


def _read_outputs(graph: Graph, choices: Choices, source: str) -> tuple[list[_Output], _Faults]:
    outputs, faults = [], {}
    for name in graph.outputs:
        if _named_like_features(graph, name) and choices.weight != name:
            faults[name] = (
                f"{source} has no head: going by its name, the output {name} holds features"
            )
            # Following it may read a large part of the model, so only for a hint that is needed.
            if len(graph.outputs) == 1 and _read_outputs(graph, Choices(weight=name), source)[0]:
                faults[name] += f"; if it holds scores, pass --weight {name}"
            continue
        trace = trace_output(graph, name)
        try:
            outputs.append(_Output(name, trace, read_last_layer(trace.chain(), source)))
        except InputError as error:
            faults[name] = f"{error} (output {name})"
    return outputs, faults


def _require_prediction(chosen: _Output, faults: _Faults) -> None:
    """An output that is easy to read must not stand in for a prediction that could not be read."""
    graph, head = chosen.trace.graph, chosen.trace.head
    may_regress = not (chosen.classifies or _classifies(graph, chosen.name))
    for name, fault in faults.items():
        behind = set(graph.ancestors(name))
        if head in behind:
            picks = (value for value in behind if graph.maker(value, "ArgMax", "ArgMin"))
            rivals = not chosen.trace.decided and any(head in graph.ancestors(v) for v in picks)
        else:
            features = _named_like_features(graph, name) or name in graph.ancestors(head)
            rivals = may_regress and not features
        if rivals:
            raise InputError(
                f"{fault}; to ask about {chosen.name} alone, pass --weight {chosen.name}"
            )


def _choose(outputs: list[_Output], path: Path) -> _Output:
    outputs = [o for o in outputs if not any(map(o.is_hidden_layer_of, outputs))]
    if len({o.trace.head for o in outputs}) > 1 and any(o.finality for o in outputs):
        heads = {o.trace.head for o in outputs if o.classifies or _SCORES.search(o.name)}
        outputs = [o for o in outputs if o.trace.head in heads] or outputs
    if len({o.trace.head for o in outputs}) == 1:
        finality = max(o.finality for o in outputs)
        outputs = [o for o in outputs if o.finality == finality]
    first = outputs[0]
    if all(o.has_scores_of(first) and o.question == first.question for o in outputs):
        return first
    heads_found = listed([f"{o.name} (from {o.reading.weight_name})" for o in outputs])
    raise InputError(f"{path} has several heads; name an output with --weight: {heads_found}")


def _finished(chosen: _Output, outputs: list[_Output], source: str) -> Reading:
    reading, trace = chosen.reading, chosen.trace
    assert reading.chain is not None
    twins = [o for o in outputs if o.has_scores_of(chosen)]
    unread = set(trace.graph.outputs) - {o.name for o in outputs}
    # Beside a label, outputs that are made from the same scores do not matter.
    harmless = {o.name for o in twins} | {
        name for name in unread if trace.decided and trace.head in trace.graph.ancestors(name)
    }
    left_out = [name for name in trace.graph.outputs if name not in harmless]
    warnings = list(reading.warnings)
    if left_out:
        warnings.append(f"the output {chosen.name} is read; left out: {listed(left_out)}")
    scale = reading.scale
    if scale != 1 and not reading.soft_cap and any(o.reading.scale == 1 for o in twins):
        warnings.append(
            f"the logits are read as the model puts them out; for margins and probabilities of "
            f"{chosen.name}, pass --logit-scale {scale!r}"
        )
        scale = 1.0
    tables = [o.trace.labels for o in (chosen, *twins) if o.trace.labels]
    return replace(
        reading,
        why=f"the last linear layer behind the output {chosen.name}",
        labels=tables[0] if tables else None,
        scale=scale,
        warnings=warnings,
        chain=replace(reading.chain, self_test=run_self_test(trace, source)),
    )
