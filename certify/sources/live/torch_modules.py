"""A torch module, read as the functions that it calls in eval mode."""

import math
from contextlib import suppress

import numpy as np
from torch import nn
from torch.jit import ScriptModule

from certify.kernel.errors import InputError
from certify.model.passes.head import find_head
from certify.model.passes.self_test import sample_inputs
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.pytorch import flatten
from certify.sources.graphs import read_bare, read_translation
from certify.sources.guards import first_line, listed
from certify.sources.live.torch_graph import differences, graph_of, runtime_of
from certify.sources.live.torch_inputs import BATCH, Feed, likely_inputs
from certify.sources.live.torch_loans import applied_state, hooked_parts, isolated
from certify.sources.live.torch_trace import Trace, TracedStep, Tracer
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors

# A module that reads a size is also run on these batches, as far as its steps stay small.
_OTHER_BATCHES = (1, 2, 3, 16, 32, 64, 128, 256, 1025)
_MOST_VALUES = 2**25


class _CannotRun(Exception):
    """The message says why."""


def read_module(module: nn.Module, choices: Choices, source: str) -> Reading:
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError(f"this {source} has lazy layers with no weights yet: run it once first")
    with isolated():
        tensors = flatten(applied_state(module))
        if choices.transpose and choices.weight is None:
            return read_tensors(tensors, choices, source)
        try:
            tracer, given, trace = _first_run(module, choices, source)
            if trace.escape:
                return _read_branching(tracer, given, trace, tensors, choices, source)
            translation = _translation(tracer, given, trace, source)
        except _CannotRun as reason:
            return _read_unrun(module, tensors, choices, source, str(reason))
        except InputError as error:
            if choices.weight is None:
                raise
            return read_bare(tensors, choices, source, [str(error)])
    return read_translation(translation, choices, source, tensors)


def _read_unrun(
    module: nn.Module, tensors: Tensors, choices: Choices, source: str, reason: str
) -> Reading:
    """By the names of its tensors, as if it were a state dict."""
    doubt = f"this {source} could not be run, so what surrounds its head is unknown: {reason}"
    hooked = [path or source for path in hooked_parts(module)]
    if hooked and choices.weight is None:
        raise InputError(f"{doubt}; and the hooks on {listed(hooked)} could change its logits")
    try:
        reading = read_tensors(tensors, choices, source)
    except InputError as error:
        raise InputError(f"{error} ({doubt})") from error
    reading.warnings.append(doubt)
    return reading


def _read_branching(
    tracer: Tracer, given: Feed, trace: Trace, tensors: Tensors, choices: Choices, source: str
) -> Reading:
    """Without a graph or a range, if the module's only matrix ends both of two runs."""
    doubt = (
        f"this {source} takes values out of torch ({trace.escape}), so what it computes could "
        "differ from one input to the next"
    )
    runs = trace, _second_run(tracer, given, source)
    with suppress(InputError, ValueError):
        reading = read_tensors(tensors, choices, source)
        if all(_ends_in(reading, tracer, given, run) for run in runs):
            reading.warnings.append(f"{doubt}; in the runs tried, {reading.weight_name} ends it")
            return reading
    raise InputError(f"{doubt}: pass the part that does not, or name the head with --weight")


def _ends_in(reading: Reading, tracer: Tracer, given: Feed, trace: Trace) -> bool:
    """Whether the one output has the reading's logits, which nothing in Python has looked at."""
    nodes = graph_of(tracer, given, trace, {})
    found, *others = (find_head(nodes[step], "the module") for step in trace.outputs.values())
    plain = found.scale == 1 and not (found.soft_cap or found.argmin or found.multi_label)
    early = [nodes[step] for step in trace.steps[: trace.steps_before_escape]]
    return (
        plain
        and not others
        and found.graph.clipping is None
        and found.graph.head not in early
        and np.array_equal(found.weights, reading.weights)
        and bool(np.all(found.bias == (0 if reading.bias is None else reading.bias)))
    )


def _translation(tracer: Tracer, given: Feed, trace: Trace, source: str) -> Translation:
    doubts = _batch_doubts(tracer, given, trace) if trace.read_a_size else {}
    unsteady = differences(trace, _second_run(tracer, given, source))
    doubts |= dict.fromkeys(unsteady, "that differs from run to run")
    nodes = graph_of(tracer, given, trace, doubts)
    outputs = {name: nodes[step] for name, step in trace.outputs.items()}
    return Translation(outputs=outputs, runtime=runtime_of(tracer, given, trace, nodes))


def _batch_doubts(tracer: Tracer, given: Feed, trace: Trace) -> dict[TracedStep, str]:
    """The steps that another size of batch changes."""
    per_sample = sum(math.prod(step.shape) for step in trace.steps) / BATCH
    doubts: dict[TracedStep, str] = {}
    for size in (n for n in _OTHER_BATCHES if n == 1 or n * per_sample <= _MOST_VALUES):
        values = np.resize(sample_inputs(given.shape), (size, *given.shape))
        # Where the module fails, it computes no other function.
        with suppress(Exception):
            changed = differences(trace, tracer.run(given.batch(tracer.module, values)))
            doubts = dict.fromkeys(changed, f"that differs at a batch size of {size}") | doubts
    return doubts


def _second_run(tracer: Tracer, given: Feed, source: str) -> Trace:
    """On other inputs, so that nothing that depends on them can pass for a constant."""
    try:
        return tracer.run(given.batch(tracer.module, -sample_inputs(given.shape)))
    except Exception as error:
        raise InputError(
            f"this {source} fails on some inputs ({first_line(error)}): name the head with --weight"
        ) from error


def _first_run(module: nn.Module, choices: Choices, source: str) -> tuple[Tracer, Feed, Trace]:
    """The module's own code runs here, and may raise anything."""
    if any(isinstance(part, ScriptModule) for part in module.modules()):
        raise _CannotRun("TorchScript cannot be followed")
    try:
        tracer = Tracer(module)
    except Exception as error:
        raise _CannotRun(f"it cannot be followed ({first_line(error)})") from error
    failures = []
    unbatched: list[tuple[Tracer, Feed, Trace]] = []
    for given in likely_inputs(module, choices.sample_shape()):
        try:
            trace = tracer.run(given.batch(tracer.module, sample_inputs(given.shape)))
        except Exception as error:
            failures.append(first_line(error))
            continue
        if not trace.outputs:
            raise _CannotRun("no tensor that it returns could be followed from its input")
        # With the wrong input, a module may take the batch for a sequence or for the features.
        if any(step.shape and step.shape[0] % BATCH == 0 for step in trace.outputs.values()):
            return tracer, given, trace
        unbatched = unbatched or [(tracer, given, trace)]
    if unbatched:
        return unbatched[0]
    if choices.input_shape is not None:
        raise InputError(f"this {source} fails on an input of that shape: {failures[0]}")
    cause = f" ({failures[0]})" if failures else ""
    raise _CannotRun(f"it takes no input that was tried{cause}; input_shape= can give one")
