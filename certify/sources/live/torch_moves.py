"""The torch functions that copy, move or join entries, and compute nothing."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from certify.kernel.floats import Indices
from certify.model.building import concatenate, rearranged
from certify.model.graph import Node, require
from certify.model.operators import Reshape, Select, Transpose
from certify.sources.live.torch_calls import TorchCall, translates
from certify.sources.live.torch_loans import mapped
from certify.sources.live.torch_trace import TracedStep, tensors

RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze")
_TRANSPOSES = ("permute", "transpose", "movedim", "moveaxis", "swapaxes", "mT")
_SELECTIONS = (
    *("getitem", "select", "narrow", "index_select", "chunk", "split", "tensor_split", "unbind"),
    *("flip", "roll", "repeat", "repeat_interleave", "expand", "channel_shuffle"),
    *("pixel_shuffle", "pixel_unshuffle"),
)


@translates("contiguous", "clone", "detach", "data", "cpu", "to", "type", "float", "double", "half")
def _copy(call: TorchCall, x: Node, *_: Any, **placement: Any) -> Node:
    """Whatever the arguments, only the result's type matters."""
    require("out" not in placement, "with out")
    return x


@translates("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
@translates("feature_dropout", "feature_alpha_dropout")
def _dropout(call: TorchCall, x: Node, p: float = 0.5, training: bool = True) -> Node:
    require(not training, "that stays on in eval mode")
    return x


@translates(*RESHAPES)
def _reshape(call: TorchCall, x: Node, *_: Any, **__: Any) -> Node:
    """Whatever the arguments, only the result's shape matters."""
    require(call.step.dtype == call.step.sources[0].dtype)
    return x if x.shape == call.after else x.then(Reshape(call.after, name=call.name))


@translates("view_as", "reshape_as", "type_as", "expand_as", merge=True)
def _like(call: TorchCall, x: Any, other: Any) -> Node:
    """The other tensor lends only its shape or its type."""
    require(isinstance(x, Node))
    if x.size == math.prod(call.after):
        return x if x.shape == call.after else x.then(Reshape(call.after, name=call.name))
    require(len(call.before) == len(call.after), "across the batch")
    return rearranged(x, partial(np.broadcast_to, shape=call.after), call.name)


@translates(*_TRANSPOSES)
def _transpose(call: TorchCall, x: Node, *_: Any, **__: Any) -> Node:
    # Where each axis is as long as its number, the shape that comes out is the order.
    order = _again(call.step, torch.empty(tuple(range(len(call.before) + 1)))).shape
    require(order[0] == 0, "across the batch")
    return x.then(Transpose(tuple(axis - 1 for axis in order[1:])))


@translates(*_SELECTIONS)
def _select(call: TorchCall, x: Node, *_: Any, **__: Any) -> Node:
    size, positions = math.prod(call.before), _origins(call.step)
    positions = positions.reshape(len(positions), -1) - size * np.arange(len(positions))[:, None]
    first = positions[0]
    require((positions == first).all() and (first < size).all(), "across the batch")
    if np.array_equal(first, np.arange(size)):
        return _reshape(call, x)
    return x.then(Select(first.reshape(call.after), name=f"{call.name} {call.function}".strip()))


@translates("cat", "concat", "concatenate", merge=True)
def _concatenate(call: TorchCall, tensors: Any, dim: int = 0) -> Node:
    require(all(isinstance(part, Node) for part in tensors), "with a constant")
    return concatenate(list(tensors), call.axis(dim), name=call.name)


@translates("stack", merge=True)
def _stack(call: TorchCall, tensors: Any, dim: int = 0) -> Node:
    axis = dim % len(call.step.shape) - 1
    require(axis >= 0 and all(isinstance(part, Node) for part in tensors))
    widened = Reshape((*call.before[:axis], 1, *call.before[axis:]))
    return concatenate([part.then(widened) for part in tensors], axis, name=call.name)


def moves_whole_rows(call: TorchCall) -> bool:
    """Whether each vector along the result's last axis is one of the argument's, in any sample."""
    step, source = call.step, call.step.sources[0]
    moves = call.function in (*RESHAPES, *_TRANSPOSES, *_SELECTIONS) and len(step.sources) == 1
    if not (moves and step.dtype == source.dtype and call.before[-1:] == call.after[-1:] > (0,)):
        return False
    width = call.after[-1]
    rows = _origins(step).reshape(-1, width)
    return bool((rows == rows[:, :1] // width * width + np.arange(width)).all())


def _origins(step: TracedStep) -> Indices:
    """For each entry of the result, its position in the flattened batch that went in."""
    shape = step.sources[0].shape
    return _again(step, torch.arange(math.prod(shape)).reshape(shape)).numpy()


def _again(step: TracedStep, tensor: torch.Tensor) -> torch.Tensor:
    """The same call on another tensor. torch reads the arguments itself, so none is missed."""
    arguments, keywords = mapped((step.arguments, step.keywords), lambda _: tensor, TracedStep)
    return list(tensors(step.callee(*arguments, **keywords)))[step.part][1]
