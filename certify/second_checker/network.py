"""The layers before the head."""

import struct
from fractions import Fraction
from operator import add, mul

from .arithmetic import dot, over_common_unit, split
from .tensors import FLOATS, Tensor, Vector, float64_bytes
from .verdicts import form


class Layer:
    """z = A x + c, and then max(z, leak * z). Its units are the variables from `first` on."""

    def __init__(self, stored: dict[str, Tensor], name: str, inputs: int, first: int) -> None:
        names = [f"{name}.{part}" for part in ("weights", "bias", "leak")]
        form(all(name in stored for name in names), f"{name} lacks its bias or its leak")
        weights, bias, leak = (stored[name] for name in names)
        self.inputs, self.bias, [self.leak] = inputs, bias.values(), leak.values()
        self.width, self.diagonal = len(self.bias), len(weights.shape) == 1
        shape = [inputs] if self.diagonal else [self.width, inputs]
        form(weights.shape == shape and bias.shape == shape[:1], f"{name} has the wrong shape")
        form(self.width and 0 <= self.leak <= 1, f"{name} is empty, or has a leak outside 0 to 1")
        self.variables = range(first, first + self.width * (self.leak < 1))
        rows = [None] if self.diagonal else range(self.width)
        self.entries, self.unit = over_common_unit([x for i in rows for x in weights.values(i)])
        self.hashed = struct.pack("<QQ", self.width, len(shape))
        self.hashed += b"".join(float64_bytes(weights.words(i), weights.dtype) for i in rows)
        self.hashed += b"".join(float64_bytes(x.words(), x.dtype) for x in (bias, leak))

    def times(self, x: Vector, transposed: bool = False) -> Vector:
        """A x, or the same with A transposed."""
        (whole, unit), entries, step = over_common_unit(x), self.entries, self.inputs
        if self.diagonal:
            products = list(map(mul, entries, whole))
        elif transposed:
            products = [dot(entries[j::step], whole) for j in range(step)]
        else:
            products = [dot(row, whole) for row in split(entries, [step] * self.width)]
        return [Fraction(product, unit * self.unit) for product in products]

    def row(self, j: int) -> Vector:
        if self.diagonal:
            return self.times([Fraction(i == j) for i in range(self.width)])
        row = self.entries[j * self.inputs : (j + 1) * self.inputs]
        return [Fraction(x, self.unit) for x in row]


class Network:
    """The layers before the head."""

    def __init__(self, stored: dict[str, Tensor], d: int) -> None:
        form(stored["network.inputs"].dtype not in FLOATS, "network.inputs is not an integer")
        [self.inputs] = stored["network.inputs"].words()
        self.layers: list[Layer] = []
        width = self.variable_count = self.inputs
        while f"{(name := f'network.{len(self.layers)}')}.weights" in stored:
            self.layers.append(layer := Layer(stored, name, width, self.variable_count))
            width, self.variable_count = layer.width, layer.variables.stop
        form(width == d, "the network's last layer does not fit its head")

    def features(self, x: Vector) -> Vector:
        for layer in self.layers:
            sums = map(add, layer.times(x), layer.bias)
            x = [max(z, layer.leak * z) for z in sums]
        return x
