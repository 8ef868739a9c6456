"""Marian's models, with the names that its source gives each kind of decoder."""

import numpy as np
import pytest
import yaml

from certify import Box, Head, LayerNormRange, RMSNormRange, load
from tests.sources.folders import refusal

_random = np.random.default_rng(0)
HEAD, DECOY = _random.normal(size=(2, 5, 3)).astype(np.float32)
BIAS = _random.normal(size=(1, 5)).astype(np.float32)
NORMS = {
    f"decoder_{layer}_{part}": _random.normal(size=(1, 3)).astype(np.float32)
    for layer in ("l1_ffn_ffn", "l2_ffn_ffn", "top")
    for part in ("ln_scale", "ln_bias", "rms_scale")
}
TRANSFORMER = {"decoder_ff_logit_out_Wt": HEAD, "decoder_ff_logit_out_b": BIAS}
TIES = ("tied_embeddings", "tied_embeddings_src", "tied_embeddings_all")


@pytest.fixture
def marian(tmp_path):
    def save(kind, arrays, **settings):
        if kind:
            settings = {"type": kind, "dim_vocabs": [7, 5]} | dict.fromkeys(TIES, False) | settings
            text = yaml.dump({key.replace("_", "-"): value for key, value in settings.items()})
            arrays = arrays | {"special:model.yml": np.frombuffer(f"{text}\0".encode(), np.int8)}
        np.savez(tmp_path / "model.npz", **arrays)
        return tmp_path / "model.npz"

    return save


@pytest.mark.parametrize(
    ("kind", "output", "embeddings"),
    [
        ("transformer", "decoder_ff_logit_out", "decoder_Wemb"),
        ("multi-transformer", "decoder_ff_logit_out", "decoder_Wemb"),
        ("s2s", "decoder_ff_logit_l2", "decoder_Wemb"),
        ("transformer_s2s", "decoder_ff_logit_l2", "decoder_Wemb"),
        ("nematus", "ff_logit", "Wemb_dec"),
        ("amun", "ff_logit", "Wemb_dec"),
    ],
)
@pytest.mark.parametrize(
    ("stored", "ties"),
    [
        ("{output}_Wt", ()),
        ("{output}_W", ()),
        ("{output}_Wt", TIES[1:2]),
        ("{embeddings}", TIES[:1]),
        ("Wemb", TIES[:2]),
        ("Wemb", TIES[2:]),
    ],
)
def test_the_head_and_its_bias(kind, output, embeddings, stored, ties, marian):
    stored = stored.format(output=output, embeddings=embeddings)
    arrays = dict.fromkeys(["Wemb", embeddings, f"{output}_Wt"], DECOY)
    arrays |= {stored: HEAD.T if stored.endswith("_W") else HEAD, f"{output}_b": BIAS}
    head = load(marian(kind, arrays, **dict.fromkeys(ties, True)))
    assert (head.sha256, head.origin.tied) == (Head(HEAD, BIAS[0]).sha256, "Wemb" in stored)
    assert head.own_range == (None if output.endswith("out") else Box(-1, 1).sized(3))


def test_untied_nematus_keeps_the_rnns_name_for_a_head_that_is_not_transposed(marian):
    arrays = {"decoder_ff_logit_l2_Wt": HEAD, "ff_logit_b": BIAS, "Wemb": DECOY, "Wemb_dec": DECOY}
    assert load(marian("nematus", arrays)).sha256 == Head(HEAD, BIAS[0]).sha256
    assert load(marian(None, arrays)).sha256 == Head(HEAD, BIAS[0]).sha256


def test_file_without_settings(marian):
    arrays = {"Wemb": DECOY, "Wemb_dec": HEAD, "ff_logit_b": BIAS[0]}
    assert load(marian(None, arrays)).sha256 == Head(HEAD, BIAS[0]).sha256


@pytest.mark.parametrize(
    ("each_layer", "top", "order", "norm"),
    [
        ("dan", "", [], "l2_ffn_ffn_ln"),
        ("dan", "", [2, 1], "l1_ffn_ffn_ln"),
        ("and", "d", [], "l2_ffn_ffn_ln"),
        ("dar", "", [], "l2_ffn_ffn_rms"),
        ("da", "n", [], "top_ln"),
        ("dan", "r", [], "top_rms"),
        ("da", "", [], None),
        ("dan", "na", [], None),
    ],
)
def test_the_range_is_that_of_the_last_norm_applied(each_layer, top, order, norm, marian):
    path = marian(
        "transformer",
        TRANSFORMER | NORMS,
        dec_depth=2,
        transformer_postprocess=each_layer,
        transformer_postprocess_top=top,
        transformer_tied_layers=order,
    )
    vectors = [values[0] for name, values in NORMS.items() if name.startswith(f"decoder_{norm}")]
    kind = LayerNormRange if len(vectors) == 2 else RMSNormRange
    assert load(path).own_range == (kind(*vectors) if norm else None)


def test_bias_that_is_omitted_or_missing(marian):
    head = load(marian("transformer", TRANSFORMER, output_omit_bias=True))
    assert (head.bias.any(), head.origin.warnings) == (False, ())
    head = load(marian("transformer", {"decoder_ff_logit_out_Wt": HEAD}))
    assert "has no decoder_ff_logit_out_b" in head.origin.warnings[0]


def test_unknown_type_is_refused_with_a_hint_that_works(marian):
    path = marian("bert", {"Wemb": HEAD, "out_b": BIAS}, tied_embeddings_all=True)
    assert "type 'bert'" in refusal(path)
    assert load(path, weight="Wemb", bias="out_b").sha256 == Head(HEAD, BIAS[0]).sha256


def test_untied_model_without_its_head_is_refused(marian):
    assert "no decoder_ff_logit_l2_W or" in refusal(marian("s2s", {"decoder_Wemb": DECOY}))


@pytest.mark.parametrize(
    ("arrays", "settings"),
    [
        ({}, {"dim_vocabs": [5, 12]}),
        ({}, {"lemma_dim_emb": 6}),
        ({}, {"lemma_dependency": "soft-transformer-layer"}),
        ({"decoder_ff_logit_out_lemmaEt": DECOY}, {}),
    ],
)
def test_factored_vocabulary_is_refused(arrays, settings, marian):
    assert "factored vocabulary" in refusal(marian("transformer", TRANSFORMER | arrays, **settings))
