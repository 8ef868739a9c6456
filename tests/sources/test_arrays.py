"""NumPy, safetensors and PyTorch files, and the export."""

import subprocess
import sys
from argparse import Namespace

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from certify.kernel.domains import Ball, Box, LayerNormRange, RMSNormRange
from certify.model.head import Head
from certify.model.origin import Origin
from certify.sources import export, load
from tests.sources.folders import llama, refusal


def save(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".pt":
        torch.save({name: torch.tensor(array) for name, array in arrays.items()}, path)
    else:
        save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, path)
    return path


@pytest.fixture(params=["npz", "safetensors", "pt"])
def path(request, tmp_path):
    return tmp_path / f"head.{request.param}"


@pytest.mark.parametrize(
    "names", [("W", "b"), ("W", "bias"), ("fc.weight", "fc.bias"), ("w2", "b2")]
)
def test_weight_and_its_bias(names, path, weights, bias):
    head = load(save(path, **dict(zip(names, (weights, bias), strict=True))))
    assert head.sha256 == Head(weights, bias).sha256
    assert (head.origin.weight, head.origin.bias, head.origin.warnings) == (*names, ())


def test_several_matrices_are_listed(path, weights, bias):
    save(path, **{"fc1.weight": weights.T, "fc2.weight": weights, "fc2.bias": bias})
    assert "fc1.weight [3, 5], fc2.weight [5, 3]" in refusal(path)
    assert load(path, weight="fc2.weight").sha256 == Head(weights, bias).sha256
    assert "did you mean fc2.weight" in refusal(path, weight="fc2.weights")


def test_embeddings_alone_are_no_head(path, weights):
    assert "wte.weight [5, 3]" in refusal(save(path, **{"wte.weight": weights}))


def test_a_vector_that_could_be_the_bias_is_not_ignored(path, weights, bias):
    assert "offsets [5]" in refusal(save(path, W=weights, offsets=bias))
    assert np.array_equal(load(path, bias="offsets").bias, bias)


def test_orientation(path, weights, bias):
    assert "pass --transpose" in refusal(save(path, W=weights.T, b=bias))
    assert load(path, transpose=True).sha256 == Head(weights, bias).sha256


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"W": np.array([[1, np.nan], [0, 1]])}, "class 0, feature 1 is nan"),
        ({"W": np.eye(2), "b": np.array([0, np.inf])}, "the bias is inf"),
        ({"W": np.eye(2), "b": np.zeros(3)}, "3 entries for 2 classes"),
        ({"W": np.ones((1, 3))}, "at least two classes"),
        ({"W": np.ones(3)}, "not a matrix"),
        ({"W": np.ones((3, 0))}, "at least one feature"),
        ({"W": np.eye(2, dtype=np.int8)}, "quantised"),
        ({"W": np.eye(2, dtype=np.complex64)}, "not real numbers"),
        ({}, "no matrix"),
    ],
)
def test_bad_arrays(arrays, cause, path):
    assert cause in refusal(save(path, **arrays))


def test_cut_off_and_missing_files(path, weights):
    assert "no such file" in refusal(str(path))
    whole = save(path, W=weights).read_bytes()
    for size in (3, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:size])
        assert "cut off" in refusal(path)
    path.write_bytes(b"")
    assert "is empty" in refusal(path)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.int64])
@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_values_are_exact(dtype, suffix, weights, tmp_path):
    stored = (9 * weights).astype(dtype)
    head = load(save(tmp_path / f"head.{suffix}", W=stored))
    assert np.array_equal(head.weights, stored.astype(np.float64))
    assert head.origin.dtype == np.dtype(dtype).name


def test_npy_with_a_bias_file_reopens_from_anywhere(weights, bias, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("W.npy", np.asfortranarray(weights).astype(">f4"))
    np.save("b.npy", bias)
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\ne\n")
    head = load("W.npy", bias="b.npy", labels="names.txt")
    assert head.sha256 == Head(weights, bias).sha256
    monkeypatch.chdir("..")
    again = load(head.origin.source, **head.origin.options)
    assert (again.sha256, again.labels) == (head.sha256, tuple("abcde"))


def test_flags_that_would_be_ignored_are_refused(path, weights):
    save(path, W=weights)
    assert "--revision does not apply" in refusal(path, revision="main")
    assert "--header does not apply" in refusal(path, header=True)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(weights, tmp_path):
    marker = tmp_path / "ran"
    torch.save({"W": torch.tensor(weights), "x": Touches(marker)}, tmp_path / "head.pt")
    assert "could run code" in refusal(tmp_path / "head.pt")
    assert "pickled" in refusal(save(tmp_path / "head.npz", W=np.array([[Touches(marker)]])))
    head = load(save(tmp_path / "head.npz", W=weights, labels=np.array([Touches(marker)] * 5)))
    assert "pickled" in head.origin.warnings[0]
    assert not marker.exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_training_checkpoint(zipped, tmp_path):
    layer, path = torch.nn.Linear(3, 5), tmp_path / "last.ckpt"
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.ones(3)).sum().backward()
    optimiser.step()
    saved = {"epoch": 3, "model": layer.state_dict(), "optimizer": optimiser.state_dict()}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    assert load(path).sha256 == load(layer).sha256
    torch.save(saved | {"ema": layer.state_dict()}, path)
    assert "model.weight [5, 3], ema.weight [5, 3]" in refusal(path)
    assert load(path, weight="ema.weight").origin.bias == "ema.bias"
    torch.save(saved | {"args": Namespace()}, path)
    assert "argparse.Namespace" in refusal(path)


@pytest.mark.parametrize(
    "domain",
    [
        None,
        Ball(0.1),
        Box(0),
        RMSNormRange([1, 2, 3]),
        LayerNormRange([1, 2, 3], [0.1, 0, -1]),
        LayerNormRange([1, 2, 3]).with_radius(0.5),
    ],
)
def test_export_is_read_back_whole(domain, weights, bias, tmp_path):
    labels = [" a", "\0", "", "é\n", "b "]
    head = Head(weights[:3], bias[:3], labels=labels[:3], own_range=domain, scale=0.3, soft_cap=30)
    export(head, tmp_path / "head.npz")
    again = load(tmp_path / "head.npz")
    for name in ("sha256", "labels", "own_range", "scale", "soft_cap"):
        assert getattr(again, name) == getattr(head, name)


def test_export_keeps_an_unknown_scale_until_one_is_given(weights, tmp_path):
    export(Head(weights, origin=Origin(unknown_scale="a reason")), tmp_path / "head.npz")
    assert load(tmp_path / "head.npz").origin.unknown_scale == "a reason"
    assert load(tmp_path / "head.npz", logit_scale=2).origin.unknown_scale is None


def test_incomplete_range_is_refused(weights, tmp_path):
    assert "named upper" in refusal(save(tmp_path / "a.npz", W=weights, range="box", lower=0.0))
    assert "one of ball" in refusal(save(tmp_path / "a.npz", W=weights, range="cone"))


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_loading_prints_nothing_and_imports_nothing_heavy(weights, tmp_path):
    code = (
        "import sys; from certify.sources import load; [load(p) for p in sys.argv[1:]]; "
        "assert not {'torch', 'cvxpy', 'highspy', 'ecos', 'scs', 'transformers'} & set(sys.modules)"
    )
    folder = llama(tmp_path / "model", tie_word_embeddings=True)
    done = python(code, folder, save(tmp_path / "head.npz", W=weights))
    assert done.stdout == done.stderr == ""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_head_is_held_once(tmp_path):
    shape = (32768, 2048)
    path = save(tmp_path / "head.safetensors", W=np.ones(shape, ml_dtypes.bfloat16))
    code = (
        "import re, sys; from certify.sources import load; "
        "peak = lambda: int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]); "
        "before = peak(); load(sys.argv[1]); print(1024 * (peak() - before))"
    )
    assert int(python(code, path).stdout) < 1.4 * 4 * np.prod(shape)
