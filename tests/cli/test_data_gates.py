"""Gates on real data, on classes that must lose, and the margins of samplers."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import certify as api
from certify import Ball, Box, Head, InputError
from certify.text import shown_label
from tests.sources.random_keras import keras
from tests.sources.recorded import FIXTURES
from tests.sources.tiny_models import build

NAMES = ["left", "middle", "right"]
# Three features on a line: -1 is left, 1 is right, and the middle wins within `bias` of 0.
POINTS, TRUTH = np.array([[-1.0], [-0.5], [-0.1], [0.1], [0.5], [1]]), [0, 0, 1, 1, 2, 2]
CUBE = "--lower", -1, "--upper", 1


def line(bias):
    return Head([[-1], [0], [1]], [0, bias, 0], labels=NAMES)


@pytest.fixture
def rows(here):
    pd.DataFrame({"x": POINTS[:, 0], "label": [NAMES[k] for k in TRUTH]}).to_csv(
        "d.csv", index=False
    )
    for name, bias in {"dead": -0.1, "revived": 0.01, "good": 0.3}.items():
        api.export(line(bias), f"{name}.npz")
    return "--data", "d.csv", *CUBE


def test_raising_a_bias_just_enough_fails_on_recall(certify, rows):
    certify("prove", "dead.npz", *CUBE, "--fail-on-unargmaxable", code=1)
    certify("prove", "revived.npz", *CUBE, "--fail-on-unargmaxable", "-o", "c")
    for command in ("prove", "revived.npz"), ("check", "c", "revived.npz"):
        found = certify(*command, *rows, "--min-recall", 0.5, "--json", code=1)
        assert found["gate"] == {"passed": False, "below_min_recall": [1]}
        assert [row["recall"] for row in found["observed"]] == [1, 0, 1]
        found = certify(*command, *rows, "--require-seen", "all", "--json", code=1)
        assert found["gate"] == {"passed": False, "never_seen": [1]}
    certify("prove", "revived.npz", *rows, "--min-recall", 1, "--require-seen", "left,right")
    certify("prove", "good.npz", *rows, "--min-recall", 1, "--require-seen", "all")
    certify("prove", "good.npz", *rows, "--require-seen", 1, "--min-probability", 0.41, code=1)
    certify("prove", "good.npz", *rows, "--require-seen", 1, "--min-probability", 0.40)


def test_a_survey_has_the_same_gates(certify, rows):
    heads = "dead.npz", "revived.npz", "good.npz"
    for _ in "proved", "checked":
        found = certify(
            "survey", *heads, *rows, "--min-recall", 1, "-o", "proofs", "--json", code=1
        )
        assert [row["passed"] for row in found["rows"]] == [False, False, True]
    assert "forbidden but possible (1)" in certify("survey", *heads, "--forbid", "middle", code=1)
    certify("survey", "dead.npz", "--forbid", "middle")
    found = api.survey([line(0.01), line(0.3)], data=(POINTS, TRUTH), require_seen=["middle"])
    scope = "for the last layer alone, and on 6 rows"
    gates = [f"FAILED: 1 class never seen (1), {scope}", f"passed, {scope}"]
    assert [row["gate"] for row in found.rows()] == gates


@pytest.mark.parametrize(
    ("bias", "asked", "failures"),
    [
        (-0.1, {}, {}),
        (-0.1, {"fail_on_unargmaxable": True}, {}),
        (0, {}, {"forbidden_but_possible": [1]}),
        (0.1, {}, {"forbidden_but_possible": [1]}),
        (-0.001, {"precision": "bf16"}, {"forbidden_but_possible": [1]}),
        (-0.1, {"classes": [0]}, {"uncovered": [1]}),
        (-0.1, {"top_k": 2}, {"forbidden_but_possible": [1]}),
        (-9, {"top_k": 2}, {}),
        (-2, {"min_p": 0.14}, {}),
        (-2, {"min_p": 0.13}, {"forbidden_but_possible": [1]}),
    ],
)
def test_a_forbidden_class_must_always_lose(bias, asked, failures):
    result = api.prove(line(bias), Box(-1, 1), forbid="middle", **asked)
    assert result.failures == failures and result.passed == (not failures)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"require_seen": [1]}, "needs --data or --text"),
        ({"min_recall": 0.5, "data": POINTS}, "no labels"),
        ({"min_recall": 0.5, "data": (POINTS, list("abcdef"))}, 'no class "a"'),
        ({"min_recall": 50, "data": POINTS}, "from 0 to 1"),
        ({"forbid": [1], "margin": 1}, "at most 0"),
        ({"require": "added"}, "not known"),
        ({"data": POINTS, "text": ["a"]}, "cannot be combined"),
        ({"min_p": 0.1, "top_p": 0.9}, "cannot be combined"),
        ({"min_p": 0.1, "top_k": 2}, "cannot be combined"),
        ({"top_p": 0.9, "margin": 1}, "cannot be combined"),
        ({"top_p": 1}, "below 1"),
    ],
)
def test_what_cannot_be_asked(asked, cause):
    with pytest.raises(InputError, match=cause):
        api.prove(line(0.3), **asked)


def test_a_class_without_examples_has_no_recall():
    data = POINTS[:4], TRUTH[:4]
    assert api.prove(line(0.3), data=data, min_recall=1).failures == {"without_examples": [2]}
    assert api.prove(line(0.3), data=data, min_recall=1, allow=[2]).passed


def test_a_narrow_win_is_seen_even_within_rounding():
    result = api.prove(line(0.001), Box(-1, 1), precision="bf16", data=[[0.0]])
    assert result.within_rounding == result.data.seen == (1,)


def test_labels_as_they_are_saved(here):
    frame = pd.DataFrame({"x": POINTS[:, 0], "class": np.array(TRUTH) + 1.0})
    frame.to_csv("frame.csv")
    pd.concat([frame] * 200).to_csv("long.csv", index=False)
    np.savez("pair.npz", x=POINTS, y=np.array(TRUTH) + 1)
    np.savez("split.npz", x_a=POINTS[:2], y_b=[2, 2, 3, 3], x_b=POINTS[2:], y_a=[1, 1])
    head = Head([[-1], [0], [1]], [0, 0.3, 0], labels=[1, 2, 3])
    for data in frame, "frame.csv", "long.csv", "pair.npz", "split.npz":
        assert api.prove(head, data=data, min_recall=1).passed
    np.savez("hot.npz", x=POINTS, y=np.eye(3)[TRUTH])
    assert api.prove(line(0.3), data="hot.npz", min_recall=1).passed


class Odd(torch.nn.Module):
    """No reader knows its body."""

    def __init__(self, first):
        super().__init__()
        self.first, self.last = first, torch.nn.Linear(6, 4, bias=False)

    def forward(self, x):
        return self.last(torch.sin(self.first(x).reshape(len(x), -1, 6).cumsum(1)[:, -1]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["module", "onnx", "tokens", "tokens in onnx"])
def test_inputs_run_in_the_models_own_runtime(here, kind):
    torch.manual_seed(0)
    model = Odd(torch.nn.Embedding(9, 6) if "tokens" in kind else torch.nn.Linear(5, 12)).eval()
    inputs = torch.randint(9, (40, 5)) if "tokens" in kind else torch.randn(40, 5)
    said = model(inputs).argmax(dim=1).numpy()
    if "onnx" in kind:
        torch.onnx.export(model, (inputs[:1],), "odd.onnx", dynamo=False)
    head = api.load("odd.onnx") if "onnx" in kind else api.load(model, input_shape=[5])
    result = api.prove(head, data=(inputs.numpy(), said), require_seen=set(said), min_recall=1)
    assert (
        result.passed and [x["wins"] for x in result.rows()] == np.bincount(said, None, 4).tolist()
    )
    with pytest.raises(InputError, match=r"5 inputs.*6 features"):
        api.prove(head, data=np.zeros((2, 7)))


@pytest.mark.filterwarnings("ignore")
def test_a_transformer_in_onnx_takes_its_inputs_by_name(here):
    torch.manual_seed(0)
    model, tokens = build("BertForSequenceClassification"), torch.randint(3, 50, (40, 6))
    inputs = {"input_ids": tokens, "attention_mask": (torch.rand(40, 6) < 0.7).long()}
    axes = {name: {0: "batch", 1: "place"} for name in inputs}
    example = tuple(inputs.values())
    torch.onnx.export(
        model, example, "b.onnx", input_names=[*inputs], dynamic_axes=axes, dynamo=False
    )
    probabilities = model(**inputs).logits.softmax(dim=1).detach()
    np.savez("d.npz", **inputs, labels=probabilities.argmax(dim=1))
    rows = api.prove("b.onnx", data="d.npz").rows()
    assert [x["best_probability"] for x in rows] == pytest.approx(probabilities.amax(0), rel=1e-4)
    assert {row["recall"] for row in rows} <= {1, None}
    with pytest.raises(InputError, match="npz with the arrays input_ids, attention_mask"):
        api.prove("b.onnx", data=tokens.numpy())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("length", [4, None])
def test_tokens_run_through_a_recurrent_keras_model(here, length):
    layers = keras.layers.Embedding(9, 5), keras.layers.GRU(6), keras.layers.Dense(3, "softmax")
    model = keras.Sequential([keras.Input([length], name="words"), *layers])
    model.save("m.keras")
    tokens = np.random.default_rng(0).integers(9, size=(20, 4))
    best = keras.ops.convert_to_numpy(model(tokens)).max(axis=0)
    rows = api.prove("m.keras", data=tokens if length else {"words": tokens}).rows()
    assert [row["best_probability"] for row in rows] == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("name", ["residual_float32.tflite", "dense_int8.tflite"])
def test_inputs_run_through_litert(name):
    head = api.load(FIXTURES / name)
    inputs = np.random.default_rng(0).random((9, *head.graph.input_shape))
    scores = head.graph.run(inputs)
    rows = api.prove(head, data=(inputs, scores.argmax(axis=1))).rows()
    assert sum(row["wins_when_due"] for row in rows) == 9


def test_inputs_go_through_a_pipelines_unknown_steps():
    inputs = np.random.default_rng(0).normal(size=(60, 2))
    truth = np.digitize(inputs.prod(axis=1), [-0.3, 0.3])
    model = make_pipeline(PolynomialFeatures(), LogisticRegression()).fit(inputs, truth)
    assert api.prove(model, data=(inputs, model.predict(inputs)), min_recall=1).passed


def test_as_many_inputs_as_features(here):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Tanh(), torch.nn.Linear(1, 2))
    values = [[[-1.0]], [0.0], [[-1.0], [1.0]], [0.0, 0.0]]
    model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, values), strict=True)))
    for name, seen, warned in ("inputs", 0, False), ("features", 1, False), ("x", 1, True):
        np.savez("d.npz", **{name: [[0.5]]})
        result = api.prove(model, data="d.npz")
        assert (result.data.seen, "as many inputs" in "".join(result.warnings)) == ((seen,), warned)


@pytest.mark.parametrize("temperature", [0.7, 2])
@pytest.mark.parametrize("name", ["min_p", "top_p"])
def test_transformers_samples_nothing_that_is_refuted(name, temperature):
    import transformers

    n, p, step = 50, {"min_p": 0.1, "top_p": 0.9}[name], 1e-4
    ratio = p if name == "min_p" else (1 - p) / (p * (n - 1))
    warper = (transformers.MinPLogitsWarper if name == "min_p" else transformers.TopPLogitsWarper)(
        p
    )
    for shift in -step, step:
        # The worst case for top-p: all but the top class are level.
        bias = np.append(0, np.full(n - 1, temperature * math.log(ratio) + shift))
        result = api.prove(
            Head(np.zeros((n, 1)), bias), Ball(1), temperature=temperature, **{name: p}
        )
        kept = warper(None, torch.tensor(bias[None] / temperature)).isfinite().sum()
        assert (kept == 1) == (len(result.always_loses) == n - 1) == (shift < 0)
        assert ("merely not ruled out" in "".join(result.warnings)) == (name == "top_p")


@pytest.mark.parametrize(
    "label", [" the", " " * 28, "\n" + " " * 11, "a,b", '"', "\x1b[", "␣", "\\"]
)
def test_a_label_can_be_named_as_it_is_printed(certify, here, label):
    api.export(Head([[-1], [1], [0]], labels=["the", label, "\\n"]), "h.npz")
    certify("prove", "h.npz", "-o", "c")
    printed = shown_label(label)
    Path("list.txt").write_text(printed, "utf-8")
    Path("list.json").write_text(json.dumps([label]))
    for flags in (
        ["--label", label],
        ["--label", printed],
        ["--label", printed[1:-1]],
        ["--classes", printed],
        ["--classes", f"1,{printed}"],
        ["--classes", "list.txt"],
        ["--classes", "list.json"],
    ):
        [entry] = certify("explain", "c", "h.npz", *flags, "--json")["classes"]
        assert entry["class"] == 1
