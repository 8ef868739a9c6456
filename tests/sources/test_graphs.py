"""What is read from a graph, whatever its format."""

import pickle
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch

from certify import Box, explain, export, load, prove
from certify.kernel.errors import InputError
from certify.model import operators as layers
from certify.model.activations import ACTIVATIONS
from certify.model.building import arithmetic, concatenate, rearranged, reduced
from certify.model.graph import Graph, Node, NotUnderstood
from certify.model.operators import Activation, Dense, Opaque, Relu, Reshape, Scale
from certify.model.origin import Origin
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.finishing import finish
from certify.sources.graphs import read_graph, read_translation

_random = np.random.default_rng(0)
W, B, X = _random.normal(size=(4, 3)), _random.normal(size=4), _random.normal(size=(9, 3))
HEAD = Dense(W, B, name="head")
NORM = layers.Norm(W[0], W[1], 1e-5, centred=True)


SOFTMAX, SIGMOID = Activation("softmax"), Activation("sigmoid")


def head_of(**outputs):
    reading = read_translation(Translation(outputs=outputs), Choices(), "model")
    return finish(reading, Choices(), Origin())


def read(*steps, shape=(3,)):
    return head_of(y=Node.input(shape).then(*steps))


def dueling():
    hidden = Node.input((3,)).then(Relu())
    advantage = hidden.then(HEAD)
    total = arithmetic("add", hidden.then(Dense(W[:1], name="value")), advantage)
    return arithmetic("subtract", total, reduced("mean", advantage, [-1], keep=True))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_stays_within_its_bounds(name):
    function = ACTIVATIONS[name]
    x = np.linspace(1e-3 if name == "log" else -30, 30, 20001)[None]
    values = function.apply(x)
    assert function.lower <= values.min() <= values.max() <= function.upper


@pytest.mark.parametrize("size", [2, 3, 4])
def test_same_padding(size):
    weights, x = _random.normal(size=(2, 3, size)), _random.normal(size=(2, 3, 7))
    layer = layers.Convolution(weights, window=layers.Window.plain((size,)).same((7,)))
    padded = torch.nn.functional.pad(torch.tensor(x), ((size - 1) // 2, size // 2))
    np.testing.assert_allclose(layer.apply(x), torch.conv1d(padded, torch.tensor(weights)))


def test_affine_tail_is_folded():
    tail = Scale(0.5), Scale(B, W[:, 0]), Scale(3, B)
    reading = read(HEAD, *tail, Activation("softmax"))
    logits = reading.scale * (X @ reading.weights.T + reading.bias)
    np.testing.assert_allclose(logits, reading.graph.forward(X, stop=reading.graph.logits))
    assert reading.graph.logits.operator is tail[-1]


def test_soft_cap():
    reading = read(HEAD, Scale(1 / 32), Activation("tanh"), Scale(32))
    assert (reading.scale, reading.soft_cap) == (1, 32)
    capped = 32 * np.tanh((X @ W.T + B) / 32)
    np.testing.assert_allclose(
        reading.graph.forward(capped, start=reading.graph.logits), reading.graph.forward(X)
    )


@pytest.mark.parametrize(
    "tail",
    [
        [Activation("l1_normalise")],
        [Activation("softmax"), Scale(B)],
        [Activation("softmax"), Scale(-1)],
        [Activation("softmax"), layers.Threshold(0.5)],
        [Activation("softmax"), layers.Clip(0.2, 0.3)],
        [Activation("log_softmax"), Activation("l1_normalise")],
        [layers.LeakyRelu(-1)],
        [Reshape((2, 2)), Activation("softmax")],
        [Reshape((4, 1)), Activation("softmax")],
        [Reshape((2, 2)), layers.Transpose((1, 0)), Reshape((4,))],
        [layers.Pick(), Scale(2)],
        [Opaque("MaxPool", keeps="bounds")],
    ],
    ids=lambda tail: " ".join(map(str, tail)),
)
def test_tail_that_may_change_the_winner_is_refused(tail):
    with pytest.raises(InputError, match="not known to keep the order"):
        read(HEAD, *tail)


def test_convolution_with_one_position_is_a_head():
    convolution = layers.Convolution(W.reshape(4, 3, 1, 1), B)
    reading = read(convolution, Reshape((-1,)), Activation("softmax"), shape=(3, 1, 1))
    assert np.array_equal(reading.weights, W)
    np.testing.assert_allclose(
        reading.graph.forward(X, stop=reading.graph.head)[..., 0, 0], X @ W.T + B
    )
    with pytest.raises(InputError, match="one score for each class"):
        read(convolution, shape=(3, 2, 2))


def test_range_after_a_scale_is_rounded_outwards():
    factor, shift = np.array([0.1, -0.7, 0]), np.array([0.3, 1e-20, 0.2])
    box = read(layers.Clip(0.3, 6), Scale(factor, shift), HEAD).own_range
    for j in range(3):
        ends = sorted(Fraction(factor[j]) * Fraction(x) + Fraction(shift[j]) for x in (0.3, 6))
        assert 0 <= ends[0] - Fraction(box.lower[j]) < 1e-14
        assert 0 <= Fraction(box.upper[j]) - ends[1] < 1e-14


def test_padding_widens_a_range():
    pool = layers.AveragePool(layers.Window((2,), (1,), ((1, 1),), (1,)), counts_padding=True)
    box = read(layers.Clip(1, 2), pool, HEAD, shape=(1, 2)).own_range
    assert (box.lower.tolist(), box.upper.tolist()) == ([0] * 3, [2] * 3)


def test_range_survives_only_what_keeps_it():
    assert read(NORM, Opaque("Gather", keeps="rows"), HEAD).own_range.kind == "layernorm"
    assert read(NORM, Opaque("MaxPool", keeps="bounds"), HEAD).own_range is None
    assert read(NORM, layers.Transpose((1, 0)), HEAD, shape=(3, 3)).own_range is None
    assert read(Relu(), Opaque("MaxPool", keeps="bounds"), HEAD).own_range.lower.max() == 0
    assert read(Relu(), Opaque("Sin"), HEAD).own_range is None


def test_merges_give_no_range():
    start = Node.input((3,))
    gated = arithmetic("multiply", start, start.then(SIGMOID))
    assert gated.operator.operation == "silu"
    merged = arithmetic("add", start.then(Relu()), start.then(SIGMOID))
    assert head_of(y=merged.then(HEAD)).own_range is None


def test_selecting_whole_rows_keeps_a_norm_and_a_head():
    start, last = Node.input((2, 3)), partial(rearranged, move=lambda x: x[-1])
    assert head_of(y=last(start.then(NORM)).then(HEAD)).own_range.kind == "layernorm"
    assert head_of(y=last(start.then(HEAD))).shape == W.shape
    across = rearranged(start.then(NORM), lambda x: x.ravel()[1:4])
    assert head_of(y=across.then(HEAD)).own_range is None
    with pytest.raises(InputError, match="select follows"):
        head_of(y=rearranged(start.then(HEAD), lambda x: x[0, ::-1]))


def test_layer_that_does_not_fit_is_not_understood():
    with pytest.raises(NotUnderstood, match=r"shape \(5,\)"):
        read(HEAD, shape=(5,))


def test_deep_graph_holds_its_own_numbers_and_reaches_workers():
    weights = W.copy()
    graph = Graph(Node.input((3,)).then(Dense(weights), *[Relu()] * 3000))
    weights[:] = 0
    np.testing.assert_allclose(pickle.loads(pickle.dumps(graph)).forward(X), (X @ W.T).clip(0))


def test_weights_before_the_head_are_read_only_when_needed():
    reads = []
    inner = Dense(layers.Deferred((3, 3), lambda: reads.append(1) or W[:3]), dtype="float64")
    head = read(inner, HEAD)
    assert not reads
    copy = pickle.loads(pickle.dumps(head))
    np.testing.assert_allclose(copy.graph.forward(X), X @ W[:3].T @ W.T + B)


def test_number_added_to_every_class_is_left_out():
    scores = Node.input((3,)).then(Relu(), HEAD)
    normalised = arithmetic("subtract", scores, reduced("logsumexp", scores, [-1], keep=True))
    for output in (dueling(), normalised):
        head = head_of(y=output.then(Scale(2.0)))
        assert np.array_equal(head.weights, W) and head.own_range.lower.max() == 0
        logits = head.scale * (X.clip(0) @ W.T + head.bias)
        np.testing.assert_allclose(np.diff(head.graph.forward(X)), np.diff(logits))


@pytest.mark.parametrize(
    "layer", [SIGMOID, Activation("tanh"), Relu(), Scale(B), layers.Threshold(0.0)], ids=str
)
def test_number_added_to_every_class_matters_to_some_layers(layer):
    with pytest.raises(InputError, match="not known to keep the order"):
        head_of(y=dueling().then(layer))


def test_sum_that_differs_between_classes_is_no_head():
    start = Node.input((3,))
    with pytest.raises(InputError, match="comes from sum"):
        head_of(y=arithmetic("add", start.then(HEAD), start.then(Dense(W[::-1]))))
    # One number for each row of scores, where the classes are the rows.
    columns = Node.input((2, 3)).then(HEAD, layers.Transpose((1, 0)))
    with pytest.raises(InputError, match="sum follows"):
        head_of(y=arithmetic("add", columns, reduced("max", columns, [-1], keep=True)))


def test_one_score_with_a_threshold_for_each_class():
    head = read(Dense(W[:1]), Scale(shift=B), SIGMOID)
    assert head.multi_label and np.array_equal(head.weights, W[[0] * 4])
    assert np.array_equal(head.bias, B)


def test_graph_without_a_head():
    start = Node.input((3,))
    model = Translation(outputs={"y": arithmetic("maximum", start, start.then(Scale(-1)))})
    np.testing.assert_allclose(read_graph(model, "model").forward(X), np.abs(X))
    with pytest.raises(InputError, match="outputs of model: y"):
        read_graph(model, "model", "z")


OPPOSED = Dense(W[[0, 0]] * [[-1], [1]], [-B[0], B[0]])
LOG_SOFTMAX, L1 = Activation("log_softmax"), Activation("l1_normalise")


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        (HEAD, [SOFTMAX]),
        (HEAD, [Scale(0.25), SOFTMAX]),
        (HEAD, [LOG_SOFTMAX, Scale(3.0), SOFTMAX]),
        (HEAD, [SOFTMAX, Activation("log"), Activation("exp")]),
        (OPPOSED, [SIGMOID]),
        (OPPOSED, [Scale(3.0), SIGMOID, L1, Reshape((2,))]),
    ],
)
def test_temperature_gives_the_models_own_probabilities(head, tail, tmp_path):
    scores = Node.input((3,)).then(head)
    shares = scores.then(*tail)
    found = head_of(label=scores.then(layers.Pick()), probabilities=shares)
    export(found, tmp_path / "head.npz")
    for one in (found, load(tmp_path / "head.npz")):
        assert one.origin.unknown_probability is None
        logits = one.scale * (X @ one.weights.T + one.bias) / one.origin.temperature
        np.testing.assert_allclose(SOFTMAX.apply(logits), Graph(shares).forward(X))


@pytest.mark.parametrize(
    ("tail", "culprit"),
    [
        ([SIGMOID, L1], "sigmoid"),
        ([Relu(), SOFTMAX], "ReLU"),
        ([layers.LeakyRelu(0.1), SOFTMAX], "leaky ReLU"),
        ([SOFTMAX, SOFTMAX], "softmax"),
        ([SIGMOID, Opaque("Platt scaling")], "the output y"),
        ([Scale(B), SOFTMAX], "the output y"),
    ],
)
def test_other_probabilities_are_named(tail, culprit, tmp_path):
    scores = Node.input((3,)).then(HEAD)
    found = head_of(label=scores.then(layers.Pick()), y=scores.then(*tail))
    export(found, tmp_path / "head.npz")
    for one in (found, load(tmp_path / "head.npz")):
        assert one.origin.unknown_probability.startswith(culprit)


def test_probability_of_a_binary_model_is_its_sigmoid():
    scores, box = Node.input((3,)).then(OPPOSED), Box(-0.5, 0.5)
    head = head_of(label=scores.then(layers.Pick()), probabilities=scores.then(SIGMOID))
    best = SIGMOID.apply(np.abs(W[0]).sum() / 2 + B[0])
    for asked, refuted in ((best - 0.01, ()), (best + 0.01, (1,))):
        assert prove(head, box, classes=[1], min_probability=asked).unargmaxable == refuted
    (row,) = explain(prove(head, box), head, classes=[1], refine=True).rows()
    assert best <= row["probability_at_most"] < best + 1e-3


def test_probability_that_is_no_softmax_gets_no_answer():
    head, box = read(HEAD, SIGMOID, L1), Box(-1, 1)
    with pytest.raises(InputError, match=r"no softmax .*\(sigmoid follows"):
        prove(head, box, min_probability=0.5)
    (row,) = explain(prove(head, box), head, classes=[1], refine=True).rows()
    assert row["probability_at_most"] is None


@pytest.mark.parametrize(
    "layer",
    [Scale.batch_norm([64] * 4, [1] * 4, 0), Scale(B, name="weighing"), Scale(1, B, name="prior")],
    ids=str,
)
def test_precision_is_refused_where_the_model_rounds_after_the_head(layer):
    with pytest.raises(InputError, match=f"--precision does not apply: .*{layer.name}"):
        prove(read(HEAD, layer), Box(-1, 1), precision="bf16")


def test_precision_allows_a_separate_bias_and_a_temperature():
    head = read(Dense(W), Scale(shift=B), Scale(0.5))
    assert not prove(head, Box(-1, 1), precision="fp32").undecided


def test_number_added_to_every_class_rules_out_thresholds_and_precision():
    for asked in ({"logit_threshold": 0}, {"precision": "fp32"}):
        with pytest.raises(InputError, match="sum"):
            prove(head_of(y=dueling()), Box(0, 1), **asked)


@pytest.mark.parametrize(
    ("classes", "logit_step", "warns"),
    [(4, 1 / 8, False), (4, 1 / 256, True), (4, None, True), (30, 1 / 8, False), (40, 1 / 8, True)],
)
def test_a_rounded_softmax_that_can_hide_a_win_is_warned_of(classes, logit_step, warns):
    rounding = [layers.Quantise(-8, 8, logit_step)] if logit_step else []
    rows = Dense(np.resize(W, (classes, 3)))
    head = read(rows, *rounding, SOFTMAX, layers.Quantise(0, 255 / 256, 1 / 256))
    said = " ".join(head.origin.warnings_for(from_inputs=True))
    assert ("before the softmax" in said) == warns


def test_a_critic_is_neither_chosen_nor_suggested():
    start = Node.input((3,))
    actions, value = start.then(HEAD), start.then(Dense(W[:1]))
    assert np.array_equal(head_of(value=value, actions=actions).weights, W)
    with pytest.raises(InputError, match="Sample follows") as refused:
        head_of(value=value, actions=actions.then(Opaque("Sample", (1,))))
    assert "--weight" not in str(refused.value)


def test_scores_that_are_joined_to_boxes_are_refused_with_the_way_out():
    start = Node.input((3,))
    joined = concatenate([start.then(Dense(W[:2])), start.then(HEAD, SIGMOID)], 0)
    with pytest.raises(InputError, match="as a detector does"):
        head_of(y=joined)


@pytest.mark.parametrize("layer", [Dense(W * np.nan, B), Dense(W, B * np.inf)])
def test_weights_that_are_no_numbers_are_not_taken_for_several_heads(layer):
    logits = Node.input((3,)).then(layer)
    with pytest.raises(InputError, match="holds a NaN or an infinite"):
        head_of(label=logits.then(layers.Pick()), probabilities=logits.then(SOFTMAX))
