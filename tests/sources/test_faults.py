"""Checkpoints on which a reader could settle on the wrong head."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models

import certify
from certify.audit.inspection import inspect_head
from certify.kernel.domains import LayerNormRange, RMSNormRange
from certify.sources import load
from tests.sources.folders import EMBEDDINGS, GAIN, HEAD, ROWS, WIDTH, llama, refusal
from tests.sources.tiny_models import build


def test_tied_config_with_a_different_head_uses_the_head_and_warns(tmp_path):
    head = load(llama(tmp_path, {"lm_head.weight": HEAD}, tie_word_embeddings=True))
    assert np.array_equal(head.weights, HEAD)
    assert head.origin.tied is False
    assert "a different lm_head.weight" in head.origin.warnings[0]


def test_tied_config_with_a_copy_is_tied(tmp_path):
    head = load(llama(tmp_path, {"lm_head.weight": EMBEDDINGS.copy()}, tie_word_embeddings=True))
    assert (head.origin.tied, head.origin.warnings) == (True, ())


@pytest.mark.parametrize("config", [{"tie_word_embeddings": False}, {}])
def test_untied_config_without_a_head_is_refused(config, tmp_path):
    assert "embeddings are not the head" in refusal(llama(tmp_path, **config))


@pytest.mark.parametrize(
    "claimed", ["BertModel", "BertForMaskedLM", "BertForSequenceClassification"]
)
def test_encoder_without_a_head_is_refused_with_candidates(claimed, tmp_path):
    build("BertModel").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": [claimed]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "embeddings.word_embeddings.weight [53, 16]" in refusal(tmp_path)


def test_classifier_under_a_language_models_config_is_refused(tmp_path):
    assert "score.weight" in refusal(
        llama(tmp_path, {"score.weight": HEAD}, tie_word_embeddings=True)
    )


def test_lora_adapter_is_refused(tmp_path):
    save_file({"q.lora_A.weight": HEAD, "q.lora_B.weight": HEAD}, tmp_path / "adapter.safetensors")
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "merge it" in refusal(tmp_path)
    assert "merge it" in refusal(tmp_path / "adapter.safetensors")


def with_tokenizer(folder, tokens, decoder):
    tokenizer = Tokenizer(models.BPE({token: k for k, token in enumerate(tokens)}, []))
    tokenizer.decoder = decoder
    tokenizer.save(str(llama(folder, tie_word_embeddings=True) / "tokenizer.json"))
    return folder


def test_rows_beyond_the_tokenizer_stay_as_padding(tmp_path):
    head = load(with_tokenizer(tmp_path, ["Ġthe", "Ċ", "Ã©", "âĢ"], decoders.ByteLevel()))
    assert head.labels == (" the", "\n", "é", "<0xE2><0x80>", "<padding 4>", "<padding 5>")
    assert (head.shape[0], head.origin.first_padding_row) == (ROWS, 4)


def test_sentencepiece_tokens_keep_their_spaces(tmp_path):
    tokens = ["▁the", "the", "é", "<0x0A>", "▁", "Ġ"]
    head = load(with_tokenizer(tmp_path, tokens, decoders.Metaspace()))
    assert head.labels == (" the", "the", "é", "<0x0A>", " ", "Ġ")


def test_tokens_of_older_tokenizers(tmp_path):
    llama(tmp_path, tie_word_embeddings=True)
    (tmp_path / "vocab.txt").write_text("[PAD]\na\n##b\n")
    (tmp_path / "added_tokens.json").write_text('{"new": 3}')
    assert load(tmp_path).labels[:5] == ("[PAD]", "a", "##b", "new", "<padding 4>")
    (tmp_path / "vocab.json").write_text('{"a": 1, "\\u0120b": 0, "c": 2}')
    (tmp_path / "merges.txt").write_text("")
    assert load(tmp_path).labels[:4] == (" b", "a", "c", "new")


def test_damaged_tokenizer_costs_only_the_labels(tmp_path):
    (llama(tmp_path, tie_word_embeddings=True) / "tokenizer.json").write_text('{"model')
    head = load(tmp_path)
    assert head.labels is None
    assert "no labels" in head.origin.warnings[0]


def test_suppressed_tokens_are_recorded(tmp_path):
    llama(tmp_path, tie_word_embeddings=True)
    generation = {"suppress_tokens": [4, 1], "begin_suppress_tokens": [2], "bad_words_ids": [[5]]}
    (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    origin = load(tmp_path).origin
    assert (origin.suppressed, origin.suppressed_first) == ((1, 4, 5), (2,))


def proved(folder, rows):
    head = load(llama(folder, {"lm_head.weight": np.asarray(rows, np.float32)}))
    result = certify.prove(head)
    assert list(result.undecided) == []
    return head, list(result.unargmaxable)


def test_zero_rows_and_a_duplicated_row_are_findings(tmp_path):
    axes = np.vstack([np.eye(WIDTH), -np.eye(WIDTH)])
    head, unargmaxable = proved(tmp_path, [*axes, axes[7], np.zeros(WIDTH), np.zeros(WIDTH)])
    assert unargmaxable == [7, 8, 9, 10]
    inspection = inspect_head(head)
    assert (inspection.duplicates, inspection.zero_rows) == ([[7, 8], [9, 10]], [9, 10])


def test_token_added_at_the_mean_row_is_unargmaxable(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, WIDTH))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert proved(tmp_path, [*rows, rows.mean(axis=0)])[1] == [300]


def test_rank_deficient_and_wide_heads_are_decided(tmp_path):
    assert proved(tmp_path, np.outer([1, 2, 3, 4, 5, 6], [1, 2, 0, -1]))[1] == [1, 2, 3, 4]
    assert proved(tmp_path, HEAD[:3])[1] == []


@pytest.mark.parametrize(
    "tensors",
    [
        {"lm_head.weight": HEAD.astype(np.int8)},
        {"lm_head.weight": HEAD.astype(np.uint8)},
        {"lm_head.weight": HEAD, "lm_head.weight_scale": GAIN},
        {"lm_head.qweight": HEAD.astype(np.int32), "lm_head.scales": GAIN},
        {"model.embed_tokens.weight": HEAD.astype(np.uint32), "model.embed_tokens.scales": GAIN},
    ],
)
def test_quantised_bytes_are_refused(tensors, tmp_path):
    llama(tmp_path, tensors, tie_word_embeddings=True)
    assert "quantised" in refusal(tmp_path)


def test_quantised_bytes_are_refused_even_by_name(tmp_path):
    llama(tmp_path, {"lm_head.weight": HEAD.astype(np.int8)})
    assert "quantised" in refusal(tmp_path, weight="lm_head.weight")


def test_lfs_pointer_and_cut_off_download_are_told_apart(tmp_path):
    path = llama(tmp_path, tie_word_embeddings=True) / "model.safetensors"
    whole = path.read_bytes()
    for size in (len(whole) - 5, 30):
        path.write_bytes(whole[:size])
        assert "is cut off:" in refusal(tmp_path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "Git LFS pointer" in refusal(tmp_path)
    path.write_text("<!DOCTYPE html><html>")
    assert "web page" in refusal(tmp_path)


def test_unexpected_bias_needs_a_decision(tmp_path):
    llama(tmp_path, {"lm_head.weight": HEAD, "lm_head.bias": HEAD[:, 0].copy()})
    assert "--bias lm_head.bias" in refusal(tmp_path)
    assert np.array_equal(load(tmp_path, bias="lm_head.bias").bias, HEAD[:, 0])
    assert not load(tmp_path, bias="none").bias.any()


def test_unknown_model_with_its_own_code_is_refused(tmp_path):
    config = {"architectures": ["NewForCausalLM"], "auto_map": {"a": "b"}, "vocab_size": ROWS}
    assert "lm_head.weight [6, 4]" in refusal(llama(tmp_path, {"lm_head.weight": HEAD}, **config))
    head = load(tmp_path, weight="lm_head.weight")
    assert head.own_range is None
    assert head.origin.range_note
    assert "comes with code" in head.origin.warnings[0]


def test_another_tensor_does_not_inherit_the_range(tmp_path):
    llama(tmp_path, {"lm_head.weight": HEAD})
    assert load(tmp_path, weight="lm_head.weight").own_range == RMSNormRange(GAIN)
    head = load(tmp_path, weight="model.embed_tokens.weight")
    assert head.own_range is None
    assert "own head is lm_head.weight" in head.origin.warnings[0]
    assert head.origin.flags == "--weight model.embed_tokens.weight"
    assert "needs --weight" in refusal(tmp_path, transpose=True)


def test_missing_norm_leaves_the_range_unknown(tmp_path):
    head = load(llama(tmp_path, {"lm_head.weight": HEAD, "model.norm.weight": None}))
    assert head.own_range is None
    assert head.origin.range_note


def test_norm_flags(tmp_path):
    path = tmp_path / "any.safetensors"
    save_file({"out": HEAD, "ln.weight": GAIN, "ln.bias": -GAIN, "in": EMBEDDINGS}, path)
    norm = {"weight": "out", "norm_kind": "layernorm", "norm_gain": "ln.weight"}
    assert "--norm-shift ln.bias" in refusal(path, **norm)
    assert load(path, **norm, norm_shift="ln.bias").own_range == LayerNormRange(GAIN, -GAIN)
    head = load(path, **norm, norm_shift="ln.bias", norm_plus_one=True, logit_scale=0.5)
    assert (head.own_range, head.scale) == (LayerNormRange(GAIN + 1, -GAIN), 0.5)
    assert "needs both" in refusal(path, weight="out", norm_gain="ln.weight")
    assert "ln.weight [4]" in refusal(path, **norm | {"norm_gain": "nope"})


@pytest.mark.parametrize("text", ["{", "[]", '{"architectures": 3}', ""])
def test_damaged_config(text, tmp_path):
    (llama(tmp_path, {"lm_head.weight": HEAD}) / "config.json").write_text(text)
    assert "config.json" in refusal(tmp_path)


def test_index_cannot_point_outside_its_folder(tmp_path):
    index = {"weight_map": {"lm_head.weight": "../other.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "outside its folder" in refusal(tmp_path)


def test_a_given_domain_is_not_called_unbounded(tmp_path, request):
    folder = llama(tmp_path, {"lm_head.weight": HEAD, "model.norm.weight": None})
    run = request.getfixturevalue("certify")
    assert "unbounded" not in run("prove", folder, "--radius", 1, "-o", tmp_path / "c.cert")
