"""Single nodes and ways of storing a model, written in ONNX's text syntax, against onnxruntime."""

import gzip

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from certify.model.graph import Graph
from certify.model.operators import Dense, Opaque, Quantise
from certify.sources import load
from certify.sources.formats.onnx import stored, translate
from tests.sources.folders import refusal
from tests.sources.onnx_files import outputs_of

_random = np.random.default_rng(0)
_SHAPES = {"W": (4, 3), "Wt": (3, 4), "b": (4,), "column": (4, 1), "one": (3, 1), "square": (3, 3)}
STORED = {name: _random.normal(size=shape).astype(np.float32) for name, shape in _SHAPES.items()}
STORED |= {"codes": _random.integers(-127, 127, (3, 3)).astype(np.int8)}
STORED |= {"step": np.float32(0.013), "zero": np.int8(-5)}
HEAD = "y = Gemm<transB=1>(z, W, b)"


def model_of(body, shape="n, 3", opset=17, functions=""):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1, "ai.onnx.ml": 1]>'
        f"g (float[{shape}] x) => (y) {{ {body} }} {functions}"
    )
    used = {name for node in model.graph.node for name in node.input} & STORED.keys()
    model.graph.initializer.extend(numpy_helper.from_array(STORED[k], k) for k in sorted(used))
    return model


@pytest.fixture
def write(tmp_path):
    def call(model, **options):
        model = model_of(model, **options) if isinstance(model, str) else model
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return call


def require_runtimes_outputs(path, shape=(1, 3)):
    head = load(path)
    assert head.graph.self_test.note == "the whole model agrees with onnxruntime"
    for x in _random.normal(size=(5, *shape)).astype(np.float32):
        (expected,) = outputs_of(path, x)
        found = head.graph.forward(x.reshape(1, -1))
        np.testing.assert_allclose(found.ravel(), expected.ravel(), atol=1e-5)
    return head


@pytest.mark.parametrize(
    ("body", "declared", "shape"),
    [
        ("y = Gemm(W, x, column)", "3, 1", (3, 1)),
        ("y = Gemm<transA=1>(Wt, x, column)", "3, n", (3, 1)),
        ("y = Gemm<transB=1>(W, x, column)", "n, 3", (1, 3)),
        ("p = MatMul(W, x) y = Add(p, b)", "3", (3,)),
        ('y = Einsum<equation="bi,oi->bo">(x, W)', "n, 3", (1, 3)),
        ('y = Einsum<equation="io, ...i -> ...o">(Wt, x)', "2, 3", None),
        ("p = MatMul(x, Wt) y = Sum(b, p)", "n, 3", (1, 3)),
        ("f = Flatten<axis=0>(x) y = Gemm<transB=1>(f, W, b)", "3, 1", (3, 1)),
    ],
)
def test_ways_to_write_a_head(write, body, declared, shape):
    path = write(body, shape=declared)
    head = require_runtimes_outputs(path, shape) if shape else load(path)
    assert np.array_equal(
        head.weights, STORED["W"] if "W," in body or "W)" in body else STORED["Wt"].T
    )
    assert head.graph.self_test.ran


def test_one_score_against_several_cuts(write):
    head = require_runtimes_outputs(write("s = MatMul(x, one) l = Add(s, b) y = Sigmoid(l)"))
    assert (head.shape, head.multi_label) == ((4, 3), True)
    assert np.array_equal(head.bias, STORED["b"])


@pytest.mark.parametrize("opset", [12, 22])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("window", ["[3, 3], strides=[2, 2]", "[1, 1], strides=[2, 2]"])
def test_ceil_mode_on_two_by_two(write, op, window, opset):
    body = f"p = {op}<ceil_mode=1, kernel_shape={window}>(x) z = Flatten(p) {HEAD}"
    require_runtimes_outputs(write(body, shape="n, 3, 2, 2", opset=opset), (1, 3, 2, 2))


def test_auto_pad_that_runtimes_take_differently_is_opaque(write):
    body = 'y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[1], strides=[4]>(x)'
    (layer,) = Graph(translate(write(body, shape="n, 3, 8")).outputs["y"]).layers
    assert "strides far longer" in layer.operator


FUNCTIONS = """
<domain: "own", opset_import: ["": 17]>
Leak<slope: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
<domain: "own", opset_import: ["": 17, "own": 1]>
Twice<slope: float = 0.25>(a) => (b) {
    once = own.Leak<slope: float = @slope>(a)
    b = own.Leak(once)
}
"""


@pytest.mark.parametrize(
    ("call", "slopes"),
    [
        ("Leak", [0.5]),
        ("Leak<slope=2.0>", [2]),
        ("Twice", [0.25, 0.5]),
        ("Twice<slope=3.0>", [3, 0.5]),
    ],
)
def test_defaults_of_functions(write, call, slopes):
    head = require_runtimes_outputs(write(f"z = own.{call}(x) {HEAD}", functions=FUNCTIONS))
    assert [layer.slope for layer in head.graph.before_head] == slopes


def test_self_test_catches_a_faulty_inliner(write, monkeypatch):
    def without_default(self, call):
        yield helper.make_node("LeakyRelu", call.input, call.output) if call.domain else call

    monkeypatch.setattr(stored.StoredModel, "written_out", without_default)
    assert "was misread" in refusal(write(f"z = own.Leak(x) {HEAD}", functions=FUNCTIONS))


def test_the_runtime_is_given_the_file_itself(write, monkeypatch):
    opened, start = [], onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda x, *a, **k: opened.append(x) or start(x, *a, **k)
    )
    path = write(f"z = Relu(x) {HEAD}")
    assert load(path).graph.self_test.ran
    assert opened == [str(path)]


@pytest.mark.parametrize(
    "node",
    [
        "Relu<ceiling=6.0>(x)",
        "Add<ceiling=6.0>(x, x)",
        "Gemm<ceiling=6.0>(x, square)",
        "Concat<axis=1, ceiling=6.0>(x)",
        "Reciprocal<ceiling=6.0>(x)",
        "ai.onnx.ml.Scaler<scale=[2.0], offset=[0.0], ceiling=6.0>(x)",
    ],
)
def test_an_unknown_attribute_makes_a_node_opaque(write, node):
    (layer,) = Graph(translate(write(f"y = {node}")).outputs["y"]).layers
    assert isinstance(layer, Opaque)
    assert layer.operator in node or layer.operator.endswith("with ceiling")


def test_an_unknown_attribute_survives_a_rewrite(write):
    options = "coefficients=[1.0, 2.0, 3.0], intercepts=[0.0], odd=1"
    body = f"y, p = ai.onnx.ml.LinearClassifier<{options}>(x)"
    assert "with odd" in refusal(write(body))


@pytest.mark.parametrize("coordinates", [False, True])
def test_sparse_weights(write, coordinates):
    model, weights = model_of("y = MatMul(x, S)"), np.maximum(STORED["Wt"], 0)
    at = np.argwhere(weights) if coordinates else np.flatnonzero(weights)
    parts = numpy_helper.from_array(weights[weights > 0], "S"), numpy_helper.from_array(at, "at")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, weights.shape))
    assert np.array_equal(require_runtimes_outputs(write(model)).weights, weights.T)


def test_gzipped_file(write, tmp_path):
    plain, packed = write(f"z = Relu(x) {HEAD}"), tmp_path / "m.ONNX.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert (load(packed).sha256, load(packed).graph.self_test.ran) == (load(plain).sha256, True)
    packed.write_bytes(packed.read_bytes()[:40])
    assert "cut off" in refusal(packed)


@pytest.mark.parametrize(
    ("key", "text", "labels"),
    [
        ("names", "{0: 'a', 1: 'b', 3: 'd', 2: 'c'}", "abcd"),
        ("id2label", '{"0": "a", "1": "b", "2": "c", "3": "\\u00e9"}', "abcé"),
        ("classes", '["a", "b", "c", "d"]', "abcd"),
        ("names", "['too', 'few']", None),
        ("names", "{1: 'a', 2: 'b', 3: 'c', 4: 'd'}", None),
        ("names", "__import__('os')", None),
        ("authors", '["a", "b", "c", "d"]', None),
    ],
)
def test_labels_in_the_metadata(write, key, text, labels):
    model = model_of(f"z = Relu(x) {HEAD}")
    helper.set_model_props(model, {key: text})
    assert "".join(load(write(model)).labels or ()) == (labels or "")


def test_a_label_is_not_taken_for_its_index(write):
    body = "k = ArgMax<axis=1>(x) l = Gather(b, k) y = Relu(l)"
    assert Graph(translate(write(body)).outputs["y"]).layers[-1].operator == "Relu of labels"


def test_quantised_layers_are_exact(write):
    body = """
        q = QuantizeLinear(x, step, zero)  r = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(codes, step)  h = MatMul(r, w)  y = MatMul(h, w)
    """
    rounding, hidden, last = load(write(body)).graph.layers
    step = float(STORED["step"])
    assert (type(rounding), type(hidden)) == (Quantise, Dense)
    assert (rounding.lower, rounding.upper, rounding.step) == (-123 * step, 132 * step, step)
    assert np.array_equal(hidden.weights, STORED["codes"].T * step)
    # Certificates hold the hash of a head whose weights are rounded to float32.
    assert np.array_equal(last.weights, hidden.weights.astype(np.float32))


def test_weights_before_the_head_are_not_read_behind_an_opaque_node(write, tmp_path):
    model = model_of(f"h = MatMul(x, square) z = Cos(h) {HEAD}")
    (body,) = (tensor for tensor in model.graph.initializer if tensor.name == "square")
    onnx.external_data_helper.set_external_data(body, "missing")
    body.ClearField("raw_data")
    head = load(write(model))
    assert head.graph.self_test.note.startswith("the model from dense (W) on")


def test_the_input_keeps_its_name(write):
    assert [node.operator.name for node in load(write(f"z = Relu(x) {HEAD}")).graph.inputs] == ["x"]
