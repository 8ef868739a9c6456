"""Ways to run a torch module that leave the user's own as it was."""

import copy
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.overrides import TorchFunctionMode

# Each sets a weight anew before every call, so until then the attribute is stale.
_WEIGHT_HOOKS = (WeightNorm, SpectralNorm, BasePruningMethod)
_STORED_PARTS = ("_g", "_v", "_u", "_orig", "_mask")


class Twins(TorchFunctionMode):
    """Copies of a module's tensors on the CPU. While it is active, they stand in for those."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        # They are kept, so that their ids stay their own.
        self._originals = [
            value
            for part in module.modules()
            for value in (*part.parameters(False), *part.buffers(False), *vars(part).values())
            if isinstance(value, torch.Tensor)
        ]
        self.by_id = {id(tensor): _twin(tensor) for tensor in self._originals}

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = mapped((args, kwargs or {}), lambda one: self.by_id.get(id(one), one))
        return func(*args, **(kwargs or {}))


def _twin(tensor: torch.Tensor) -> torch.Tensor:
    twin = tensor.detach().to("cpu", copy=True)
    return nn.Parameter(twin, False) if isinstance(tensor, nn.Parameter) else twin


def mapped(value: Any, change: Callable[[Any], object], kind: type = torch.Tensor) -> Any:
    """Nested arguments, with each one of that kind changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(item, change, kind) for item in value)
    if type(value) is dict:
        return {key: mapped(item, change, kind) for key, item in value.items()}
    return value


def copy_for_inference(module: nn.Module, twins: Twins) -> nn.Module:
    duplicate = copy.deepcopy(module, dict(twins.by_id))
    duplicate.eval()
    return duplicate


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Puts the module in eval mode, and afterwards gives each part its attributes back."""
    saved = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        for now, before in saved:
            now.update({k: copy.copy(v) for k, v in before.items() if isinstance(v, list | dict)})
        module.eval()
        yield
    finally:
        for now, before in saved:
            now.clear()
            now.update(before)


@contextmanager
def isolated() -> Iterator[None]:
    """Plain inference, whatever the caller has switched on, that uses up no random numbers."""
    states = random.getstate(), np.random.get_state()
    compiling = "torch._dynamo" in sys.modules
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            # Nothing is compiled unless the compiler is loaded, which takes seconds.
            torch.compiler.set_stance("force_eager") if compiling else nullcontext(),
        ):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def applied_state(module: nn.Module) -> dict[str, Any]:
    """The state dict, with each weight that is computed from others as inference would use it."""
    state = dict(module.state_dict())
    for path, part in module.named_modules():
        if not (parametrize.is_parametrized(part) or _weight_hooks(part)):
            continue
        prefix, twin = f"{path}." * bool(path), copy_for_inference(part, Twins(part))
        names = list(getattr(twin, "parametrizations", ()))
        for hook in _weight_hooks(twin):
            hook(twin, ())
            names.append(getattr(hook, "name", None) or hook._tensor_name)
        for name in names:
            parts = [prefix + name + ending for ending in _STORED_PARTS]
            parts += [key for key in state if key.startswith(f"{prefix}parametrizations.{name}.")]
            state = {key: value for key, value in state.items() if key not in parts}
            state[prefix + name] = getattr(twin, name)
    return state


def hooked_parts(module: nn.Module) -> list[str]:
    """The names of those with a hook that could change what they compute; "" is the whole."""
    return [
        path
        for path, part in module.named_modules()
        if part._forward_hooks or len(part._forward_pre_hooks) > len(_weight_hooks(part))
    ]


def _weight_hooks(module: nn.Module) -> list[Any]:
    return [hook for hook in module._forward_pre_hooks.values() if isinstance(hook, _WEIGHT_HOOKS)]
