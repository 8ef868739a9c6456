"""Turns each call into nodes. One that no rule understands, with all its attributes, is opaque."""

from dataclasses import replace
from typing import Any

import numpy as np

from certify.model.attributes import Attributes
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Reshape
from certify.sources.formats.onnx import columns, entrywise, linear, moving
from certify.sources.formats.onnx.program import MOVERS, RESHAPES, Program, operator
from certify.sources.formats.onnx.step import OnnxStep, Rule, Translated
from certify.sources.formats.onnx.table import InputTable

_RULES: dict[str, Rule] = linear.RULES | entrywise.RULES | moving.RULES | columns.RULES

# These attributes only concern training, rounding or ties, show in the inferred shape, or mean
# nothing with the one scale or the axes that the rule requires.
_HARMLESS = {
    "ArgMax": ("keepdims", "select_last_index"),
    "ArgMin": ("keepdims", "select_last_index"),
    "BatchNormalization": ("momentum",),
    "Cast": ("saturate",),
    "DequantizeLinear": ("axis",),
    "Dropout": ("ratio", "seed"),
    "Flatten": ("axis",),
    "LayerNormalization": ("stash_type",),
    "MaxPool": ("storage_order",),
    "QuantizeLinear": ("axis",),
    "Reshape": ("allowzero",),
    "RMSNormalization": ("stash_type",),
    "SimplifiedLayerNormalization": ("stash_type",),
    "Squeeze": ("axes",),
    "Unsqueeze": ("axes",),
    # These are read by onnx's own implementation.
    "DepthToSpace": ("blocksize", "mode"),
    "Slice": ("starts", "ends"),
    "SpaceToDepth": ("blocksize",),
    "Split": ("split", "num_outputs"),
}
# These must be absent, or have one of the values that the rules are written for.
_EXPECTED: dict[str, dict[str, tuple[Any, ...]]] = {
    "BatchNormalization": {"training_mode": (0,), "spatial": (1,), "is_test": (1,)},
    "DequantizeLinear": {"block_size": (0,)},
    "Dropout": {"is_test": (1,)},
    "Gelu": {"approximate": ("none", "tanh")},
    "Pad": {"mode": ("constant", "reflect", "edge", "wrap")},
    "QuantizeLinear": {"block_size": (0,), "saturate": (1,)},
    "Selu": {"alpha": (np.float32(1.6732632),), "gamma": (np.float32(1.050701),)},
    # It has no rule. Under its bare name, it is known to take the greatest entries.
    "TopK": {"largest": (1,)},
}
# Before version 7, a call had to ask for broadcasting, and could hint at reusing memory.
_ALWAYS_HARMLESS = ("broadcast", "consumed_inputs")

# Bounds that are common to all their inputs hold for their outputs.
_KEEP_BOUNDS = (*MOVERS, "MaxPool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean", "ReduceMax")
# They do to quantised integers what they would do to the real numbers.
_KEEP_CODING = (*MOVERS, "Identity", "MaxPool", "GlobalMaxPool")
_ON_INTEGERS = (*_KEEP_CODING, "ArgMax", "ArgMin", "DequantizeLinear")
_ON_LABELS = (*RESHAPES, "Identity", "Cast")


def translate_values(program: Program, table: InputTable | None) -> dict[str, Translated]:
    """Every value that is not constant."""
    types = {x: program.stored.dtype(program.types.get(x, 0)) for x in program.stored.inputs}
    values = {x: Translated(Node.input(program.sample(x), x, types[x])) for x in types}
    values |= table.values if table else {}
    for call in program.calls:
        harmless = (*_ALWAYS_HARMLESS, *_HARMLESS.get(operator(call), ()))
        for output in call.output:
            if output and output not in program.constants and output not in values:
                options = Attributes(program.attributes(call), harmless)
                values[output] = _translated(OnnxStep(program, call, output, options, values))
    return values


def _translated(step: OnnxStep) -> Translated:
    is_first = step.output == step.call.output[0] or step.op == "Split"
    try:
        for key, allowed in _EXPECTED.get(step.op, {}).items():
            step.options.expect(key, *allowed)
        require(is_first and step.op in _RULES)
        for given in filter(None, map(step.values.get, step.call.input)):
            require(given.coding is None or step.op in _ON_INTEGERS, "of quantised integers")
            require(given.labels is None or step.op in _ON_LABELS, "of labels")
        with step.options:
            found = _RULES[step.op](step)
        value = _as_inferred(step, found if isinstance(found, Translated) else Translated(found))
    except NotUnderstood as reason:
        unpadded = step.op == "AveragePool" and not step.options.take("count_include_pad")
        keeps_bounds = is_first and (step.op in _KEEP_BOUNDS or unpadded)
        value = Translated(step.opaque(str(reason), "bounds" if keeps_bounds else None))
    if is_first and step.op in _KEEP_CODING and step.varies(0):
        return replace(value, coding=step.value(0).coding)
    return value


def _as_inferred(step: OnnxStep, value: Translated) -> Translated:
    """In the shape that onnx infers, which must hold as many numbers."""
    shape, inferred = value.node.shape, step.program.sample(step.output)
    if shape is None or inferred in (None, shape) or value.picked:
        return value
    require(value.node.size == np.prod(inferred), "across the batch")
    return replace(value, node=value.node.then(Reshape(inferred)))
