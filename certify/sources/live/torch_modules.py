"""A torch module, read as the functions that it calls in eval mode."""

import warnings

import torch
from torch import nn

from certify.base.chain import Chain
from certify.base.layers import Opaque
from certify.kernel.errors import InputError
from certify.sources.chains.flow import Flow, NotUnderstood, require, runnable_span
from certify.sources.chains.reading import read_bare
from certify.sources.chains.self_test import compare
from certify.sources.chains.several import read_chains
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.pytorch import flatten
from certify.sources.guards import first_line, listed
from certify.sources.live.torch_calls import Call
from certify.sources.live.torch_copies import applied_state, hooked_parts
from certify.sources.live.torch_functions import translate
from certify.sources.live.torch_inputs import BATCH, Input, likely_inputs
from certify.sources.live.torch_trace import Step, Trace, Tracer, isolated
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors

_NARROW_FIRST = (torch.bfloat16, torch.float16)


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
            chains = _chains(module, choices, source)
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


def _chains(module: nn.Module, choices: Choices, source: str) -> dict[str, Chain]:
    tracer, given, trace = _first_run(module, choices, source)
    if trace.escape:
        raise InputError(
            f"this {source} takes values out of torch ({trace.escape}), so what it computes could "
            "differ from one input to the next: pass the part that does not, or name the head "
            "with --weight"
        )
    paths = {name: _Path(step, given, tracer.module) for name, step in trace.outputs.items()}
    # Other inputs than before, so that nothing that depends on them can pass for a constant.
    keep = {position for path in paths.values() for position in path.ends}
    again = tracer.run(given.batch(tracer.module, other=True), keep)
    if _positions(again) != _positions(trace):
        raise InputError(f"this {source} does not take the same steps in each run")
    return {name: path.tested(again, source) for name, path in paths.items()}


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


class _Path:
    """The steps from the input, or from the last place where values meet, to an output."""

    def __init__(self, output: Step, given: Input, module: nn.Module) -> None:
        self._names = [
            (name, tensor.data_ptr())
            for name, tensor in module.named_parameters(remove_duplicate=False)
        ]
        steps = [output]
        while len(steps[-1].sources) == 1:
            steps.append(steps[-1].sources[0])
        first = steps.pop()
        flow = Flow.start(given.shape if given.certain else None)
        if first.sources:
            flow = flow.restart(_opaque(first))
        elif not given.certain:
            flow = flow.then(Opaque("an input of a guessed shape; pass input_shape=", given.shape))
        # The step whose value has passed through so many layers.
        after = {len(flow.layers): first}
        for step in reversed(steps):
            flow = self._follow(flow, step)
            after[len(flow.layers)] = step
        self._chain = flow.chain()
        self._span = runnable_span(self._chain)
        self._ends = [after[self._span.start], after[self._span.stop]] if self._span else []
        self._dtypes = {step.dtype for step in (first, *steps)}

    @property
    def ends(self) -> list[int]:
        """The positions of the steps between which the chain can be run."""
        return [step.position for step in self._ends]

    def _follow(self, flow: Flow, step: Step) -> Flow:
        try:
            followed = flow.then(*translate(Call(step, self._name_of)))
            require(followed.shape == step.shape[1:])
        except NotUnderstood as reason:
            return flow.then(_opaque(step, str(reason)))
        return followed

    def _name_of(self, tensor: torch.Tensor, module: str, role: str) -> str:
        """A parameter's own name, or the usual one where the tensor is computed."""
        usual = f"{module}.{role}".removeprefix(".")
        names = [name for name, address in self._names if address == tensor.data_ptr()]
        return usual if usual in names or not names else names[0]

    def tested(self, trace: Trace, source: str) -> Chain:
        if not self._span:
            return self._chain
        values, outputs = (trace.values[position].double().numpy() for position in self.ends)
        narrowest = next((one for one in _NARROW_FIRST if one in self._dtypes), torch.float32)
        return compare(
            self._chain,
            values,
            outputs,
            "the module",
            f"this {source}",
            start=self._span.start,
            stop=self._span.stop,
            precision=str(narrowest).removeprefix("torch."),
        )


def _opaque(step: Step, reason: str = "") -> Opaque:
    return Opaque(f"{step.function.strip('_')} {reason}".strip(), step.shape[1:], name=step.module)
