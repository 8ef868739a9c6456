"""MLX's affine quantisation. A weight is code × scale + offset, in float64."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.sources.state.assembled import computed, wide
from certify.sources.state.packing import WORD_BITS, UnknownPacking, unpack
from certify.sources.tensors import Tensor, Tensors

MLX_PARTS = {"weight", "scales", "biases"}


def mlx_weight(name: str, parts: Tensors, settings: Mapping[str, Any]) -> Tensor:
    words, scales, offsets = parts["weight"], parts["scales"], parts["biases"]
    own = settings.get(name.removesuffix(".weight"))
    settings = own if isinstance(own, Mapping) else settings
    bits, group = settings.get("bits"), settings.get("group_size")
    if bits not in (2, 4, 8) or settings.get("mode", "affine") != "affine":
        raise UnknownPacking(
            f"no config.json says that {words} holds MLX's codes of 2, 4 or 8 bits"
        )
    if words.dtype != "uint32" or len(words.shape) != 2 or not isinstance(group, int) or group < 1:
        raise UnknownPacking(f"{words} is not packed in groups")
    bits = int(bits)
    n, d = words.shape[0], words.shape[1] * WORD_BITS // bits
    if d % group or not scales.shape == offsets.shape == (n, d // group):
        raise UnknownPacking(f"{scales} does not fit {words}")

    def compute() -> Floats:
        weights = unpack(words.numbers(), bits).astype(np.float64).reshape(n, d // group, group)
        weights *= wide(scales)[..., None]
        weights += wide(offsets)[..., None]
        return weights.reshape(n, d)

    like = replace(words, shape=(n, d), dtype=f"uint{bits}")
    return computed(name, like, compute, f"{words.name} dequantised with {scales.name}")
