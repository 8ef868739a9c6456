"""Rewrites ONNX-ML's linear models, and formulas that skl2onnx writes out, as plain operators.

The rules work as those of `fused` do.
"""

from typing import Any

import numpy as np

from certify.sources.formats.onnx.fused import Rewrite
from certify.sources.formats.onnx.program import Program
from certify.sources.formats.onnx.stored import Call

_TRANSFORMS = {"NONE": "Identity", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}


def _linear_classifier(program: Program, call: Call) -> bool:
    options = program.attributes(call)
    # It says how the model was trained. `post_transform` says what is computed.
    options.pop("multi_class", None)
    texts, numbers = options.pop("classlabels_strings", ()), options.pop("classlabels_ints", ())
    bias = np.array(options.pop("intercepts", None) or [0] * len(texts or numbers), np.float32)
    weights = np.array(options.pop("coefficients"), np.float32).reshape(len(bias), -1)
    transform = _TRANSFORMS.get(options.pop("post_transform", "NONE"), "post_transform")
    if len(bias) == 1:
        # One score, for the second of two classes. Runtimes differ in what they give the first.
        weights, bias, transform = *after_zero_row(weights, bias), "post_transform"
    constants = (
        program.store(call.name or "coefficients", weights),
        program.store("intercepts", bias),
    )
    scores = program.emit("Gemm", [call.input[0], *constants], transB=1, **options)
    best = program.emit("ArgMax", [scores], axis=1, keepdims=0)
    table = np.array(texts, object) if texts else np.array(numbers or range(len(bias)), np.int64)
    program.emit("Gather", [program.store("labels", table), best], call.output[0])
    for output in call.output[1:]:
        program.emit(transform, [scores], output)
    return True


def after_zero_row(weights: Any, bias: Any) -> tuple[Any, Any]:
    return np.vstack([np.zeros_like(weights), weights]), np.concatenate([np.zeros_like(bias), bias])


def _is(program: Program, value: str, number: float) -> bool:
    values = program.array(value)
    return values is not None and values.size == 1 and values.item() == number


def _written_out_sigmoid(program: Program, call: Call) -> bool:
    """1 / (exp(s * -1) + 1)."""
    steps = program.behind(call.input[0], "Add", "Exp", "Mul")
    if not (steps and _is(program, steps[0].input[1], 1) and _is(program, steps[2].input[1], -1)):
        return False
    program.emit("Sigmoid", steps[2].input[:1], call.output[0])
    return True


def _clipped_sign(program: Program, call: Call) -> bool:
    """max(sign(p - t), 0) is p > t."""
    steps = program.behind(call.input[0], "Cast", "Sign", "Sub")
    if not (steps and len(call.input) == 2 and _is(program, call.input[1], 0)):
        return False
    above = program.emit("Greater", steps[2].input, **program.attributes(steps[2]))
    program.emit("Cast", [above], call.output[0], **program.attributes(steps[0]))
    return True


RULES: dict[str, Rewrite] = {
    "LinearClassifier": _linear_classifier,
    "Reciprocal": _written_out_sigmoid,
    "Clip": _clipped_sign,
}
