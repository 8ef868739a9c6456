"""Where the search computes: in NumPy, which starts at once, or in torch on a device.

The search uses only what both libraries spell alike, so one piece of code serves both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.kernel.network.ceilings import of_parts
from certify.kernel.network.linear import Linear

# An array or a tensor.
Array = Any
Map = Callable[[Array], Array]


class Backend:
    xp: Any = np
    device: Any = "cpu"
    # How many numbers an array should hold: few enough for a CPU's cache, or enough for a GPU.
    cells = 2**15

    def put(self, values: NDArray[Any]) -> Array:
        return values

    def get(self, values: Array) -> NDArray[Any]:
        return np.asarray(values)

    def of_parts(self, values: Array, parts: Array) -> Array:
        return of_parts(values, parts)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.xp.zeros(shape, dtype=like.dtype, device=self.device)

    def maps(self, operator: Linear, dtype: type) -> tuple[Map, Map]:
        """`A x` and `Aᵀ g`."""
        weights = self.put(operator.weights.astype(dtype, copy=False))
        forward, backward = operator.product, operator.transposed_product
        return partial(forward, weights=weights), partial(backward, weights=weights)
