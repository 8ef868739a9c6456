"""Every kind of layer becomes plain layers with the same values, also through an export."""

import numpy as np
import pytest

from certify import InputBox, InputError, export, load, prove
from certify.kernel.integers import integers
from certify.kernel.network.enclosures import Effort
from certify.kernel.network.forward import enclosed_features
from certify.model.operators import (
    Activation,
    AveragePool,
    Clip,
    Convolution,
    Dense,
    LeakyRelu,
    Opaque,
    Quantise,
    Relu,
    Reshape,
    Scale,
    Transpose,
    Window,
)
from certify.model.whole import whole_model
from tests.network.networks import model

normal = np.random.default_rng(0).normal
FLAT = Reshape((-1,))
STRIDED = Window((3, 2), (2, 1), ((1, 0), (1, 1)), (1, 2))


def dense(outputs, inputs):
    return Dense(normal(size=(outputs, inputs)), normal(size=outputs))


CHAINS = {
    "no layer": ((4,), [dense(3, 4)]),
    "scaler": ((4,), [Scale(normal(size=4), normal(size=4)), dense(3, 4)]),
    "activation first": ((4,), [Relu(), Relu(), Scale(-1), LeakyRelu(0.1), dense(3, 4)]),
    "steep slopes": ((4,), [LeakyRelu(-1), dense(4, 4), LeakyRelu(3), LeakyRelu(1), dense(3, 4)]),
    "clips": ((4,), [Clip(0, 0.6), dense(4, 4), Clip(-0.3, 0.1), Clip(upper=0), dense(3, 4)]),
    "convolution": (
        (2, 5, 4),
        [
            Convolution(normal(size=(4, 1, 3, 2)), normal(size=4), window=STRIDED, groups=2),
            Scale.batch_norm(normal(size=(4, 1, 1)), np.ones((4, 1, 1)), 1e-5),
            Relu(),
            AveragePool(Window((2, 3), (2, 2), ((0, 0), (1, 1)), (1, 1))),
            FLAT,
            dense(3, 8),
        ],
    ),
    "channels last": (
        (3, 3, 2),
        [
            Transpose((2, 0, 1)),
            Scale(normal(size=(2, 1, 1))),
            Convolution(normal(size=(2, 2, 2, 2))),
            Relu(),
            Transpose((1, 2, 0)),
            FLAT,
            dense(3, 8),
        ],
    ),
    "dense at each position": ((2, 3), [dense(2, 3), Relu(), FLAT, dense(3, 4)]),
    "ReLU on the logits": ((4,), [dense(4, 4), Relu(), dense(3, 4), Scale(2.5), Relu()]),
    "clip on the logits": ((4,), [dense(3, 4), Clip(-1, 0.5)]),
    "channels last, clipped": ((2, 3), [Relu(), Transpose((1, 0)), FLAT, dense(3, 6), Relu()]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_layers_compute_the_model(name, tmp_path):
    shape, layers = CHAINS[name]
    head = model(shape, *layers)
    whole, x = whole_model(head), normal(size=(20, np.prod(shape)))
    features = whole.network.features(x)
    logits = whole.scale * (features @ whole.weights.T + whole.bias)
    np.testing.assert_allclose(logits, head.chain.forward(x), atol=1e-12)
    numerators, denominator, _ = enclosed_features(whole.network, integers(x[0]), Effort(80))
    np.testing.assert_allclose((numerators / denominator).astype(float), features[0], atol=1e-12)
    export(head, tmp_path / "net.npz")
    again = load(tmp_path / "net.npz")
    assert (again.sha256, whole_model(again).sha256) == (head.sha256, whole.sha256)
    assert whole.sha256 != head.sha256


@pytest.mark.parametrize("last", [Relu(), Quantise(-4, 4, 0.125)])
def test_reordered_features_keep_a_layer_of_their_own(last, tmp_path):
    """Format 2's hash has it, and an export's features are the value of one of its steps."""
    head, x = model((2, 3), Transpose((1, 0)), FLAT, dense(3, 6), last), np.arange(6.0)[None]
    export(head, tmp_path / "net.npz")
    graph = load(tmp_path / "net.npz").graph
    assert graph.forward(x, stop=graph.features).tolist() == [[0, 3, 1, 4, 2, 5]]
    assert whole_model(head).network.layers == (None if isinstance(last, Quantise) else (1, 2))


def test_rounding_after_a_leaky_relu_on_the_logits_makes_ties():
    grid = Quantise(-8, 8, 1 / 16)
    layers = Dense([[1.0], [0]], [-3, -3]), grid, LeakyRelu(2**-10)
    rules = {"inputs": {"x": {"min": 0.5, "max": 1}}, "rule": [{"never": 1}]}
    assert prove(model((1,), *layers), rules=rules, jobs=1).rules[0].verdict == "holds"
    assert prove(model((1,), *layers, grid), rules=rules, jobs=1).rules[0].verdict == "broken"


@pytest.mark.parametrize("function", ["sigmoid", "log_softmax"])
def test_rounding_after_the_scores_is_warned_of(function):
    layers = dense(3, 2), Activation(function)
    for last, warned in (([], False), ([Quantise(-1, 1, 2**-8)], True)):
        warnings = " ".join(model((2,), *layers, *last).origin.warnings)
        assert (f"scores before the {function}" in warnings) == warned


def test_a_batch_norm_that_changes_nothing_still_rounds():
    x, mean = np.float32(2**-13), np.float32(4096)
    assert x - mean + mean == 0
    norm = Scale.batch_norm([mean], [1.0], 0, shift=[mean])
    head = model((1,), norm, Dense([[1.0], [0]], [0, x / 2]))
    assert prove(head, InputBox(x, x), jobs=1).unargmaxable == (1,)
    assert prove(head, InputBox(x, x), precision="fp32", jobs=1).undecided == (1,)


def test_a_mean_of_ten_is_exact():
    """The float nearest to 1/10 is larger, so with it class 0 would win where all inputs are 1."""
    pool = AveragePool(Window.plain((10,)))
    head = model((1, 10), pool, FLAT, Dense([[1.0], [0.0]], [0, 1]))
    result = prove(head, InputBox(0, 1))
    assert (result.unargmaxable, result.always_loses, result.undecided) == ((0,), (), ())


def test_a_relu_on_the_logits_turns_wins_into_ties():
    head = model((1,), Dense([[1.0], [-1.0], [-1.0]], [0, -2, -2]), Relu())
    assert prove(head, duplicates="first").unargmaxable == (2,)
    assert prove(head, InputBox(-1.5, 1), duplicates="first").unargmaxable == (1, 2)
    assert prove(head, InputBox(-2.5, 1), duplicates="first").unargmaxable == (2,)


@pytest.mark.parametrize(
    ("shape", "layers", "cause"),
    [
        ((4,), [Activation("softsign", name="act")], r"softsign \(act\).*head can still be proved"),
        ((4,), [Opaque("LSTM", (4,))], "LSTM"),
        ((4,), [Dense(np.full((4, 4), np.nan)), Relu()], "NaN"),
        ((5, 4), [], "several positions"),
        (
            (4, 600, 600),
            [AveragePool(Window.plain((600, 600))), FLAT],
            "1,440,000 inputs, over the limit of 1,048,576",
        ),
        (
            (1, 999, 999),
            [Convolution(np.ones((4, 1, 120, 120))), AveragePool(Window.plain((880, 880))), FLAT],
            "multiplications, over the limit",
        ),
    ],
)
def test_refusals_name_the_cause(shape, layers, cause, tmp_path):
    head = model(shape, *layers, dense(3, 4))
    with pytest.raises(InputError, match=cause):
        prove(head, InputBox(0, 1))
    export(head, tmp_path / "head.npz")
    with pytest.raises(InputError, match="without the layers before it"):
        prove(tmp_path / "head.npz", InputBox(0, 1))


@pytest.mark.parametrize("name", ["network.W", "network.0.bias", "network.inputs"])
def test_a_damaged_export_is_refused(name, tmp_path):
    export(model((4,), dense(4, 4), Relu(), dense(3, 4)), tmp_path / "net.npz")
    arrays = dict(np.load(tmp_path / "net.npz"))
    arrays[name] = arrays[name][1:] if arrays[name].ndim else arrays[name] + 1
    np.savez(tmp_path / "net.npz", **arrays)
    with pytest.raises(InputError, match="are damaged"):
        load(tmp_path / "net.npz")
