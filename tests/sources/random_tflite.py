"""Draws small TFLite models, with random operators and options."""

import math

import numpy as np

from tests.sources.tflite_builder import Builder

CLASSES = 4


def draw_model(random):
    """A float model that ends in a dense layer, and perhaps a softmax."""
    drawing = _Drawing(random)
    x = drawing.model.input
    for _ in range(random.integers(1, 5)):
        x = drawing.step(x)
    x = drawing.model.add("RESHAPE", x, [1, -1])
    x = drawing.model.add("FULLY_CONNECTED", x, *drawing.weights(CLASSES, drawing.shape(x)[-1]))
    if random.random() < 0.5:
        drawing.model.add("SOFTMAX", x, beta=drawing.one_of(1.0, 0.5))
    return drawing.model


class _Drawing:
    def __init__(self, random):
        self.random = random
        self.model = Builder(random.integers([3, 3, 1], [7, 7, 4]).tolist())
        self.add, self.shape = self.model.add, self.model.shape

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape, outputs=0):
        scale = math.sqrt(shape[outputs] / math.prod(shape))
        return self.random.normal(0, scale, shape), self.random.normal(0, 0.3, shape[outputs])

    def fused(self):
        return {"fusedActivationFunction": self.one_of("NONE", "RELU", "RELU6", "RELU_N1_TO_1")}

    def step(self, x):
        """From one image to another."""
        return self.one_of(
            *(self.convolution, self.pool, self.activation, self.with_constant, self.merge) * 2,
            *(self.dense, self.reduction, self.pad, self.slice, self.reorder, self.excite),
        )(x)

    def window(self, x, dilated):
        padding, options, size = self.one_of("SAME", "VALID"), {}, []
        for axis, length in zip("HW", self.shape(x)[1:3], strict=True):
            gap = self.one_of(1, 1, 2) if dilated else 1
            size.append(self.one_of(*range(1, min(3, (length - 1) // gap + 1) + 1)))
            options[f"stride{axis}"] = self.one_of(1, 1, 2, 3)
            options |= {f"dilation{axis}Factor": gap} if dilated else {}
        return size, {"padding": padding, **options, **self.fused()}

    def convolution(self, x):
        (size, options), channels = self.window(x, dilated=True), self.shape(x)[-1]
        if self.random.random() < 0.4:
            copies = self.one_of(1, 2)
            weights = self.weights(1, *size, channels * copies, outputs=3)
            return self.add("DEPTHWISE_CONV_2D", x, *weights, depthMultiplier=copies, **options)
        groups = self.one_of(1, 1, channels)
        weights = self.weights(groups * self.one_of(1, 2, 3), *size, channels // groups)
        return self.add("CONV_2D", x, *weights, **options)

    def pool(self, x):
        (height, width), options = self.window(x, dilated=False)
        kind = self.one_of("AVERAGE_POOL_2D", "MAX_POOL_2D")
        return self.add(kind, x, filterHeight=height, filterWidth=width, **options)

    def dense(self, x, outputs=3):
        weights, bias = self.weights(outputs, self.shape(x)[-1])
        if self.random.random() < 0.3:
            turned = self.one_of(False, True)
            return self.add("BATCH_MATMUL", x, weights if turned else weights.T, adjY=turned)
        options = {"asymmetricQuantizeInputs": self.one_of(False, True), **self.fused()}
        bias = self.one_of(bias, -1)
        return self.add("FULLY_CONNECTED", x, weights, bias, keepNumDims=True, **options)

    def activation(self, x):
        plain = [
            "RELU",
            "RELU6",
            "RELU_N1_TO_1",
            "RELU_0_TO_1",
            "TANH",
            "LOGISTIC",
            "ELU",
            "HARD_SWISH",
            "ABS",
        ]
        match self.one_of(*plain, "LEAKY_RELU", "GELU", "PRELU", "silu", "SOFTMAX"):
            case "LEAKY_RELU":
                return self.add("LEAKY_RELU", x, alpha=self.one_of(0.1, 0.5, 1.5))
            case "GELU":
                return self.add("GELU", x, approximate=self.one_of(False, True))
            case "PRELU":
                return self.add("PRELU", x, self.random.normal(0, 0.5, self.thinned(x)[1:]))
            case "TANH":
                # In int8 its grid is fixed and unlike the sigmoid's, so they could not be joined.
                return self.add("MUL", self.add("TANH", x), [1.5])
            case "silu":
                return self.add("MUL", x, self.add("LOGISTIC", x), **self.fused())
            case "SOFTMAX":
                return self.add("SOFTMAX", x, beta=self.one_of(1.0, 2.0))
            case kind:
                return self.add(kind, x)

    def thinned(self, x):
        return [self.one_of(1, size) for size in self.shape(x)]

    def binary(self, *operands):
        kind = self.one_of("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")
        options = {} if kind.endswith("IMUM") else self.fused()
        return self.add(kind, *operands[:: self.one_of(1, -1)], **options)

    def with_constant(self, x):
        return self.binary(x, self.random.normal(size=self.thinned(x)[self.one_of(0, 1, 3, 4) :]))

    def merge(self, x):
        other = self.one_of(self.activation, lambda x: self.dense(x, self.shape(x)[-1]))(x)
        if self.random.random() < 0.3:
            axis = self.one_of(1, 2, 3, -1)
            return self.add("CONCATENATION", x, other, *self.one_of((), (x,)), axis=axis)
        if self.random.random() < 0.4:
            other = self.reduction(other)
        if self.shape(other)[1:3] == (1, 1):
            other = self.add("RESHAPE", other, [1, -1])
        return self.binary(x, other)

    def excite(self, x):
        mean = self.add("MEAN", x, [1, 2], keepDims=True)
        gate = self.add("LOGISTIC", self.dense(mean, self.shape(x)[-1]))
        return self.add("MUL", x, gate, **self.fused())

    def reduction(self, x):
        kind, axes = (
            self.one_of("MEAN", "SUM", "REDUCE_MAX"),
            self.one_of([1, 2], [2], [-1], [3, 1]),
        )
        return self.add(kind, x, axes, keepDims=True)

    def pad(self, x):
        pads = [[0, 0], *self.random.integers(0, 2, (3, 2)).tolist()]
        if min(self.shape(x)[1:]) > 1 and self.random.random() < 0.4:
            return self.add("MIRROR_PAD", x, pads, mode=self.one_of("REFLECT", "SYMMETRIC"))
        return self.add("PAD", x, pads)

    def slice(self, x):
        shape = self.shape(x)
        begin = self.random.integers(0, shape)
        match self.one_of("SLICE", "STRIDED_SLICE", "GATHER"):
            case "SLICE":
                sizes = [self.one_of(-1, 1) for _ in shape]
                return self.add("SLICE", x, begin, sizes)
            case "GATHER":
                axis = self.one_of(1, 2, -1)
                return self.add("GATHER", x, self.random.integers(0, shape[axis], 3), axis=axis)
        strides = [self.one_of(1, 1, 2, -1) for _ in shape]
        # An end beyond either side keeps the slice from being empty.
        end = [9 if stride > 0 else -99 for stride in strides]
        begin -= self.one_of(0, 1) * np.array(shape)
        masks = {key: int(self.random.integers(16)) for key in ("beginMask", "endMask")}
        return self.add("STRIDED_SLICE", x, begin, end, strides, **masks)

    def reorder(self, x):
        order = self.random.permutation(3) + 1
        if self.random.random() < 0.5:
            return self.add("TRANSPOSE", x, [0, *order])
        return self.add("RESHAPE", x, [1, *np.take(self.shape(x), order)])
