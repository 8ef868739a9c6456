"""Rewrites operators of ONNX-ML, and formulas that skl2onnx writes out, as `fused` does."""

from typing import Any

import numpy as np

from certify.model.graph import require
from certify.sources.formats.onnx.fused import Options, Rewrite
from certify.sources.formats.onnx.program import Call, Program

_TRANSFORMS = {"NONE": "Identity", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}


def _linear_classifier(program: Program, call: Call, options: Options) -> str:
    # It says how the model was trained. `post_transform` says what is computed.
    options.pop("multi_class", None)
    texts, numbers = options.pop("classlabels_strings", ()), options.pop("classlabels_ints", ())
    bias = np.array(options.pop("intercepts", None) or [0] * len(texts or numbers), np.float32)
    weights = np.array(options.pop("coefficients"), np.float32).reshape(len(bias), -1)
    transform = _TRANSFORMS.get(options.pop("post_transform", "NONE"), "post_transform")
    if len(bias) == 1:
        # One score, for the second of two classes. Runtimes differ in what they give the first.
        weights, bias, transform = after_zero(weights), after_zero(bias), "post_transform"
    matrix = program.store(call.name or "coefficients", weights)
    inputs = [call.input[0], matrix, program.store("intercepts", bias)]
    scores = program.emit("Gemm", inputs, transB=1, **options)
    for output in call.output[1:]:
        program.emit(transform, [scores], output)
    table = np.array(texts, object) if texts else np.array(numbers or range(len(bias)), np.int64)
    best = program.emit("ArgMax", [scores], axis=1, keepdims=0)
    return program.emit("Gather", [program.store("labels", table), best])


def after_zero(row: Any) -> Any:
    return np.concatenate([np.zeros_like(row), row])


def _is(program: Program, value: str, number: float) -> bool:
    return np.ravel(program.array(value)).tolist() == [number]


def _written_out_sigmoid(program: Program, call: Call, options: Options) -> str:
    """1 / (exp(s * -1) + 1)."""
    add, _, times = program.behind(call.input[0], "Add", "Exp", "Mul")
    require(_is(program, add.input[1], 1) and _is(program, times.input[1], -1))
    return program.emit("Sigmoid", times.input[:1], **options)


def _clipped_sign(program: Program, call: Call, options: Options) -> str:
    """max(sign(p - t), 0) is p > t."""
    cast, _, minus = program.behind(call.input[0], "Cast", "Sign", "Sub")
    require(len(call.input) == 2 and _is(program, call.input[1], 0))
    above = program.emit("Greater", minus.input, **options)
    return program.emit("Cast", [above], **program.attributes(cast))


def _joined_columns(program: Program, call: Call, options: Options) -> str:
    """The reshapes fail unless each input has the width that is stated for it."""
    parts = []
    for value, width in zip(call.input, options.pop("inputdimensions", ()), strict=True):
        shape = program.store("shape", np.array([0, width], np.int64))
        floats = program.emit("Cast", [value], to=program.onnx.TensorProto.FLOAT)
        parts.append(program.emit("Reshape", [floats, shape]))
    return program.emit("Concat", parts, axis=1, **options)


def _imputer(program: Program, call: Call, options: Options) -> str:
    """It changes no number if it only fills in NaN."""
    require(
        np.isnan(options.pop("replaced_value_float", 0)) and options.pop("imputed_value_floats", 0)
    )
    return program.emit("Identity", call.input, **options)


REWRITES: dict[str, Rewrite] = {
    "LinearClassifier": _linear_classifier,
    "FeatureVectorizer": _joined_columns,
    "Imputer": _imputer,
    "Reciprocal": _written_out_sigmoid,
    "Clip": _clipped_sign,
}
