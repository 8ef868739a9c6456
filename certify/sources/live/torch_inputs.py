"""A module does not say what input it takes, so its first layers suggest some to try."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from certify.kernel.floats import Floats
from certify.model.operators import Shape
from certify.model.passes.self_test import sample_inputs

BATCH = len(sample_inputs(()))
# Usual sizes first: at a tiny one, a map of scores could pass for one score a class.
_LENGTHS = (32, 28, 64, 224, 96, 128, 256, 299, *range(63, 0, -1))
_MOST_NUMBERS = 3 * 299 * 299
_LAYERS_ASKED = 4


@dataclass(frozen=True)
class Feed:
    shape: Shape
    # Whether this is the model's input, and not just one that it accepts.
    certain: bool = False
    # The size of the vocabulary, if the input is token ids.
    tokens: int | None = None

    def batch(self, module: nn.Module, values: Floats) -> torch.Tensor:
        """The values in the type that the module takes. A fraction stands for some token."""
        if self.tokens:
            tokens = (
                (values * 1000).astype(np.int64) % self.tokens if (values % 1).any() else values
            )
            return torch.from_numpy(tokens.astype(np.int64))
        floats = (one.dtype for one in module.parameters() if one.is_floating_point())
        return torch.tensor(values, dtype=next(floats, torch.float32))


def likely_inputs(module: nn.Module, stated: Shape | None) -> list[Feed]:
    parts = list(module.modules())
    if stated is not None:
        tables = [part for part in parts if isinstance(part, nn.Embedding | nn.EmbeddingBag)]
        return [Feed(stated, True), *(Feed(stated, True, one.num_embeddings) for one in tables)]
    suggestions = [found for part in parts if (found := list(_inputs_of(part)))][:_LAYERS_ASKED]
    inputs = [one for found in suggestions for one in found]
    # A module that only has parameters of its own multiplies by one of them.
    matrices = [one for one in module.parameters() if one.ndim == 2][:_LAYERS_ASKED]
    inputs += [Feed((size,), True) for matrix in matrices for size in reversed(matrix.shape)]
    return [
        one for one in dict.fromkeys(inputs) if one.certain or math.prod(one.shape) <= _MOST_NUMBERS
    ]


def _inputs_of(part: nn.Module) -> Iterator[Feed]:
    if isinstance(part, nn.Linear):
        yield Feed((part.in_features,), certain=True)
        yield Feed((part.in_features, 2, 2))
        yield from (Feed((length, part.in_features)) for length in _LENGTHS)
    elif isinstance(part, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        axes = len(part.kernel_size)
        yield from (Feed((part.in_channels, *[length] * axes)) for length in _LENGTHS)
    elif isinstance(part, nn.Embedding | nn.EmbeddingBag):
        yield from (Feed((length,), tokens=part.num_embeddings) for length in (7, *_LENGTHS))
    elif isinstance(part, nn.RNNBase):
        yield Feed((7, part.input_size))
