"""Files that Keras 2 and 3 wrote, against what they computed."""

import base64
import json
import marshal
import shutil
import sys
import zipfile

import h5py
import numpy as np
import pytest

from certify import check, prove
from certify.kernel.domains import LayerNormRange
from certify.model.operators import LeakyRelu, Opaque
from certify.sources import load
from certify.sources.formats import keras_activations
from tests.sources.folders import refusal
from tests.sources.random_keras import keras
from tests.sources.recorded import FIXTURES, from_features, from_inputs, recorded

Dense = keras.layers.Dense
# Keras's own use of NumPy, torch and HDF5.
pytestmark = pytest.mark.filterwarnings("ignore:::keras")
WHOLE = [
    f"{model}_{version}.{suffix}"
    for model in ("dense", "images", "series", "nested")
    for version in (2, 3)
    for suffix in ("keras", "h5")
] + ["shared_2.keras", "shared_3.keras", "mobile_3.keras", "tags_3.keras", "binary_3.keras"]


def edited(name, tmp_path, change):
    """A copy of a `.keras` file, after `change` has had its list of layers."""
    path = tmp_path / name
    with zipfile.ZipFile(FIXTURES / name) as old, zipfile.ZipFile(path, "w") as new:
        config = json.loads(old.read("config.json"))
        change(config["config"]["layers"])
        new.writestr("config.json", json.dumps(config))
        for member in ("metadata.json", "model.weights.h5"):
            new.writestr(member, old.read(member))
    return path


@pytest.mark.parametrize("name", WHOLE)
def test_the_whole_graph_gives_the_outputs_of_keras(name):
    head, run = load(FIXTURES / name), recorded(name)
    assert head.graph.input_shape == run["inputs"].shape[1:]
    assert not any(isinstance(layer, Opaque) for layer in head.graph.layers)
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=2e-5)
    # Keras 3 cannot load all that Keras 2 wrote, nor its own functions from HDF5.
    assert head.graph.self_test.ran or "Keras cannot run it" in head.graph.self_test.note
    assert head.graph.self_test.ran or not name.endswith("3.keras")
    assert head.multi_label == name.startswith(("tags", "binary"))


@pytest.mark.parametrize("ending", ["2.h5", "3.keras"])
@pytest.mark.parametrize("model", ["residual", "backbone", "tagger"])
def test_the_head_after_layers_that_keras_recorded(model, ending):
    head, run = load(FIXTURES / f"{model}_{ending}"), recorded(f"{model}_{ending}")
    np.testing.assert_allclose(from_features(head, run["features"]), run["outputs"], atol=1e-5)
    if model == "residual":
        assert isinstance(head.own_range, LayerNormRange)
    elif model == "backbone":
        assert (set(head.own_range.lower), set(head.own_range.upper)) == ({0}, {6})
    else:
        assert head.own_range is None and "SimpleRNN" in head.origin.range_note


def test_int8_weights_are_dequantised():
    head, run = load(FIXTURES / "wide_int8_3.keras"), recorded("wide_int8_3.keras")
    # Keras also rounds each layer's input to 8 bits.
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=0.06)
    assert head.origin.dtype == "int8"
    assert "dequantised weights" in head.origin.warnings[0]


@pytest.mark.parametrize("name", ["two_outputs_2.h5", "two_outputs_3.keras"])
def test_the_classifier_is_chosen_and_the_other_output_is_named(name):
    head, run = load(FIXTURES / name), recorded(name)
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=1e-5)
    assert "left out: boxes" in head.origin.warnings[-1]
    assert load(FIXTURES / name, weight="boxes.weight").shape == (4, 5)


def test_two_plausible_outputs_are_asked_about(tmp_path):
    def change(layers):
        for layer in layers[2:]:
            layer["config"]["activation"] = "linear"

    path = edited("two_outputs_3.keras", tmp_path, change)
    assert "--weight: kind (from kind.weight), boxes" in refusal(path)
    assert load(path, weight="kind").shape == load(path, weight="kind.weight").shape == (3, 5)


def test_an_input_shape_that_the_model_leaves_open(tmp_path):
    def change(layers):
        layers[0]["config"]["batch_shape"] = [None, None, None, 2]
        for layer in layers:
            layer.pop("build_config", None)

    path, run = edited("mobile_3.keras", tmp_path, change), recorded("mobile_3.keras")
    assert load(path).graph.input_shape is None
    head = load(path, input_shape="5,5,2")
    np.testing.assert_allclose(from_inputs(head, run["inputs"]), run["outputs"], atol=1e-5)
    assert head.sha256 == load(path).sha256
    assert "takes (None, None, 2)" in refusal(path, input_shape=(5, 5, 3))
    assert "such as 3,32,32" in refusal(path, input_shape="-1,5")
    assert "does not apply" in refusal(FIXTURES / "mobile_float32.tflite", input_shape="6,6,2")


def test_a_lambda_is_named_and_never_run(tmp_path):
    for name in ("lambda_after_2.h5", "lambda_after_3.keras"):
        assert "Lambda (negate) follows" in refusal(FIXTURES / name)
    mark = tmp_path / "ran"
    code = marshal.dumps(compile(f"open({str(mark)!r}, 'w')", "layer", "eval"))

    def change(layers):
        layers[1]["config"]["function"]["config"]["code"] = base64.b64encode(code).decode()

    head = load(edited("lambda_before_3.keras", tmp_path, change))
    assert "Lambda (square)" in head.origin.range_note
    assert not mark.exists() and "never run" in head.graph.self_test.note


@pytest.mark.parametrize(
    ("entry", "config", "cause"),
    [
        ({"module": "my_layers"}, {}, "Dense (dense_1) follows"),
        ({}, {"activation": "my_function"}, "the activation my_function"),
        ({}, {"activation": {"module": "builtins", "config": "relu"}}, "the activation relu"),
        ({}, {"dtype": "int4_from_float32"}, "with int4 weights"),
        ({}, {"a_later_option": 1}, "Dense with a_later_option"),
        ({}, {"use_bias": False}, "variables do not fit"),
    ],
)
def test_a_last_layer_that_is_not_plainly_dense_is_refused(tmp_path, entry, config, cause):
    def change(layers):
        layers[-1].update(entry)
        layers[-1]["config"].update(config)

    assert cause in refusal(edited("tags_3.keras", tmp_path, change))


def test_a_softmax_over_another_axis_is_refused(tmp_path):
    path = edited("series_3.keras", tmp_path, lambda layers: layers[-1]["config"].update(axis=0))
    assert "Softmax along another axis" in refusal(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"training": True}, "in training mode"),
        ({"training": 1}, "in training mode"),
        ({"later": 1}, "with further arguments"),
    ],
)
def test_arguments_of_a_call_that_are_not_read_are_named(tmp_path, options, cause):
    def change(layers):
        layers[-2]["inbound_nodes"][0]["kwargs"].update(options)

    assert cause in refusal(edited("nested_3.keras", tmp_path, change))


def saved(tmp_path, shape, build):
    inputs = keras.Input(shape)
    model = keras.Model(inputs, build(inputs))
    model.save(tmp_path / "model.keras")
    return tmp_path / "model.keras"


def nested_dicts(x):
    ports = {key: keras.Input((3,), name=key) for key in "ba"}
    inner = keras.Model(ports, {"y": Dense(3)(ports["a"]), "x": Dense(3)(ports["b"])})
    return inner({"a": x, "b": keras.ops.tanh(x)})["y"]


@pytest.mark.parametrize(
    "body",
    [
        nested_dicts,
        lambda x: keras.activations.relu(x, negative_slope=0.5),
        lambda x: keras.activations.relu(x, max_value=0.5),
        lambda x: Dense(3, keras.ops.gelu)(x),
        lambda x: Dense(3, keras.ops.softmax)(x),
    ],
)
def test_options_that_change_the_function(tmp_path, body):
    path = saved(tmp_path, (3,), lambda x: Dense(4)(body(x)))
    samples = np.random.default_rng(0).normal(0, 2, (8, 3)).astype(np.float32)
    wanted = keras.ops.convert_to_numpy(keras.saving.load_model(path)(samples))
    np.testing.assert_allclose(from_inputs(load(path), samples), wanted, atol=1e-5)


def test_a_relu_with_a_threshold_gives_no_range(tmp_path):
    head = load(saved(tmp_path, (3,), lambda x: Dense(4)(keras.activations.relu(x, threshold=-1))))
    assert head.own_range is None and "with a threshold" in head.origin.range_note


def test_a_mask_on_the_softmax_is_refused(tmp_path):
    mask = np.array([[True, False, True]])
    path = saved(tmp_path, (2,), lambda x: keras.layers.Softmax()(Dense(3)(x), mask=mask))
    assert "Softmax with a mask" in refusal(path)


def test_a_mask_that_keras_passes_on_makes_a_mean_opaque(tmp_path):
    embedding = keras.layers.Embedding(5, 3, mask_zero=True)
    stack = [embedding, Dense(3, "relu"), keras.layers.GlobalAveragePooling1D(), Dense(4)]
    head = load(saved(tmp_path, (6,), keras.Sequential(stack)))
    assert "GlobalAveragePooling1D with a mask" in str(head.graph.features.operator)
    assert head.graph.self_test.ran and not head.own_range.lower.any()


def test_a_scale_for_each_channel_is_opaque_where_channels_may_come_first(tmp_path):
    def layers_of(layout):
        stack = [keras.layers.Rescaling([1, 2, 3]), keras.layers.Flatten(layout), Dense(4)]
        return load(saved(tmp_path, (3, 3, 3), keras.Sequential(stack))).graph.layers

    assert "may come first" in str(layers_of("channels_first")[0])
    assert layers_of("channels_last")[0].factor.tolist() == [1, 2, 3]


@pytest.mark.parametrize("keepdims", [False, True])
def test_a_model_that_ends_in_an_argmin(tmp_path, keepdims):
    path = saved(tmp_path, (2,), lambda x: keras.ops.argmin(Dense(3)(x), 1, keepdims=keepdims))
    assert load(path).argmin and load(path).graph.self_test.ran
    across_the_batch = saved(tmp_path, (2,), lambda x: keras.ops.argmax(Dense(3)(x)))
    assert "Argmax along another axis" in refusal(across_the_batch)


def test_an_einsum_as_the_head(tmp_path):
    layer = keras.layers.EinsumDense("abc,bcd->ad", 4, "softmax", bias_axes="d")
    head = load(saved(tmp_path, (2, 3), layer))
    assert head.shape == (4, 6) and head.graph.self_test.ran


def test_a_model_with_several_inputs_is_tested(tmp_path):
    inputs = {"b": keras.Input((2,), name="b"), "a": keras.Input((3,), name="a")}
    joined = keras.layers.Concatenate()([inputs["b"], inputs["a"]])
    keras.Model(inputs, Dense(4)(joined)).save(tmp_path / "model.keras")
    graph = load(tmp_path / "model.keras").graph
    assert len(graph.inputs) == 2 and graph.self_test.note == "the whole model agrees with Keras"


def test_one_position_stands_for_a_sequence_whose_vectors_are_treated_alike(tmp_path):
    graph = load(saved(tmp_path, (None, 3), keras.Sequential([Dense(2, "relu"), Dense(4)]))).graph
    assert graph.input_shape == (1, 3) and graph.self_test.ran


def test_a_model_that_is_saved_as_a_folder(tmp_path):
    with zipfile.ZipFile(FIXTURES / "dense_3.keras") as archive:
        archive.extractall(tmp_path)
    assert load(tmp_path).sha256 == load(FIXTURES / "dense_3.keras").sha256
    assert load(tmp_path).graph.self_test.ran


def test_a_misreading_is_refused(monkeypatch):
    monkeypatch.setitem(keras_activations._BY_NAME, "leaky_relu", LeakyRelu(0.3))
    assert "Keras disagree" in refusal(FIXTURES / "dense_3.keras")


def test_without_keras_the_file_is_read_and_not_tested(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras", None)
    self_test = load(FIXTURES / "dense_3.keras").graph.self_test
    assert not self_test.ran and "argmax-certify[keras]" in self_test.note


def test_an_unknown_key_of_a_nested_model_is_named(tmp_path):
    path = edited("nested_3.keras", tmp_path, lambda layers: layers[-2]["config"].update(later=1))
    assert "Sequential with later" in refusal(path)


def test_mixed_precision_is_mentioned(tmp_path):
    def change(layers):
        layers[-1]["config"]["dtype"]["config"]["name"] = "mixed_float16"

    assert "mixed_float16" in load(edited("dense_3.keras", tmp_path, change)).origin.warnings[-1]


def test_weights_without_a_model():
    path, kernel = FIXTURES / "tags.weights.h5", "layers/dense_1/vars/0"
    assert f"{kernel} [2, 4]" in refusal(path)
    assert "pass --transpose" in refusal(path, weight=kernel)
    head = load(path, weight=kernel, transpose=True)
    with h5py.File(path) as file:
        assert np.array_equal(head.weights, file[kernel][...].T)
        assert np.array_equal(head.bias, file["layers/dense_1/vars/1"])


def test_plain_hdf5_and_other_suffixes(tmp_path, weights, bias):
    with h5py.File(tmp_path / "head.hdf5", "w") as file:
        file["W"], file["b"] = weights, bias
    assert load(tmp_path / "head.hdf5").sha256 == load(weights, bias=bias).sha256
    # Keras before 2.12 wrote HDF5 under any name.
    for name in ("model.hdf5", "model.keras", "model"):
        shutil.copy(FIXTURES / "dense_2.h5", tmp_path / name)
        assert load(tmp_path / name).sha256 == load(FIXTURES / "dense_2.h5").sha256


def test_arrays_in_other_files_are_not_read(tmp_path):
    (tmp_path / "other").write_bytes(bytes(24))
    with h5py.File(tmp_path / "head.h5", "w") as file:
        file.create_dataset("W", (3, 2), "f4", external=[(tmp_path / "other", 0, 24)])
    assert "stored in another file" in refusal(tmp_path / "head.h5")


@pytest.mark.parametrize("name", ["dense_3.keras", "dense_3.h5"])
def test_a_file_that_is_cut_off(tmp_path, name):
    (tmp_path / name).write_bytes((FIXTURES / name).read_bytes()[:5000])
    assert "cut off" in refusal(tmp_path / name)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "argmax-certify[keras]" in refusal(FIXTURES / "dense_3.keras")


def test_a_check_does_not_start_keras(monkeypatch):
    path, opened = FIXTURES / "dense_3.keras", []
    proof = prove(path, classes=[0])
    monkeypatch.setattr(keras.saving, "load_model", lambda *given, **_: opened.append(given))
    assert check(proof, path).argmaxable == proof.argmaxable
    assert not opened
    load(path)
    assert opened


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize(
    ("loss", "multi_label"),
    [
        ("categorical_crossentropy", False),
        (keras.losses.SparseCategoricalCrossentropy(), False),
        ("binary_crossentropy", True),
    ],
)
def test_the_loss_says_how_a_sigmoid_is_read(loss, multi_label, suffix, tmp_path):
    model, path = (
        keras.Sequential([keras.Input((2,)), Dense(3, "sigmoid")]),
        tmp_path / f"m.{suffix}",
    )
    model.compile(loss=loss)
    model.save(path)
    head = load(path)
    assert head.multi_label == multi_label
    assert ("--argmax" if multi_label else "categorical loss") in head.origin.warnings[0]
    assert load(path, multi_label=True).multi_label
