"""Files that the TFLite converter wrote, against what LiteRT computed."""

import sys

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from certify.model import operators
from certify.model.operators import Opaque
from certify.sources import load
from certify.sources.formats.tflite_operators import OperatorReader
from tests.sources.folders import refusal
from tests.sources.recorded import FIXTURES, from_inputs, recorded
from tests.sources.tflite_builder import Builder

FLOATS = [f"{model}_float32" for model in ("dense", "images", "series", "nested", "mobile", "tags")]
QUANTISED = [f"{model}_int8" for model in ("dense", "images", "mobile", "wide")]


def edited(name, tmp_path, change):
    """A copy, after `change` has had the model and its main graph."""
    model = schema.ModelT.InitFromPackedBuf((FIXTURES / f"{name}.tflite").read_bytes(), 0)
    change(model, model.subgraphs[0])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "model.tflite").write_bytes(builder.Output())
    return tmp_path / "model.tflite"


def replace_operator(model, operator, kind):
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, kind)
    model.operatorCodes.append(code)
    operator.opcodeIndex = len(model.operatorCodes) - 1
    operator.builtinOptionsType, operator.builtinOptions = 0, None
    return code


@pytest.mark.parametrize("name", [*FLOATS, "wide_float16"])
def test_float_models(name, capfd):
    head, run = load(FIXTURES / f"{name}.tflite"), recorded(f"{name}.tflite")
    assert head.graph.input_shape == run["inputs"].shape[1:]
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=2e-5)
    assert head.graph.self_test.note == "the whole model agrees with LiteRT"
    assert head.multi_label == name.startswith("tags")
    assert not any("quantised" in warning for warning in head.origin.warnings)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", [*QUANTISED, "wide_dynamic", "wide_uint8", "wide_int16"])
def test_quantised_models(name):
    head, run = load(FIXTURES / f"{name}.tflite"), recorded(f"{name}.tflite")
    allowed = 0.04 * np.abs(run["outputs"]).max()
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=allowed)
    assert head.graph.self_test.ran and head.origin.dtype == "int8"
    assert "dequantised weights" in head.origin.warnings[0]
    assert "activations and outputs is not covered" in head.origin.warnings[0]


def test_a_relu_that_only_the_quantised_range_implies(tmp_path):
    def change(model, graph):
        graph.operators[0].builtinOptions.fusedActivationFunction = 0

    head, run = load(edited("wide_int8", tmp_path, change)), recorded("wide_int8.tflite")
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=0.04)
    assert not head.own_range.lower.any()


def test_the_head_after_operators_that_are_not_read():
    head = load(FIXTURES / "residual_float32.tflite")
    assert any(isinstance(x, Opaque) for x in head.graph.layers) and head.shape == (4, 8)
    assert head.graph.self_test.ran and "whole" not in head.graph.self_test.note


def test_the_classifier_is_chosen_and_the_other_output_can_be_named():
    name = "two_outputs_float32.tflite"
    head, run = load(FIXTURES / name), recorded(name)
    assert head.shape == (3, 5) and "is read; left out" in head.origin.warnings[-1]
    boxes = load(FIXTURES / name, weight=head.origin.weight.replace("kind", "boxes"))
    np.testing.assert_allclose(from_inputs(boxes, run["inputs"]), run["outputs"], atol=1e-5)


def test_the_beta_of_a_softmax_is_a_temperature(tmp_path):
    def change(model, graph):
        graph.operators[-1].builtinOptions.beta = 0.25

    head = load(edited("dense_float32", tmp_path, change))
    assert head.scale == 0.25 and head.graph.self_test.ran


def test_an_operator_after_the_head_is_named(tmp_path):
    def change(model, graph):
        replace_operator(model, graph.operators[-1], "ABS")

    assert "ABS" in refusal(edited("dense_float32", tmp_path, change))


def test_a_custom_operator_leaves_the_head_untested(tmp_path):
    def change(model, graph):
        replace_operator(model, graph.operators[0], "CUSTOM").customCode = "Mine"

    head = load(edited("dense_float32", tmp_path, change))
    assert head.sha256 == load(FIXTURES / "dense_float32.tflite").sha256
    assert "Mine" in str(head.graph.layers[0])
    assert not head.graph.self_test.ran and "LiteRT cannot run" in head.graph.self_test.note


@pytest.mark.parametrize("name", ["dense_float32", "wide_dynamic", "images_int8"])
def test_a_misreading_is_refused(name, monkeypatch):
    read = OperatorReader._weights

    def negated_bias(step):
        weights, others, rounding = read(step)
        return weights, others | ({"bias": -others["bias"]} if "bias" in others else {}), rounding

    monkeypatch.setattr(OperatorReader, "_weights", negated_bias)
    assert "LiteRT disagree" in refusal(FIXTURES / f"{name}.tflite")


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("weightsFormat", 1, "weightsFormat=1"), ("fusedActivationFunction", 4, "fused TANH")],
)
def test_an_option_that_is_not_read_is_named(tmp_path, option, value, cause):
    def change(model, graph):
        setattr(graph.operators[-2].builtinOptions, option, value)

    assert cause in refusal(edited("dense_float32", tmp_path, change))


def test_an_option_of_a_later_schema_is_named(monkeypatch):
    plain = schema.SoftmaxOptionsT.__init__

    def later(options):
        plain(options)
        options.axis = 0

    monkeypatch.setattr(schema.SoftmaxOptionsT, "__init__", later)
    assert "SOFTMAX with axis" in refusal(FIXTURES / "dense_float32.tflite")


def test_int8_weights_before_a_relu_are_not_taken_for_a_misreading(tmp_path):
    """Among many units, the rounding of the inputs lifts some that are just below 0."""
    random, model = np.random.default_rng(0), Builder((12, 12, 16))
    weights, bias = random.normal(size=(64, 1, 1, 16)), random.normal(size=64)
    window = {"strideH": 1, "strideW": 1, "fusedActivationFunction": "RELU"}
    image = model.add("CONV_2D", model.input, weights, bias, **window)
    mean = model.add("MEAN", image, [1, 2])
    model.add("FULLY_CONNECTED", mean, random.normal(size=(3, 64)), -1)
    (tmp_path / "model.tflite").write_bytes(model.with_int8_weights(per_channel=False).content())
    graph = load(tmp_path / "model.tflite").graph
    assert graph.self_test.ran and graph.quantised


def test_a_wrong_early_layer_of_an_int8_model_is_noticed(monkeypatch):
    monkeypatch.setattr(operators.LeakyRelu, "apply", lambda _, x: np.where(x > 0, x, 0.3 * x))
    assert "LiteRT disagree" in refusal(FIXTURES / "dense_int8.tflite")


def test_a_model_with_several_inputs_is_tested(tmp_path):
    def change(model, graph):
        constant = graph.operators[0].inputs[1]
        graph.inputs, graph.tensors[constant].buffer = [*graph.inputs, constant], 0

    graph = load(edited("dense_float32", tmp_path, change)).graph
    assert len(graph.inputs) == 2 and graph.self_test.note == "the whole model agrees with LiteRT"


def test_damaged_files(tmp_path):
    content = (FIXTURES / "dense_float32.tflite").read_bytes()
    for damaged in (content[:2000], b"no model at all"):
        (tmp_path / "model.tflite").write_bytes(damaged)
        assert "not a valid TFLite file" in refusal(tmp_path / "model.tflite")


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.schema_py_generated", None)
    assert "argmax-certify[tflite]" in refusal(FIXTURES / "dense_float32.tflite")
