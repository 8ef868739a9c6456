"""Random torch models are refused, or read so that they reproduce the runtime's predictions."""

import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from certify.audit.probe import probe
from certify.model.operators import Opaque
from certify.sources import load
from tests.sources.folders import refusal
from tests.sources.onnx_files import export, features_of, logits_of, outputs_of
from tests.sources.random_models import random_model

SEEDS = range(80)


class WithExtras(nn.Module):
    def __init__(self, model, extras):
        super().__init__()
        self.body, self.top, self.extras = model.body, model.top, extras
        self.boxes = nn.Linear(model.features, 4)

    def forward(self, x):
        z = self.body(x)
        outputs = {"boxes": self.boxes(z), "embedding": z * 1, "scores": self.top(z)}
        return tuple(outputs[name] for name in (*self.extras, "scores"))


def require_same_predictions(head, model, x, outputs):
    z = deepcopy(model.body).double()(torch.tensor(x).double()).detach().numpy()
    logits = logits_of(head, z)
    assert head.multi_label == (model.ending == "multi-label")
    assert head.argmin == (model.ending == "argmin")
    assert bool(head.chain.clipping) == (model.ending == "clipped")
    assert not probe(head, z, logits.astype(np.float32)).outside
    if not any(isinstance(layer, Opaque) for layer in head.chain.before_head):
        np.testing.assert_allclose(features_of(head, x), z, atol=1e-4, rtol=1e-4)
    if head.multi_label:
        gaps = logits - head.chain.logit_threshold
        assert ((gaps > 0) == (outputs > 0.5))[np.abs(gaps) > 1e-4].all()
    elif head.chain.clipping:
        np.testing.assert_allclose(head.chain.clipping.apply(logits), outputs, atol=1e-4, rtol=1e-4)
    else:
        logits = -logits if head.argmin else logits
        winners = outputs if outputs.ndim == 1 else outputs.argmax(axis=1)
        # In float32, sigmoids of large logits tie.
        logits = np.minimum(logits, 8) if outputs.ndim == 1 else logits
        assert (logits[range(len(x)), winners] >= logits.max(axis=1) - 1e-3).all()


def inputs(model):
    return np.random.default_rng(0).normal(0, 2, (50, *model.input_shape)).astype(np.float32)


@pytest.mark.parametrize("seed", SEEDS)
def test_exported_to_onnx(seed, tmp_path, monkeypatch):
    model = random_model(seed)
    extras = [(), ("boxes",), ("embedding",), ("embedding", "boxes")][seed % 4]
    options = {"outputs": (*extras, "scores"), "opset": [20, 17, 11][seed % 3]}
    path = export(
        tmp_path / "m.onnx", WithExtras(model, extras), (2, *model.input_shape), **options
    )
    if model.ending == "refused":
        assert "has no head" in refusal(path)
        return
    choice = {}
    if "boxes" in extras and isinstance(model.top[-1], nn.Identity):
        assert "several heads" in refusal(path)
        choice = {"weight": "scores"}
    assert load(path, **choice).chain.self_test.ran
    # The reader has to be right by itself, without the runtime to catch it out.
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    head, x = load(path, **choice), inputs(model)
    assert all(name in " ".join(head.origin.warnings) for name in extras)
    require_same_predictions(head, model, x, outputs_of(path, x)[-1])


@pytest.mark.parametrize("seed", SEEDS)
def test_as_a_module(seed):
    model = random_model(seed)
    module, x = nn.Sequential(model.body, model.top).eval(), inputs(model)
    if model.ending == "refused":
        assert "has no head" in refusal(module, input_shape=model.input_shape)
        return
    head = load(module, input_shape=model.input_shape)
    require_same_predictions(head, model, x, module(torch.tensor(x)).detach().numpy())
