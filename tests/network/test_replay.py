"""Winning inputs in the model's own runtime, and as pictures."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from certify import InputBox, InputError, check, export, load, prove
from tests.sources import onnx_files
from tests.sources.onnx_files import dense
from tests.sources.random_keras import keras


@pytest.fixture
def coarse(here):
    """Class 1 wins where x > 1. In float32 the first layer rounds x to a multiple of 128."""
    offset = 2.0**30
    layers = dense([[1]], [offset]), nn.ReLU(), dense([[1]], [-offset]), nn.ReLU()
    model = nn.Sequential(*layers, dense([[0], [1]], [1, 0]))
    return onnx_files.export(Path("coarse.onnx"), model, (1, 1))


def test_a_witness_that_fails_is_replaced(coarse):
    result = prove(coarse, InputBox(0, 200), data=np.array([[10.0]]), output="c")
    assert result.decided_by["data"] == 1
    assert all(x.confirmed for x in result.replays.values()) and len(result.replays) == 2
    assert check("c", coarse).witness(1)[0] > 64


def test_a_failure_is_reported_and_changes_no_verdict(certify, coarse):
    command = "prove", coarse, "--input-lower", 0, "--input-upper", 10
    found = certify(*command, "--json")
    assert found["argmaxable"] == 2
    assert (found["replay"]["confirmed"], found["replay"]["failed"]) == ([0], [1])
    said = " ".join(certify(*command).split())
    assert "onnxruntime confirms 1 of 2" in said and "onnxruntime predicts class 0" in said


class Decision(nn.Module):
    def forward(self, x):
        return x.argmax(1)


@pytest.mark.parametrize(
    ("tail", "question", "confirmed"),
    [
        (nn.Softmax(1), {"argmin": True}, True),
        (nn.Softmax(1), {"exclude": [0], "margin": 0.1}, True),
        (nn.Softmax(1), {"rankings": [[2, 0, 1]]}, True),
        (nn.Softmax(1), {"margin": -0.1}, None),
        (nn.Sigmoid(), {}, True),
        (nn.Sigmoid(), {"label_sets": [[0, 2]]}, True),
        (nn.Sigmoid(), {"logit_threshold": -0.1}, None),
        (Decision(), {}, True),
        (Decision(), {"argmin": True}, None),
    ],
)
def test_each_question_is_replayed_if_the_output_shows_it(here, tail, question, confirmed):
    model = nn.Sequential(dense(np.eye(3), [0] * 3), nn.ReLU(), dense(np.eye(3), [-0.5] * 3), tail)
    result = prove(onnx_files.export(Path("m.onnx"), model, (1, 3)), InputBox(0, 1), **question)
    assert tuple(sorted(result.replays)) == result.argmaxable
    assert {x.confirmed for x in result.replays.values()} == {confirmed}


def test_what_is_not_the_file_is_not_replayed(coarse):
    export(load(coarse), "coarse.npz")
    for source, why in (("coarse.npz", "no runtime"), (load(coarse, bias=[2, 0]), "another bias")):
        replay = prove(source, InputBox(0, 200)).replays[0]
        assert replay.confirmed is None and why in replay.note


@pytest.fixture
def pictured(certify, here):
    """Class 1 needs red at the top right. Class 2 needs that between two levels of 8 bits."""
    pick = np.zeros((2, 3 * 2 * 4))
    pick[:, 3] = 1
    level = 100.5 / 255
    first = dense(pick * [[1], [-1]], [-level, level])
    last = dense([[0, 0], [1, 0], [-100, -100]], [0.1, -0.2, 0.2])
    model = nn.Sequential(nn.Flatten(), first, nn.ReLU(), last)
    onnx_files.export("m.onnx", model, (1, 3, 2, 4))
    certify("prove", "m.onnx", "--input-lower", 0, "--input-upper", 1, "-o", "c")
    return lambda *flags, code=0: certify("explain", "c", "m.onnx", *flags, code=code)


def test_a_picture_wins_as_it_is_saved(pictured):
    for _ in range(2):
        said = pictured("--classes", 1, "--save-input", "one.png")
    assert "4 by 2 pixels" in said and "onnxruntime predicts class 1" in " ".join(said.split())
    x = np.moveaxis(np.asarray(Image.open("one.png"), np.float32), -1, 0)[None] / 255
    assert onnx_files.outputs_of("m.onnx", x)[0].argmax() == 1


def test_no_picture_is_written_that_would_mislead(pictured):
    Image.new("RGB", (2, 2)).save("photo.png")
    for classes, name, cause in (
        ("2", "x.png", "rounded to 8 bits"),
        ("0,1", "x.png", "one input"),
        ("1", "x.jpg", "JPEG"),
        ("1", "photo.png", "photo.png"),
    ):
        assert cause in pictured("--classes", classes, "--save-input", name, code=2)
    assert not list(Path().glob("x.*")) and Image.open("photo.png").size == (2, 2)


class Widened(nn.Module):
    def forward(self, x):
        return x.float()


def of_bytes(form):
    """Class 1 wins only between 0 and 1, class 2 above 300, and class 3 from 97 to 101."""
    first = np.array([[1, -1, 1, 1, -1]]).T, np.array([-0.5, 0.5, -300, -99, 99])
    rows = [[0] * 5, [-1, -1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, -1, -1]]
    last = np.array(rows), np.array([0, 0.1, -1, 2.5])
    if form == "onnx":
        model = nn.Sequential(Widened(), dense(*first), nn.ReLU(), dense(*last))
        return onnx_files.export("m.onnx", model, (1, 1), dtype=torch.uint8)
    layers = keras.layers.Rescaling(1.0), keras.layers.Dense(5, "relu"), keras.layers.Dense(4)
    model = keras.Sequential([keras.Input((1,), dtype="uint8"), *layers])
    model.set_weights([first[0].T, first[1], last[0].T, last[1]])
    model.save("m.keras")
    return "m.keras"


@pytest.mark.filterwarnings("ignore:::keras")
@pytest.mark.parametrize("form", ["onnx", "keras"])
def test_an_input_of_integers(here, form):
    head = load(of_bytes(form))
    result = prove(head, InputBox(-0.5, 400))
    assert result.domain == InputBox(0, 255) and result.unargmaxable == (2,)
    assert check(result, head, domain=InputBox(-0.5, 400)).unargmaxable == (2,)
    assert result.replays[3].confirmed and result.witness(3)[0] in range(97, 102)
    assert result.replays[1].confirmed is False and "whole numbers" in result.warnings[0]
    with pytest.raises(InputError, match="whole numbers from 0 to 255"):
        prove(head, InputBox(0.2, 0.8))
