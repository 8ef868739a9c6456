"""Quantised weights with their scales. A weight is (code - zero point) × scale, in float64."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from certify.kernel.floats import Floats, row_slices
from certify.model.graph import NotUnderstood, require
from certify.sources.guards import listed
from certify.sources.state.assembled import Recipe, assemble, computed, unreadable, wide
from certify.sources.state.packing import WORD_BITS, unpack
from certify.sources.tensors import QUANTISED, Tensor, Tensors

_MLX_PARTS = {"weight", "scales", "biases"}
_INT8, _FP8 = ("int8",), ("float8_e4m3fn", "float8_e5m2")
_SCALE_TYPES = ("float64", "float32", "float16", "bfloat16", "float8_e8m0fnu")


@dataclass(frozen=True)
class _Layout:
    # The values of quant_method in config.json that store a layer this way.
    methods: tuple[str, ...]
    types: tuple[str, ...]
    # The largest code, where the stored scale is the weight that this code stands for.
    full_code: int = 1


# By the name of the scale.
_LAYOUTS = {
    "weight_scale": _Layout(("compressed-tensors", "fp8"), (*_INT8, *_FP8)),
    # Despite its name, it multiplies. Beside int8, it would stand for pairs of 4-bit floats.
    "weight_scale_inv": _Layout(("fp8",), _FP8),
    "SCB": _Layout(("bitsandbytes",), _INT8, full_code=127),
}
_OF_WEIGHTS = ("weight", "weight_packed", "weight_shape", "weight_zero_point", "weight_format")
_OF_ACTIVATIONS = re.compile(r"(input|output|activation)_(scale|zero_point)(_ub)?")
_TORCH_PAIR = "_packed_params._packed_params"


def dequantise(tensors: Tensors, settings: object = None) -> Tensors:
    """With each scaled weight as real numbers. `settings` is a config's quantization_config."""
    settings = settings if isinstance(settings, Mapping) else {}
    layers: dict[str, list[str]] = defaultdict(list)
    for name in tensors:
        module, dot, part = name.rpartition(".")
        layers[module + dot].append(part)
    recipes = {}
    for prefix, parts in layers.items():
        is_scaled = _LAYOUTS.keys() & parts and {"weight", "weight_packed"}.intersection(parts)
        if is_scaled or set(parts) - {"bias"} == _MLX_PARTS:
            stored = {part: prefix + part for part in parts if part != "bias"}
            make = partial(_dequantised, f"{prefix}weight", stored, settings)
            recipes[f"{prefix}weight"] = Recipe(tuple(stored.values()), make)
        elif prefix.endswith(f"{_TORCH_PAIR}."):
            recipes |= _torch_layer(prefix.removesuffix(f"{_TORCH_PAIR}."), tensors)
    return assemble(tensors, recipes)


def _torch_layer(prefix: str, tensors: Tensors) -> dict[str, Recipe]:
    """torch.ao keeps a weight and a bias as a pair, beside the scale that rounds their output."""

    def renamed(name: str, *parts: str) -> Recipe:
        stored = tuple(prefix + part for part in parts if prefix + part in tensors)
        return Recipe(stored, lambda tensors: replace(tensors[stored[0]], name=prefix + name))

    layer = {"weight": (f"{_TORCH_PAIR}.0", "scale", "zero_point"), "bias": (f"{_TORCH_PAIR}.1",)}
    return {
        prefix + name: renamed(name, *parts)
        for name, parts in layer.items()
        if prefix + parts[0] in tensors
    }


def _dequantised(
    name: str, names: Mapping[str, str], settings: Mapping[str, Any], tensors: Tensors
) -> Tensor:
    parts = {part: tensors[stored] for part, stored in names.items()}
    try:
        decode = _mlx_weight if parts.keys() == _MLX_PARTS else _scaled_weight
        return replace(decode(name, parts, settings), warnings=(QUANTISED,))
    except NotUnderstood as error:
        reason = f"is quantised in a way that is not read ({error}): use the unquantised model"
        return unreadable(name, (parts.get("weight_packed") or parts["weight"]).shape, reason)


def _scaled_weight(name: str, parts: Tensors, settings: Mapping[str, Any]) -> Tensor:
    stored = parts.get("weight_packed") or parts["weight"]
    scale_name = _scale_name(parts, stored, settings)
    scale, zero = parts[scale_name], parts.get("weight_zero_point")
    codes, zero = _unpacked(parts, settings) if "weight_packed" in parts else (stored, zero)
    block = _block(codes, scale, settings)
    if zero is not None and math.prod(zero.shape) != math.prod(scale.shape):
        raise NotUnderstood(f"{zero} does not fit {scale}")
    compute = partial(_scaled, codes, zero, scale, block, _LAYOUTS[scale_name].full_code)
    return computed(name, codes, compute, f"{stored.name} dequantised with {scale.name}")


def _scale_name(parts: Tensors, stored: Tensor, settings: Mapping[str, Any]) -> str:
    name = next(name for name in _LAYOUTS if name in parts)
    layout, method = _LAYOUTS[name], settings.get("quant_method")
    others = [
        p for p in parts if p not in (name, *_OF_WEIGHTS) and not _OF_ACTIVATIONS.fullmatch(p)
    ]
    if others:
        raise NotUnderstood(f"it has {listed(others, 3)}")
    if method is not None and method not in layout.methods:
        raise NotUnderstood(f"{name} by the method {method}")
    if stored.dtype not in (("int32",) if "weight_packed" in parts else layout.types):
        raise NotUnderstood(f"{stored.dtype} with {name}")
    if len(stored.shape) != 2 or 0 in stored.shape:
        raise NotUnderstood(f"{stored} is no matrix")
    if parts[name].dtype not in _SCALE_TYPES:
        raise NotUnderstood(f"scales of type {parts[name].dtype}")
    if "weight_format" in parts and wide(parts["weight_format"]).any():
        raise NotUnderstood("its codes are in a GPU's own order")
    return name


def _schemes(settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """What compressed-tensors says of the weights, for each group of layers."""
    groups = settings.get("config_groups")
    schemes = groups.values() if isinstance(groups, Mapping) else ()
    weights = (scheme.get("weights") for scheme in schemes if isinstance(scheme, Mapping))
    return [scheme for scheme in weights if isinstance(scheme, Mapping)]


def _block(codes: Tensor, scale: Tensor, settings: Mapping[str, Any]) -> tuple[int, int]:
    """How many rows and columns share a scale. Blocks at the far edges may be cut short."""
    n, d = codes.shape
    if math.prod(scale.shape) == 1:
        return n, d
    if scale.shape in ((n,), (n, 1)):
        return 1, d
    stated = [settings.get("weight_block_size")]
    for scheme in _schemes(settings):
        stated += [scheme.get("block_structure"), [1, scheme.get("group_size")]]
    fitting = set()
    for block in stated:
        match block:
            case [int(rows), int(columns)] if min(rows, columns) > 0:
                if scale.shape == (math.ceil(n / rows), math.ceil(d / columns)):
                    fitting.add((rows, columns))
    require(len(fitting) == 1, f"no config.json gives the size of the blocks of {scale}")
    return fitting.pop()


def _unpacked(parts: Tensors, settings: Mapping[str, Any]) -> tuple[Tensor, Tensor | None]:
    """Codes are packed into words along each row, and their zero points along each column."""
    packed, zero = parts["weight_packed"], parts.get("weight_zero_point")
    if "weight_shape" not in parts or parts["weight_shape"].shape != (2,):
        raise NotUnderstood("its shape is not stored")
    n, d = map(int, wide(parts["weight_shape"]))
    stated = [s.get("num_bits") for s in _schemes(settings) if s.get("type", "int") == "int"]
    fitting = [
        bits
        for bits in range(1, 9)
        if bits in stated and packed.shape == (n, math.ceil(d * bits / WORD_BITS))
    ]
    if fitting not in ([4], [8]):
        raise NotUnderstood(f"no config.json says that {packed} holds codes of 4 or of 8 bits")
    bits = fitting[0]

    def signed(words: Floats, count: int) -> Floats:
        return unpack(words, bits)[:, :count].astype(np.float32) - np.float32(2 ** (bits - 1))

    codes = Tensor(packed.name, (n, d), f"int{bits}", lambda: signed(wide(packed), d))
    if zero is None or zero.dtype != "int32":
        return codes, zero
    if len(zero.shape) != 2 or zero.shape[0] != math.ceil(n * bits / WORD_BITS):
        raise NotUnderstood(f"{zero} does not fit {packed}")
    shape = (n, zero.shape[1])
    return codes, Tensor(zero.name, shape, codes.dtype, lambda: signed(wide(zero).T, n).T)


def _scaled(
    codes: Tensor, zero: Tensor | None, scale: Tensor, block: tuple[int, int], full_code: int
) -> Floats:
    n, d = codes.shape
    grid = math.ceil(n / block[0]), math.ceil(d / block[1])
    scales = wide(scale).reshape(grid) / full_code
    zeros = np.zeros(grid) if zero is None else wide(zero).reshape(grid)
    weights = wide(codes)
    for rows in row_slices(n, d):
        blocks = np.ix_(np.arange(n)[rows] // block[0], np.arange(d) // block[1])
        weights[rows] = (weights[rows] - zeros[blocks]) * scales[blocks]
    return weights


def _mlx_weight(name: str, parts: Tensors, settings: Mapping[str, Any]) -> Tensor:
    """MLX's affine quantisation, in which a weight is code × scale + offset."""
    words, scales, offsets = parts["weight"], parts["scales"], parts["biases"]
    own = settings.get(name.removesuffix(".weight"))
    settings = own if isinstance(own, Mapping) else settings
    bits, group = settings.get("bits"), settings.get("group_size")
    if bits not in (2, 4, 8) or settings.get("mode", "affine") != "affine":
        raise NotUnderstood(f"no config.json says that {words} holds MLX's codes of 2, 4 or 8 bits")
    if words.dtype != "uint32" or len(words.shape) != 2 or not isinstance(group, int) or group < 1:
        raise NotUnderstood(f"{words} is not packed in groups")
    bits = int(bits)
    n, d = words.shape[0], words.shape[1] * WORD_BITS // bits
    if d % group or not scales.shape == offsets.shape == (n, d // group):
        raise NotUnderstood(f"{scales} does not fit {words}")

    def compute() -> Floats:
        weights = unpack(words.numbers(), bits).astype(np.float64).reshape(n, d // group, group)
        weights *= wide(scales)[..., None]
        weights += wide(offsets)[..., None]
        return weights.reshape(n, d)

    like = replace(words, shape=(n, d), dtype=f"uint{bits}")
    return computed(name, like, compute, f"{words.name} dequantised with {scales.name}")
