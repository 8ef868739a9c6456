"""Pruning, weight_norm and spectral_norm, as torch.nn.utils stores them.

The arithmetic is in float64 and its sums run in order, so every machine gets the same hash.

A state dict does not name its parametrisation. `original0` and `original1` are taken for
weight_norm if their shapes fit, and spectral_norm is taken to use its default `dim`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from certify.kernel.floats import Floats
from certify.sources.guards import listed
from certify.sources.state.assembled import Recipe, assemble, computed, unreadable, wide
from certify.sources.tensors import Tensor, Tensors

_PARAMETRISED = re.compile(r"(?P<module>.*\.)?parametrizations\.(?P<tensor>\w+)\.(?P<part>.+)")
_REMOVE = "remove it with torch.nn.utils before saving, or pass the layer to certify.load"
# How far a stored copy may be from the weight in use, as a share of each entry: a few roundings.
_COPY_TOLERANCE = {"bfloat16": 2.0**-6, "float16": 2.0**-9, "float32": 2.0**-20}

_Rule = Callable[..., Tensor]


def _sum(values: Floats, axis: int) -> Floats:
    """Unlike np.sum, whose order of additions depends on the processor."""
    return np.cumsum(values, axis=axis).take([-1], axis=axis)


def _pruned(name: str, original: Tensor, mask: Tensor) -> Tensor:
    if mask.shape != original.shape:
        return unreadable(name, original.shape, f"has a pruning mask of another shape, {mask}")
    how = f"{original.name} times its pruning mask"
    return computed(name, original, lambda: original.floats() * wide(mask), how)


def _weight_normed(name: str, length: Tensor, direction: Tensor) -> Tensor:
    lengths = length.shape or (1,) * len(direction.shape)
    pairs = zip(lengths, direction.shape, strict=False)
    if len(lengths) != len(direction.shape) or any(a not in (1, b) for a, b in pairs):
        reason = f"is computed from {length} and {direction} in an unknown way: {_REMOVE}"
        return unreadable(name, direction.shape, reason)

    def compute() -> Floats:
        directions = wide(direction)
        squares: Floats = directions * directions
        for axis in np.flatnonzero(np.equal(lengths, 1)).tolist():
            squares = _sum(squares, axis)
        return directions * (wide(length) / np.sqrt(squares))

    return computed(name, direction, compute, f"weight_norm of {length.name} and {direction.name}")


def _spectral_normed(name: str, original: Tensor, left: Tensor, right: Tensor) -> Tensor:
    if original.shape != left.shape + right.shape:
        reason = f"has a spectral_norm along another dimension than its first: {_REMOVE}"
        return unreadable(name, original.shape, reason)

    def compute() -> Floats:
        weights = wide(original)
        return weights / _sum(wide(left)[:, None] * _sum(weights * wide(right), 1), 0)

    return computed(name, original, compute, f"spectral_norm of {original.name}")


# By the endings of the parts' names. Pruning comes first, since a norm's part can be pruned.
_HOOKS: dict[tuple[str, ...], _Rule] = {
    ("_orig", "_mask"): _pruned,
    ("_orig", "_u", "_v"): _spectral_normed,
    ("_g", "_v"): _weight_normed,
}
_PARAMETRISATIONS: dict[tuple[str, ...], _Rule] = {
    ("original0", "original1"): _weight_normed,
    ("original", "0._u", "0._v"): _spectral_normed,
}


def undo_reparametrisations(tensors: Tensors) -> Tensors:
    """With each weight as its layer applies it in eval mode, under the weight's usual name."""
    for endings, rule in _HOOKS.items():
        tensors = assemble(tensors, _hooked(tensors, endings, rule))
    return assemble(tensors, _parametrised(tensors))


def _hooked(tensors: Tensors, endings: tuple[str, ...], rule: _Rule) -> dict[str, Recipe]:
    names = [name.removesuffix(endings[0]) for name in tensors if name.endswith(endings[0])]
    return {
        name: _recipe(tensors, name, rule, [name + ending for ending in endings])
        for name in names
        if all(name + ending in tensors for ending in endings)
        # W_g and W_v are also common names for the matrices of a gate and of attention.
        and (endings[0] == "_orig" or name.endswith("weight") or _is_length(tensors[f"{name}_g"]))
    }


def _is_length(tensor: Tensor) -> bool:
    return not tensor.shape or (len(tensor.shape) > 1 and tensor.length is not None)


def _parametrised(tensors: Tensors) -> dict[str, Recipe]:
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for match in filter(None, map(_PARAMETRISED.fullmatch, tensors)):
        groups[(match["module"] or "") + match["tensor"]][match["part"]] = match[0]
    recipes = {}
    for name, parts in groups.items():
        known = next((roles for roles in _PARAMETRISATIONS if set(roles) == parts.keys()), None)
        rule = _unknown if known is None else _PARAMETRISATIONS[known]
        recipes[name] = _recipe(tensors, name, rule, [parts[role] for role in known or parts])
    return recipes


def _unknown(name: str, *parts: Tensor) -> Tensor:
    names = listed([part.name for part in parts], 3)
    shape = max((part.shape for part in parts), key=math.prod)
    return unreadable(name, shape, f"has a parametrisation that is not known ({names}): {_REMOVE}")


def _recipe(tensors: Tensors, name: str, rule: _Rule, parts: list[str]) -> Recipe:
    def make(stored: Tensors) -> Tensor:
        applied = rule(name, *(stored[part] for part in parts))
        return _beside_copy(applied, stored[name]) if name in stored else applied

    return Recipe((*parts, name) if name in tensors else tuple(parts), make)


def _beside_copy(applied: Tensor, copy: Tensor) -> Tensor:
    """The layer computes its weight anew and ignores a stored one, which may be out of date."""
    if applied.refusal:
        return applied
    warning = f"{copy.name} is also stored, and is used only if it equals the {applied.how}"
    return replace(
        applied, read=partial(_fresh, applied, copy), warnings=(*applied.warnings, warning)
    )


def _fresh(applied: Tensor, copy: Tensor) -> Floats:
    values = applied.floats()
    tolerance = _COPY_TOLERANCE.get(copy.dtype, 0)
    if copy.shape == applied.shape and np.allclose(wide(copy), values, rtol=tolerance, atol=0):
        return copy.floats()  # as the layer itself rounded it
    return values
