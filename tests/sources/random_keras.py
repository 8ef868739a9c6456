"""Draws small Keras models, with random layers and options."""

import os

import numpy as np

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
from keras import layers, ops

CLASSES = 4
_ACTIVATIONS = [
    "linear",
    "relu",
    "relu6",
    "leaky_relu",
    "tanh",
    "sigmoid",
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "gelu",
    "silu",
    "elu",
    "selu",
    "softplus",
    "softsign",
    "mish",
    "softmax",
]
# What certify does not read, as its refusals name it.
UNREAD = r"threshold|squareplus|mask|training mode|along another axis|UpSampling|may come first"


def draw_model(random):
    drawing = _Drawing(random)
    shape = random.integers(2, 6, drawing.one_of(2, 2, 3, 3, 3)).tolist()
    x = inputs = keras.Input(shape)
    for _ in range(random.integers(1, 4)):
        x = drawing.step(x)
    x = layers.Dense(CLASSES)(layers.Flatten(data_format=drawing.layout())(x))
    endings = (layers.Softmax(), layers.Activation(ops.softmax), ops.log_softmax, lambda x: x / 2)
    model = keras.Model(inputs, drawing.one_of(*endings, lambda x: x)(x))
    # HDF5 files list frozen variables after the others.
    for layer in model.layers:
        drawing.one_of(*getattr(layer, "layers", [layer])).trainable = drawing.coin()
    for variable in model.weights:
        values = random.normal(0, 0.6, variable.shape)
        variable.assign(np.abs(values) + 0.3 if "variance" in variable.name else values)
    return model


class _Drawing:
    def __init__(self, random):
        self.random = random

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def coin(self):
        return self.one_of(False, True)

    def rarely(self, rare, usual):
        return rare if self.random.random() < 0.1 else usual

    def layout(self):
        return self.one_of("channels_last", "channels_last", "channels_first")

    def axis(self, x):
        return self.one_of(-1, int(self.random.integers(1, x.ndim)))

    def function(self):
        made = (ops.gelu, ops.tanh, layers.LeakyReLU(0.4), layers.ReLU(1.0))
        return self.rarely("squareplus", self.one_of(*_ACTIVATIONS, *made))

    def step(self, x):
        """To another tensor with as many axes."""
        return self.one_of(
            *(self.convolution, self.pool, self.activation, self.operation, self.merge) * 2,
            *(self.dense, self.scaler, self.norm, self.border, self.excite, self.nested),
        )(x)

    def spatial(self, kind, x, layout, **options):
        return getattr(layers, f"{kind}{x.ndim - 2}D")(data_format=layout, **options)

    def window(self, x, layout, gap=1):
        space = x.shape[1:-1] if layout == "channels_last" else x.shape[2:]
        return [int(self.random.integers(1, min(3, (n - 1) // gap + 1) + 1)) for n in space]

    def convolution(self, x):
        kind, layout = self.one_of("Conv", "DepthwiseConv", "SeparableConv"), self.layout()
        stride, gap = self.one_of((1, 1), (2, 1), (1, 2))
        options = {"kernel_size": self.window(x, layout, gap), "use_bias": self.coin()}
        options |= {"strides": stride, "dilation_rate": gap, "activation": self.function()}
        can_be_causal = kind == "Conv" and x.ndim == 3 and layout == "channels_last"
        options["padding"] = self.one_of("valid", "same", "causal" if can_be_causal else "same")
        channels = x.shape[-1 if layout == "channels_last" else 1]
        if kind == "Conv":
            options["groups"] = self.one_of(1, 1, channels)
        else:
            options["depth_multiplier"] = self.one_of(1, 2)
        if kind != "DepthwiseConv":
            options["filters"] = options.get("groups", 1) * self.one_of(1, 2)
        return self.spatial(kind, x, layout, **options)(x)

    def pool(self, x):
        kind, layout = self.one_of("AveragePooling", "MaxPooling"), self.layout()
        if self.random.random() < 0.3:
            pool = self.spatial(f"Global{kind}", x, layout, keepdims=True)
            if isinstance(pool, layers.GlobalAveragePooling1D) and self.coin():
                steps = x.shape[1 if layout == "channels_last" else 2]
                return pool(x, mask=np.arange(steps)[None] == 0)
            return pool(x)
        options = {"strides": self.one_of(None, 1, 2), "padding": self.one_of("valid", "same")}
        return self.spatial(kind, x, layout, pool_size=self.window(x, layout), **options)(x)

    def dense(self, x):
        options = {"activation": self.function()}
        match self.one_of("Dense", "TimeDistributed", "EinsumDense"):
            case "Dense":
                return layers.Dense(3, use_bias=self.coin(), **options)(x)
            case "TimeDistributed":
                return layers.TimeDistributed(layers.Dense(3, **options))(x)
        # With two axes in the ellipsis, Keras itself gets the shape wrong.
        if x.ndim == 3 and self.coin():
            return layers.EinsumDense("...x,xy->...y", 3, bias_axes="y", **options)(x)
        equation = "abc,bcde->ade" if x.ndim == 3 else "abcf,cfde->abde"
        bias_axes = self.one_of(None, "d", "e", "de")
        return layers.EinsumDense(equation, (*x.shape[1:-2], 2, 3), bias_axes=bias_axes, **options)(
            x
        )

    def relu_options(self):
        options = {"negative_slope": self.one_of(0.0, 0.3), "max_value": self.one_of(None, 0.5, 6)}
        return options | {"threshold": self.rarely(0.5, 0.0)}

    def activation(self, x):
        return self.one_of(
            lambda: layers.Activation(self.function()),
            lambda: layers.ReLU(**self.relu_options()),
            lambda: layers.LeakyReLU(self.one_of(0.1, 1.5)),
            lambda: layers.ELU(self.one_of(1.0, 0.4)),
            lambda: layers.PReLU(shared_axes=self.one_of(None, [1], list(range(1, x.ndim)))),
            lambda: layers.Softmax(self.rarely(1, -1)),
        )()(x)

    def operation(self, x):
        constant = self.random.uniform(0.5, 2, self.one_of((), x.shape[-1:])).astype("float32")
        constant = constant if constant.ndim else float(constant)
        return self.one_of(
            lambda: keras.activations.relu(x, **self.relu_options()),
            lambda: ops.leaky_relu(x, self.one_of(0.2, 0.6)),
            lambda: ops.gelu(x, approximate=self.coin()),
            lambda: ops.elu(x, self.one_of(1.0, 2.0)),
            lambda: self.one_of(ops.silu, ops.hard_sigmoid, ops.hard_swish, ops.softplus)(x),
            lambda: self.one_of(ops.add, ops.subtract, ops.maximum, ops.minimum)(constant, x),
            lambda: self.one_of(ops.multiply, ops.subtract, ops.divide)(x, constant),
            lambda: self.one_of(ops.multiply, ops.subtract)(x, ops.tanh(x)),
            lambda: self.one_of(x[:, ::2], x[..., -1:], x[:, :1, ::2]),
        )()

    def scaler(self, x):
        axis = self.axis(x)
        mean, variance = self.random.uniform(0.5, 2, (2, x.shape[axis])).tolist()
        match self.one_of("Batch", "Normalization", "Rescaling", "Dropout"):
            case "Batch":
                layer = layers.BatchNormalization(axis, center=self.coin(), scale=self.coin())
                return layer(x, **self.one_of({}, {"training": self.rarely(1, False)}))
            case "Normalization":
                return layers.Normalization(axis, mean, variance, invert=self.coin())(x)
            case "Rescaling":
                factors = self.random.normal(size=x.shape[-1]).tolist()
                return layers.Rescaling(self.one_of(0.5, factors), self.one_of(0.0, -1.0))(x)
        return self.one_of(layers.Dropout, layers.GaussianNoise)(0.5)(x)

    def norm(self, x):
        options = {"axis": self.rarely(1, -1), "epsilon": self.one_of(0.1, 0.01)}
        if self.coin():
            return layers.RMSNormalization(**options)(x)
        return layers.LayerNormalization(center=self.coin(), scale=self.coin(), **options)(x)

    def border(self, x):
        pairs = self.random.integers(0, 2, (x.ndim - 2, 2)).tolist()
        amounts = tuple(pairs[0]) if x.ndim == 3 else tuple(map(tuple, pairs))
        kind = self.rarely("UpSampling", self.one_of("ZeroPadding", "Cropping", "Permute"))
        if kind == "Permute" or (kind == "Cropping" and min(x.shape[1:]) < 3):
            return layers.Permute((self.random.permutation(x.ndim - 1) + 1).tolist())(x)
        layout = {} if x.ndim == 3 and kind != "ZeroPadding" else {"data_format": self.layout()}
        amounts = 2 if kind == "UpSampling" else amounts
        return getattr(layers, f"{kind}{x.ndim - 2}D")(amounts, **layout)(x)

    def merge(self, x):
        others = [self.activation(x), layers.Dense(x.shape[-1])(x)][: self.one_of(1, 2)]
        kind = self.one_of(
            *[
                "Add",
                "Subtract",
                "Multiply",
                "Average",
                "Maximum",
                "Minimum",
                "Concatenate",
            ]
        )
        if kind == "Concatenate":
            return layers.Concatenate(self.axis(x))([x, *others])
        if self.coin():
            others[0] = self.spatial("GlobalMaxPooling", x, None, keepdims=self.coin())(others[0])
        operands = [x, others[0]] if kind == "Subtract" else [x, *others]
        return getattr(layers, kind)()(operands[:: self.one_of(1, -1)])

    def excite(self, x):
        mean = self.spatial("GlobalAveragePooling", x, None, keepdims=self.coin())(x)
        gate = layers.Dense(x.shape[-1], self.one_of("sigmoid", "hard_sigmoid"))(mean)
        return layers.Multiply()([x, gate])

    def nested(self, x):
        """Its dicts are not in sorted order, and it may be called twice."""
        if self.random.random() < 0.3:
            return keras.Sequential(
                [layers.Dense(3, "relu"), layers.BatchNormalization(), layers.Dense(3)]
            )(x)
        ports = {key: keras.Input(x.shape[1:]) for key in "ba"}
        ends = {"y": ports["a"] - self.activation(ports["b"]), "x": self.activation(ports["a"])}
        inner = keras.Model(ports, ends)
        for _ in range(self.one_of(1, 2)):
            given = dict([("a", x), ("b", ops.tanh(x))][:: self.one_of(1, -1)])
            x = inner(given)[self.one_of("x", "y")]
        return x
