"""Arrays, tensors and DataFrames in memory."""

import pandas as pd
import pytest
import torch

from certify.model.head import Head
from certify.sources import load
from tests.sources.folders import refusal


def test_arrays_lists_tensors_and_layers(weights, bias):
    layer = torch.nn.Linear(3, 5)
    layer.load_state_dict({"weight": torch.tensor(weights), "bias": torch.tensor(bias)})
    heads = [
        load(weights, bias=bias),
        load(weights.T, bias=list(bias), transpose=True),
        load(weights.tolist(), bias=bias),
        load(layer.weight, bias=layer.bias),
        load(layer),
        load(torch.nn.Sequential(torch.nn.ReLU(), layer)),
        load({"W": weights, "b": bias}),
    ]
    expected = Head(weights, bias).sha256
    weights += 1
    layer.weight.data += 1
    assert {head.sha256 for head in heads} == {expected}
    assert all(head.origin.source is None for head in heads)


def test_a_head_is_returned_as_it_is(weights):
    head = Head(weights)
    assert load(head) is head
    assert "does not apply" in refusal(head, transpose=True)


@pytest.mark.parametrize("source", [None, 3, [[1, 2], [3]], [1, 2], [["a"], ["b"]], b"x", ""])
def test_other_objects_are_refused(source):
    assert refusal(source)


def test_the_row_labels_of_a_data_frame(weights, bias):
    frame = pd.DataFrame(weights, index=list("vwxyz"), columns=["a", "b", "c"])
    assert load(frame).labels == load(frame.T, transpose=True).labels == tuple("vwxyz")
    assert load(frame).sha256 == Head(weights).sha256
    assert load(frame.reset_index(drop=True)).labels is None
    assert load(frame, labels=list("ABCDE")).labels == tuple("ABCDE")
    frame["bias"] = bias
    assert "pass bias='bias'" in load(frame).origin.warnings[0]
    assert load(frame, bias="bias").sha256 == Head(weights, bias).sha256
