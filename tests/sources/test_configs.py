"""What a checkpoint's config says of its logits, its gains and its files."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from certify import prove
from certify.kernel.domains import RMSNormRange
from certify.sources import export, load
from certify.sources.models.logits import STEPS
from tests.sources.folders import EMBEDDINGS, GAIN, HEAD, ROWS, llama, refusal
from tests.sources.survey import MISREAD, READ, REFUSED, WITHHELD, survey
from tests.sources.tiny_models import build

UNLISTED = {"architectures": ["NewForCausalLM"], "vocab_size": ROWS}
STORED = {"lm_head.weight": HEAD}


@pytest.mark.parametrize(
    ("architecture", "outcome"),
    [
        *((architecture, READ) for architecture in STEPS if "Inkling2" not in architecture),
        # Their folders are refused; the hint and the loaded models give the logits.
        ("Inkling2ForCausalLM", REFUSED),
        ("Inkling2LoopForCausalLM", REFUSED),
        ("InklingForCausalLM", WITHHELD),
        ("MiniCPM3ForCausalLM", WITHHELD),
        ("OpenAIGPTLMHeadModel", REFUSED),
        ("DoryForCausalLM", REFUSED),
        ("SwiftFormerForImageClassification", REFUSED),
    ],
)
def test_unlisted_architectures_against_their_logits(architecture, outcome):
    assert survey(architecture)[0] == outcome


def test_the_survey_notices_a_wrong_scale(monkeypatch):
    monkeypatch.setitem(STEPS, "GraniteMoeForCausalLM", STEPS["HyperCLOVAXForCausalLM"])
    assert survey("GraniteMoeForCausalLM")[0] == MISREAD


@pytest.mark.parametrize("options", [{}, {"weight": "model.embed_tokens.weight"}])
@pytest.mark.parametrize(
    "setting",
    [
        {"logits_scaling": 16},
        {"scale_logits": True},
        {"output_multiplier_scale": 0.5},
        {"text_config": {"logit_scale": 0.1}},
        {"final_logit_softcapping": 1},
    ],
)
def test_an_unknown_setting_withholds_the_scale(setting, options, tmp_path):
    head = load(llama(tmp_path, STORED, **UNLISTED, **setting), **options)
    assert next(iter(setting.get("text_config", setting))) in head.origin.unknown_scale
    assert head.origin.unknown_scale in head.origin.warnings
    given = load(tmp_path, logit_scale=0.25, **options)
    assert (given.scale, given.origin.unknown_scale) == (0.25, None)
    assert given.soft_cap == setting.get("final_logit_softcapping")


def test_settings_without_effect_withhold_nothing(tmp_path):
    settings = {"logits_scaling": 1.0, "final_logit_softcapping": None, "temperature": 0.6}
    settings |= {"attn_logit_softcapping": 50, "output_router_logits": True}
    assert load(llama(tmp_path, STORED, **UNLISTED, **settings)).origin.unknown_scale is None


def test_a_listed_family_names_a_setting_that_it_ignores(tmp_path):
    head = load(llama(tmp_path, STORED, logits_scaling=16))
    assert (head.scale, head.origin.unknown_scale) == (1, None)
    assert "logits_scaling, which is not applied" in head.origin.warnings[0]
    with_code = load(llama(tmp_path, STORED, logits_scaling=16, auto_map={"a": "b"}))
    assert "logits_scaling" in with_code.origin.unknown_scale


@pytest.mark.parametrize("setting", [{"norm_head": True}, {"class_priors": [0.1, 0.9]}])
@pytest.mark.parametrize("options", [{}, {"weight": "lm_head.weight"}])
def test_a_setting_that_may_change_the_winner_is_refused(setting, options, tmp_path):
    message = refusal(llama(tmp_path, STORED, **UNLISTED, **setting), **options)
    assert next(iter(setting)) in message
    assert "--weight" not in message


def test_tensors_beside_a_listed_head(tmp_path):
    head = load(llama(tmp_path, STORED | {"temperature": np.array(1.5)}))
    assert "temperature" in head.origin.unknown_scale
    assert "logit_bias [6]" in refusal(llama(tmp_path, STORED | {"logit_bias": HEAD[:, 0].copy()}))
    masked = {"lm_head.weight_orig": HEAD, "lm_head.weight_mask": (HEAD > 0).astype(np.float32)}
    assert np.array_equal(load(llama(tmp_path, masked)).weights, np.maximum(HEAD, 0))


def test_only_what_fits_the_config_is_suggested(tmp_path):
    own_code = UNLISTED | {"auto_map": {"a": "b"}}
    message = refusal(llama(tmp_path, STORED | {"fc.weight": HEAD[:5]}, **own_code))
    assert message.endswith("--weight: lm_head.weight [6, 4]")
    assert "--weight" not in refusal(llama(tmp_path, tie_word_embeddings=False, vocab_size=ROWS))
    other_task = {"architectures": ["Mine"], "vocab_size": ROWS}
    assert "--weight: fc.weight" in refusal(llama(tmp_path, {"fc.weight": HEAD[:5]}, **other_task))


@pytest.mark.parametrize("part", ["lora_A.weight", "qweight"])
def test_an_altered_head_gets_no_hint(part, tmp_path):
    for config in ({}, UNLISTED | {"auto_map": {"a": "b"}}):
        message = refusal(llama(tmp_path, STORED | {f"lm_head.{part}": EMBEDDINGS}, **config))
        assert part in message
        assert "--weight" not in message


@pytest.mark.parametrize(
    ("architecture", "prefix", "adds_one"),
    [
        ("Qwen3NextForCausalLM", "", False),
        ("Qwen3_5ForCausalLM", "language_model.", False),
        ("Qwen3_5MoeForConditionalGeneration", "language_model.", False),
        ("Gemma2ForCausalLM", "", True),
    ],
)
def test_mlx_has_already_added_one_for_qwen(architecture, prefix, adds_one, tmp_path):
    llama(tmp_path, architectures=[architecture])
    stored = {f"{prefix}lm_head.weight": HEAD, f"{prefix}model.norm.weight": GAIN}
    save_file(stored, tmp_path / "model.safetensors", {"format": "mlx"})
    assert load(tmp_path).own_range == RMSNormRange(GAIN + 1 if adds_one else GAIN)
    save_file(stored, tmp_path / "model.safetensors", {"format": "pt"})
    assert load(tmp_path).own_range == RMSNormRange(GAIN + 1)


def test_one_plus_gain_is_the_same_from_every_source(tmp_path):
    model = llama(tmp_path / "model", architectures=["GemmaForCausalLM"])
    np.save(tmp_path / "gain.npy", GAIN)
    np.savetxt(tmp_path / "gain.txt", GAIN)
    gains = ["model.norm.weight", tmp_path / "gain.npy", tmp_path / "gain.txt", GAIN.tolist()]
    heads = [load(model, norm_kind="rmsnorm", norm_gain=g, norm_plus_one=True) for g in gains]
    export(heads[0], tmp_path / "head.npz")
    in_float32, in_float64 = RMSNormRange(GAIN + 1), RMSNormRange(GAIN.astype(float) + 1)
    assert in_float32 != in_float64
    for head in (*heads, load(model), load(tmp_path / "head.npz")):
        assert (head.own_range, head.origin.former_ranges) == (in_float32, (in_float64,))
    assert load(model, norm_kind="rmsnorm", norm_gain=GAIN).origin.former_ranges == ()


def test_a_gain_beyond_float32_is_added_in_float64():
    head = load(HEAD, norm_kind="rmsnorm", norm_gain=[0.1] * 4, norm_plus_one=True)
    assert head.own_range == RMSNormRange([0.1 + 1] * 4)


def test_transformers_weights_names_the_file(tmp_path):
    model = build("LlamaForCausalLM")
    model.save_pretrained(tmp_path)
    other = {name: -tensor for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    save_file(other, tmp_path / "other.safetensors", {"format": "pt"})
    config = json.loads((tmp_path / "config.json").read_text())

    def choose(file):
        (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_weights": file}))
        return tmp_path

    loaded = load(type(model).from_pretrained(choose("other.safetensors")))
    assert loaded.sha256 != load(model).sha256
    for head in (load(tmp_path), load(tmp_path / "other.safetensors")):
        assert (head.sha256, head.own_range) == (loaded.sha256, loaded.own_range)
    assert "loads other.safetensors" in load(tmp_path / "model.safetensors").origin.warnings[0]
    assert "no such file" in refusal(choose("missing.safetensors"))
    assert "outside its folder" in refusal(choose("../other.safetensors"))


@pytest.mark.parametrize("labels", [1, 3])
@pytest.mark.parametrize("family", ["Bert", "Electra"])
def test_multi_label_classifiers(family, labels, tmp_path):
    names = {k: f"label {k}" for k in range(labels)}
    settings = {"id2label": names, "problem_type": "multi_label_classification"}
    build(f"{family}ForSequenceClassification", **settings).save_pretrained(tmp_path)
    head = load(tmp_path)
    assert (head.multi_label, head.labels) == (True, tuple(names.values()))
    assert head.origin.unknown_scale is None
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": ["Mine"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert load(tmp_path, weight=head.origin.weight).multi_label


def test_check_accepts_the_other_rounding_of_one_plus_gain(tmp_path, certify):
    model, proof = llama(tmp_path / "model", architectures=["GemmaForCausalLM"]), tmp_path / "proof"
    prove(load(model), domain=RMSNormRange(GAIN.astype(float) + 1)).save(proof)
    certify("check", proof, model, "--own-range")
    certify("check", proof, model, "--margin", "0")
