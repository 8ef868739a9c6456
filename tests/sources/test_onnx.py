"""ONNX graphs, against onnxruntime."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from certify.audit.probe import probe
from certify.sources import load
from tests.sources.folders import refusal

_random = np.random.default_rng(0)
STORED = {
    name: _random.normal(size=shape).astype(np.float32)
    for name, shape in {"W": (5, 3), "Wt": (3, 5), "square": (3, 3), "b": 5, "g": 3, "c": 3}.items()
}
STORED |= {"row": STORED["b"][None], "half": STORED["Wt"].astype(np.float16)}
STORED |= {"bytes": STORED["Wt"].astype(np.int8), "step": np.float32(0.1)}
X = _random.normal(size=(7, 3)).astype(np.float32)
PLAIN = [make_node("Identity", ["x"], ["z"])]
GEMM = [make_node("Gemm", ["z", "W", "b"], ["logits"], transB=1)]


def save(path, nodes, outputs=("logits",), **options):
    def value(name):
        kind = TensorProto.INT64 if name == "label" else TensorProto.FLOAT
        return make_tensor_value_info(name, kind, None)

    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in STORED.items()]
    graph = make_graph(nodes, "test", [value("x")], list(map(value, outputs)), stored)
    versions = [make_opsetid("", 23), make_opsetid("ai.onnx.ml", 3)]
    onnx.save(make_model(graph, opset_imports=versions, ir_version=10), path, **options)
    return path


def run(tmp_path, nodes, outputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    path = save(tmp_path / "traced.onnx", nodes, outputs)
    return onnxruntime.InferenceSession(str(path), options).run(outputs, {"x": X})


HEADS = {
    "gemm": GEMM,
    "gemm scaled": [make_node("Gemm", ["z", "Wt", "row"], ["logits"], alpha=-0.3, beta=1.7)],
    "gemm square": [make_node("Gemm", ["z", "square"], ["logits"])],
    "gemm and add": [
        make_node("Gemm", ["z", "Wt", "b"], ["y"]),
        make_node("Add", ["y", "row"], ["logits"]),
    ],
    "matmul": [make_node("MatMul", ["z", "square"], ["logits"])],
    "matmul and add": [
        make_node("MatMul", ["z", "Wt"], ["y"]),
        make_node("Add", ["b", "y"], ["logits"]),
    ],
    "tied": [make_node("Transpose", ["W"], ["t"]), make_node("MatMul", ["z", "t"], ["logits"])],
    "cast": [
        make_node("Cast", ["half"], ["t"], to=TensorProto.FLOAT),
        make_node("MatMul", ["z", "t"], ["logits"]),
    ],
}


@pytest.mark.parametrize("name", HEADS)
def test_head_gives_the_runtimes_logits(name, tmp_path):
    nodes = [make_node("Gemm", ["x", "square", "c"], ["z"]), *HEADS[name]]
    softmax = make_node("Softmax", ["logits"], ["p"])
    head = load(save(tmp_path / "head.onnx", [*nodes, softmax], ["p"]))
    z, logits = run(tmp_path, nodes, ["z", "logits"])
    np.testing.assert_allclose(z @ head.weights.T + head.bias, logits, atol=1e-5)
    assert head.own_range is None


@pytest.mark.parametrize(
    ("nodes", "kind"),
    [
        ([make_node("Relu", ["x"], ["r"]), make_node("Flatten", ["r"], ["z"])], "box"),
        ([make_node("Tanh", ["x"], ["z"])], "box"),
        ([make_node("LayerNormalization", ["x", "g", "c"], ["z"])], "layernorm"),
        ([make_node("RMSNormalization", ["x", "g"], ["z"])], "rmsnorm"),
        ([make_node("LayerNormalization", ["x", "g", "c"], ["z"], axis=0)], None),
        ([make_node("Relu", ["x"], ["r"]), make_node("Add", ["r", "c"], ["z"])], "box"),
    ],
)
def test_features_lie_in_the_range(nodes, kind, tmp_path):
    head = load(save(tmp_path / "head.onnx", nodes + GEMM))
    assert getattr(head.own_range, "kind", None) == kind
    assert probe(head, *run(tmp_path, nodes + GEMM, ["z", "logits"])).passed


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_linear_classifier(rows, tmp_path):
    node = make_node(
        "LinearClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        coefficients=STORED["W"][:rows].ravel().tolist(),
        intercepts=STORED["b"][:rows].tolist(),
        classlabels_ints=list(range(10, 10 + max(rows, 2))),
    )
    head = load(save(tmp_path / "head.onnx", [node], ["label", "scores"]))
    predicted = [int(head.labels[k]) for k in (X @ head.weights.T + head.bias).argmax(axis=1)]
    assert predicted == run(tmp_path, [node], ["label"])[0].tolist()


def test_external_data(tmp_path):
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    path = save(tmp_path / "model.onnx", PLAIN + GEMM, **options)
    (tmp_path / "data").rename(tmp_path / "blob")
    assert "no such file" in refusal(path)
    (tmp_path / "data").symlink_to(tmp_path / "blob")
    assert np.array_equal(load(tmp_path).weights, STORED["W"])


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (make_node("Tanh", ["logits"], ["out"]), "tanh follows"),
        (make_node("Abs", ["logits"], ["out"]), "Abs follows"),
        (make_node("Add", ["logits", "logits"], ["out"]), "comes from sum (Add)"),
        (make_node("Softmax", ["logits"], ["out"], axis=0), "Softmax along axis 0"),
        (make_node("Cast", ["logits"], ["label"], to=TensorProto.INT64), "Cast to int64"),
        (make_node("Identity", ["logits"], ["text_embeds"]), "holds features"),
    ],
    ids=lambda value: getattr(value, "op_type", ""),
)
def test_outputs_that_are_not_scores(last, cause, tmp_path):
    message = refusal(save(tmp_path / "a.onnx", [*PLAIN, *GEMM, last], last.output))
    assert "has no head" in message
    assert cause in message
    assert "--weight W" not in message


def test_two_heads_need_a_choice(tmp_path):
    nodes = [*PLAIN, *GEMM, make_node("MatMul", ["z", "Wt"], ["other"])]
    path = save(tmp_path / "a.onnx", nodes, ["logits", "other"])
    assert "several heads" in refusal(path)
    for name in ("Wt", "other"):
        assert np.array_equal(load(path, weight=name).weights, STORED["Wt"].T)


def test_quantised_weights_are_dequantised(tmp_path):
    nodes = [
        make_node("DequantizeLinear", ["bytes", "step"], ["t"]),
        make_node("MatMul", ["x", "t"], ["logits"]),
    ]
    head = load(save(tmp_path / "a.onnx", nodes))
    assert np.array_equal(head.weights, STORED["bytes"].T * STORED["step"])
    assert head.origin.dtype == "int8"
    assert "dequantised weights" in head.origin.warnings[0]


def test_cut_off_file_and_missing_extra(tmp_path, monkeypatch):
    path = save(tmp_path / "a.onnx", PLAIN + GEMM)
    path.write_bytes(path.read_bytes()[:200])
    assert "cut off" in refusal(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install 'argmax-certify[onnx]'" in refusal(path)
