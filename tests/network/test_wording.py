"""What is said of rounding, and of all that is not decided, in a proof from the inputs."""

from pathlib import Path

import pytest
from onnxruntime.quantization import quantize_dynamic
from torch import nn

from certify import InputBox, InputError, load, prove
from tests.sources.onnx_files import dense, export

BOX = "--input-lower", 0, "--input-upper", 1


@pytest.fixture
def model(here):
    """Class 1 ties with class 0 at x = 1, and class 2 is far behind."""
    layers = dense([[1]], [0]), nn.ReLU(), dense([[0], [1], [1]], [0, -1, -3])
    return export("m.onnx", nn.Sequential(*layers), (1, 1))


def test_float32_has_no_single_bound_and_speaks_of_refutations_alone(certify, model):
    found = certify("prove", model, *BOX, "--precision", "fp32", "-o", "c", "--json", code=3)
    assert (found["unargmaxable"], found["undecided"]) == ([2], [1])
    assert found["reasons"]["1"].startswith("within rounding")
    assert found["statement"]["rounding_error"] is None
    said = certify("explain", "c", model, code=3)
    assert "The head alone buries it" in said
    assert "0 within rounding" not in certify("check", "c", model, code=3)
    certify("report", "c", model, "-o", "card.md", code=3)
    card = Path("card.md").read_text()
    assert "sums in float32, in any order" in card and "move a lead" not in card
    certify("prove", model, *BOX, "--precision", "fp32", "--classes", 0, "-o", "won")
    certify("report", "won", model, "-o", "won.md")
    assert "32-bit" not in Path("won.md").read_text()


def test_a_refutation_warns_of_steps_that_are_picked_at_run_time(model):
    quantize_dynamic(model, "dynamic.onnx")
    assert "as it runs" in prove("dynamic.onnx", InputBox(0, 1), classes=[2]).warnings[0]
    assert not prove("dynamic.onnx", InputBox(0, 1), classes=[0]).warnings
    assert not prove(model, InputBox(0, 1), classes=[2]).warnings


class Squared(nn.Module):
    def forward(self, x):
        return x * x


def test_a_product_is_named_as_the_reason():
    module = nn.Sequential(dense([[1]], [0]), Squared(), dense([[1], [0]], [1, 0])).eval()
    result = prove(load(module, input_shape=(1,)), InputBox(0, 1))
    assert result.undecided == (1,) and "through product" in result.certificate.undecided[1]


def test_an_unsupported_operator_is_named_with_what_can_still_be_asked():
    module = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 3)).eval()
    with pytest.raises(InputError, match=r"it has LayerNorm.*its head can still be proved"):
        prove(load(module, input_shape=(4,)), InputBox(0, 1))


def test_a_tie_is_left_undecided_where_its_program_is_too_large(monkeypatch):
    module = nn.Sequential(dense([[1]], [0]), nn.ReLU(), dense([[0], [1]], [0, -1])).eval()
    head, box = load(module, input_shape=(1,)), InputBox(0, 1)
    assert prove(head, box, jobs=1).unargmaxable == (1,)
    monkeypatch.setattr("certify.search.network.leaves.MOST_FLOATS", 0)
    monkeypatch.setattr("certify.search.network.branching.MOST_FRACTIONS", 0)
    assert "too large for rationals" in prove(head, box, jobs=1).certificate.undecided[1]
