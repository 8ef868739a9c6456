import gguf
import numpy as np
import pytest

from certify.kernel.domains import LayerNormRange, RMSNormRange
from certify.sources import load
from tests.sources.folders import refusal

_random = np.random.default_rng(0)
EMBEDDINGS, HEAD = _random.normal(size=(2, 4, 64)).astype(np.float32)
GAIN = _random.normal(size=64).astype(np.float32)


def save(path, architecture="llama", head=None, describe=lambda writer: None, more=(), **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    describe(writer)
    writer.add_tensor("token_embd.weight", EMBEDDINGS)
    writer.add_tensor("output_norm.weight", GAIN)
    if head is not None:
        kind = gguf.GGMLQuantizationType[head]
        writer.add_tensor("output.weight", gguf.quantize(HEAD, kind), raw_dtype=kind)
    for name, values in dict(more).items():
        writer.add_tensor(name, np.array(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize(
    ("kind", "error"), [("F32", 0), ("F16", 2e-3), ("BF16", 2e-2), ("Q8_0", 2e-2), ("Q4_0", 0.4)]
)
def test_head_is_decoded(kind, error, path):
    head = load(save(path, head=kind))
    np.testing.assert_allclose(head.weights, HEAD, atol=error, rtol=0)
    assert (head.origin.weight, head.origin.dtype) == ("output.weight", kind)
    assert head.own_range == RMSNormRange(GAIN)
    assert bool(head.origin.warnings) == kind.startswith("Q")


def test_gemma_is_tied_and_its_gain_is_complete(path):
    head = load(save(path, "gemma2", describe=lambda w: w.add_final_logit_softcapping(30)))
    assert np.array_equal(head.weights, EMBEDDINGS)
    assert (head.own_range, head.soft_cap, head.origin.tied) == (RMSNormRange(GAIN), 30, True)


def test_logit_scales(path):
    cohere = load(save(path, "command-r", describe=lambda w: w.add_logit_scale(0.25)))
    assert (cohere.scale, cohere.own_range) == (0.25, LayerNormRange(GAIN))
    assert load(save(path, "granite", describe=lambda w: w.add_logit_scale(8))).scale == 1 / 8


def test_tokens(path):
    def describe(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_token_list(["Ġa", "â", "<s>", "[PAD3]"])

    head = load(save(path, describe=describe))
    assert head.labels == (" a", "<0xE2>", "<s>", "<padding 3>")
    assert head.origin.first_padding_row == 3 and head.origin.vocabulary


def test_unknown_architecture(path):
    head = load(save(path, "new", head="F32"))
    assert head.own_range is None
    assert "not known whether a new model scales" in head.origin.unknown_scale
    assert load(path, logit_scale=2).origin.unknown_scale is None
    assert "token_embd.weight [4, 64]" in refusal(save(path, "bert"))


def test_embeddings_are_no_head_of_an_embedding_model_or_a_part(path):
    save(path, "qwen3", describe=lambda w: w.add_pooling_type(gguf.PoolingType.MEAN))
    assert "has no head" in refusal(path)
    assert "one part" in refusal(save(path, describe=lambda w: w.add_uint16("split.count", 2)))


def test_cut_off(path):
    path.write_bytes(save(path, head="Q8_0").read_bytes()[:-100])
    assert "cut off" in refusal(path)


@pytest.mark.parametrize(
    "architecture", ["gemma3n", "gemma4", "qwen35", "smollm3", "mistral3", "granitemoe", "qwen2vl"]
)
def test_tied_architectures(architecture, path):
    head = load(save(path, architecture))
    assert np.array_equal(head.weights, EMBEDDINGS)
    assert (head.own_range, head.origin.tied) == (RMSNormRange(GAIN), True)
    assert head.soft_cap == (30 if architecture.startswith("gemma") else None)


@pytest.mark.parametrize(
    ("architecture", "scale"), [("granitemoe", 1 / 4), ("minicpm", 1 / 4), ("grok", 4)]
)
def test_one_key_is_a_factor_or_a_divisor(architecture, scale, path):
    head = load(save(path, architecture, describe=lambda w: w.add_logit_scale(4)))
    assert (head.scale, head.origin.unknown_scale) == (scale, None)
    assert "has no" in load(save(path, architecture)).origin.unknown_scale


@pytest.mark.parametrize("add", ["add_logit_scale", "add_final_logit_softcapping"])
def test_a_key_that_the_runtime_ignores_leaves_the_scale_unknown(add, path):
    head = load(save(path, describe=lambda w: getattr(w, add)(4)))
    assert (head.scale, head.soft_cap) == (1, None)
    assert "does not apply" in head.origin.unknown_scale


def test_output_scale_multiplies_the_logits_and_keeps_the_hash(path):
    plain = load(save(path, "granite", "F32")).sha256
    more = {"output.scale": [0.5], "output.input_scale": [3]}
    head = load(save(path, "granite", "F32", lambda w: w.add_logit_scale(8), more))
    assert (head.scale, head.sha256) == (1 / 16, plain)


def test_output_scale_leaves_the_bias_alone(path):
    head = load(save(path, "qwen2", "F32", more={"output.scale": [3], "output.bias": [1, 2, 3, 4]}))
    assert np.array_equal(head.weights, HEAD.astype(float) * 3)
    assert (head.scale, head.bias.tolist()) == (1, [1, 2, 3, 4])


def test_tensors_beside_the_head_are_accounted_for(path):
    assert "output.zero_point" in refusal(save(path, head="F32", more={"output.zero_point": [1]}))
    assert "output.scale beside" in refusal(save(path, more={"output.scale": [2]}))
    assert "greater than 0" in refusal(save(path, head="F32", more={"output.scale": [-1]}))


def test_rotated_features_have_no_known_range(path):
    save(path, describe=lambda w: w.add_uint32("prism.hadamard.version", 2))
    assert load(path).own_range is None


def test_suppressed_tokens(path):
    save(path, describe=lambda w: w.add_array("tokenizer.ggml.suppress_tokens", [3, 1, 9]))
    assert load(path).origin.suppressed == (1, 3)


@pytest.fixture
def parts(path):
    save(path, head="F32", split_max_tensors=1)
    return sorted(path.parent.glob("*-of-00003.gguf"))


def test_split_model_from_any_part_or_its_folder(parts):
    for source in (*parts, parts[0].parent):
        head = load(source)
        assert np.array_equal(head.weights, HEAD)
        assert head.own_range == RMSNormRange(GAIN)


def test_split_model_is_not_taken_for_tied_when_the_heads_part_is_wrong(parts):
    parts[2].write_bytes(parts[1].read_bytes())
    assert "is not part 3 of 3" in refusal(parts[0])
    parts[2].unlink()
    assert f"{parts[2].name}: no such file" in refusal(parts[0])


def test_masked_image_tokens_are_named(path):
    assert "--exclude 4-8195" in refusal(save(path, "chameleon", head="F32"))
    assert np.array_equal(load(path, weight="output.weight").weights, HEAD)
