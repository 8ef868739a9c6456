"""Runs the user's own torch module, and leaves it as it was."""

import copy
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils.weak import WeakIdKeyDictionary

# Each sets a weight anew before every call, so until then the attribute is stale.
_WEIGHT_HOOKS = (WeightNorm, SpectralNorm, BasePruningMethod)
_STORED_PARTS = ("_g", "_v", "_u", "_orig", "_mask")
_LENDING = threading.RLock()


class Loan:
    """A second set of attributes for each part of a module, with copies of its tensors on the CPU.

    The parts stay the same objects, so closures and hooks that refer to them work as they do for
    the user, which they would not in a deep copy.
    """

    def __init__(self, module: nn.Module) -> None:
        self.twins = WeakIdKeyDictionary()
        self._attributes = {
            part: {name: self._copied(value) for name, value in vars(part).items()}
            for part in module.modules()
        }
        with self.active():
            module.eval()

    def _copied(self, value: Any) -> Any:
        return mapped(copy.copy(value) if isinstance(value, dict | set) else value, self._twin)

    def _twin(self, tensor: torch.Tensor) -> Any:
        twin = tensor.detach().to("cpu", copy=True)
        is_parameter = isinstance(tensor, nn.Parameter)
        return self.twins.setdefault(tensor, nn.Parameter(twin, False) if is_parameter else twin)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Meanwhile the module is in eval mode, and whatever it changes is the loan's."""
        with _LENDING, ExitStack() as stack:
            for part, attributes in self._attributes.items():
                stack.callback(object.__setattr__, part, "__dict__", vars(part))
                object.__setattr__(part, "__dict__", attributes)
            yield


def mapped(value: Any, change: Callable[[Any], object], kind: type = torch.Tensor) -> Any:
    """Nested arguments, with each one of that kind changed."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(item, change, kind) for item in value)
    if type(value) is dict:
        return {key: mapped(item, change, kind) for key, item in value.items()}
    return value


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
        with Loan(part).active():
            names = list(getattr(part, "parametrizations", ()))
            for hook in _weight_hooks(part):
                hook(part, ())
                names.append(getattr(hook, "name", None) or hook._tensor_name)
            applied = {f"{path}.{name}".removeprefix("."): getattr(part, name) for name in names}
        stored = {name + ending for name in applied for ending in _STORED_PARTS}
        inner = f"{path}.parametrizations.".removeprefix(".")
        state = {k: v for k, v in state.items() if not (k in stored or k.startswith(inner))}
        state |= applied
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
