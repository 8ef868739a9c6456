"""Which output of an ONNX model is read, and what lies between the head and it."""

import math
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from certify import Box, Rejected, check, prove
from certify import export as export_head
from certify.model.head import Head
from certify.model.operators import Relu
from certify.model.passes import self_test
from certify.pipeline.asking import state
from certify.sources import load
from certify.sources.formats.onnx import entrywise
from tests.sources.folders import refusal
from tests.sources.onnx_files import export, logits_of, outputs_of

PRIOR = torch.tensor([2.0, 0, -1, 0.5])
X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


class Model(nn.Module):
    """`outputs` are functions of the logits and of a second linear layer's outputs."""

    def __init__(self, outputs, before, classes):
        super().__init__()
        torch.manual_seed(0)
        self.before, self.fc, self.other = before, nn.Linear(3, classes), nn.Linear(3, 4)
        self.outputs = outputs

    def forward(self, x):
        z = self.before(x)
        logits, other = self.fc(z), self.other(z)
        return tuple(function(logits, other) for function in self.outputs.values())


@pytest.fixture
def write(tmp_path):
    def call(shape=(2, 3), before=lambda x: x, classes=4, varying=(0,), **outputs):
        call.model = Model(outputs, before, classes)
        call.sha256 = Head(call.model.fc.weight, call.model.fc.bias, multi_label=True).sha256
        return export(tmp_path / "m.onnx", call.model, shape, outputs, varying=varying)

    return call


def warnings_of(head):
    return " ".join(head.origin.warnings)


def test_temperature_and_a_box_regressor(write):
    head = load(write(boxes=lambda y, b: b, out=lambda y, b: (y / 1.5).softmax(1)))
    assert (head.sha256, head.scale) == (write.sha256, 1 / 1.5)
    assert "left out: boxes" in warnings_of(head)


def test_sigmoid_boxes_are_not_the_classifier(write):
    assert load(write(logits=lambda y, b: y, boxes=lambda y, b: b.sigmoid())).sha256 == write.sha256


def test_two_classifiers_need_a_choice(write):
    path = write(a=lambda y, b: y.softmax(1), logits=lambda y, b: b)
    assert "several heads" in refusal(path)
    assert load(path, weight="a").sha256 == write.sha256


def test_box_regressor_does_not_stand_in_for_a_classifier_that_is_refused(write):
    path = write(boxes=lambda y, b: b, out=lambda y, b: y.abs().softmax(1))
    assert "Abs follows" in refusal(path)
    assert load(path, weight="boxes").origin.weight == "other.weight"


def test_features_beside_the_scores_need_no_choice(tmp_path):
    class Both(nn.Sequential):
        def forward(self, x):
            z = self[0](x).relu()
            return z, self[1](z)

    path = export(tmp_path / "m.onnx", Both(nn.Linear(3, 5), nn.Linear(5, 4)), (1, 3), "ab")
    assert load(path).shape == (4, 5)


def test_an_output_without_weights_of_its_own_is_no_rival(tmp_path):
    class Both(nn.Sequential):
        def forward(self, x):
            z = self[0](x).relu()
            return nn.functional.normalize(z), self[1](z)

    model = Both(nn.Linear(3, 5), nn.Linear(5, 4))
    assert (
        load(model).shape == load(export(tmp_path / "m.onnx", model, (1, 3), "ab")).shape == (4, 5)
    )


def test_prior_in_the_label_only(write):
    path = write(logits=lambda y, b: y, label=lambda y, b: (y + PRIOR).argmax(1))
    head, (logits, _) = load(path), outputs_of(path, X)
    np.testing.assert_allclose(logits_of(head, X), logits + PRIOR.numpy(), atol=1e-5)
    assert "left out: logits" in warnings_of(head)
    assert load(path, weight="logits").sha256 == write.sha256


def test_logits_do_not_stand_in_for_a_label_that_is_refused(write):
    path = write(logits=lambda y, b: y, label=lambda y, b: (y.softmax(1) * PRIOR).argmax(1))
    assert "(output label); to ask about logits alone" in refusal(path)
    assert "left out: label" in warnings_of(load(path, weight="logits"))


def test_logits_beside_tempered_probabilities_keep_their_scale(write):
    head = load(write(logits=lambda y, b: y, p=lambda y, b: (y / 2).softmax(1)))
    assert head.scale == 1
    assert "--logit-scale 0.5" in warnings_of(head)


def test_logits_do_not_stand_in_for_another_ranking(write):
    for other in (lambda y, b: (y + PRIOR).topk(2)[1], lambda y, b: y.softmax(1) * PRIOR):
        assert "pass --weight logits" in refusal(write(logits=lambda y, b: y, best=other))
    path = write(logits=lambda y, b: y, best=lambda y, b: y.softmax(1).topk(2)[1])
    assert "left out: best" in warnings_of(load(path))


def test_a_threshold_keeps_its_temperature_beside_the_logits(write):
    head = load(write(logits=lambda y, b: y, on=lambda y, b: y / 2 > 1))
    assert (head.scale, head.origin.logit_threshold) == (0.5, (1,))


def test_outputs_that_ask_different_questions(write):
    path = write(a=lambda y, b: y.softmax(1), b=lambda y, b: y.sigmoid())
    assert "several heads" in refusal(path)
    assert load(path, weight="b").multi_label


@pytest.mark.parametrize("name", ["ensemble", "membership", "feature_logits"])
def test_name_that_only_looks_like_features(write, name):
    assert load(write(**{name: lambda y, b: y})).sha256 == write.sha256


def test_output_named_like_features_can_be_asked_for(write):
    path = write(pooled=lambda y, b: y)
    assert "--weight pooled" in refusal(path)
    assert load(path, weight="pooled").sha256 == write.sha256


@pytest.mark.parametrize("varying", [(), (0,), (0, 1)])
def test_argmax_must_be_over_the_classes(write, varying):
    # There are as many time steps as classes.
    options = {"shape": (2, 4, 3), "varying": varying}
    for function in (lambda y, b: y.argmax(2), lambda y, b: y[:, -1], lambda y, b: y.softmax(2)):
        head = load(write(out=function, **options))
        assert head.sha256 == write.sha256
        assert head.graph.self_test.ran
    assert "argmax along axis" in refusal(write(out=lambda y, b: y.argmax(1), **options)).lower()
    assert "has no head" in refusal(write(out=lambda y, b: y[:, :, -1], **options))
    assert "has no head" in refusal(write(out=lambda y, b: y + PRIOR[:, None], **options))


def test_argmin_keeps_the_weights(write):
    head = load(write(out=lambda y, b: y.argmin(1)))
    assert (head.argmin, head.sha256) == (True, write.sha256)


@pytest.mark.parametrize("classes", [1, 4])
def test_sigmoid_is_multi_label(write, classes):
    head = load(write(out=lambda y, b: y.sigmoid(), classes=classes))
    assert (head.multi_label, head.sha256) == (True, write.sha256)
    assert "sigmoid follows" in warnings_of(head)


def test_the_models_threshold_is_the_default(write, tmp_path):
    def asked(head, **options):
        return state(head, **options).question.thresholds.tolist()

    head = load(write(out=lambda y, b: y.sigmoid() > 0.75))
    assert head.graph.logit_threshold == (math.log(3),)
    assert asked(head) == asked(head, label_sets=[[0]]) == [math.log(3)] * 4
    assert asked(head, logit_threshold=0) == [0] * 4
    export_head(load(write(out=lambda y, b: y > PRIOR)), tmp_path / "h.npz")
    assert asked(load(tmp_path / "h.npz")) == [2, 0, -1, 0.5]
    assert asked(load(write(out=lambda y, b: y.sigmoid().round()))) == [0] * 4


@pytest.mark.parametrize("options", [{}, {"weight": "fc.weight"}])
def test_relu_on_the_logits_stays_in_the_chain(write, options):
    head = load(write(out=lambda y, b: y.relu()), **options)
    assert isinstance(head.graph.clipping, Relu)
    assert head.graph.after_head == (head.graph.clipping,)
    assert "ReLU follows the logits" in warnings_of(head)


def test_gate_on_clipped_logits_is_refused(write, certify):
    path = write(out=lambda y, b: y.relu())
    said = certify("prove", path, "--weight", "fc.weight", "--fail-on-unargmaxable", code=2)
    assert "a gate on the head alone" in said


@pytest.mark.parametrize("before", [nn.ReLU(), torch.sin])
def test_gate_on_an_export_of_clipped_logits_is_refused(write, certify, before, tmp_path):
    path = write(before=before, out=lambda y, b: y.relu())
    certify("inspect", path, "--export", tmp_path / "head.npz")
    said = certify("prove", tmp_path / "head.npz", "--fail-on-unargmaxable", code=2)
    assert "a gate on the head alone" in said
    assert ("--input-lower" in said) == isinstance(before, nn.ReLU)


def test_gate_on_a_certificate_that_lacks_the_own_range(write, certify, tmp_path):
    path, proof = write(before=torch.sigmoid, classes=2, out=lambda y, b: y), tmp_path / "proof"
    certify("prove", path, "--unbounded", "-o", proof)
    certify("check", proof, path)
    assert "pass --unbounded" in certify("check", proof, path, "--fail-on-unargmaxable", code=1)
    certify("check", proof, path, "--fail-on-unargmaxable", "--unbounded")


@pytest.mark.parametrize(
    ("before", "stated", "passes"),
    [
        (lambda x: x.relu().flip(1), Box(), True),
        (lambda x: x.erf().relu(), Box(0), True),
        (lambda x: x.erf().relu(), Box(), False),
        (lambda x: x.erf(), Box(-2, 2), False),
        (lambda x: x.relu(), Box(), False),
    ],
)
def test_gate_on_the_default_of_a_release_that_knew_fewer_layers(write, before, stated, passes):
    path = write(before=before, classes=2, out=lambda y, b: y)
    bare = Head(write.model.fc.weight, write.model.fc.bias)
    earlier = prove(bare, domain=stated)
    if passes:
        assert "wider than the model's own range" in check(earlier, path, require="0").warnings[-1]
    for refused in [prove(path, domain=stated), *([] if passes else [earlier])]:
        with pytest.raises(Rejected, match="another statement"):
            check(refused, path, require="0")


def test_named_matrix_before_an_unknown_ending_is_warned_of(write):
    head = load(write(out=lambda y, b: y.abs()), weight="fc.weight")
    assert (head.sha256, head.graph) == (write.sha256, None)
    assert "Abs follows" in warnings_of(head)


@pytest.mark.parametrize(
    ("before", "ends"),
    [(torch.sigmoid, (0, 1)), (nn.ReLU6(), (0, 6)), (lambda x: x.relu().clamp(max=2), (0, 2))],
)
def test_range_before_the_head(write, before, ends):
    box = load(write(before=before, out=lambda y, b: y)).own_range
    assert (box.lower.tolist(), box.upper.tolist()) == ([ends[0]] * 3, [ends[1]] * 3)


def test_bfloat16(write):
    path = write(out=lambda y, b: y)
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        # 1.5, by its bits.
        tensor.raw_data = b"\xc0\x3f" * math.prod(tensor.dims)
        tensor.data_type = onnx.TensorProto.BFLOAT16
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    onnx.save(model, path)
    head = load(path)
    assert (head.weights == 1.5).all()
    assert (head.bias == 1.5).all()
    assert head.origin.dtype == "bfloat16"


def test_self_test_starts_after_an_opaque_body(write):
    head = load(write(before=lambda x: (x * x.cos()).relu(), out=lambda y, b: y.softmax(1)))
    kinds = [layer.kind for layer in head.graph.layers]
    assert kinds == ["opaque", "product", "ReLU", "dense", "activation"]
    assert head.graph.self_test.note == "the model from ReLU on agrees with onnxruntime"


def test_self_test_leaves_out_layers_that_are_too_large(write, monkeypatch):
    monkeypatch.setattr(self_test, "_MOST_WORK", 10_000)
    before = nn.Sequential(nn.Conv2d(1, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    head = load(write(shape=(1, 1, 30, 30), before=before, out=lambda y, b: y))
    assert head.graph.self_test.note == "the model from reshape on agrees with onnxruntime"


def test_self_test_catches_a_faulty_reader(write, monkeypatch):
    path = write(before=torch.tanh, out=lambda y, b: y.softmax(1))
    monkeypatch.setitem(entrywise._FUNCTIONS, "Tanh", "softsign")
    assert "misread" in refusal(path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert load(path).graph.self_test.note == "onnxruntime is not installed"


def test_cycle_is_refused(write):
    path = write(out=lambda y, b: y.softmax(1))
    model = onnx.load(path)
    model.graph.node[0].input[0] = "out"
    onnx.save(model, path)
    assert "not a valid ONNX file" in refusal(path)


def test_inspect_shows_the_chain(write, certify):
    path = write(before=torch.relu, out=lambda y, b: (y + PRIOR).softmax(1))
    lines = [" ".join(line.split()) for line in certify("inspect", path).splitlines()]
    assert "ReLU 3 <- the domain applies here" in lines
    assert "dense (fc.weight) 4 the head" in lines
    assert "Self-test passed: the whole model agrees with onnxruntime" in lines
    assert any(line.startswith("Range z ≥ 0, with no upper bound") for line in lines)
    chain = certify("inspect", path, "--json")["chain"]
    assert (chain["input_shape"], chain["head"], chain["self_test"]["ran"]) == ([3], 1, True)
    roles = ["before the head", "the head", "folded into the head", "after the head"]
    assert [layer["role"] for layer in chain["layers"]] == roles


def test_a_nan_before_the_head_is_not_called_a_misreading(write):
    hidden = nn.Linear(3, 3)
    nn.init.constant_(hidden.bias, math.nan)
    assert "holds a NaN" in refusal(write(before=hidden, out=lambda y, b: y))
