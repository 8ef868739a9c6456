"""Residual, pooled, smooth and int8 networks are proved from their inputs in every format."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from certify import InputBox, check, diff, load, prove
from certify.model.operators import Product
from tests.sources.onnx_files import export
from tests.sources.random_keras import keras
from tests.sources.tflite_builder import Builder

pytestmark = pytest.mark.filterwarnings("ignore:::keras")

# Of one feature that follows the picture's brightness: class 0 likes it, class 1 does not, and
# class 2 needs more of it than any picture gives.
KERNEL = np.array([[0.5, 0.25], [0.125, 0.125]], np.float32)
HEAD = np.array([[1], [-1], [2]], np.float32), np.array([-0.75, 0.75, -4], np.float32)
CUBIC = 0.044715
WRITTEN_OUT = {
    "gelu": lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))),
    "gelu, halved last": lambda x: x * (torch.erf(x / math.sqrt(2)) + 1) * 0.5,
    "gelu with tanh": lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + CUBIC * x**3))),
    "fast gelu": lambda x: 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + CUBIC * x * x))),
    "quick gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "hard swish": lambda x: x * functional.hardsigmoid(x),
    "hard swish with relu6": lambda x: x * functional.relu6(x + 3) / 6,
}
NO_CURVES = {
    "another cubic": lambda x: x * (1 + torch.tanh(0.7978845608 * (x + 0.0447 * x**3))),
    "another lift": lambda x: x * (1.5 + torch.erf(x)),
    "a shifted gate": lambda x: x * torch.sigmoid(x + 1),
    "a shifted factor": lambda x: (x + 1) * torch.sigmoid(x),
    "a lopsided clip": lambda x: x * functional.relu6(x + 2),
}


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.activation, self.first, self.last = activation, nn.Conv2d(1, 1, 2), nn.Linear(1, 3)
        values = KERNEL[None, None], np.zeros(1, np.float32), *HEAD
        for parameter, value in zip(self.parameters(), values, strict=True):
            parameter.data = torch.from_numpy(value)

    def forward(self, x):
        x = self.first(x)
        return self.last(functional.max_pool2d(x + self.activation(x), 2).flatten(1))


def assert_class_2_is_lost(head, **statement):
    result = prove(head, InputBox(0, 1), jobs=1, **statement)
    assert (result.argmaxable, result.unargmaxable) == ((0, 1), (2,))
    assert check(result, head).unargmaxable == (2,)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.Tanh(), nn.GELU(), nn.SiLU()], ids=str)
def test_a_live_module(activation):
    assert_class_2_is_lost(load(Block(activation).eval(), input_shape=(1, 3, 3)), precision="fp32")


@pytest.mark.parametrize("name", [*WRITTEN_OUT, *NO_CURVES])
def test_a_curve_that_is_written_out(name, tmp_path):
    module = Block((WRITTEN_OUT | NO_CURVES)[name]).eval()
    path = export(tmp_path / "model.onnx", module, (1, 1, 3, 3), opset=11)
    x = 3 * torch.randn(200, 1, 3, 3, generator=torch.Generator().manual_seed(0))
    for head in (load(module, input_shape=(1, 3, 3)), load(path)):
        assert any(isinstance(x, Product) for x in head.graph.layers) == (name in NO_CURVES)
        np.testing.assert_allclose(head.graph.forward(x), module(x).detach(), atol=2e-5)
    if name in WRITTEN_OUT:
        assert_class_2_is_lost(head)


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
def test_keras(activation, tmp_path):
    layers, entry = keras.layers, keras.Input((3, 3, 1))
    first, last = layers.Conv2D(1, 2, use_bias=False), layers.Dense(3, "softmax")
    x = layers.Add()([x := first(entry), layers.Activation(activation)(x)])
    model = keras.Model(entry, last(layers.Flatten()(layers.MaxPooling2D(2)(x))))
    model.set_weights([KERNEL[..., None, None], HEAD[0].T, HEAD[1]])
    model.save(tmp_path / "model.keras")
    assert_class_2_is_lost(load(tmp_path / "model.keras"))


@pytest.mark.parametrize("int8", [False, True], ids=["float32", "int8"])
@pytest.mark.parametrize("activation", ["RELU", "TANH", "HARD_SWISH"])
def test_tflite(activation, int8, tmp_path):
    model, window = Builder((3, 3, 1)), {"padding": "VALID", "strideH": 1, "strideW": 1}
    x = model.add("CONV_2D", model.input, KERNEL[None, ..., None], np.zeros(1), **window)
    x = model.add("ADD", x, model.add(activation, x))
    x = model.add("MAX_POOL_2D", x, filterHeight=2, filterWidth=2, **window)
    model.add("SOFTMAX", model.add("FULLY_CONNECTED", x, *HEAD), beta=1.0)
    greys = np.linspace(0, 1, 5, dtype=np.float32)[:, None, None, None] * np.ones((3, 3, 1), "f4")
    (tmp_path / "model.tflite").write_bytes((model.quantised(greys) if int8 else model).content())
    assert_class_2_is_lost(load(tmp_path / "model.tflite"))


def test_a_float_model_and_its_int8_copy_are_asked_the_same(tmp_path):
    model, window = Builder((3, 3, 1)), {"padding": "VALID", "strideH": 1, "strideW": 1}
    x = model.add("CONV_2D", model.input, KERNEL[None, ..., None], np.zeros(1), **window)
    x = model.add("MAX_POOL_2D", x, filterHeight=2, filterWidth=2, **window)
    model.add("FULLY_CONNECTED", x, *HEAD)
    # Class 0 needs a brightness over 0.75, which the calibration never shows.
    dark = np.linspace(0, 0.5, 5, dtype=np.float32)[:, None, None, None] * np.ones((3, 3, 1), "f4")
    sides = []
    for name, built in (("float.tflite", model), ("int8.tflite", model.quantised(dark))):
        (path := tmp_path / name).write_bytes(built.content())
        sides += [prove(path, InputBox(0, 1)), path]
    changes = diff(*sides, domain=InputBox(0, 1))
    assert changes.died == (0,) and not changes.notes
