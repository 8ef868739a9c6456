"""Turns each call into nodes. One that no rule understands, with all its attributes, is opaque."""

import math
from dataclasses import replace

from certify.model.attributes import Attributes
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Reshape
from certify.sources.formats.onnx import columns, entrywise, linear, moving
from certify.sources.formats.onnx.program import MOVERS, RESHAPES, Program, operator
from certify.sources.formats.onnx.step import Rule, Step, Value

_RULES: dict[str, Rule] = linear.RULES | entrywise.RULES | moving.RULES | columns.RULES

# These attributes only concern training, rounding or ties, or show in the inferred shape.
_HARMLESS = {
    "ArgMax": ("keepdims", "select_last_index"),
    "ArgMin": ("keepdims", "select_last_index"),
    "BatchNormalization": ("momentum",),
    "Cast": ("saturate",),
    "Dropout": ("ratio", "seed"),
    "Flatten": ("axis",),
    "LayerNormalization": ("stash_type",),
    "MaxPool": ("storage_order",),
    "Reshape": ("allowzero",),
    "RMSNormalization": ("stash_type",),
    "SimplifiedLayerNormalization": ("stash_type",),
    "Squeeze": ("axes",),
    "Unsqueeze": ("axes",),
}
# Before version 7, a call had to ask for broadcasting, and could hint at reusing memory.
_ALWAYS_HARMLESS = ("broadcast", "consumed_inputs")

# Bounds that are common to all their inputs hold for their outputs.
_KEEP_BOUNDS = (*MOVERS, "MaxPool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean", "ReduceMax")
# They do to quantised integers what they would do to the real numbers.
_KEEP_CODING = (*MOVERS, "Identity", "MaxPool", "GlobalMaxPool")
_ON_INTEGERS = (*_KEEP_CODING, "ArgMax", "ArgMin", "DequantizeLinear")
_ON_LABELS = (*RESHAPES, "Identity", "Cast")


def translate_values(program: Program) -> dict[str, Value]:
    """Every value that is not constant."""
    values = {name: Value(Node.input(program.sample(name), name)) for name in program.stored.inputs}
    for call in program.calls:
        harmless = (*_ALWAYS_HARMLESS, *_HARMLESS.get(operator(call), ()))
        for output in call.output:
            if output and output not in program.constants:
                options = Attributes(program.attributes(call), harmless)
                values[output] = _translated(Step(program, call, output, options, values))
    return values


def _translated(step: Step) -> Value:
    is_first = step.output == step.call.output[0] or step.op == "Split"
    try:
        require(is_first and step.op in _RULES)
        for given in filter(None, map(step.values.get, step.call.input)):
            require(given.coding is None or step.op in _ON_INTEGERS, "of quantised integers")
            require(given.labels is None or step.op in _ON_LABELS, "of labels")
        with step.options:
            found = _RULES[step.op](step)
        value = _as_inferred(step, found if isinstance(found, Value) else Value(found))
    except NotUnderstood as reason:
        value = Value(
            step.opaque(str(reason), "bounds" if is_first and _keeps_bounds(step) else None)
        )
    if is_first and step.op in _KEEP_CODING and step.varies(0):
        return replace(value, coding=step.value(0).coding)
    return value


def _as_inferred(step: Step, value: Value) -> Value:
    """In the shape that onnx infers, which must hold as many numbers."""
    shape, inferred = value.node.shape, step.program.sample(step.output)
    if shape is None or inferred in (None, shape) or value.picked:
        return value
    require(math.prod(shape) == math.prod(inferred), "across the batch")
    return replace(value, node=value.node.then(Reshape(inferred)))


def _keeps_bounds(step: Step) -> bool:
    unpadded = step.op == "AveragePool" and not step.options.take("count_include_pad")
    return step.op in _KEEP_BOUNDS or unpadded
