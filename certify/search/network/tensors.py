"""A network and its box of inputs as torch tensors, kept on the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from certify.kernel.floats import Floats
from certify.kernel.layers import Network

_Shared = TypeVar("_Shared")


@dataclass(frozen=True, eq=False)
class DeviceLayer:
    # A vector stands for a diagonal matrix.
    weights: Tensor
    bias: Tensor
    leak: float
    # Its variables. None of them if it does not bend.
    units: slice

    @property
    def bends(self) -> bool:
        return self.leak != 1

    def affine(self, x: Tensor) -> Tensor:
        if self.weights.ndim == 1:
            return torch.addcmul(self.bias, x, self.weights)
        return torch.addmm(self.bias, x, self.weights.T)

    def pull_back(self, rows: Tensor) -> Tensor:
        return rows * self.weights if self.weights.ndim == 1 else rows @ self.weights

    def rows(self, chosen: Tensor) -> Tensor:
        if self.weights.ndim == 2:
            return self.weights.index_select(0, chosen)
        rows = self.weights.new_zeros(len(chosen), len(self.weights))
        return rows.scatter_(1, chosen[:, None], self.weights[chosen, None])

    def magnitudes(self) -> "DeviceLayer":
        return DeviceLayer(self.weights.abs(), self.bias.abs(), self.leak, self.units)


class DeviceNetwork:
    def __init__(
        self, network: Network, lower: Floats, upper: Floats, device: torch.device
    ) -> None:
        # Bounds must survive the checker's float64 filter, and Apple's GPUs have no float64.
        self.device = torch.device("cpu") if device.type == "mps" else device
        self.network, self.inputs = network, network.inputs
        self.box = np.column_stack([lower, upper])
        self.lower, self.upper = self.tensor(lower), self.tensor(upper)
        self.layers = [
            DeviceLayer(self.tensor(layer.weights), self.tensor(layer.bias), layer.leak, units)
            for layer, units in zip(network.layers, network.units, strict=True)
        ]
        self.magnitudes = [layer.magnitudes() for layer in self.layers]
        self.weight_count = sum(layer.weights.size for layer in network.layers)
        leaks = np.zeros(network.variables)
        for layer in self.layers:
            leaks[layer.units] = layer.leak
        # By variable.
        self.leaks = self.tensor(leaks)
        self._shared: dict[object, Any] = {}

    def shared(self, build: Callable[["DeviceNetwork"], _Shared]) -> _Shared:
        """What `build` makes of this network, kept for later claims."""
        if build not in self._shared:
            self._shared[build] = build(self)
        return self._shared[build]

    def tensor(self, values: Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float64, device=self.device)

    def outputs(self, x: Tensor) -> Iterator[Tensor]:
        """x, and then each layer's outputs."""
        yield x
        for layer in self.layers:
            x = layer.affine(x)
            if layer.bends:
                x = torch.nn.functional.leaky_relu_(x, layer.leak)
            yield x

    def features(self, x: Tensor) -> Tensor:
        *_, features = self.outputs(x)
        return features


def row_values(rows: Tensor, features: Tensor) -> Tensor:
    """Points by rows: `a·z + β` for each row (a, β)."""
    return torch.addmm(rows[:, -1], features, rows[:, :-1].T)


def on_host(values: Tensor) -> NDArray[Any]:
    return values.cpu().numpy()
