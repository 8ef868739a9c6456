"""Rules for the operators that move numbers about, or that act along an axis."""

import numpy as np

from certify.model import building
from certify.model import operators as ops
from certify.model.graph import Node, NotUnderstood, require
from certify.sources.formats.onnx.program import RESHAPES, SELECTIONS
from certify.sources.formats.onnx.step import Rule, Step, Value

# From this version on, Softmax acts along one axis, and not over all the axes from there on.
_ONE_AXIS_SOFTMAX = 13
# A table of positions for a larger value, such as a language model's logits, would fill memory.
_MOST_POSITIONS = 2**22
_REDUCTIONS: dict[str, building.Reduction] = {
    "ReduceMean": "mean",
    "ReduceSum": "sum",
    "ReduceMax": "max",
    "ReduceLogSumExp": "logsumexp",
}


def _reshape(step: Step) -> Node | Value:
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


def _transpose(step: Step) -> Node:
    order = step.options.take("perm") or list(range(len(step.dims or ())))[::-1]
    require(order)
    if order[0] == 0 and len(step.x.shape or ()) == len(order) - 1 > 0:
        return step.x.then(ops.Transpose(tuple(axis - 1 for axis in order[1:])))
    return _moved(step, keeps_rows=order[-1] == len(order) - 1)


def _select(step: Step) -> Node | Value:
    if not step.varies(0):
        return _look_up(step)
    schema = step.program.onnx.defs.get_schema(step.op, step.program.opset)
    for key in schema.attributes:
        step.options.take(key)
    axes = [step.options.take("axis", 0)] if step.op in ("Gather", "Split") else [-1]
    if step.op == "Slice":
        axes = step.constant(3, "axes", [-1]).tolist()
    last = len(step.dims or ()) - 1
    return _moved(step, keeps_rows=all(axis < -1 or 0 <= axis < last for axis in axes))


def _moved(step: Step, *, keeps_rows: bool) -> Node:
    """onnx's own implementation moves the numbers 0, 1, 2 and so on, to show what goes where."""
    program, size = step.program, step.x.size
    if size and step.dims and size * program.batch <= _MOST_POSITIONS:
        numbers = np.arange(size * program.batch).reshape(np.array(step.dims))
        moved = program.evaluate(step.output, {step.name(0): numbers})
        if moved is not None and moved.size and (shape := program.sample_of(moved.shape)):
            samples = moved.reshape(program.batch, -1) - size * np.arange(program.batch)[:, None]
            if np.array_equal(samples.ravel(), np.tile(np.arange(size), program.batch)):
                return step.x.then(ops.Reshape(shape, name=step.op))
            if (samples == samples[0]).all() and 0 <= samples.min() <= samples.max() < size:
                return step.x.then(ops.Select(samples[0].reshape(shape), name=step.op))
    require(keeps_rows)
    return step.opaque(keeps="rows")


def _extract(step: Step) -> Node | Value:
    if not step.varies(0):
        return _look_up(step)
    columns = step.constant(1).ravel()
    step.axis(-1)
    return building.rearranged(step.x, lambda x: x[..., columns], step.op)


def _look_up(step: Step) -> Value:
    """A table that the winner's index is looked up in holds the labels."""
    require(step.op in ("Gather", "ArrayFeatureExtractor") and step.value(1).picked)
    step.options.expect("axis", 0, -1)
    table = step.constant(0)
    require(table.ndim == 1)
    return Value(step.value(1).node, labels=table)


def concatenate(step: Step) -> Node:
    parts = [step.value(k).node for k in range(len(step.call.input))]
    return building.concatenate(parts, step.axis(step.options["axis"]))


def _along(step: Step, axis: int, layer: ops.Operator) -> Node:
    """A layer that acts along the last axis, made to act along `axis`."""
    end = step.axis(axis)
    require(end == -1 or step.x.shape, f"along axis {axis}")
    return building.along_axis(layer, step.x, end)


def _softmax(step: Step) -> Node:
    layer = ops.Activation("softmax" if step.op == "Softmax" else "log_softmax")
    modern, shape = step.program.opset >= _ONE_AXIS_SOFTMAX, step.x.shape
    axis = step.options.take("axis", -1 if modern else 1)
    if modern or shape is None or step.axis(axis) == -1:
        return _along(step, axis, layer)
    flat = ops.Reshape((*shape[: step.axis(axis)], -1), name=f"{step.op} from axis {axis} on")
    return step.x.then(flat, layer, ops.Reshape(shape))


def _pick(step: Step) -> Node:
    return _along(step, step.options.take("axis", 0), ops.Pick(least=step.op == "ArgMin"))


def _top_k(step: Step) -> Node:
    """It is opaque. Under its bare name, it is known to take the greatest entries."""
    step.options.expect("largest", 1)
    raise NotUnderstood


def _normalise(step: Step) -> Node:
    norm = (
        step.options.take("norm", "MAX")
        if step.op == "Normalizer"
        else f"L{step.options.take('p', 2)}"
    )
    require(norm in ("L1", "L2"), f"with the norm {norm}")
    return _along(step, step.options.take("axis", -1), ops.Activation(f"{norm.lower()}_normalise"))


def _reduce(step: Step) -> Node:
    step.options.take("noop_with_empty_axes")
    axes = [step.axis(axis) for axis in step.constant(1, "axes").ravel()]
    keep = bool(step.options.take("keepdims", 1))
    return building.reduced(_REDUCTIONS[step.op], step.x, axes, keep=keep, name=step.op)


RULES: dict[str, Rule] = {
    "Transpose": _transpose,
    "ArrayFeatureExtractor": _extract,
    "TopK": _top_k,
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(SELECTIONS, _select),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("ArgMax", "ArgMin"), _pick),
    **dict.fromkeys(("Normalizer", "LpNormalization"), _normalise),
}
