"""Every listed family, against the logits and features of a real model of that family."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file

from certify.audit.probe import probe
from certify.kernel.domains import Box, NormRange
from certify.kernel.errors import InputError
from certify.sources import load
from certify.sources.models.families import FAMILIES
from tests.sources.tiny_models import CLASSES, WIDTH, build, run

OLD_NAMES = {"T5WithLMHeadModel"}
NO_RANGE = {"DeiTForImageClassificationWithTeacher", "Dinov2ForImageClassification"}


def assert_is_the_head(head, model):
    features, logits = run(model)
    z = features.astype(np.float64)
    expected = head.scale * (z @ head.weights.T + head.bias)
    if head.soft_cap:
        expected = head.soft_cap * np.tanh(expected / head.soft_cap)
    np.testing.assert_allclose(expected, logits, rtol=1e-4, atol=1e-4)
    domain = head.own_range
    if isinstance(domain, NormRange):
        # On the surface of the range, not merely inside: a range that is too large fails too.
        u = (z - domain.shift) / domain.gain
        np.testing.assert_allclose((u**2).mean(axis=1), 1, atol=2e-3)
        assert domain.centred == (np.abs(u.mean(axis=1)).max() < 1e-3)
    elif domain is not None:
        assert ((domain.lower <= z) & (z <= domain.upper)).all()
    assert probe(head, features, logits).passed


def saved_head(model, folder):
    model.save_pretrained(folder)
    head = load(folder)
    assert_is_the_head(head, model)
    live = load(model)
    assert (live.sha256, live.own_range) == (head.sha256, head.own_range)
    assert (live.scale, live.soft_cap) == (head.scale, head.soft_cap)
    return head


@pytest.mark.parametrize("architecture", sorted(FAMILIES.keys() - OLD_NAMES))
def test_family(architecture, tmp_path):
    head = saved_head(build(architecture), tmp_path)
    assert (head.own_range is None) == (architecture in NO_RANGE)
    assert head.origin.range_note
    assert head.origin.warnings == ()
    if "Classification" in architecture:
        assert head.labels == tuple(f"class {k}" for k in range(CLASSES))


@pytest.mark.parametrize(
    ("architecture", "changes", "range_known"),
    [
        ("GPT2LMHeadModel", {"tie_word_embeddings": False}, True),
        ("GPTNeoXForCausalLM", {"tie_word_embeddings": True}, True),
        ("LlamaForCausalLM", {"tie_word_embeddings": True}, True),
        ("BertForMaskedLM", {"tie_word_embeddings": False}, True),
        ("RobertaForMaskedLM", {"tie_word_embeddings": False}, True),
        ("T5ForConditionalGeneration", {"tie_word_embeddings": False}, True),
        ("MarianMTModel", {"share_encoder_decoder_embeddings": False}, True),
        ("Gemma2ForCausalLM", {"final_logit_softcapping": None}, True),
        ("Gemma3ForCausalLM", {"final_logit_softcapping": 2.0}, True),
        ("Gemma4ForCausalLM", {"final_logit_softcapping": 2.0}, True),
        ("CohereForCausalLM", {"logit_scale": 0.3}, True),
        ("GraniteForCausalLM", {"logits_scaling": 6.0}, True),
        ("Wav2Vec2ForCTC", {"do_stable_layer_norm": True}, True),
        ("Wav2Vec2ForCTC", {"add_adapter": True, "num_adapter_layers": 1}, False),
        ("OPTForCausalLM", {"do_layer_norm_before": False}, True),
        ("OPTForCausalLM", {"word_embed_proj_dim": 8}, False),
        ("OPTForCausalLM", {"_remove_final_layer_norm": True}, False),
        ("OPTForCausalLM", {"layer_norm_elementwise_affine": False}, False),
        ("ResNetForImageClassification", {"hidden_act": "silu"}, False),
        ("StableLmForCausalLM", {}, False),
        ("ElectraForSequenceClassification", {}, False),
    ],
)
def test_variant(architecture, changes, range_known, tmp_path):
    head = saved_head(build(architecture, **changes), tmp_path)
    assert (head.own_range is not None) == range_known
    assert head.origin.range_note


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("architecture", ["GPT2LMHeadModel", "Gemma2ForCausalLM"])
def test_half_precision_is_read_exactly(architecture, dtype, tmp_path):
    model = build(architecture).to(dtype)
    model.save_pretrained(tmp_path)
    head = load(tmp_path)
    assert np.array_equal(head.weights, model.lm_head.weight.detach().float().numpy())
    assert f"torch.{head.origin.dtype}" == str(dtype)
    assert probe(head, *run(model)).passed


def test_t5_1_1_is_told_by_the_raw_flag(tmp_path):
    model = build("T5ForConditionalGeneration", tie_word_embeddings=False)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    state = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
    save_file(state, tmp_path / "model.safetensors")
    config = {"architectures": ["T5WithLMHeadModel"], "tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    head = load(tmp_path)
    assert (head.origin.weight, head.scale, head.origin.warnings) == ("lm_head.weight", 1, ())
    assert_is_the_head(head, model)


def test_old_pytorch_checkpoint_with_gamma_and_beta(tmp_path):
    model = build("BertForPreTraining")
    model.config.save_pretrained(tmp_path)
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in model.state_dict().items()
    }
    torch.save(old, tmp_path / "pytorch_model.bin")
    head = load(tmp_path)
    assert head.origin.tied
    assert "gamma" in head.origin.range_note
    assert_is_the_head(head, model)


def test_only_the_shards_that_are_needed_are_opened(tmp_path):
    model = build("LlamaForCausalLM")
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    spare = set(index.values()) - {index["lm_head.weight"], index["model.norm.weight"]}
    assert index["model.embed_tokens.weight"] in spare
    for shard in spare:
        (tmp_path / shard).unlink()
    assert_is_the_head(load(tmp_path), model)
    assert_is_the_head(load(tmp_path / "model.safetensors.index.json"), model)
    (tmp_path / index["lm_head.weight"]).unlink()
    with pytest.raises(InputError, match="no such file"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("config", "head_name", "kind"),
    [
        ({"architecture": "resnet18"}, "fc", "box"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "fc", None),
        ({"architecture": "resnetrs50"}, "fc", None),
        ({"architecture": "vit_tiny_patch16_224", "global_pool": "token"}, "head", "layernorm"),
        ({"architecture": "vit_tiny_patch16_224", "global_pool": "max"}, "head", None),
    ],
)
def test_timm(config, head_name, kind, tmp_path):
    random = np.random.default_rng(0)
    tensors = {
        f"{head_name}.weight": random.normal(size=(CLASSES, WIDTH)),
        f"{head_name}.bias": random.normal(size=CLASSES),
        "norm.weight": random.normal(size=WIDTH),
        "norm.bias": random.normal(size=WIDTH),
    }
    save_file(tensors, tmp_path / "model.safetensors")
    config = config | {"pretrained_cfg": {"classifier": head_name}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    head = load(tmp_path)
    assert np.array_equal(head.weights, tensors[f"{head_name}.weight"])
    assert np.array_equal(head.bias, tensors[f"{head_name}.bias"])
    assert getattr(head.own_range, "kind", None) == kind


def test_activations_give_their_boxes():
    assert load(build("BertForSequenceClassification")).own_range == Box(-1, 1).sized(WIDTH)
    assert load(build("DistilBertForSequenceClassification")).own_range == Box(0).sized(WIDTH)


@pytest.fixture(autouse=True, scope="module")
def quiet_transformers():
    transformers.logging.disable_progress_bar()
