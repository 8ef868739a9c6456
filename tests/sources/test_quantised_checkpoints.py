"""Quantised checkpoints from the real exporters, against the logits of their own runtimes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.ao import quantization

from certify.audit.probe import probe, read_probe
from certify.sources import export, load
from certify.sources.tensors import QUANTISED
from tests.sources.folders import refusal

FIXTURES = Path(__file__).parents[1] / "fixtures" / "quantised"
EXACT = [
    *("int8_channel", "int8_asymmetric", "int8_packed", "int4_packed"),
    *("fp8_tensor", "fp8_ragged_blocks", "transformers_fp8", "transformers_fp8_powers"),
    *("mlx_qwen_int2", "mlx_qwen_int4", "mlx_qwen_int8"),
]


@pytest.mark.parametrize("name", EXACT)
def test_the_head_gives_the_runtimes_logits(name, tmp_path):
    head = load(FIXTURES / name)
    result = probe(head, *read_probe(FIXTURES / name / "probe.npz", head))
    assert (result.precision, result.mismatched, result.outside) == ("float32", [], [])
    assert head.origin.warnings == (QUANTISED,)
    export(head, tmp_path / "head.npz")
    assert load(tmp_path / "head.npz").origin.warnings == (QUANTISED,)


def test_bitsandbytes_differs_only_by_its_rounding_of_features():
    head = load(FIXTURES / "bitsandbytes")
    features, logits = read_probe(FIXTURES / "bitsandbytes" / "probe.npz", head)
    features = features.astype(np.float16).astype(np.float32)
    step = np.abs(features).max(axis=1, keepdims=True) / 127
    rounded = np.round(features / step) * step
    np.testing.assert_allclose(rounded @ head.weights.T, logits, rtol=3e-3, atol=3e-3)
    assert head.origin.warnings == (QUANTISED,)


def changed(name, folder, tensors=None, **settings):
    shutil.copytree(FIXTURES / name, folder, dirs_exist_ok=True)
    stored = load_file(FIXTURES / name / "model.safetensors")
    stored |= tensors(stored) if tensors else {}
    save_file({k: v for k, v in stored.items() if v is not None}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", ["int8_channel", "fp8_tensor", "bitsandbytes"])
def test_scales_by_row_need_no_config(name, tmp_path):
    stored = load_file(FIXTURES / name / "model.safetensors")
    torch.save({k: v for k, v in stored.items() if "lm_head" in k}, tmp_path / "head.pt")
    assert load(tmp_path / "head.pt").sha256 == load(FIXTURES / name).sha256


@pytest.mark.parametrize("name", ["fp8_ragged_blocks", "int8_packed", "mlx_qwen_int8"])
def test_blocks_and_packing_are_not_guessed(name, tmp_path):
    shutil.copy(FIXTURES / name / "model.safetensors", tmp_path)
    for options in ({}, {"weight": load(FIXTURES / name).origin.weight}):
        assert "no config.json" in refusal(tmp_path, **options)
        assert "--weight" not in refusal(tmp_path, **options)


def test_scales_of_activations_leave_the_weights(tmp_path):
    changed("fp8_tensor", tmp_path, lambda _: {"lm_head.input_scale": torch.ones(1)})
    head = load(tmp_path)
    assert (head.sha256, head.origin.unknown_scale) == (load(FIXTURES / "fp8_tensor").sha256, None)


@pytest.mark.parametrize(
    ("name", "tensors", "settings", "cause"),
    [
        ("int8_channel", None, {"quant_method": "bitnet"}, "method bitnet"),
        ("fp8_tensor", None, {"quant_method": "fbgemm_fp8"}, "method fbgemm_fp8"),
        ("int8_channel", {"weight_g_idx": torch.arange(16)}, {}, "weight_g_idx"),
        ("int8_channel", {"weight_scale": None}, {}, "stored as int8"),
        ("int8_channel", {"weight_scale": torch.ones(12, 1).byte()}, {}, "scales of type uint8"),
        ("int8_channel", {"weight_zero_point": torch.ones(5).char()}, {}, "does not fit"),
        ("int8_channel", {"v_input.weight": torch.eye(16)}, {}, "v_input"),
        ("int8_packed", {"weight_shape": torch.tensor([12, 99])}, {}, "codes of 4 or of 8 bits"),
        ("transformers_fp8", None, {"weight_block_size": [128, 128]}, "size of the blocks"),
        ("transformers_fp8", {"weight": torch.ones(12, 16).char()}, {}, "int8 with"),
        ("mlx_qwen_int8", None, {"bits": 4}, "does not fit"),
        ("mlx_qwen_int8", None, {"bits": 6}, "2, 4 or 8 bits"),
        ("bitsandbytes", {"weight_format": torch.tensor(2).byte()}, {}, "own order"),
    ],
)
def test_what_is_not_understood_is_refused(name, tensors, settings, cause, tmp_path):
    parts = {f"lm_head.{part}": tensor for part, tensor in (tensors or {}).items()}
    changed(name, tmp_path, lambda _: parts, **settings)
    for options in ({}, {"weight": load(FIXTURES / name).origin.weight}):
        assert cause in refusal(tmp_path, **options)
        assert "--weight" not in refusal(tmp_path, **options)


def test_a_scale_in_another_shard(tmp_path):
    shutil.copy(FIXTURES / "int8_channel" / "config.json", tmp_path)
    stored = load_file(FIXTURES / "int8_channel" / "model.safetensors")
    shards = {name: f"{k}.safetensors" for k, name in enumerate(stored)}
    for name in ("lm_head.weight", "lm_head.weight_scale", "model.norm.weight"):
        save_file({name: stored[name]}, tmp_path / shards[name])
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert load(tmp_path).sha256 == load(FIXTURES / "int8_channel").sha256


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", ["default_dynamic_qconfig", "per_channel_dynamic_qconfig"])
def test_torch_dynamic_quantisation(scheme, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6))
    model = quantization.quantize_dynamic(model, {nn.Linear: getattr(quantization, scheme)})
    torch.save(model.state_dict(), tmp_path / "model.pt")
    head = load(tmp_path / "model.pt")
    np.testing.assert_allclose(head.weights, model[0].weight().dequantize(), rtol=1e-7)
    corners = torch.eye(4)  # which the runtime's rounding of features leaves as they are
    np.testing.assert_allclose(head.weights.T + head.bias, model(corners), atol=1e-5)
    assert (head.origin.warnings, head.origin.unknown_scale) == ((QUANTISED,), None)
