"""Copies of torch modules, which can be run without touching the user's own."""

import copy
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# Each sets a weight anew before every call, so until then the attribute is stale.
_WEIGHT_HOOKS = (WeightNorm, SpectralNorm, BasePruningMethod)
_STORED_PARTS = ("_g", "_v", "_u", "_orig", "_mask")


def copy_for_inference(module: nn.Module) -> tuple[nn.Module, dict[int, Any]]:
    """A copy on the CPU in eval mode, and the copy of each tensor by the original's id."""
    twins: dict[int, Any] = {}
    for part in module.modules():
        for value in (*part.parameters(False), *part.buffers(False), *vars(part).values()):
            if isinstance(value, torch.Tensor):
                twin = value.detach().to("cpu", copy=True)
                is_parameter = isinstance(value, nn.Parameter)
                twins[id(value)] = nn.Parameter(twin, False) if is_parameter else twin
    duplicate = copy.deepcopy(module, dict(twins))
    duplicate.eval()
    return duplicate, twins


def applied_state(module: nn.Module) -> dict[str, Any]:
    """The state dict, with each weight that is computed from others as inference would use it."""
    state = dict(module.state_dict())
    for path, part in module.named_modules():
        if not (parametrize.is_parametrized(part) or _weight_hooks(part)):
            continue
        prefix, twin = f"{path}." * bool(path), copy_for_inference(part)[0]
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
