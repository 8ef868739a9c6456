"""The probe must pass the real model in any precision, and fail a head that is slightly wrong."""

import numpy as np
import pytest
import torch

from certify.audit.probe import probe, read_probe
from certify.kernel.domains import Box, LayerNormRange, RMSNormRange
from certify.kernel.errors import InputError
from certify.model.head import Head

_random = np.random.default_rng(0)
W, B, GAIN, SHIFT, X = (
    _random.normal(size=shape).astype(np.float32)
    for shape in [(300, 256), 300, 256, 256, (40, 256)]
)
HEAD = Head(W, B, own_range=LayerNormRange(GAIN, SHIFT))


def run(dtype, gain=GAIN):
    w, b, g, c, x = (torch.tensor(array).to(dtype) for array in (W, B, gain, SHIFT, X))
    z = torch.nn.functional.layer_norm(x, (256,), g, c)
    return z.float().numpy(), torch.nn.functional.linear(z, w, b).float().numpy()


@pytest.fixture(params=["float32", "float16", "bfloat16"])
def precision(request):
    return request.param


def test_the_real_head_passes(precision):
    result = probe(HEAD, *run(getattr(torch, precision)))
    assert (result.passed, result.precision, result.outside) == (True, precision, [])


@pytest.mark.parametrize(
    "wrong", [Head(W), Head(W, B, scale=1.1), Head(W[::-1], B), Head(W, B, soft_cap=30)]
)
def test_a_wrong_head_fails(wrong, precision):
    result = probe(wrong, *run(getattr(torch, precision)))
    assert not result.passed
    assert len(result.mismatched) == len(X)


@pytest.mark.parametrize(
    "wrong", [LayerNormRange(GAIN + 1, SHIFT), LayerNormRange(GAIN), RMSNormRange(GAIN), Box(0)]
)
def test_a_wrong_range_fails(wrong, precision):
    result = probe(Head(W, B, own_range=wrong), *run(getattr(torch, precision)))
    assert result.outside
    assert not result.mismatched
    assert not result.passed


def test_zero_gains():
    gain = np.where(np.arange(256) < 2, 0, GAIN)
    head = Head(W, B, own_range=LayerNormRange(gain, SHIFT))
    features, logits = run(torch.float32, gain)
    assert probe(head, features, logits).passed
    features[3, 0] += 0.01
    assert probe(head, features, logits).outside == [3]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"features": X}, "has no logits"),
        ({"features": X, "logits": X}, "rows need 300"),
        ({"features": X[:0], "logits": B[None]}, "does not fit"),
        ({"features": X, "logits": B}, "40 rows of features but 1 of logits"),
        ({"features": X[0], "logits": B * np.inf}, "not all finite"),
    ],
)
def test_bad_probe_files(arrays, cause, tmp_path):
    np.savez(tmp_path / "probe.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_probe(tmp_path / "probe.npz", HEAD)
