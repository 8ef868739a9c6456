"""The operators that a graph is made of.

An operator acts on each sample by itself, so no shape or axis here counts the batch. `apply` takes
a float64 batch, with the samples along axis 0. Arrays never change.
"""

from certify.model.operators.affine import (
    AveragePool,
    Convolution,
    Deferred,
    Dense,
    Reshape,
    Scale,
    Select,
    Transpose,
    Window,
)
from certify.model.operators.merges import Concatenate, Product, Sum
from certify.model.operators.nonlinear import (
    Activation,
    Clip,
    LeakyRelu,
    MaxPool,
    Norm,
    Pick,
    Quantise,
    Relu,
    Threshold,
)
from certify.model.operators.operator import Column, Input, Opaque, Operator, Shape

__all__ = [
    "Activation",
    "AveragePool",
    "Clip",
    "Column",
    "Concatenate",
    "Convolution",
    "Deferred",
    "Dense",
    "Input",
    "LeakyRelu",
    "MaxPool",
    "Norm",
    "Opaque",
    "Operator",
    "Pick",
    "Product",
    "Quantise",
    "Relu",
    "Reshape",
    "Scale",
    "Select",
    "Shape",
    "Sum",
    "Threshold",
    "Transpose",
    "Window",
]
