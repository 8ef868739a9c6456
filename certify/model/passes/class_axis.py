"""Where the classes are among the values after a head that is applied at several positions."""

import math

import numpy as np

from certify.kernel.floats import Floats
from certify.model.operators import AveragePool, Reshape, Shape, Transpose


class ClassAxis:
    """Each method takes the shape of the current values, or None where that is unknown."""

    def __init__(self, classes: int) -> None:
        self._classes = classes
        # How far apart two neighbouring classes are, in C order. A reshape leaves it as it is.
        self._stride = 1

    def is_last(self, shape: Shape | None) -> bool:
        return self._stride == 1 and (shape is None or shape[-1:] == (self._classes,))

    def follow(self, layer: Reshape | Transpose | AveragePool, shape: Shape | None) -> bool:
        """Whether the classes still have an axis of their own, and are not mixed."""
        after = layer.shape_after(shape)
        if shape is None or after is None:
            return isinstance(layer, Reshape) and self.is_last(layer.shape)
        if isinstance(layer, Reshape):
            return self._one_vector(shape) or self._position(after) is not None
        axis = self._position(shape)
        if axis is None:
            return False
        if isinstance(layer, Transpose):
            axis = layer.axes.index(axis)
        elif axis != 0 or (layer.counts_padding and np.any(layer.window.pads)):
            return False
        self._stride = math.prod(after[axis + 1 :])
        return True

    def by_class(self, values: Floats, shape: Shape | None) -> Floats | None:
        """One number for each class, or None if `values` vary along another axis."""
        if values.size == 1:
            return np.full(self._classes, values.item())
        if values.size != self._classes:
            return None
        if shape is None:
            fits = self.is_last(values.shape)
        elif self._one_vector(shape):
            fits = np.broadcast_shapes(shape, values.shape) == shape
        else:
            axis, lined_up = self._position(shape), (1,) * (len(shape) - values.ndim) + values.shape
            fits = axis is not None and lined_up[axis - len(shape)] == self._classes
        return values.reshape(-1) if fits else None

    def _one_vector(self, shape: Shape) -> bool:
        return math.prod(shape) == self._classes

    def _position(self, shape: Shape) -> int | None:
        for axis, length in enumerate(shape):
            if length == self._classes and math.prod(shape[axis + 1 :]) == self._stride:
                return axis
        return None
