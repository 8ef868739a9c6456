"""Torch modules with merges, and those that do something behind the record's back."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from certify.model.operators import Opaque, Sum
from certify.sources import load
from tests.sources.drawn_modules import Apply
from tests.sources.folders import refusal


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def unknown_steps(head):
    return [str(layer) for layer in head.graph.layers if isinstance(layer, Opaque)]


def assert_read_whole(module, shape, logits=lambda outputs: outputs):
    head, x = load(module, input_shape=shape), torch.randn(2, *shape)
    assert not unknown_steps(head) and "whole model" in head.graph.self_test.note
    with torch.no_grad():
        expected = logits(module.eval()(x))
    np.testing.assert_allclose(head.graph.forward(x.numpy()), expected, rtol=1e-4, atol=1e-4)
    return head


def convolution(inputs, outputs, size, stride):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def residual_block(inputs, outputs):
    stride = outputs // inputs
    body = nn.Sequential(
        convolution(inputs, outputs, 3, stride), nn.ReLU(True), convolution(outputs, outputs, 3, 1)
    )
    shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)
    return Apply(lambda _, y, skip: y.add_(skip).relu_(), body, shortcut)


def resnet18(width):
    mean, deviation = torch.rand(2, 3, 1, 1) + 0.2
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return nn.Sequential(
        Apply(lambda x: (x - mean) / deviation),
        convolution(3, width, 7, 2),
        nn.ReLU(True),
        nn.MaxPool2d(3, 2, 1),
        *map(residual_block, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], 10),
    )


def test_resnet18():
    head = assert_read_whole(resnet18(width=8), (3, 64, 64))
    assert sum(isinstance(layer, Sum) for layer in head.graph.layers) == 8
    assert not head.own_range.lower.any()


def test_a_transformers_resnet_is_run_if_its_input_is_given():
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]}
    labels = dict(enumerate(["cat", "dog", "eel"]))
    model = ResNetForImageClassification(ResNetConfig(**sizes, id2label=labels))
    head = assert_read_whole(model, (3, 32, 32), lambda outputs: outputs.logits)
    assert head.labels == ("cat", "dog", "eel") and head.sha256 == load(model).sha256


@pytest.mark.parametrize("excite", [torch.mul, lambda x, gate: x * gate.expand_as(x)])
def test_squeeze_and_excite(excite):
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 3, 1), nn.Hardsigmoid())
    module = nn.Sequential(Apply(excite, gate), nn.Hardswish(), nn.Flatten(), nn.Linear(48, 3))
    assert_read_whole(module, (3, 4, 4))


@pytest.mark.parametrize("pool", [nn.AvgPool2d, nn.MaxPool2d])
@pytest.mark.parametrize("padding", [0, 1])
def test_a_ceil_mode_pool_that_is_larger_than_its_input(pool, padding):
    layer = pool(3, 2, padding, ceil_mode=True)
    features = layer(torch.zeros(1, 2, 2, 2)).numel()
    assert_read_whole(nn.Sequential(layer, nn.Flatten(), nn.Linear(features, 3)), (2, 2, 2))


def around(function):
    """The function comes between a ReLU and the head."""
    return nn.Sequential(nn.Linear(3, 6), nn.ReLU(), Apply(function), nn.Linear(6, 4))


def after(write):
    def function(h):
        write(h)
        return h

    return function


def through_a_buffer(h):
    buffer = torch.zeros(len(h), 6)
    buffer[:, :3].copy_(h[:, :3])
    return h - buffer


@torch.inference_mode()
def without_versions(h):
    h = h * 1
    h[:, :2].clamp_(max=1e6)
    return h


# No test input reaches 1e6, so the values alone would show none of these clamps.
@pytest.mark.parametrize(
    "function",
    [
        after(lambda h: h.data.clamp_(max=1e6)),
        after(lambda h: h.detach().clamp_(max=1e6)),
        after(lambda h: h.data[:, :2].clamp_(max=1e6)),
        after(lambda h: F.hardtanh(h.data, -1, 1e6, inplace=True)),
        after(lambda h: torch.clamp(h, max=1e6, out=h.data)),
        after(lambda h: setattr(h, "data", h.clamp(max=1e6))),
        through_a_buffer,
        without_versions,
    ],
)
def test_a_write_behind_the_record_is_an_unknown_step(function):
    head = load(around(function))
    assert any("in place" in step or "assignment" in step for step in unknown_steps(head))
    assert head.own_range is None
    assert "has no head" in refusal(nn.Sequential(nn.Linear(3, 6), Apply(function)))


@pytest.mark.parametrize(
    "write",
    [
        lambda h: h.numpy().clip(None, 1e6, h.numpy()),
        lambda h: h.untyped_storage(),
        lambda h: len(h[h > 1e6]) and h.zero_(),
        lambda h: (h > 1e6).nonzero().flatten().numel() and h.zero_(),
    ],
)
def test_values_that_leave_torch_are_refused(write):
    assert "takes values out of torch" in refusal(around(after(write)))


@pytest.mark.parametrize(
    "function",
    [
        lambda h: h.clamp(max=1e6) if h.shape[0] == 1 else h,
        lambda h: -h if len(h) > 100 else h,
        lambda h: h.clamp(max=1e6 if h.size(0) == 32 else 2e6),
        lambda h: h / h.numel(),
    ],
)
def test_a_branch_on_the_batch_size_is_an_unknown_step(function):
    head = load(around(function))
    assert "at a batch size of" in unknown_steps(head)[0] and head.own_range is None
    assert "at a batch size of" in refusal(nn.Sequential(nn.Linear(3, 6), Apply(function)))


def test_the_batch_size_may_be_used_for_shapes():
    assert_read_whole(around(lambda h: h.view(len(h), 2, 3).reshape(h.size(0), -1)), (3,))
    assert_read_whole(around(lambda h: h.view(len(h), 6, 1).squeeze()), (3,))
    assert_read_whole(around(lambda h: h.view(-1, 2, 3).view_as(h).type_as(h)), (3,))


def test_normalize_divides_by_at_least_its_eps():
    assert_read_whole(around(lambda h: F.normalize(h / 100, eps=0.5)), (3,))


def test_a_constant_counts_as_it_was_when_it_was_used():
    def function(h):
        shift = torch.ones(6)
        h = h + shift
        return h * shift.add_(1)

    assert_read_whole(around(function), (3,))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda h: torch.div(h, 2, rounding_mode="floor"), "div with rounding_mode"),
        (lambda h: torch.addmm(torch.ones(6), h, torch.eye(6), beta=2), "addmm with beta"),
        (lambda h: F.softplus(h, threshold=1), "threshold=1"),
        (lambda h: F.normalize(h, eps=2), "eps=2"),
        (lambda h: torch.matmul(torch.eye(8).to_sparse(), h), "matmul"),
        (lambda h: h.flip(0), "flip across the batch"),
        (lambda h: torch.cat([h[:, 1:], torch.ones(8, 1)], 1), "cat with a constant"),
    ],
)
def test_an_argument_that_is_not_accounted_for_is_named(function, cause):
    assert cause in unknown_steps(load(around(function)))[0]


def test_what_eval_does_to_the_weights_counts_once_and_is_undone():
    class Merging(nn.Linear):
        def train(self, mode=True):
            if self.training and not mode:
                self.weight.data += 1
            return super().train(mode)

    module = Merging(3, 4)
    before = module.weight.detach().clone()
    np.testing.assert_array_equal(load(module).weights, before + 1)
    assert module.training and torch.equal(module.weight, before)


def test_the_runtime_keeps_the_weights_that_were_read():
    module, x = around(torch.tanh), np.ones((3, 3))
    graph = load(module).graph
    module[0].weight.data += 1
    np.testing.assert_allclose(graph.run(x), graph.forward(x), atol=1e-6)
