"""Rules for the operators that move numbers about, or that act along an axis."""

from typing import Any

import numpy as np

from certify.model import building
from certify.model import operators as ops
from certify.model.graph import Node, require
from certify.sources.formats.onnx.program import RESHAPES, SELECTIONS
from certify.sources.formats.onnx.step import OnnxStep, Rule, Translated

# From this version on, Softmax acts along one axis, and not over all the axes from there on.
_ONE_AXIS_SOFTMAX = 13
# A table of positions for a larger value, such as a language model's logits, would fill memory.
_MOST_POSITIONS = 2**22
REDUCTIONS: dict[str, building.Reduction] = {
    "ReduceMean": "mean",
    "ReduceSum": "sum",
    "ReduceMax": "max",
    "ReduceLogSumExp": "logsumexp",
}


def _reshape(step: OnnxStep) -> Node | Translated:
    x, after = step.x, step.program.sample(step.output)
    if step.value(0).picked or (after and after == x.shape):
        return step.value(0)
    if x.shape is not None and after is not None:
        return x.then(ops.Reshape(after))
    if step.op == "Flatten" and step.options.take("axis", 1) == 1:
        return x.then(ops.Reshape((-1,)))
    last = step.program.dims.get(step.output, (None,))[-1:]
    require(step.dims and last == step.dims[-1:] != (None,))
    return step.opaque(keeps="rows")


def _transpose(step: OnnxStep) -> Node:
    order = step.options.take("perm") or list(range(len(step.dims or ())))[::-1]
    require(order)
    if order[0] == 0 and len(step.x.shape or ()) == len(order) - 1 > 0:
        return step.x.then(ops.Transpose(tuple(axis - 1 for axis in order[1:])))
    return _moved(step, keeps_rows=order[-1] == len(order) - 1)


def _select(step: OnnxStep) -> Node | Translated:
    if not step.varies(0):
        return _look_up(step)
    axes = [step.options.take("axis", 0)] if step.op in ("Gather", "Split") else [-1]
    if step.op == "Slice":
        axes = step.constant(3, "axes", [-1]).tolist()
    last = len(step.dims or ()) - 1
    return _moved(step, keeps_rows=all(axis < -1 or 0 <= axis < last for axis in axes))


def _moved(step: OnnxStep, *, keeps_rows: bool) -> Node:
    """onnx's own implementation moves the numbers 0, 1, 2 and so on, to show what goes where."""
    program, size, shape = step.program, step.x.size, step.program.sample(step.output)
    moved: Any = None
    if size and step.dims and size * program.batch <= _MOST_POSITIONS:
        numbers = np.arange(size * program.batch).reshape(np.array(step.dims))
        moved = program.evaluate(step.output, {step.name(0): numbers})
    if np.shape(moved) == program.dims.get(step.output) and size and shape:
        owners, positions = np.divmod(moved.reshape(program.batch, -1), size)
        each_its_own = (np.arange(program.batch) == owners.T).all()
        if each_its_own and (positions == positions[0]).all():
            if np.array_equal(positions[0], np.arange(size)):
                return step.x.then(ops.Reshape(shape, name=step.op))
            return step.x.then(ops.Select(positions[0].reshape(shape), name=step.op))
    require(keeps_rows)
    return step.opaque(keeps="rows")


def _extract(step: OnnxStep) -> Node | Translated:
    if not step.varies(0):
        return _look_up(step)
    columns = step.constant(1).ravel()
    return building.rearranged(step.x, lambda x: x.take(columns, step.axis(-1)), step.op)


def _look_up(step: OnnxStep) -> Translated:
    """A table that the winner's index is looked up in holds the labels."""
    require(step.op in ("Gather", "ArrayFeatureExtractor") and step.value(1).picked)
    step.options.expect("axis", 0, -1)
    table = step.constant(0)
    require(table.ndim == 1)
    return Translated(step.value(1).node, labels=table)


def _along(step: OnnxStep, axis: int, layer: ops.Operator) -> Node:
    """A layer that acts along the last axis, made to act along `axis`."""
    end = step.axis(axis)
    require(end == -1 or step.x.shape, f"along axis {axis}")
    return building.along_axis(layer, step.x, end)


def _softmax(step: OnnxStep) -> Node:
    layer = ops.Activation("softmax" if step.op == "Softmax" else "log_softmax")
    modern, shape = step.program.opset >= _ONE_AXIS_SOFTMAX, step.x.shape
    axis = step.options.take("axis", -1 if modern else 1)
    if modern or shape is None or step.axis(axis) == -1:
        return _along(step, axis, layer)
    flat = ops.Reshape((*shape[: step.axis(axis)], -1), name=f"{step.op} from axis {axis} on")
    return step.x.then(flat, layer, ops.Reshape(shape))


def _normalise(step: OnnxStep) -> Node:
    norm = (
        step.options.take("norm", "MAX")
        if step.op == "Normalizer"
        else f"L{step.options.take('p', 2)}"
    )
    require(norm in ("L1", "L2"), f"with the norm {norm}")
    return _along(step, step.options.take("axis", -1), ops.Activation(f"{norm.lower()}_normalise"))


def _reduce(step: OnnxStep) -> Node:
    given, dims = step.constant(1, "axes", []).ravel().tolist(), step.dims or ()
    keep = bool(step.options.take("keepdims", 1))
    if step.options.take("noop_with_empty_axes", 0) and not given:
        return step.x
    # No axes means all of them. A sample has no first axis of length 1.
    skips_first = not step.program.batched and len(dims) > 1 and dims[0] == 1
    axes = [step.axis(axis) for axis in given or range(skips_first, len(dims))]
    require(axes, "without axes")
    return building.reduced(REDUCTIONS[step.op], step.x, axes, keep=keep, name=step.op)


RULES: dict[str, Rule] = {
    "Transpose": _transpose,
    "ArrayFeatureExtractor": _extract,
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(SELECTIONS, _select),
    **dict.fromkeys(REDUCTIONS, _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(
        ("ArgMax", "ArgMin"),
        lambda step: _along(
            step, step.options.take("axis", 0), ops.Pick(least=step.op == "ArgMin")
        ),
    ),
    **dict.fromkeys(("Normalizer", "LpNormalization"), _normalise),
}
