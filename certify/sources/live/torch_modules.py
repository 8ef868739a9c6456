"""A torch module, read as the functions that it calls in eval mode."""

import warnings
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from torch import nn

from certify.kernel.errors import InputError
from certify.model.chain import Chain
from certify.sources.chains.outputs import tail_start
from certify.sources.chains.reading import read_bare, read_last_layer
from certify.sources.chains.several import read_chains
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.pytorch import flatten
from certify.sources.guards import first_line, listed
from certify.sources.live.torch_copies import applied_state, hooked_parts
from certify.sources.live.torch_inputs import BATCH, Input, likely_inputs
from certify.sources.live.torch_routes import Route
from certify.sources.live.torch_trace import Trace, Tracer, isolated
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors


class _CannotRun(Exception):
    """The message says why."""


def read_module(module: nn.Module, choices: Choices, source: str) -> Reading:
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError(f"this {source} has lazy layers with no weights yet: run it once first")
    with isolated(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = flatten(applied_state(module))
        if choices.transpose and choices.weight is None:
            return read_tensors(tensors, choices, source)
        try:
            tracer, given, trace = _first_run(module, choices, source)
            if trace.escape:
                return _read_branching(tracer, given, trace, tensors, choices, source)
            chains = _chains(tracer, given, trace, source)
        except _CannotRun as reason:
            return _read_unrun(module, tensors, choices, source, str(reason))
        except InputError as error:
            if choices.weight is None:
                raise
            return read_bare(tensors, choices, source, [str(error)])
    return read_chains(chains, choices, source, tensors)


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
    tracer: Tracer, given: Input, trace: Trace, tensors: Tensors, choices: Choices, source: str
) -> Reading:
    """Without a chain or a range, if the module's only matrix ends both of two runs."""
    doubt = (
        f"this {source} takes values out of torch ({trace.escape}), so what it computes could "
        "differ from one input to the next"
    )
    runs = trace, _second_run(tracer, given, source)
    with suppress(InputError):
        reading = read_tensors(tensors, choices, source)
        if all(_ends_in(reading, run, given, tracer.module) for run in runs):
            reading.warnings.append(f"{doubt}; in the runs tried, {reading.weight_name} ends it")
            return reading
    raise InputError(f"{doubt}: pass the part that does not, or name the head with --weight")


def _ends_in(reading: Reading, trace: Trace, given: Input, module: nn.Module) -> bool:
    """Whether the one output has the reading's logits, which nothing in Python has looked at."""
    if len(trace.outputs) != 1:
        return False
    route = Route(next(iter(trace.outputs.values())), given, module)
    found = read_last_layer(route.chain, "the module")
    assert found.chain is not None
    plain = found.scale == 1 and not (found.soft_cap or found.argmin or found.multi_label)
    return (
        plain
        and found.chain.clipping is None
        and route.position_after(tail_start(route.chain)) >= trace.steps_before_escape
        and np.array_equal(found.weights, reading.weights)
        and bool(np.all(found.bias == (0 if reading.bias is None else reading.bias)))
    )


def _chains(tracer: Tracer, given: Input, trace: Trace, source: str) -> dict[str, Chain]:
    routes = {name: Route(step, given, tracer.module) for name, step in trace.outputs.items()}
    keep = {position for route in routes.values() for position in route.ends}
    again = _second_run(tracer, given, source, keep)
    if _positions(again) != _positions(trace):
        raise InputError(f"this {source} does not take the same steps in each run")
    return {name: route.tested(again, source) for name, route in routes.items()}


def _second_run(tracer: Tracer, given: Input, source: str, keep: Collection[int] = ()) -> Trace:
    """On other inputs, so that nothing that depends on them can pass for a constant."""
    try:
        return tracer.run(given.batch(tracer.module, other=True), keep)
    except Exception as error:
        raise InputError(
            f"this {source} fails on some inputs ({first_line(error)}): name the head with --weight"
        ) from error


def _positions(trace: Trace) -> dict[str, int]:
    return {name: step.position for name, step in trace.outputs.items()}


def _first_run(module: nn.Module, choices: Choices, source: str) -> tuple[Tracer, Input, Trace]:
    """The module's own code runs here, and may raise anything."""
    try:
        tracer = Tracer(module)
    except Exception as error:
        raise _CannotRun(f"it cannot be copied and followed ({first_line(error)})") from error
    failures = []
    unbatched: list[tuple[Tracer, Input, Trace]] = []
    for given in likely_inputs(module, choices.sample_shape()):
        try:
            trace = tracer.run(given.batch(tracer.module))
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
