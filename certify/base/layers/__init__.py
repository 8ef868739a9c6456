"""The layers that a chain is made of.

A layer maps one sample to one sample, so no shape or axis here counts the batch. `apply` takes
a float64 batch, with the samples along axis 0. Arrays are copied, and never change.
"""

from certify.base.layers.affine import (
    AveragePool,
    Convolution,
    Dense,
    Reshape,
    Scale,
    Transpose,
    Window,
)
from certify.base.layers.layer import Layer, Opaque, Shape
from certify.base.layers.nonlinear import (
    Activation,
    Clip,
    LeakyRelu,
    Norm,
    Pick,
    Quantise,
    Relu,
    Threshold,
)

__all__ = [
    "Activation",
    "AveragePool",
    "Clip",
    "Convolution",
    "Dense",
    "Layer",
    "LeakyRelu",
    "Norm",
    "Opaque",
    "Pick",
    "Quantise",
    "Relu",
    "Reshape",
    "Scale",
    "Shape",
    "Threshold",
    "Transpose",
    "Window",
]
