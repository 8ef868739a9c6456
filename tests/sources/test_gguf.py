import gguf
import numpy as np
import pytest

from certify.kernel.domains import LayerNormRange, RMSNormRange
from certify.sources import load
from tests.sources.folders import refusal

_random = np.random.default_rng(0)
EMBEDDINGS, HEAD = _random.normal(size=(2, 4, 64)).astype(np.float32)
GAIN = _random.normal(size=64).astype(np.float32)


def save(path, architecture="llama", head=None, describe=lambda writer: None):
    writer = gguf.GGUFWriter(path, architecture)
    describe(writer)
    writer.add_tensor("token_embd.weight", EMBEDDINGS)
    writer.add_tensor("output_norm.weight", GAIN)
    if head is not None:
        kind = gguf.GGMLQuantizationType[head]
        writer.add_tensor("output.weight", gguf.quantize(HEAD, kind), raw_dtype=kind)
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
    assert head.origin.first_padding_row == 3


def test_unknown_architecture(path):
    assert load(save(path, "new", head="F32")).own_range is None
    assert "token_embd.weight [4, 64]" in refusal(save(path, "bert"))


def test_embeddings_are_no_head_of_an_embedding_model_or_a_part(path):
    save(path, "qwen3", describe=lambda w: w.add_pooling_type(gguf.PoolingType.LAST))
    assert "has no head" in refusal(path)
    assert "one part" in refusal(save(path, describe=lambda w: w.add_uint16("split.count", 2)))


def test_cut_off(path):
    path.write_bytes(save(path, head="Q8_0").read_bytes()[:-100])
    assert "cut off" in refusal(path)
