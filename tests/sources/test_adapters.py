"""An adapter's folder gives the head of the model that peft itself merges."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers

from certify import load, prove
from tests.sources.folders import refusal
from tests.sources.language_models import ADDED, CALL, DONE, logits_on, saved, tokenizer
from tests.sources.tiny_models import CLASSES, VOCABULARY, build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = [CALL, DONE]


def lora(*targets, **settings):
    return peft.LoraConfig(
        r=3, lora_alpha=7, target_modules=list(targets or ["q_proj"]), **settings
    )


def adapted(folder, config, architecture="LlamaForCausalLM", rows=None, dtype=None, **changes):
    """Saves a base model and a random adapter. Returns the two as peft loads and merges them."""
    saved(folder / "base", build(architecture, **changes).to(dtype or torch.float32))
    classifies = config.task_type == "SEQ_CLS"

    def base():
        auto = "AutoModelForSequenceClassification" if classifies else "AutoModelForCausalLM"
        labels = {"num_labels": CLASSES} if classifies else {}
        model = getattr(transformers, auto).from_pretrained(folder / "base", **labels)
        if rows:
            model.resize_token_embeddings(rows, mean_resizing=False)
        return model

    model = peft.get_peft_model(base(), config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained(folder / "adapter")
    return peft.PeftModel.from_pretrained(base(), folder / "adapter").merge_and_unload()


def assert_same(folder, merged, tolerance=1e-6):
    head, wanted = load(folder / "adapter"), load(merged)
    # A merge through BLAS may round the last bit otherwise.
    np.testing.assert_allclose(head.weights, wanted.weights, rtol=tolerance, atol=tolerance * 10)
    assert np.array_equal(head.bias, wanted.bias) and head.own_range == wanted.own_range
    assert head.own_range is not None and head.scale == wanted.scale
    return head


ADAPTERS = {
    "body alone": lambda: lora(),
    "head": lambda: lora("q_proj", "lm_head"),
    "head, rank-stabilised": lambda: lora("lm_head", use_rslora=True),
    "head, by pattern": lambda: lora(
        "lm_head", rank_pattern={"lm_head": 5}, alpha_pattern={"lm_h.*": 2}
    ),
    "saved head and norm": lambda: lora(modules_to_save=["lm_head", "model.norm"]),
    "saved embeddings": lambda: lora(modules_to_save=["embed_tokens"]),
    "saved and tied": lambda: lora(modules_to_save=["embed_tokens"], ensure_weight_tying=True),
    "rows": lambda: lora(trainable_token_indices=ROWS),
    "rows of both": lambda: lora(trainable_token_indices={"embed_tokens": ROWS, "lm_head": ROWS}),
    "rows of the head": lambda: lora(trainable_token_indices={"lm_head": ROWS[::-1]}),
    "rows alone": lambda: peft.TrainableTokensConfig(token_indices=ROWS),
}


@pytest.mark.parametrize(("tied", "rows"), [(True, None), (True, 56), (False, 56)])
@pytest.mark.parametrize("name", ADAPTERS)
def test_the_head_is_that_of_pefts_merge(tmp_path, name, tied, rows):
    merged = adapted(tmp_path, ADAPTERS[name](), rows=rows, tie_word_embeddings=tied)
    if (name, tied, bool(rows)) == ("rows alone", False, True):
        # peft saves no rows of the head for the new tokens, and draws them anew at each load.
        assert "no head to go with them" in refusal(tmp_path / "adapter")
        return
    head = assert_same(tmp_path, merged)
    assert head.labels[CALL] == "<|call|>" and len(head.labels) == (rows or VOCABULARY)
    assert [x for x in head.origin.warnings if "LoRA on the head" not in x] == []


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("GPTNeoXForCausalLM", lora("dense", "lm_head")),
        ("GPTNeoXForCausalLM", lora("dense", modules_to_save=["lm_head"], bias="all")),
        ("GPT2LMHeadModel", lora("c_attn", modules_to_save=["ln_f"], fan_in_fan_out=True)),
        ("PhiForCausalLM", lora("lm_head", bias="lora_only")),
        ("LlamaForCausalLM", lora(task_type="SEQ_CLS")),
        ("BertForMaskedLM", lora("query", task_type="SEQ_CLS")),
        ("RobertaForMaskedLM", lora("query", task_type="SEQ_CLS")),
    ],
)
def test_other_families_and_classifiers(tmp_path, architecture, config):
    assert_same(tmp_path, adapted(tmp_path, config, architecture))


@pytest.mark.parametrize("name", ["head", "rows"])
def test_the_merge_is_rounded_to_the_type_of_the_base(tmp_path, name):
    merged = adapted(tmp_path, ADAPTERS[name](), dtype=torch.bfloat16, tie_word_embeddings=True)
    assert_same(tmp_path, merged, tolerance=0)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (lora("lm_head", use_dora=True), "use_dora"),
        (lora("lm_head", init_lora_weights="olora"), "olora"),
        (lora("embed_tokens"), "tied to the head"),
        (lora(trainable_token_indices={"embed_tokens": ROWS, "lm_head": [1]}), "tied to the head"),
        (peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]), "IA3"),
    ],
)
def test_what_is_not_merged_is_refused(tmp_path, config, cause):
    adapted(tmp_path, config, tie_word_embeddings=True)
    assert cause in refusal(tmp_path / "adapter")


def test_a_base_that_has_moved(tmp_path):
    merged = adapted(tmp_path, lora(modules_to_save=["lm_head"]))
    shutil.move(tmp_path / "base", tmp_path / "moved")
    alone, whole = load(tmp_path / "adapter"), load(tmp_path / "adapter", base=tmp_path / "moved")
    assert alone.sha256 == whole.sha256 == load(merged).sha256
    assert alone.own_range is None and "--base" in alone.origin.warnings[0]
    assert whole.own_range == load(merged).own_range
    assert "no adapter" in refusal(merged, base=tmp_path / "moved")


def test_without_its_base_a_part_of_a_head_is_refused(tmp_path):
    adapted(tmp_path, lora("lm_head"))
    shutil.rmtree(tmp_path / "base")
    assert "name that with --base" in refusal(tmp_path / "adapter")


def test_the_adapters_own_tokenizer_and_rows_that_were_not_saved(tmp_path):
    adapted(tmp_path, lora(trainable_token_indices=ROWS), tie_word_embeddings=True)
    tokenizer([*ADDED, "<|mine|>"]).save_pretrained(tmp_path / "adapter")
    for head in (
        load(tmp_path / "adapter" / "adapter_model.safetensors"),
        load(tmp_path / "base", tokenizer=tmp_path / "adapter", base=tmp_path / "base"),
    ):
        assert [head.labels[k] for k in head.origin.tokens.groups["added"]] == ["<|mine|>"]
    file = tmp_path / "adapter" / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"trainable_token_indices": [1, 99]}))
    assert "trains the tokens 99" in refusal(tmp_path / "adapter")


@pytest.mark.parametrize("task", ["CAUSAL_LM", "SEQ_CLS"])
def test_text_runs_through_the_adapted_body(tmp_path, task):
    rows = 56 if task == "CAUSAL_LM" else None
    merged = adapted(tmp_path, lora(task_type=task, trainable_token_indices=ROWS), rows=rows)
    text = "w7 <|call|> w9 w8 <|done|>"
    best = torch.tensor(logits_on(merged, text)[1]).softmax(-1).reshape(-1, rows or CLASSES).amax(0)
    found = prove(tmp_path / "adapter", text=[text], jobs=1).rows()
    assert [row["best_probability"] for row in found] == pytest.approx(best.tolist(), rel=1e-3)
