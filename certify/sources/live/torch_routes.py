"""The recorded steps behind one output of a torch module, as a chain."""

import torch
from torch import nn

from certify.model.chain import Chain
from certify.model.operators import Opaque
from certify.sources.chains.flow import Flow, NotUnderstood, require, runnable_span
from certify.sources.chains.self_test import compare
from certify.sources.live.torch_calls import Call
from certify.sources.live.torch_functions import translate
from certify.sources.live.torch_inputs import Input
from certify.sources.live.torch_trace import Step, Trace

_NARROW_FIRST = (torch.bfloat16, torch.float16)


class Route:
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
        self._first: dict[int, int] = {}
        for step in reversed(steps):
            flow = self._follow(flow, step)
            after[len(flow.layers)] = step
            self._first.setdefault(len(flow.layers), step.position)
        self.chain = flow.chain()
        self._span = runnable_span(self.chain)
        self._ends = [after[self._span.start], after[self._span.stop]] if self._span else []
        self._dtypes = {step.dtype for step in (first, *steps)}

    @property
    def ends(self) -> list[int]:
        """The positions of the steps between which the chain can be run."""
        return [step.position for step in self._ends]

    def position_after(self, layers: int) -> int:
        """Of the first step whose value has passed through so many layers."""
        return min(position for count, position in self._first.items() if count >= layers)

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
            return self.chain
        values, outputs = (trace.values[position].double().numpy() for position in self.ends)
        narrowest = next((one for one in _NARROW_FIRST if one in self._dtypes), torch.float32)
        return compare(
            self.chain,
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
