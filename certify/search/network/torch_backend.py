"""The search in torch: for a GPU, and for convolutions, which it does faster than NumPy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from certify.kernel.network.gathering import NOWHERE, Correlation, Gather
from certify.kernel.network.linear import Linear
from certify.search.network.backend import Backend, Map


class TorchBackend(Backend):
    xp = torch

    def __init__(self, device: str) -> None:
        self.device, self.cells = torch.device(device), 2**18 if device == "cpu" else 2**24

    def put(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(self.device)

    def get(self, values: Tensor) -> NDArray[Any]:
        return values.cpu().numpy()

    def of_parts(self, values: Tensor, parts: Tensor) -> Tensor:
        return values if len(values) == 1 else values[parts]

    def maps(self, operator: Linear, dtype: type) -> tuple[Map, Map]:
        if isinstance(operator, Gather):
            weights = self.put(operator.weights.astype(dtype))
            forward = self._sums(operator.positions, operator.width)
            backward = self._sums(operator.readers, len(weights))
            return lambda x: forward(x) * weights, lambda rows: backward(rows * weights)
        if isinstance(operator, Correlation):
            return _convolution(operator, self.put(operator.weights.astype(dtype)))
        return super().maps(operator, dtype)

    def _sums(self, positions: NDArray[Any], width: int) -> Map:
        places = self.put(np.where(positions == NOWHERE, width, positions).ravel())

        def sums(x: Tensor) -> Tensor:
            terms = functional.pad(x, (0, 1)).gather(1, places.expand(len(x), -1))
            return terms.view(len(x), *positions.shape).sum(dim=1)

        return sums


def _convolution(operator: Correlation, weights: Tensor) -> tuple[Map, Map]:
    # torch pads both sides alike, so what one side has more is added or cut beforehand.
    even, uneven = operator.pads.min(axis=1), operator.pads - operator.pads.min(axis=1)[:, None]
    extra, padded = uneven[::-1].ravel().tolist(), operator.space + uneven.sum(axis=1)
    spans = (np.array(weights.shape[2:]) - 1) * operator.dilations + 1
    places, unused = np.divmod(padded + 2 * even - spans, operator.strides)
    slide = operator.strides.tolist(), even.tolist(), operator.dilations.tolist()

    def forward(x: Tensor) -> Tensor:
        x = x.reshape(len(x), -1, *operator.space)
        x = functional.pad(x, extra) if any(extra) else x
        none = [0] * len(places)
        return torch.convolution(x, weights, None, *slide, False, none, operator.groups).flatten(1)

    def backward(rows: Tensor) -> Tensor:
        rows = rows.reshape(len(rows), -1, *(places + 1))
        rows = torch.convolution(
            rows, weights, None, *slide, True, unused.tolist(), operator.groups
        )
        return (functional.pad(rows, [-x for x in extra]) if any(extra) else rows).flatten(1)

    return forward, backward
